"""Which classes changed: the confusion table of float against quantized, and each class's recall."""

from collections.abc import Iterator

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.notes import short_name
from fqtool.verify.compare.results import ClassResult, OutputResult
from fqtool.verify.reports.table import TextTable
from fqtool.verify.reports.wording import figure

_LARGEST_MATRIX = 12  # With more classes it is too wide and nearly empty, so the changes are listed.
_MOST_CHANGES = 12
_LONGEST_NAME = 32


def class_name(output: OutputResult, number: int) -> str:
    name = next((each.name for each in output.classes if each.number == number), str(number))
    return short_name(name, _LONGEST_NAME)


def tables(output: OutputResult) -> Iterator[TextTable]:
    if not output.confusion:
        return
    numbers = sorted({number for *pair, _ in output.confusion for number in pair})
    if len(numbers) <= _LARGEST_MATRIX:
        yield _matrix(output, numbers)
    elif changed := changes(output, _MOST_CHANGES):
        title = f"Most frequent changes of class in {short_name(output.name)}"
        yield TextTable(title, ("Float", "Quantized", _counted(output).capitalize()), changed, text_columns=2)
    yield _recalls(output)


def changes(output: OutputResult, most: int) -> list[tuple[str, str, str]]:
    """The float model's class, the quantized one's, and a count such as "3 of 20". The most frequent come first."""
    predicted = {each.number: each.predicted for each in output.classes}
    changed = sorted((each for each in output.confusion if each[0] != each[1]), key=lambda each: -each[2])
    return [
        (class_name(output, wanted), class_name(output, got), f"{count:,} of {predicted[wanted]:,}")
        for wanted, got, count in changed[:most]
    ]


def _counted(output: OutputResult) -> str:
    return "pixels" if output.task == TaskKind.SEGMENTATION else "predictions"


def _matrix(output: OutputResult, numbers: list[int]) -> TextTable:
    counts = {(wanted, got): count for wanted, got, count in output.confusion}
    names = {number: class_name(output, number) for number in numbers}
    rows = [(names[wanted], *(f"{counts.get((wanted, got), 0):,}" for got in numbers)) for wanted in numbers]
    title = f"Confusion of {short_name(output.name)}, in {_counted(output)}"
    return TextTable(title, ("Float ↓ Quantized →", *names.values()), rows, is_matrix=True)


def _recalls(output: OutputResult) -> TextTable:
    header = ["Class", f"Float {_counted(output)}", "Agreement"]
    has_labels = any(each.labelled for each in output.classes)
    if has_labels:
        header += ["Labels", "Float recall", "Quantized recall"]
    rows = []
    for each in sorted(output.classes, key=_losses, reverse=True):
        row = [short_name(each.name, _LONGEST_NAME), f"{each.predicted:,}", figure(each.agreement, "%")]
        if has_labels:
            row += [f"{each.labelled:,}", figure(each.reference_recall, "%"), figure(each.recall, "%")]
        rows.append(row)
    subject = "Recall" if has_labels else "Agreement"
    return TextTable(f"{subject} of each class of {short_name(output.name)}, largest loss first", header, rows)


def _losses(result: ClassResult) -> tuple[int, int]:
    """In predictions rather than shares, so that a class with one sample does not lead."""
    missed = ((result.reference_recall or 0) - (result.recall or 0)) * result.labelled
    return round(missed), round((1 - (result.agreement or 0)) * result.predicted)
