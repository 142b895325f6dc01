"""What `fqtool quantize` prints."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fqtool.cli.render.console import say, stdout
from fqtool.core.algorithms.budget.criteria import Trial
from fqtool.core.base.errors import listing
from fqtool.core.base.notes import counted
from fqtool.core.metrics.error import SQNR_EXPLAINED
from fqtool.core.pipeline import Quantized

_MOST_OUTPUTS = 12


def show_quantized(done: Quantized, output: Path) -> None:
    size = len(done.model)
    say(f"Wrote {output}: {size:,} bytes, {size / done.source_bytes:.0%} of {done.source_bytes:,}", "bold")
    counts = ", ".join(f"{count} {dtype}" for dtype, count in sorted(done.operators.items(), key=lambda each: -each[1]))
    say(f"  Operators: {counts}" + (f"; calibrated on {counted(done.samples, 'sample')}" if done.samples else ""))
    left: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in done.float_operators:
        left[each.op, each.reason].append(each.name)
    for (op, reason), names in left.items():
        say(f"  In float: {op} {listing(names, 3)}: {reason}")
    for name, sqnr in sorted(done.sqnr_db.items(), key=lambda each: each[1])[:_MOST_OUTPUTS]:
        say(f"  SQNR of {name}: {sqnr:.1f} dB on calibration samples")
    if done.sqnr_db:
        say(f"  {SQNR_EXPLAINED}", "dim")
    show_trials(done.trials)


def show_trials(trials: Sequence[Trial]) -> None:
    """The trade-off that a search found."""
    if not trials:
        return
    from rich.table import Column, Table

    agreement, accuracy = trials[0].agreement is not None, trials[0].accuracy_drop is not None
    titles = ["To int16", "To float", "Bytes", "Worst SQNR", *["Agreement"] * agreement, *["Accuracy drop"] * accuracy]
    table = Table(*(Column(title, justify="right") for title in titles), "Budget", box=None, padding=(0, 0, 0, 2))
    for trial in trials:
        shares = [f"{share:.3f}" for share in (trial.agreement, trial.accuracy_drop) if share is not None]
        verdict = "met" if trial.safely else "met narrowly" if trial.met else "missed"
        cells = [str(trial.to_int16), str(trial.to_float), f"{trial.size:,}", f"{trial.sqnr_db:.1f} dB", *shares]
        table.add_row(*cells, "met, chosen" if trial.chosen else verdict, style="bold" if trial.chosen else "")
    say(f"Operators promoted, judged on {counted(trials[0].samples, 'sample')} that tuning did not see:")
    stdout.print(table)
    if any(trial.met and not trial.safely and not trial.chosen for trial in trials):
        say("  Met narrowly: by under three standard errors, so new samples may miss it; a wider margin is preferred.")
