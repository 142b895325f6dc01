"""What to try, as flags of `fqtool quantize` that can be pasted."""

import re
import shlex
from dataclasses import dataclass, replace

from fqtool.core.graph.dtypes import FLOAT32, INT8, UINT8
from fqtool.core.graph.edit import is_rewritten
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.normalization import is_restored
from fqtool.core.operators.delegate import INT16_COST
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.core.operators.targets import recorded_target
from fqtool.core.passes.normalization import has_normalization
from fqtool.core.passes.pipeline import may_have_stable_form
from fqtool.core.planning.settings import LIKE
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.diagnosis.finding import Cause, Finding

Flags = tuple[str, ...]
BEST_EFFORT = ("--effort", "best")
SIXTEEN_BITS = ("--inference-type", "int16")
EXTERNAL_NORMALIZATION = ("--external-normalization",)
_REWRITES = ("--rewrites",)
BUDGET = ("--min-sqnr",)  # Its value follows from the model's figure.
_KEEP_FLOAT = "--keep-float"
_PURPOSES = {
    BEST_EFFORT: "to tune the ranges and weights further",
    SIXTEEN_BITS: "for a finer scale",
    EXTERNAL_NORMALIZATION: "and normalise the features in the application, so that one scale suits them all",
    BUDGET: "to find what needs more bits",
}
_MOST_OPERATORS = 8


@dataclass(frozen=True)
class Advice:
    """`options` are tried in order, and the first two that suit the model are given. `purpose` is that of the first."""

    text: str = ""
    options: tuple[Flags, ...] = ()
    purpose: str = ""

    def worded(self, pairing: Pairing, goal_db: float | None) -> tuple[str, Flags, Flags]:
        """The text, the flags and the fallback. With `goal_db`, a budget is the last resort."""
        options = dict.fromkeys([*self.options, *[BUDGET] * bool(self.options and goal_db)])
        if any(_frees_a_port(flags) for flags in options):  # Wider activations would leave that port as it is.
            options.pop(SIXTEEN_BITS, None)
        if not (suitable := [flags for flags in options if flags and _suits(flags, pairing)]):
            return self.text.strip(), (), ()
        first, second, *_ = (*((*f, f"{goal_db:.0f}") if f == BUDGET else f for f in suitable), ())
        purpose = self.purpose if suitable[0] == self.options[0] else _PURPOSES.get(suitable[0], "to keep it in float")
        text = f"{self.text}Quantize with {shlex.join(first)} {purpose}."
        text += f" If that is not enough: {shlex.join(second)}" if second else ""
        if is_all_integer(pairing) and (in_float := next((f for f in options if f[:1] == (_KEEP_FLOAT,)), None)):
            text += f"{'.' * bool(second)} Without --fully-quantize: {shlex.join(in_float)}"
        if SIXTEEN_BITS in (first, second) and (target := recorded_target(pairing.settings)) and target.delegate:
            text += f"{'' if text.endswith('.') else '.'} {INT16_COST}"
        return text, first, second


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    evidence: str
    advice: Advice
    pair: TensorPair | None = None  # Where the cause lies in another tensor than the one that shows it.
    model_wide: bool = False  # The cause is a setting of the quantizer, so the advice applies to every layer.

    def finding(
        self,
        pairing: Pairing,
        tensor: str,
        op: str,
        severity: str,
        effect_db: float | None = None,
        goal_db: float | None = None,
    ) -> Finding:
        advice = self.advice.worded(pairing, goal_db)
        return Finding(tensor, op, self.cause.value, severity, self.evidence, *advice, effect_db)


def try_flags(first: Flags, why: str, *others: Flags, before: str = "") -> Advice:
    """Flags may be empty where there is no operator to name, as for an input that goes straight to an output."""
    return Advice(before, (first, *others, *[SIXTEEN_BITS] * (not first)), why)


def rewrites_first(why: Explanation, pairing: Pairing, op: Operator | None) -> Explanation:
    """For a model from --no-rewrites, whose culprit a rewrite would replace."""
    if "no-rewrites" not in pairing.settings or not op or not may_have_stable_form(pairing.patterns[op].kinds):
        return why
    return replace(why, advice=try_flags(_REWRITES, "to compute it in a stable form", *why.advice.options))


def is_all_integer(pairing: Pairing) -> bool:
    """Whether it was made with --fully-quantize or, where that is not recorded, looks so."""
    if pairing.settings:
        return "fully-quantize" in pairing.settings
    values = pairing.quantized
    return all(t.dtype is not FLOAT32 for each in values.graph.subgraphs for t in each.tensors())


def _suits(flags: Flags, pairing: Pairing) -> bool:
    """Whether the flags go with those that made the model, and can change it for the better."""
    if flags[0] == _KEEP_FLOAT:
        return not is_all_integer(pairing)
    if flags == BEST_EFFORT:
        return pairing.settings.get("effort") != "best"
    if flags == EXTERNAL_NORMALIZATION:
        is_moved = any(map(is_restored, pairing.quantized.graph.operators()))
        return bool(_integer_ports(pairing, "input")) and not is_moved and has_normalization(pairing.reference.graph)
    if flags == SIXTEEN_BITS:
        # The int16 kernels of RSQRT and LOG interpolate a table, which is far off near zero.
        operators = [op for op in pairing.quantized.graph.operators() if op.outputs and op.outputs[0].quantization]
        steep = any(
            (spec_of(op).pole or spec_of(op).logarithmic) and not is_rewritten(op.outputs[0]) for op in operators
        )
        return not steep and any(op.outputs[0].dtype in (INT8, UINT8) for op in operators)
    return True


def keep_float(pairing: Pairing, *operators: Operator | None, with_alike: bool = False) -> Flags:
    """An operator of a pattern, such as a layer norm, stands for the whole of it and for all that are like it."""
    written = [tensor.name for tensor in pairing.reference.links.producer]
    names: dict[object, str] = {}
    named = [each for op in operators if op and op.outputs for each in pairing.fused_with(op)]
    for pattern in (pairing.patterns[op] for op in named):
        regex, is_like = _regex(pattern.operators[-1].outputs[0].name, written), with_alike or pattern.operators[1:]
        names.setdefault(pattern.kinds if is_like else pattern, f"{LIKE}{regex}" if is_like else regex)
    flags = tuple(part for name in names.values() for part in (_KEEP_FLOAT, name))
    touched = {tensor for op in named for tensor in (*op.present, *op.outputs)}
    sides = () if is_all_integer(pairing) else ("input", "output")
    rounded = [side for side in sides if touched & _integer_ports(pairing, side)]
    return flags + tuple(part for side in rounded for part in (f"--{side}-type", "float32"))


def _frees_a_port(flags: Flags) -> bool:
    return "--input-type" in flags or "--output-type" in flags


def _integer_ports(pairing: Pairing, side: str) -> set[Tensor]:
    """The reference's float inputs or outputs that the quantized model rounds, whatever its operators compute in."""
    ports = pairing.quantized.links.inputs if side == "input" else pairing.quantized.links.outputs
    pairs = (pairing.pair_of.get(tensor) for tensor in ports if tensor.quantization)
    return {pair.reference for pair in pairs if pair and pair.reference.dtype is FLOAT32}


def _regex(name: str, others: list[str]) -> str:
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
