"""Compare the outputs of a converted model with those of its source."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import EntryPoint, InputSpec, entries
from fqtool.core.metrics.error import as_numbers, decibels
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.runtime.program import Program

FLOAT_FLOOR_DB: Final = 40.0
# With fake quantization, a last-bit float difference can move a value by a whole LSB, and later layers amplify that.
ROUNDING_FLOOR_DB: Final = 15.0
MIN_AGREEMENT: Final = 0.99
_RANDOM_SAMPLES: Final = 4
_DYNAMIC_SIZE: Final = 64  # For a dynamic axis: the stored 1 is too small for most convolutions.

RunSource = Callable[[str, Mapping[str, Array]], Mapping[str, Array]]


class MismatchError(InputError):
    """The converted model does not compute what its source does."""


@dataclass(frozen=True)
class OutputMatch:
    """How close one output is to the source's: by SQNR if it is real-valued, else by the share of equal values."""

    name: str
    sqnr_db: float | None = None
    max_abs_error: float | None = None
    agreement: float | None = None


def random_samples(calls: Sequence[EntryPoint]) -> Iterator[Sample]:
    rng = np.random.default_rng(0)

    def value(spec: InputSpec, signed: bool) -> Array:
        shape = [_DYNAMIC_SIZE if axis and spec.dynamic[axis] else size for axis, size in enumerate(spec.shape)]
        if spec.dtype.kind in "fc":
            return np.asarray(rng.normal(size=shape) if signed else rng.random(shape), spec.dtype)
        # Bytes are pixels. Other integers may be indices or masks, for which 0 and 1 are safe.
        return np.asarray(rng.integers(0, 256 if spec.dtype == np.uint8 else 2, shape)).astype(spec.dtype)

    for number in range(_RANDOM_SAMPLES):
        for index, entry in enumerate(calls):
            yield Sample(index, tuple(value(spec, signed=number % 2 == 1) for spec in entry.inputs))


def compare(program: Program, run_source: RunSource, samples: Iterable[Sample]) -> tuple[list[OutputMatch], int]:
    """The metrics of each output that had values to compare, and the number of samples."""
    graph, count = program.graph, 0
    runner, calls = program.start(), entries(graph)
    comparisons: dict[str, OutputComparison] = {}
    for sample in samples:
        count += 1
        signature = graph.signatures[sample.entry]
        names = (spec.name for spec in calls[sample.entry].inputs)
        expected = run_source(signature.key, dict(zip(names, sample.values, strict=True)))
        actual = runner.run(sample)
        for name, position in signature.outputs.items():
            label = f"{signature.key}/{name}" if len(calls) > 1 else name
            if expected[name].shape != actual[position].shape:
                raise MismatchError(
                    f'output "{label}" of {graph.name} has shape {actual[position].shape}, but {expected[name].shape} '
                    "in the source. Nothing was written.\n  Fix the inputs' shapes, or keep the model with --no-check."
                )
            wanted, got = as_numbers(expected[name]), as_numbers(actual[position])
            if wanted.dtype.kind == "f" and not (defined := np.isfinite(wanted)).all():
                # Random samples can lie outside a logarithm's domain.
                wanted, got = wanted[defined], got[defined]
            spec = OutputSpec(expected[name].shape, is_real=expected[name].dtype.kind in "fc", writer="")
            comparisons.setdefault(label, OutputComparison(spec)).add(wanted, got)
    return [_match(name, each) for name, each in comparisons.items() if each.error.count], count


def _match(name: str, comparison: OutputComparison) -> OutputMatch:
    if not comparison.spec.is_real:
        return OutputMatch(name, agreement=comparison.agreement)
    error = comparison.error  # An all-zero output is given a signal power of 1.
    return OutputMatch(name, decibels(error.signal or error.count, error.noise), error.largest)


def judge(graph: Graph, matches: Sequence[OutputMatch], min_sqnr: float | None) -> list[Note]:
    """Raise MismatchError for the worst output that fails. Warn of those that pass only the lower SQNR floor."""
    marginal = []
    if min_sqnr is None:
        has_quantizers = any(op.kind in ("QUANTIZE", "FAKE_QUANT") for op in graph.operators())
        min_sqnr = ROUNDING_FLOOR_DB if has_quantizers else FLOAT_FLOOR_DB
        marginal = [match for match in matches if match.sqnr_db is not None and match.sqnr_db < FLOAT_FLOOR_DB]
    for match in sorted(matches, key=lambda match: math.inf if match.sqnr_db is None else match.sqnr_db):
        flag = "--no-check"
        if match.agreement is not None and match.agreement < MIN_AGREEMENT:
            found = f"{match.agreement:.1%} of its values are equal, and {MIN_AGREEMENT:.0%} must be"
        elif match.max_abs_error == math.inf:
            found = "it has NaN or infinity where the source has numbers"
        elif match.sqnr_db is not None and match.sqnr_db < min_sqnr:
            found = f"its SQNR is {match.sqnr_db:.1f} dB, and {min_sqnr:g} dB is required"
            flag = f"--min-sqnr {math.floor(match.sqnr_db * 10) / 10}"
        else:
            continue
        raise MismatchError(
            f'output "{match.name}" of {graph.name} differs from the source\'s: {found}. Nothing was written.\n'
            "  Check that the model was saved for inference, and try real samples with --data. "
            f"`fqtool convert {flag}` keeps it as it is."
        )
    advice = "Values near a tie may round the other way, so measure the converted model's accuracy."
    return [Note(f'"{m.name}" matches to only {m.sqnr_db:.1f} dB. {advice}', warning=True) for m in marginal]
