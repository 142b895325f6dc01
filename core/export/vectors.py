"""Test inputs as the model stores them, and the outputs that a board should give for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.data.fitting.shapes import batch_size
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data, open_samples
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array, Graph, Signature, Tensor
from fqtool.core.graph.signatures import calls, entries
from fqtool.core.graph.value_graph import is_real
from fqtool.core.graph.values import to_stored
from fqtool.core.operators.kernel_memory import tensor_bytes
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Recurrent
from fqtool.core.runtime.interpreter import has_micro
from fqtool.core.runtime.micro_arithmetic import is_exact, like_micro
from fqtool.core.runtime.program import Program, Runtime

_MOST_SAMPLES, _FLASH_BYTES = 16, 1 << 16  # Without --max-samples.
# Shares of an output's span. The first allows for float arithmetic, the second for what one flipped LSB grows to.
_FLOAT_TOLERANCE, _ROUNDING_TOLERANCE = 1e-3, 0.02


@dataclass(frozen=True)
class Vectors:
    inputs: list[Array]  # [sample, value] for each input,
    outputs: list[Array]  # and for each output.
    tolerances: list[float]  # For each output, in its stored units.
    restarts: bool  # Each sample starts from a zero state, since kernels differ in whether an LSTM keeps its own.
    notes: list[Note]

    @property
    def count(self) -> int:
        return len(self.outputs[0])


def make_vectors(graph: Graph, data: Data, options: DataOptions, runtime: Runtime, *, is_for_npu: bool) -> Vectors:
    main = graph.subgraphs[0]
    if not main.inputs or not main.outputs:
        raise InputError(f"{graph.name} has no inputs or no outputs, so there is nothing to test. Drop --data.")
    inputs, notes = _stored_inputs(graph, data, options)
    exact_on_litert = is_exact(graph)
    on_micro = not exact_on_litert and not is_for_npu and not runtime.registerers and has_micro()
    program = Program(graph, Runtime(Kernels.MICRO)) if on_micro else like_micro(graph, runtime)
    restarts = any(spec_of(op).recurrent is Recurrent.LSTM for op in graph.operators())
    outputs = _outputs(program, inputs, restarts)
    in_float = any(t.dtype is FLOAT32 for op in graph.operators() if op.kind != "DEQUANTIZE" for t in op.outputs)
    is_bit_exact = not is_for_npu and (exact_on_litert or (on_micro and not in_float))
    may_flip = not is_bit_exact and any(tensor.quantization for tensor in graph.tensors())
    tolerances = [_tolerance(*pair, may_flip=may_flip) for pair in zip(main.outputs, outputs, strict=True)]
    if not on_micro:  # Both releases must pass. They differ in about one value of 100,000.
        older = _outputs(like_micro(graph, runtime, older=True), inputs, restarts)
        gaps = (np.abs(a.astype(np.float64) - b).max() for a, b in zip(outputs, older, strict=True))
        tolerances = [max(each, type(each)(gap)) for each, gap in zip(tolerances, gaps, strict=True)]
    if may_flip:
        cure = "" if is_for_npu or in_float else ' With fqtool\'s "micro" extra installed, it would be exact.'
        text = f"a board may round some operators differently, so the self-test allows {_ROUNDING_TOLERANCE:.0%}"
        notes.append(Note(f"{text} of each output's span.{cure}"))
    if len(inputs) > 1:
        notes += _weaknesses(main.outputs, outputs, tolerances)
    stacked = [np.stack(column).reshape(len(inputs), -1) for column in zip(*inputs, strict=True)]
    return Vectors(stacked, outputs, tolerances, restarts, notes)


def _weaknesses(tensors: list[Tensor], outputs: list[Array], tolerances: list[float]) -> Iterator[Note]:
    for tensor, values, tolerance in zip(tensors, outputs, tolerances, strict=True):
        if weak := np.count_nonzero(np.ptp(values.astype(np.float64), axis=0) < tolerance):
            text = f'{weak} of the {values.shape[1]} values of "{tensor.name}" vary by less than its tolerance'
            yield Note(f"{text} of {tolerance:.3g}, so the self-test says little about them.")
    if all((values == values[0]).all() for values in outputs):
        text = "all samples give the same outputs, so the self-test proves little. Check --scale, --mean and --std."
        yield Note(text, warning=True)


def _outputs(program: Program, inputs: list[list[Array]], restarts: bool) -> list[Array]:
    graph, runner, results = program.graph, program.start(), []
    for sample in inputs:
        results.append([each.flatten() for each in runner.call(0, sample)])
        runner = program.start() if restarts else runner
    for tensor, *values in zip(graph.subgraphs[0].outputs, *results, strict=True):
        if any(each.nbytes != tensor_bytes(tensor) or not np.isfinite(each).all() for each in values):
            raise InputError(
                f'output "{tensor.name}" of {graph.name} is not finite on these samples, or not of its stated shape '
                f"{list(tensor.shape)}. Check the data, and the model with `fqtool verify`."
            )
    return [np.stack(column) for column in zip(*results, strict=True)]


def _stored_inputs(graph: Graph, data: Data, options: DataOptions) -> tuple[list[list[Array]], list[Note]]:
    main = graph.subgraphs[0]
    call = next((each for each in calls(graph) if each.subgraph == 0), Signature("", 0, {}, {}))
    (entry,) = entries(replace(graph, signatures=[call]))
    # TFLite Micro cannot resize a tensor.
    fixed = replace(entry, inputs=tuple(replace(each, dynamic=(False,) * len(each.shape)) for each in entry.inputs))
    affordable = _FLASH_BYTES // sum(map(tensor_bytes, (*main.inputs, *main.outputs)))
    count = options.max_samples or min(max(affordable, 1), _MOST_SAMPLES) * batch_size(fixed.inputs[0])
    stream = open_samples(data, [fixed], options=replace(options, max_samples=count), metadata=graph.metadata, fewest=1)
    moved = {each.position: each for each in QuantizationMetadata.of(graph).normalizations if each.subgraph == 0}

    def stored(position: int, value: Array) -> Array:
        return to_stored(main.inputs[position], moved[position].apply(value) if position in moved else value)

    samples = [[stored(*pair) for pair in enumerate(sample.values)] for sample in stream.samples]
    return samples, list(stream.notes)


def _tolerance(tensor: Tensor, values: Array, *, may_flip: bool) -> float:
    span = float(np.ptp(values.astype(np.float64))) or float(np.abs(values.astype(np.float64)).max())
    if tensor.dtype is FLOAT32:
        return span * (_ROUNDING_TOLERANCE if may_flip else _FLOAT_TOLERANCE)
    return int(np.ceil(span * _ROUNDING_TOLERANCE)) if may_flip and is_real(tensor) else 0
