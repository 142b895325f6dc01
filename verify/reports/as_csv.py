"""The difference report as a table: a row for each output, slice and tensor."""

import csv
import io

from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.wording import printable

_COLUMNS = (
    *("name", "kind", "op", "dtype", "shape", "scale", "zero_point", "sqnr_db", "local_sqnr_db"),
    *("max_abs_error", "mean_error", "local_max_abs_error", "local_max_steps", "quantized_name", "matched_by"),
)


def as_csv(report: ReportContent) -> str:
    fields, text = report.to_dict(), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    slices = [part for output in fields["outputs"] for part in output["slices"]]
    for kind, rows in (("output", fields["outputs"]), ("slice", slices), ("tensor", fields["tensors"])):
        writer.writerows([_cell((row | {"kind": kind}).get(column)) for column in _COLUMNS] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):  # A spreadsheet would run a name such as "=cmd" as a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return f"{value:.7g}" if isinstance(value, float) else value
