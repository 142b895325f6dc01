"""What `fqtool quantize` prints."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fqtool.cli.render.console import say, stdout
from fqtool.core.algorithms.budget.criteria import Trial
from fqtool.core.base.choices import TaskKind
from fqtool.core.base.errors import listing
from fqtool.core.base.notes import counted
from fqtool.core.metrics.catalog import figure_text, main_metrics, metric_text, title_of, unit_of
from fqtool.core.metrics.error import SQNR_EXPLAINED
from fqtool.core.pipeline import Quantized, normalization_path

_MOST_OUTPUTS = 12
_MOST_FLOAT_KINDS = 6


def show_quantized(done: Quantized, output: Path) -> None:
    size = len(done.model)
    say(f"Wrote {output}: {size:,} bytes, {size / done.source_bytes:.0%} of {done.source_bytes:,}", "bold")
    say(f"  {_types(done)}" + (f"; calibrated on {counted(done.samples, 'sample')}" if done.samples else ""))
    for line in _float_operators(done):
        say(f"  In float: {line}")
    if done.delegation:
        say(f"  {done.delegation}")
    for moved in done.normalizations:
        say(f'  Feed "{moved.name}" with (x - mean) * scale. The constants are in {normalization_path(output)}')
    if done.tasks:
        _show_figures(done)
    show_trials(done.trials)


def _types(done: Quantized) -> str:
    """Where every operator computes in float, only the weights show what has changed."""
    if done.weights and set(done.operators) == {"float32"}:
        return f"Layers: {', '.join(f'{count} with {dtype} weights' for dtype, count in done.weights.items())}"
    counts = sorted(done.operators.items(), key=lambda each: -each[1])
    return f"Operators: {', '.join(f'{count} {dtype}' for dtype, count in counts)}"


def _float_operators(done: Quantized) -> list[str]:
    """By name if there are few kinds, and else counted under each reason."""
    by_reason: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in done.float_operators:
        by_reason[each.reason][each.op].append(each.name)
    named = [f"{op} {listing(names, 3)}: {why}" for why, kinds in by_reason.items() for op, names in kinds.items()]
    if len(named) <= _MOST_FLOAT_KINDS:
        return named
    return [f"{', '.join(f'{len(n)} {op}' for op, n in kinds.items())}: {why}" for why, kinds in by_reason.items()]


def _show_figures(done: Quantized) -> None:
    which = "that tuning did not see" if done.held_out else "of the calibration data"
    say(f"  On {counted(done.checked_samples, 'sample')} {which}:")
    detections = {name for each in done.tasks if each.task == TaskKind.DETECTION for name in each.outputs}
    for each in sorted(done.tasks, key=lambda each: each.task == TaskKind.REGRESSION)[:_MOST_OUTPUTS]:
        figures = ", ".join(metric_text(name, each.metrics[name]) for name in main_metrics(each.task, each.metrics))
        say(f"    {', '.join(each.outputs)}: {figures} ({each.task}, since {each.reason})")
    # A detector's plain SQNR is that of values which nothing reads.
    plain = [(name, db) for name, db in done.sqnr_db.items() if name.partition("[")[0] not in detections]
    for name, sqnr in sorted(plain, key=lambda each: each[1])[:_MOST_OUTPUTS]:
        say(f"    SQNR of {name}: {sqnr:.1f} dB")
    if plain:
        say(f"  {SQNR_EXPLAINED}", "dim")


def show_trials(trials: Sequence[Trial]) -> None:
    """The trade-off that a search found."""
    if not trials:
        return
    from rich.table import Column, Table

    agreement, accuracy = trials[0].agreement is not None, trials[0].accuracy_drop is not None
    titles = ["To int16", "To float", "Bytes", "Worst SQNR", *["Agreement"] * agreement, *["Accuracy drop"] * accuracy]
    titles += map(title_of, trials[0].metrics)
    table = Table(*(Column(title, justify="right") for title in titles), "Budget", box=None, padding=(0, 0, 0, 2))
    for trial in trials:
        shares = [f"{share:.3f}" for share in (trial.agreement, trial.accuracy_drop) if share is not None]
        shares += [figure_text(value, unit_of(name)) for name, value in trial.metrics.items()]
        verdict = "met" if trial.safely else "met narrowly" if trial.met else "missed"
        cells = [str(trial.to_int16), str(trial.to_float), f"{trial.size:,}", f"{trial.sqnr_db:.1f} dB", *shares]
        verdict = ("met, chosen" if trial.chosen else verdict) + ", with int16 inputs or outputs" * trial.int16_ports
        table.add_row(*cells, verdict, style="bold" if trial.chosen else "")
    say(f"Operators promoted, judged on {counted(trials[0].samples, 'sample')} that tuning did not see:")
    stdout.print(table)
    if any(trial.met and not trial.safely and not trial.chosen for trial in trials):
        say("  Met narrowly: by under three standard errors, or on confident samples alone. New samples may miss it.")
