"""The report as JSON."""

import json

from fqtool.verify.reports.content import ReportContent


def as_json(report: ReportContent) -> str:
    """Indented, but with each sample and tensor on one line, as there may be thousands of values."""
    fields, lists = report.to_dict(), ""
    for key in ("worst_samples", "tensors"):
        rows = ",".join(f"\n    {json.dumps(each, allow_nan=False)}" for each in fields.pop(key))
        lists += f',\n  "{key}": [{rows}\n  ]'
    return json.dumps(fields, indent=2, allow_nan=False).removesuffix("\n}") + lists + "\n}\n"
