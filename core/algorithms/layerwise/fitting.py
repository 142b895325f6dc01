"""Fit the layers one after another, each to the inputs that the real integer kernels before it produce."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped
from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.algorithms.layerwise.layer_data import LayerData
from fqtool.core.algorithms.layerwise.rows import RowPicker
from fqtool.core.algorithms.layerwise.targets import float_targets
from fqtool.core.base.time_limit import TimeLimitError
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import to_real
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import Layer, nearest, stored_bias, stored_weights
from fqtool.core.runtime.pieces import PiecewiseRun
from fqtool.core.runtime.program import RuntimeRefusalError

_MOST_VALUES = 12e6  # In one layer's rows, of inputs or of outputs.
_LARGEST = 1e8  # Of inputs and weights, so that sums of their products' squares fit float32.

Fit = Callable[[LayerData], QuantizedWeights]


def fit_layers(candidate: Candidate, context: Context, rows: Callable[[int], int], fit: Fit) -> Candidate:
    """The candidate with `fit`'s weights and bias for each layer that can be fitted, from `rows(inputs)` rows."""
    fitting, model = _Fitting(candidate, context, rows), candidate.model
    numbers = [call.subgraph for call in calls(candidate.graph)]
    for number in dict.fromkeys(numbers):
        samples = [sample.values for sample in model.samples if numbers[sample.entry] == number]
        # A piece cannot start at a tensor whose shape the file leaves out.
        with suppress(RuntimeRefusalError, TimeLimitError):
            for data in fitting.problems(number, samples) if samples else ():
                model.on_progress("Fitting weights", len(fitting.fitted), len(fitting.layers))
                model.time_limit.check()
                fitting.install(data.layer, fit(data))
    return replace(candidate, plan=replace(candidate.plan, weights=fitting.fitted))


class _Fitting:
    def __init__(self, candidate: Candidate, context: Context, rows: Callable[[int], int]) -> None:
        self._candidate, self._rows, self._applied = candidate, rows, candidate.build()
        self._links, self._reached = Links(self._applied.graph), context.sensitivity(candidate)
        self.layers = {op: layer for op, plan in candidate.plan.operators.items() if (layer := Layer.of(op, plan))}
        self.fitted: dict[Operator, QuantizedWeights] = {}
        self._frozen, by_key = context.frozen, {op.key: layer for op, layer in self.layers.items()}
        groups = ([by_key.get(op.key) for op in group] for group in context.sharing)
        self._sharing = {
            layer.op: shared for group in groups if (shared := _fitted_together(group)) for layer in shared
        }

    def problems(self, number: int, samples: list[tuple[Array, ...]]) -> Iterator[LayerData]:
        """Install the result of each before asking for the next."""
        candidate, runtime = self._candidate, self._candidate.model.runtime
        run = PiecewiseRun(self._applied.graph, number, samples, runtime)
        operators = candidate.graph.subgraphs[number].operators
        pickers = {op: picker for op in operators if (picker := self._picker(op, run, len(samples)))}
        # Weights that a subgraph reads twice, as a tied embedding, come first: the layers between must see them as
        # they will be. They get no target, since they must suit both readers.
        for op in pickers:
            if self._is_tied(op, operators) and not self._settled(self.layers[op]):
                first = PiecewiseRun(self._applied.graph, number, samples, runtime)
                yield from self._problem(op, pickers[op], first, None)
        held = {op.key: p for op, p in pickers.items() if len(samples) * p.rows * p.linear.outputs <= 2 * _MOST_VALUES}
        # Where saturation is known to be harmless, making up for it would only spoil the values that do matter.
        goal = clipped(candidate.graph, {key: candidate.ranges[key] for key in candidate.safely_clipped})
        targets = float_targets(goal, number, held, samples, runtime)
        for op, picker in pickers.items():
            if op.key in held or op not in self.fitted:
                yield from self._problem(op, picker, run, next(targets) if op.key in held else None)

    def _problem(
        self, op: Operator, picker: RowPicker, run: PiecewiseRun, parts: list[Array] | None
    ) -> Iterator[LayerData]:
        """Nothing if the values are unfit, or if shapes that depend on them leave the rows unpaired."""
        layer, (inputs, counts) = self.layers[op], _inputs(picker, self._input_of(op), run)
        if parts is None or list(map(len, parts)) == counts:
            target = None if parts is None else _grouped(np.concatenate(parts)[:, None], picker.linear.groups)
            if _is_bounded(inputs) and _is_bounded(layer.weights) and _is_bounded(target, _LARGEST**1.5):
                yield LayerData(layer, picker.linear, inputs, target, self._settled(layer))

    def _is_tied(self, op: Operator, operators: list[Operator]) -> bool:
        return sum(each.op in operators for each in self._sharing.get(op, ())) > 1

    def install(self, layer: Layer, rounded: QuantizedWeights) -> None:
        """Put the result into the quantized graph, for the layers after it to see. Shared weights stay equal."""
        others = [each for each in self._sharing.get(layer.op, ()) if each.op not in self.fitted and each is not layer]
        for each, own in [(layer, rounded), *((each, replace(rounded, bias=each.bias)) for each in others)]:
            self.fitted[each.op] = own
            _install(each, own, self._applied.quantized_ops[each.op], self._links)
        release_pages(layer.weights)

    def _settled(self, layer: Layer) -> QuantizedWeights | None:
        learned, key = self._candidate.graph.learned, layer.tensor.key
        is_fixed = key in learned or (key in self._frozen and layer.op not in self._sharing)
        return nearest(layer, learned)[0] if is_fixed else self.fitted.get(layer.op)

    def _input_of(self, op: Operator) -> Tensor:
        return self._applied.quantized_ops[op].present[self.layers[op].where.data or 0]

    def _picker(self, op: Operator, run: PiecewiseRun, samples: int) -> RowPicker | None:
        if op not in self.layers or not (linear := Linear.of(op)) or not run.varies(self._input_of(op)):
            return None
        size = linear.taps[0] * linear.taps[1] * linear.channels
        rows = max(int(min(self._rows(size // linear.groups), _MOST_VALUES / size) / samples), 1)
        return RowPicker(linear, rows) if op.key in self._reached and linear.input.key in self._reached else None


def _fitted_together(group: list[Layer | None]) -> list[Layer]:
    """The layers that share weights, if any scales suit them all. An integer kernel bounds its scales by itself."""
    layers = [each for each in group if each and not each.precision.is_integer]
    forms = {(each.precision.weights, each.precision.granularity, each.axis) for each in layers}
    return layers if len(layers) == len(group) and len(forms) == 1 else []


def _is_bounded(values: Array | None, largest: float = _LARGEST) -> bool:
    return values is None or (values.size > 0 and bool(-largest < values.min() <= values.max() < largest))  # Not NaN.


def _inputs(picker: RowPicker, stored: Tensor, run: PiecewiseRun) -> tuple[Array, list[int]]:
    zero = QuantParams.of(stored).zero_point
    parts = run.values([stored], lambda draw, values: picker.inputs(draw, values[stored], zero))
    rows = _grouped(np.concatenate(parts), picker.linear.groups)
    is_transposed = not rows.flags.c_contiguous
    real = to_real(stored, rows.swapaxes(1, 2)).swapaxes(1, 2) if is_transposed else to_real(stored, rows)
    return real, list(map(len, parts))


def _grouped(rows: Array, groups: int) -> Array:
    """[row, tap, channel] as [group, row, input]. Small groups get the rows innermost in memory, for speed."""
    if groups == 1:
        return rows.reshape(1, len(rows), rows.shape[1] * rows.shape[2])
    table = rows.reshape(*rows.shape[:2], groups, rows.shape[2] // groups).transpose(2, 1, 3, 0)
    return np.ascontiguousarray(table).reshape(groups, table.shape[1] * table.shape[2], len(rows)).swapaxes(1, 2)


def _install(layer: Layer, rounded: QuantizedWeights, quantized: Operator, links: Links) -> None:
    weights, new = quantized.present[layer.where.input], stored_weights(layer, rounded, layer.tensor.name)
    weights = links.producer[weights].present[0] if weights in links.producer else weights
    weights.data, weights.quantization = new.data, new.quantization
    if layer.where.bias is not None and (bias := quantized.input(layer.where.bias)) and new.quantization:
        values = np.zeros(bias.shape, np.float32) if rounded.bias is None else rounded.bias
        if layer.precision.is_integer:
            quantized.inputs[layer.where.bias] = stored_bias(values, layer.input, new.quantization.scale, bias.name)
        elif rounded.bias is not None:
            quantized.inputs[layer.where.bias] = Tensor.constant(bias.name, values)
