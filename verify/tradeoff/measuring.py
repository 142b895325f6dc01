"""Judge one model's outputs as `verify` would, without its tensors and its diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.data.spec import Sample
from fqtool.core.metrics.catalog import AGAINST_LABELS
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.core.operators.compatibility import obstacles
from fqtool.core.operators.target import Target
from fqtool.core.runtime.delegation import find_delegation
from fqtool.core.runtime.program import Program
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.models import open_models
from fqtool.verify.compare.pairs import Pairing
from fqtool.verify.compare.summary import caveats
from fqtool.verify.diagnosis.pipeline import is_weak
from fqtool.verify.gates.limits import Limits, judge
from fqtool.verify.options import VerifyOptions
from fqtool.verify.pipeline import measure
from fqtool.verify.reports.wording import gate_cells
from fqtool.verify.tradeoff.content import ComparedModel

_MOST_METRICS = 4


@dataclass(frozen=True)
class Measured:
    row: ComparedModel  # Without its latency, which is measured beside the others'.
    timed: tuple[Program, list[Sample]]
    samples: int
    data_digest: str
    main_metrics: tuple[str, ...]
    notes: list[Note]


def timing_kernels(target: Target) -> Kernels:
    """A microcontroller has no XNNPACK, and the reference kernels are the nearest to its own."""
    return Kernels.REFERENCE if target.memory else Kernels.XNNPACK


def measure_model(name: str, options: VerifyOptions, target: Target, host: Target, command: str | None) -> Measured:
    models = open_models(options, host)
    pairing = Pairing(models.reference, models.quantized, models.output_ranges, with_tensors=False)
    limits = Limits(options, models, pairing)
    measured, _, _, notes = measure(options, models, pairing, limits.custom)
    gates = [gate for gate in judge(measured, limits)[0] if not gate.passed]
    if missing := next((gate for gate in gates if gate.metric and gate.measured is None), None):
        raise InputError(f"--{missing.kind} {missing.metric}: {missing.detail}. Check --task and --labels.")
    failed = map(gate_cells, gates)
    problems = [
        title if figure == "-" else f"{title} is {figure}, limit {limit}" for title, figure, limit, *_ in failed
    ]
    kernels = models.runtime.kernels if timing_kernels(target) is Kernels.XNNPACK else timing_kernels(target)
    runtime = replace(models.runtime, kernels=kernels)
    delegation = find_delegation(models.quantized, runtime) if kernels is Kernels.XNNPACK else None
    decibels = {task: measured.task_db(task) for task in measured.evaluation.tasks}
    metrics = list(_metrics(measured))
    row = ComparedModel(
        name=name,
        bytes=models.quantized_bytes,
        latency_ms=0.0,
        partitions=delegation.partitions if delegation else 0,
        metrics={key: value for key, _, value in metrics},
        task_sqnr_db=round(min(decibels.values(), default=LIMIT_DB), 3),
        problems=(*obstacles(models.quantized, target), *problems),
        is_weak=any(
            is_weak(each, min(decibels[each.task], measured.loss_db(each))) for each in measured.outputs.values()
        ),
        command=command,
    )
    samples = [pairing.calls[each.entry].translate(each) for each in measured.one_of_each.values()]
    wanted = [each.limit.metric for each in limits.requirements] + [each.name for each in limits.custom]
    ranked = sorted(metrics, key=lambda each: (each[0].rpartition(":")[2] not in wanted, each[1]))
    main = [key for key, rank, _ in ranked if rank < 2 or key.rpartition(":")[2] in wanted][:_MOST_METRICS]
    timed = Program(models.quantized, runtime), samples
    return Measured(row, timed, measured.samples, measured.data_digest, tuple(main), [*notes, *caveats(measured)])


def _metrics(measured: Measurements) -> Iterator[tuple[str, int, float]]:
    """Each with its rank: 0 against labels, 1 for a task's first, and else 2."""
    evaluation = measured.evaluation
    for task in evaluation.tasks:
        found = evaluation.metrics.get(task.output, {})
        for position, (metric, value) in enumerate(found.items()):
            rank = 0 if metric in AGAINST_LABELS else 2 if position else 1
            yield f"{task.output.name}:{metric}" if len(evaluation.tasks) > 1 else metric, rank, value
