"""The report as JSON."""

import json

from fqtool.verify.reports.content import ReportContent


def as_json(report: ReportContent) -> str:
    """Indented, but with each tensor on one line, as there may be thousands."""
    fields = report.to_dict()
    tensors = ",".join(f"\n    {json.dumps(each, allow_nan=False)}" for each in fields.pop("tensors"))
    return json.dumps(fields, indent=2, allow_nan=False).removesuffix("\n}") + f',\n  "tensors": [{tensors}\n  ]\n}}\n'
