"""What to try, as flags of `fqtool quantize` that can be pasted."""

import re
import shlex
from dataclasses import dataclass

from fqtool.core.graph.model import Operator
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.diagnosis.finding import Cause, Finding

BEST_EFFORT = ("--effort", "best")
SIXTEEN_BITS = ("--inference-type", "int16")
_MOST_OPERATORS = 8


@dataclass(frozen=True)
class Advice:
    text: str
    flags: tuple[str, ...] = ()
    fallback_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    evidence: str
    advice: Advice
    pair: TensorPair | None = None  # Where the cause lies in another tensor than the one that shows it.
    model_wide: bool = False  # The cause is a setting of the quantizer, so the advice applies to every layer.

    def finding(self, tensor: str, op: str, severity: str, effect_db: float | None = None) -> Finding:
        text, flags, fallback = self.advice.text, self.advice.flags, self.advice.fallback_flags
        return Finding(tensor, op, self.cause.value, severity, self.evidence, text, flags, fallback, effect_db)


def try_flags(first: tuple[str, ...], why: str, second: tuple[str, ...] = (), before: str = "") -> Advice:
    if not first:  # There is no operator to name, as for an input that goes straight to an output.
        return try_flags(SIXTEEN_BITS, "for a finer scale", before=before)
    second = () if second == first else second
    fallback = f" If that is not enough: {shlex.join(second)}" if second else ""
    return Advice(f"{before}Quantize with {shlex.join(first)} {why}.{fallback}", first, second)


def keep_float(pairing: Pairing, *operators: Operator | None) -> tuple[str, ...]:
    written = [tensor.name for tensor in pairing.reference.links.producer]
    names = dict.fromkeys(op.outputs[0].name for op in operators if op and op.outputs)
    return tuple(part for name in names for part in ("--keep-float", _pattern(name, written)))


def _pattern(name: str, others: list[str]) -> str:
    """TensorFlow joins the names of all that it fused, and the first of them is usually enough."""
    head, joint, _ = name.partition(";")
    if joint and sum(other.startswith(head + joint) for other in others) == 1:
        return f"^{_escaped(head)};"
    return f"^{_escaped(name)}$"


def keep_tensor_float(pairing: Pairing, pair: TensorPair, with_writer: bool = True) -> tuple[str, ...]:
    """A tensor stays float only between float operators, and one that just moves values hands the problem on."""
    values = pairing.reference
    root = values.root(pair.reference)
    readers = values.readers(root)
    for op in readers:
        spec, written = OPERATORS.get(op.kind), op.outputs and pairing.first_of(op.outputs[0])
        same = written and _scales(written) == _scales(pair)
        if len(readers) < _MOST_OPERATORS and (same or (spec and (spec.scale is Scale.SAME or spec.pole))):
            readers += [each for output in op.outputs for each in values.readers(output) if each not in readers]
    return keep_float(pairing, values.links.producer.get(root) if with_writer else None, *readers[:_MOST_OPERATORS])


def _scales(pair: TensorPair) -> list[float]:
    return pair.tensor.quantization.scale.tolist() if pair.tensor.quantization else []


def _escaped(name: str) -> str:
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", name)
