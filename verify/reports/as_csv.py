"""The difference report as a table: a row for each output, slice and tensor."""

import csv
import io

from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.wording import printable

_COLUMNS = (
    *("name", "kind", "op", "dtype", "shape", "scale", "zero_point", "sqnr_db", "local_sqnr_db"),
    *("max_abs_error", "mean_error", "local_max_abs_error", "local_max_steps", "quantized_name", "matched_by"),
    *("task", "task_reason"),
)


def as_csv(report: ReportContent) -> str:
    fields, text = report.to_dict(), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for output in fields["outputs"]:
        output |= {f"metrics.{name}": value for name, value in output["metrics"].items()}
    metrics = (key for output in fields["outputs"] for key in output if key.startswith("metrics."))
    columns = (*_COLUMNS, *dict.fromkeys(metrics))
    writer.writerow(map(csv_cell, columns))
    slices = [part for output in fields["outputs"] for part in output["slices"]]
    for kind, rows in (("output", fields["outputs"]), ("slice", slices), ("tensor", fields["tensors"])):
        writer.writerows([csv_cell((row | {"kind": kind}).get(column)) for column in columns] for row in rows)
    return text.getvalue()


def csv_cell(value: object) -> object:
    if isinstance(value, str):  # A spreadsheet would run a name such as "=cmd" as a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return f"{value:.7g}" if isinstance(value, float) else value
