"""Give each layer the form of weights that is nearest to the wanted one, among those that its target reads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fqtool.core.base.choices import TargetName
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8
from fqtool.core.graph.model import Operator
from fqtool.core.operators.roles import constant_weights, takes_weights_as_data
from fqtool.core.operators.target import Granularity, Target
from fqtool.core.planning.plan import OpPrecision, Precisions

_DEQUANTIZE = Operator("DEQUANTIZE", [], [])


def with_weight_forms(wanted: Precisions, target: Target) -> tuple[Precisions, list[Note]]:
    forms = {op: _weight_form(op, each, target.placed(op, each.compute)) for op, each in wanted.items()}
    return forms, list(_form_notes(wanted, forms, target))


def _weight_form(op: Operator, precision: OpPrecision, target: Target) -> OpPrecision:
    """The nearest form of the weights that the target takes."""
    found = constant_weights(op)
    if precision.weights in (FLOAT32, FLOAT16) or not found or takes_weights_as_data(op, precision.compute):
        return precision
    if precision.is_integer and not found[0].required:
        return replace(precision, weights=INT8, granularity="tensor")
    weights = found[1]
    if len(weights.shape) < 2:
        return precision if precision.is_integer else OpPrecision(reason=precision.reason)
    can_be_hybrid = not found[0].hybrid_needs_shape or bool(op.present[0].shape)
    granularities: list[Granularity] = ["tensor"] if precision.granularity == "tensor" else ["channel", "tensor"]
    if precision.granularity == "block" and len(weights.shape) == 2 and weights.shape[1] % precision.block_size == 0:
        granularities.insert(0, "block")
    for stored in (INT4, INT8) if precision.weights is INT4 else (INT8,):
        for granularity in granularities:
            form = replace(precision, weights=stored, granularity=granularity, hybrid=False)
            if precision.is_integer or (can_be_hybrid and (precision.hybrid or granularity == "block")):
                form = replace(form, hybrid=not precision.is_integer)
                if target.is_safe_form(op, precision.compute, stored, granularity):
                    return form
                # One scale, repeated for each channel, suits a kernel that takes only that form.
                may_repeat = stored is INT8 if precision.is_integer else found[0].repeats_scale
                repeats = granularity == "tensor" and may_repeat
                if repeats and target.takes_weights(op, precision.compute, stored, "channel"):
                    return replace(form, repeat_scale=True)
                if granularity == "channel" and target.takes_weights(op, precision.compute, stored, "tensor"):
                    continue
            if not precision.is_integer and target.takes_weights(_DEQUANTIZE, FLOAT32, stored, granularity):
                return replace(form, hybrid=False)
    return OpPrecision(reason=precision.reason or f"{target.name} cannot read its weights as integers")


def _form_notes(wanted: Precisions, forms: Precisions, target: Target) -> Iterator[Note]:
    if INT4 in target.absent_types and any(each.weights is INT4 for each in wanted.values()):
        yield Note(f"{target.name} takes no 4-bit weights, so they have 8 bits.", warning=True)

    avoided = Counter[tuple[str, str, str]]()
    for op, asked in wanted.items():
        form = op, asked.compute, asked.weights, asked.granularity
        if asked.is_integer and constant_weights(op) and target.takes_weights(*form):
            vendors = " and ".join(each.name for each in target.vendor_kernels if not each.takes_weights(*form))
            if vendors and (given := _described(forms[op])) != _described(asked):
                avoided[op.kind, given, f"the {vendors} kernels misread or refuse {_described(asked)}"] += 1
    for (kind, given, why), count in avoided.items():
        cure = "" if TargetName.CMSIS_NN in why else f" --target {TargetName.CMSIS_NN} keeps those."
        yield Note(f"gave {counted(count, f'{kind} layer')} {given} weights, as {why}.{cure}")


def _described(precision: OpPrecision) -> str:
    return f"per-{precision.granularity} {precision.weights}"
