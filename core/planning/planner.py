"""From a prepared graph, its statistics and a recipe to a plan."""

from collections.abc import Iterator, Mapping
from functools import partial

from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.intervals import Interval, union, width
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.params import FLOAT, QuantParams
from fqtool.core.graph.signatures import calls
from fqtool.core.operators.roles import computed_inputs, constant_weights, data_inputs, floats, hybrid_matrices, spec_of
from fqtool.core.operators.spec import Flow, Recurrent
from fqtool.core.passes.pipeline import has_integer_form
from fqtool.core.planning import recurrent
from fqtool.core.planning.plan import OpPlan, OpPrecision, Plan, Precisions
from fqtool.core.planning.precision import UNREACHED, choose_precisions
from fqtool.core.planning.range_propagation import propagate_forward
from fqtool.core.planning.ranges import Ranges, find_ranges
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.scales import Scales
from fqtool.core.planning.shared_precision import find_shared_precision

_MOST_LISTED = 12


def make_plan(
    graph: Graph,
    observed: Mapping[str, TensorStats],
    recipe: Recipe,
    limits: Mapping[str, Interval] = {},
    clip_all: bool = False,
) -> Plan:
    """`limits` replace tensors' ranges, by key. Without `clip_all`, an effective range applies only if far smaller."""
    links = Links(graph)
    shared_groups = find_shared_precision(graph, links)
    ranges = find_ranges(graph, links, observed, recipe, clip_all)
    choose = partial(choose_precisions, graph, links, shared_groups, ranges, observed, recipe)
    precisions, notes = choose()
    _check(graph, precisions, recipe, calibrated=bool(observed))
    for tensor, interval in ranges.activations.items():
        limit = limits.get(tensor.key, interval)
        # A search on the samples cannot know of values that they lack.
        ranges.activations[tensor] = union([limit, interval]) if tensor in ranges.anticipated else limit
    _follow_gains(graph, ranges, limits)
    scales = Scales(links, ranges, precisions, shared_groups, recipe)
    if refused := scales.refused_by_delegate():
        precisions, notes = choose(refused)
        scales = Scales(links, ranges, precisions, shared_groups, recipe)

    ports: dict[Subgraph, tuple[DType, DType]] = {}
    for shared in shared_groups:
        compute = precisions.get(shared.operators[0], OpPrecision()).compute
        ports |= dict.fromkeys(shared.subgraphs, (compute, compute))
    for subgraph in (graph.subgraphs[call.subgraph] for call in calls(graph)):
        ports[subgraph] = recipe.port_types

    def port_params(subgraph: Subgraph, tensors: list[Tensor], side: int) -> list[QuantParams | None]:
        dtype = ports.get(subgraph, (FLOAT32, FLOAT32))[side]
        if dtype is FLOAT32:
            return [FLOAT if tensor.dtype is FLOAT32 else None for tensor in tensors]
        for tensor in tensors:
            interval = ranges.activations.get(tensor)
            if tensor.dtype is FLOAT32 and tensor.data is None and not (interval and width(interval) < 1e30):
                raise InputError(
                    f'"{tensor.name}" of {graph.name} cannot be {dtype}: it has no finite range. '
                    "Give --calib with samples for every signature, or leave the inputs and outputs float."
                )
        return [scales.of(tensor, dtype) if tensor.dtype is FLOAT32 else None for tensor in tensors]

    rounded = {tensor for op, each in precisions.items() if each.is_integer for tensor in floats(op)}
    narrowed = [note for tensor, note in ranges.notes if tensor in rounded]
    return Plan(
        operators={op: _plan_operator(op, precision, scales, ranges) for op, precision in precisions.items()},
        inputs={subgraph: port_params(subgraph, subgraph.inputs, 0) for subgraph in graph.subgraphs},
        outputs={subgraph: port_params(subgraph, subgraph.outputs, 1) for subgraph in graph.subgraphs},
        effective_ranges=ranges.effective,
        groups=scales.free_groups(),
        delegate=recipe.delegate,
        notes=[*narrowed, *notes, *scales.notes.values()] if rounded else [],
    )


def _follow_gains(graph: Graph, ranges: Ranges, limits: Mapping[str, Interval]) -> None:
    """A product with a scalar rounds nothing if its range is that multiple of the input's, as min/max makes it."""
    for op in graph.operators():
        if spec_of(op).flow is Flow.MULTIPLIES and op.key in limits and len(computed_inputs(op)) == 1:
            operands = [each for position, _ in data_inputs(op) if (each := ranges.of_input(op, position))]
            is_scalar = any(low == high for low, high in operands)
            exact, chosen = is_scalar and propagate_forward(op, operands), limits[op.key]
            if exact and width(chosen) / 2 < width(exact) < width(chosen) * 2:
                ranges.activations[op.outputs[0]] = exact


def _plan_operator(op: Operator, precision: OpPrecision, scales: Scales, ranges: Ranges) -> OpPlan:
    if not precision.is_integer:
        inputs, outputs = (
            [FLOAT if t and t.dtype is FLOAT32 else None for t in side] for side in (op.inputs, op.outputs)
        )
        if precision.hybrid:
            for position, matrix in hybrid_matrices(op):
                inputs[position] = recurrent.matrix(matrix)
        return OpPlan(precision, inputs, outputs)
    outputs = [scales.of_output(op, tensor) if tensor.dtype is FLOAT32 else None for tensor in op.outputs]
    if spec_of(op).recurrent is Recurrent.LSTM and outputs[0]:
        cell = ranges.of_input(op, recurrent.CELL_STATE)
        inputs = recurrent.lstm_inputs(op, scales.of_input(op, 0), outputs[0], cell)
        return OpPlan(precision, inputs, outputs, recurrent.lstm_intermediates(outputs[0]))
    if spec_of(op).recurrent is Recurrent.SVDF:
        memory = ranges.of_input(op, recurrent.MEMORY)
        return OpPlan(precision, recurrent.svdf_inputs(op, scales.of_input(op, 0), memory), outputs)
    wanted = {position: scales.of_input(op, position) for position, _ in data_inputs(op)}
    return OpPlan(precision, [wanted.get(position) for position in range(len(op.inputs))], outputs)


def _check(graph: Graph, precisions: Precisions, recipe: Recipe, *, calibrated: bool) -> None:
    unreached = [op.key for op, precision in precisions.items() if precision.reason == UNREACHED]
    if unreached and not calibrated:
        raise InputError(
            f"{graph.name} needs calibration data, for the ranges of {listing(unreached, 3)}. "
            "Give --calib DATA, or use --mode dynamic, which needs none."
        )
    stuck = [op for op, each in precisions.items() if not each.is_integer]
    if stuck and recipe.fully_quantize:
        left = [f'  {op.label} "{op.key}": {precisions[op].reason}' for op in stuck[:_MOST_LISTED]]
        more = [f"  and {len(stuck) - _MOST_LISTED} more"] if len(stuck) > _MOST_LISTED else []
        fate = "would run on the CPU" if recipe.runtime.cpu else "stay in float"
        heading = f"{graph.name} cannot be fully quantized, because these operators {fate}:"
        raise InputError("\n".join([heading, *left, *more, *_ways_out(graph, stuck, recipe)]))


def _ways_out(graph: Graph, stuck: list[Operator], recipe: Recipe) -> Iterator[str]:
    where = "there" if recipe.runtime.cpu else "in float"
    yield f"Drop --fully-quantize to leave them {where}. --input-type and --output-type can still be integer."
    before = [op for each in graph.subgraphs for op in upstream(each, (t for op in stuck for t in op.outputs))]
    if any(map(recipe.names_type, stuck)):
        return
    if not recipe.rewrites and all(map(has_integer_form, stuck)):
        yield "Or drop --no-rewrites, which may give them integer forms."
    elif any(map(constant_weights, graph.operators())) and not any(map(constant_weights, before)):
        yield (
            "Or, as they come before the first layer, compute them in the application and export the model from there "
            "on: with a spectrogram as its input, say, or with an id as an integer input of its own."
        )
