"""Find what stops a model, from any tool, from loading or computing correctly on a target."""

import math
import re
from collections.abc import Callable, Iterator
from importlib import metadata

from fqtool.core.base.errors import listing
from fqtool.core.graph.detection_postprocess import lacks_shapes
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType
from fqtool.core.graph.links import Links, callees
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.vela import ETHOS_U, is_compiled
from fqtool.core.operators.file_facts import file_facts
from fqtool.core.operators.ports import port_cautions, port_obstacles
from fqtool.core.operators.roles import has_equal_scales
from fqtool.core.operators.spec import OpSpec, Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.core.operators.target import Granularity, Target

_ADDER_GAIN = {INT8: 2.0**19, UINT8: 2.0**19, INT16: 2.0**14}  # Past this, ADD and SUB abort the process.
_SCALE_TOLERANCE = 1e-3  # Scales this close differ by less than a rounding error.
_DATA_INPUT = {"SPLIT": 1, "SELECT": 1, "SELECT_V2": 1, "FILL": 1, "EMBEDDING_LOOKUP": 1, "ASSIGN_VARIABLE": 1}


def obstacles(graph: Graph, target: Target) -> list[str]:
    """One sentence for each incompatibility. Custom operators are not among them: see `unregistered`."""
    links = Links(graph)
    found = [*port_obstacles(graph, target), *_grouped(graph, lambda op: _obstacle(op, links, target))]
    uncalled_with_scratch = {op for op in _uncalled(graph) if target.memory and target.memory(op).scratch}
    crash = f"it crashes {target.name} from a subgraph that the first never calls, such as a second signature's"
    found += _grouped(graph, lambda op: crash if op in uncalled_with_scratch else None)
    if graph.source:
        facts, used = file_facts(graph.source), {(op.kind, op.version) for op in graph.operators()}
        if facts.has_offset_buffers and not target.reads_offset_buffers:
            found.append(f"the constants are stored after the flatbuffer, where {target.name} reads zeros")
        found += [
            f"the file lists {kind} version {version}, which {target.name} refuses although no operator uses it"
            for kind, version in facts.codes
            if (kind, version) not in used
            and version > target.versions.get(kind, math.inf)
            and not installed_is_newer(target)
        ]
    return found


def unregistered(graph: Graph, target: Target) -> list[str]:
    """One sentence for each custom operator that the application has to supply."""

    def missing(op: Operator) -> str | None:
        if op.kind != "CUSTOM" or op.custom_code in target.custom:
            return None
        if op.custom_code == ETHOS_U:
            return "Vela compiled it for an Ethos-U NPU"
        flex = op.label.startswith("Flex")
        return "it needs TensorFlow's Flex delegate" if flex else "the application must register this custom operator"

    return _grouped(graph, missing)


def cpu_fallbacks(graph: Graph, target: Target) -> list[str]:
    """One sentence for each kind of operator that an NPU leaves to the CPU. In a compiled model, that is all others."""

    def left(op: Operator) -> str | None:
        reason = _off_npu(op, target) or ("it was not compiled" if compiled and op.custom_code != ETHOS_U else None)
        return reason and f"it runs on the CPU, as {reason}"

    compiled = is_compiled(graph)
    return _grouped(graph, left) if target.cpu else []


def vendor_obstacles(graph: Graph, target: Target) -> list[str]:
    """What the target's own kernels compute right, and those of a vendor do not."""
    if not target.vendor_kernels:
        return []
    links = Links(graph)

    def refused(op: Operator) -> str | None:
        reasons = {each.name: _obstacle(op, links, each) for each in target.vendor_kernels}
        found = [why if name in why else f"with {name}, {why}" for name, why in reasons.items() if why]
        return "; ".join(found) if found and not _obstacle(op, links, target) else None

    return _grouped(graph, refused)


def cautions(graph: Graph, target: Target) -> list[str]:
    """What loads and runs, but perhaps not as the model's author meant."""
    found = [*_grouped(graph, _narrow_accumulator), *vendor_obstacles(graph, target), *port_cautions(graph, target)]
    particular = {kind: text for each in (*target.vendor_kernels, target) for kind, text in each.cautions.items()}
    found += _grouped(graph, lambda op: particular.get(op.kind))
    if len(graph.signatures) > 1 and not target.has_signatures:
        found.append(f"{target.name} knows no signatures, and runs only the first subgraph")
    dynamic = [t.name for each in graph.subgraphs for t in each.inputs if t.has_dynamic_axes]
    if dynamic and not target.resizes_tensors:
        found.append(f"{target.name} cannot resize tensors, so the dynamic axes of {listing(dynamic, 3)} stay at 1")
    return found


def data_type(op: Operator) -> DType:
    """The type that an operator computes in: float32 for a hybrid one."""
    where = OPERATORS[op.kind].weights if op.kind in OPERATORS else None
    if op.outputs and (op.outputs[0].dtype is FLOAT32 or (where and where.data is None)):
        return op.outputs[0].dtype
    data = _data(op)
    tensor = data[0] if data else op.input(_DATA_INPUT.get(op.kind, 0))
    return tensor.dtype if tensor else FLOAT32


def granularity_of(tensor: Tensor) -> Granularity:
    found = tensor.quantization
    return "block" if found and found.detail_tensors else "channel" if found and found.scale.size > 1 else "tensor"


def _grouped(graph: Graph, judge: Callable[[Operator], str | None]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for op in graph.operators():
        if reason := judge(op):
            groups.setdefault((op.label, reason), []).append(op.key)
    return [f"{label} {listing(keys, 1)}: {reason}" for (label, reason), keys in groups.items()]


def _obstacle(op: Operator, links: Links, target: Target) -> str | None:
    target = target.cpu if target.cpu and _off_npu(op, target) else target
    return _unloadable(op, target) or _sparse(op, links, target) or _fault(op, target)


def _off_npu(op: Operator, npu: Target) -> str | None:
    """Why the NPU does not take the operator."""
    if op.custom_code == ETHOS_U:
        return None
    if op.kind not in npu.versions:
        return "the NPU does not have this operator"
    dtype = data_type(op) if op.kind != "QUANTIZE" else op.present[0].dtype
    if dtype not in (INT8, UINT8, INT16) or op.kind in npu.lacks.get(dtype, ()):
        return f"the NPU does not take it in {dtype}"
    return npu.limit(op, dtype)


def _uncalled(graph: Graph) -> Iterator[Operator]:
    called = [0]
    for number in called:
        called += {n for op in graph.subgraphs[number].operators for n in callees(op)}.difference(called)
    return (op for number, each in enumerate(graph.subgraphs) if number not in called for op in each.operators)


def _data(op: Operator) -> list[Tensor]:
    """The tensors that hold real numbers, inputs first, without a layer's weights and bias."""
    spec = OPERATORS.get(op.kind)
    where = spec.weights if spec else None
    if spec and spec.hybrid_inputs:
        return [*op.present[:1], *op.outputs]
    apart = (where.bias, where.input) if where and where.required else ()
    tensors = [*(tensor for n, tensor in enumerate(op.inputs) if tensor and n not in apart), *op.outputs]
    return [t for t in tensors if t.dtype is FLOAT32 or (t.quantization and t.dtype in (INT8, UINT8, INT16))]


def installed_is_newer(target: Target) -> bool:
    """Whether the installed runtime is newer than the one that the target describes, and so may support more."""
    try:
        installed = tuple(map(int, re.findall(r"\d+", metadata.version(target.package))[:2]))
    except metadata.PackageNotFoundError:
        return False
    return target.release is not None and installed > target.release


def _unloadable(op: Operator, target: Target) -> str | None:
    highest = target.versions.get(op.kind, 0)
    if op.kind != "CUSTOM" and op.version > highest and not installed_is_newer(target):
        too_new = f"it is version {op.version}, and {target.name} loads up to {highest}"
        return too_new if highest else f"{target.name} does not have this operator"
    absent = [tensor.dtype for tensor in (*op.present, *op.outputs) if tensor.dtype in target.absent_types]
    return f"{target.name} has no {absent[0]} tensors" if absent and op.kind != "CUSTOM" else None


def _sparse(op: Operator, links: Links, target: Target) -> str | None:
    if sparse := next((tensor for tensor in op.present if tensor.sparsity), None):
        if op.kind not in ("DENSIFY", "FULLY_CONNECTED", "CUSTOM"):
            return "only FULLY_CONNECTED and DENSIFY read sparse constants"
        per_channel = op.kind == "FULLY_CONNECTED" and granularity_of(sparse) == "channel"
        refused = target.refused_modes
        return refused.get("sparse") or (refused.get("sparse-per-channel") if per_channel else None)
    weights = op.input(1) if op.kind == "FULLY_CONNECTED" and not target.densifies_int8 else None
    if weights and weights.dtype is INT8 and weights in links.producer and links.producer[weights].kind == "DENSIFY":
        return "XNNPACK cannot take int8 weights from DENSIFY"
    return None


def _fault(op: Operator, target: Target) -> str | None:
    if not op.present or (not op.outputs and op.kind != "ASSIGN_VARIABLE"):
        return None
    source = op.present[0]
    if op.kind == "QUANTIZE":
        result = op.outputs[0].dtype
        known = {source.dtype, result} <= {FLOAT32, INT8, UINT8, INT16}
        refused = known and not target.converts(source.dtype, result)
        return f"{target.name} cannot convert {source.dtype} to {result}" if refused else None
    if op.kind == "DEQUANTIZE":
        return _weight_form(op, FLOAT32, source, target)
    dtype, spec = data_type(op), target.spec(op.kind)
    quantized = [tensor for tensor in _data(op) if tensor.quantization and tensor.dtype is not FLOAT32]
    if lacks_shapes(op) and not target.resizes_tensors:
        return f"the file leaves out its outputs' shapes, so on {target.name} it writes past them"
    if spec is None:
        if reason := target.limit(op, dtype):
            return reason
        misread = quantized and dtype in (INT8, INT16) and op.kind not in ("CUSTOM", "CAST", "STABLEHLO_COMPOSITE")
        return f"{target.name} has no {dtype} kernel for it" if misread and not installed_is_newer(target) else None
    if _lacks_kernel(op, spec, dtype, target) and (quantized or dtype in target.only):
        return f"{target.name} has no {dtype} kernel for it"
    return (
        target.limit(op, dtype)
        or _weights(op, spec, dtype, target)
        or (_scales(op, spec, dtype, quantized, target) if dtype is not FLOAT32 and quantized else None)
    )


def _lacks_kernel(op: Operator, spec: OpSpec, dtype: DType, target: Target) -> bool:
    if dtype in target.only:
        return op.kind not in target.only[dtype]
    # Other tools can give these int16 data with int8 parameters, a form that the table does not have.
    mixed = dtype is INT16 and any(tensor.dtype is INT8 for tensor in op.present)
    return dtype in (INT8, INT16) and dtype not in spec.versions and not mixed and not installed_is_newer(target)


def _weights(op: Operator, spec: OpSpec, dtype: DType, target: Target) -> str | None:
    if dtype is FLOAT32 and OPERATORS[op.kind].hybrid_inputs and any(t.dtype in (INT8, UINT8) for t in op.present):
        return target.refused_modes.get("dynamic")
    where = spec.weights
    weights = op.input(where.input) if where else None
    if not where or not weights or not weights.quantization or weights.dtype is FLOAT32:
        return None
    if weights.dtype is UINT8:
        if dtype is FLOAT32:
            return target.refused_modes.get("dynamic")
        return "uint8 weights cannot be per-channel" if granularity_of(weights) != "tensor" else None
    if op.kind in target.needs_bias and dtype is not FLOAT32 and op.input(where.bias) is None:
        return "the integer kernel needs a bias"
    if (dtype is FLOAT32 or where.required) and weights.quantization.zero_point.any():
        return "its weights have a zero point, which the kernel takes to be 0"
    data, result = op.input(where.data), op.outputs[0]
    if where.required and dtype is INT8 and data and data.quantization and result.quantization:
        gain = _scale(data) * _scale(weights) / _scale(result)
        if gain >= target.layer_gain:
            return f"XNNPACK refuses an output scale under 1/{target.layer_gain:g} of input scale times weight scale"
    return _weight_form(op, dtype, weights, target)


def _weight_form(op: Operator, compute: DType, weights: Tensor, target: Target) -> str | None:
    granularity = granularity_of(weights)
    if op.kind == "CONV_2D" and has_equal_scales(weights):
        granularity = "tensor"  # The hybrid kernel takes equal scales for one.
    # The table says nothing of the rarer types, such as int2; the operator's version check covers those.
    known = weights.dtype.is_plain or weights.dtype is DType.INT4
    if not known or target.takes_weights(op, compute, weights.dtype, granularity) or installed_is_newer(target):
        return None
    how = "" if op.kind == "DEQUANTIZE" else f" with {compute} data in this shape"
    is_curable = granularity == "channel" and target.takes_weights(op, compute, weights.dtype, "tensor")
    cure = " (--disable-per-channel cures it)" if is_curable else ""
    return f"{target.name} refuses or misreads per-{granularity} {weights.dtype} weights{how}{cure}"


def _scale(tensor: Tensor) -> float:
    assert tensor.quantization is not None
    return max(float(tensor.quantization.scale.max(initial=0)), 1e-45)


def _zero_point(tensor: Tensor) -> int:
    assert tensor.quantization is not None
    return int(tensor.quantization.zero_point[0]) if tensor.quantization.zero_point.size else 0


def _has_params(tensor: Tensor, scale: float, zero_point: int) -> bool:
    return math.isclose(_scale(tensor), scale, rel_tol=_SCALE_TOLERANCE) and _zero_point(tensor) == zero_point


def _scales(op: Operator, spec: OpSpec, dtype: DType, quantized: list[Tensor], target: Target) -> str | None:
    """What the kernel demands of scales and zero points."""
    data = [tensor for tensor in quantized if tensor.dtype is dtype]
    if spec.scale is Scale.SAME and len(data) < len(_data(op)):
        return "its tensors differ in type"
    inputs, outputs = [t for t in data if t not in op.outputs], [t for t in data if t in op.outputs]
    return next(_scale_faults(op, spec, dtype, inputs, outputs, target), None) if inputs else None


def _scale_faults(
    op: Operator, spec: OpSpec, dtype: DType, inputs: list[Tensor], outputs: list[Tensor], target: Target
) -> Iterator[str]:
    if dtype is INT16 and any(map(_zero_point, inputs + outputs)):
        yield "int16 tensors must have a zero point of 0"
    if spec.symmetric and dtype is INT8 and any(map(_zero_point, inputs)):
        yield "the kernel ignores the zero point, which is not 0"
    # The uint8 CONCATENATION rescales, and ONE_HOT's two values are the min and max of any range.
    is_exempt = op.kind == "ONE_HOT" or (dtype is UINT8 and op.kind == "CONCATENATION")
    tied = inputs + outputs if spec.scale is Scale.SAME and not is_exempt else []
    tied = inputs if spec.scale is Scale.SAME_INPUTS and dtype is INT16 else tied
    if not all(_has_params(tensor, _scale(tied[0]), _zero_point(tied[0])) for tensor in tied):
        yield "its tensors differ in scale or zero point, and the kernel does not rescale"
    fixed = None if op.kind in target.any_output_scale else spec.fixed.get(dtype)
    if fixed and outputs and not _has_params(outputs[0], *fixed):
        yield f"its output must have scale 1/{1 / fixed[0]:g} and zero point {fixed[1]}"
    low, high = spec.input_scales.get(dtype, (0.0, math.inf))
    if not all(low <= _scale(tensor) <= high for tensor in inputs):
        yield f"the kernel is right only for input scales from {low:.3g} to {high:.3g}"
    most = _ADDER_GAIN[dtype] if spec.scale is Scale.SUM else spec.gain * 1.005
    if outputs and max(map(_scale, inputs)) > most * _scale(outputs[0]):
        yield "its output's scale is too far below its input's for the kernel"


def _narrow_accumulator(op: Operator) -> str | None:
    where = OPERATORS[op.kind].weights if op.kind in OPERATORS else None
    if where and where.required and op.outputs and data_type(op) is INT16:
        bias = op.input(where.bias)
        if (bias and bias.dtype is INT32) or (not bias and op.kind == "FULLY_CONNECTED"):
            return "without an int64 bias it adds int16 products in 32 bits, and large sums wrap around"
    return None
