"""The worst samples, in their order, with the figure that they are sorted by."""

from fqtool.core.base.notes import short_name
from fqtool.core.metrics.catalog import metric_text
from fqtool.verify.compare.results import SampleResult
from fqtool.verify.reports.classes import class_name
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.table import TextTable
from fqtool.verify.reports.wording import figure

EXPLAINED = "Task SQNR is a sample's error in what the application reads, against the mean signal of all samples."


def table(report: ReportContent) -> TextTable:
    rows = [
        (str(each.index), short_name(each.output), details(report, each), figure(each.task_sqnr_db, "dB"))
        for each in report.worst_samples
    ]
    return TextTable("Worst samples", ("Sample", "Output", "Metrics", "Task SQNR"), rows, text_columns=3)


def sentence(report: ReportContent, most: int) -> str:
    listed = ", ".join(f"{each.index} ({figure(each.task_sqnr_db, 'dB')})" for each in report.worst_samples[:most])
    return f"Worst samples, by task SQNR: {listed}." if listed else ""


def details(report: ReportContent, sample: SampleResult) -> str:
    """Such as "probability moved 12.0%, float class cat, quantized dog, label cat"."""
    output = next(each for each in report.outputs if each.name == sample.output)
    wanted, got, label = (
        None if number is None else class_name(output, number)
        for number in (sample.reference_class, sample.quantized_class, sample.label)
    )
    parts = [metric_text(*each) for each in sample.metrics.items()]
    if wanted is not None:
        is_same = sample.reference_class == sample.quantized_class
        parts.append(f"class {wanted}" if is_same else f"float class {wanted}, quantized {got}")
    if label is not None:
        parts.append(f"label {label}")
    return ", ".join(parts)
