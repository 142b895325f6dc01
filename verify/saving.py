"""Write the reports and the baselines of a run. Baselines change only if every gate holds and every file is written."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, writing
from fqtool.core.base.notes import Note
from fqtool.verify.gates.baseline import Baseline
from fqtool.verify.reports.report import ProjectReport, Report


@dataclass(frozen=True)
class Outcome:
    """One model's verification, before anything is written."""

    report: Report
    report_paths: list[Path]
    before: Baseline | None
    now: Baseline
    baseline_to_write: PathLike | None


def with_baseline_note(outcome: Outcome, *, passed: bool) -> Outcome:
    """With a report that says what `save` does to the baseline. `passed` is the verdict on the whole run."""
    path, report = outcome.baseline_to_write, outcome.report
    if path is None:
        return outcome
    if passed:
        notes = [Note(f"Wrote the baseline {path}.")]
        if outcome.before and outcome.before.accuracy and not outcome.now.accuracy:
            notes.append(Note("This run has no labels, so the baseline no longer holds an accuracy.", True))
    else:
        cause = "another model did not pass" if report.passed else "a gate failed"
        notes = [Note(f"The baseline {path} was not written, because {cause}.", True)]
    return replace(outcome, report=replace(report, notes=(*report.notes, *notes)))


def save(outcomes: Sequence[Outcome], tables: Sequence[tuple[ProjectReport, Path]] = (), *, passed: bool) -> None:
    reports = [(each.report, path) for each in outcomes for path in each.report_paths]
    with ExitStack() as baselines:  # They replace the old ones when it closes, after the last report.
        for each in outcomes:
            if passed and each.baseline_to_write is not None:
                file = baselines.enter_context(writing(each.baseline_to_write))
                file.write(each.now.text().encode())
                file.flush()
        for report, path in reports:
            report.save(path)
        for table, path in tables:
            table.save(path)


@contextmanager
def explaining_kept_baselines(update_baseline: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not update_baseline:
            raise
        raise InputError(f"{error}\n  No baseline was written.") from None
