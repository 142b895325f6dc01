"""Open the two models of a verification, or the one debug model that holds both, and choose what runs them."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.base.intervals import Interval
from fqtool.core.base.notes import Note
from fqtool.core.graph.metadata import METADATA_NAME, QuantizationMetadata
from fqtool.core.graph.model import Graph
from fqtool.core.graph.normalization import with_normalizations
from fqtool.core.graph.output_ranges import resolve_output_ranges
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.stripping import restore_names
from fqtool.core.metrics.tasks.inference import declarations
from fqtool.core.operators.target import Target
from fqtool.core.passes.composites import has_composites, inline_composites
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.program import Program, Runtime, RuntimeRefusalError
from fqtool.core.source import read_source
from fqtool.verify.compare import debug_model
from fqtool.verify.compare.digest import model_digest
from fqtool.verify.compare.signatures import align_calls
from fqtool.verify.options import VerifyOptions


@dataclass(frozen=True)
class Models:
    reference: Graph
    quantized: Graph
    runtime: Runtime
    output_ranges: dict[str, Interval]  # By the keys of the reference's outputs.
    tolerance: float | None  # The one that a debug model enforces itself.
    unrounded_inputs: bool  # A debug model counts the rounding of an input as the first layer's error.
    xnnpack_refusal: str | None  # Why the default kernels do not load the quantized model.
    notes: list[Note]
    quantized_bytes: int
    tasks: tuple[str, ...]  # Those that --task declared, here or to `quantize`.
    reference_digest: str | None  # Only a baseline needs it.


def open_models(options: VerifyOptions, host: Target | None = None) -> Models:
    """With a `host`, operators whose integer kernel it lacks run in float."""
    original, quantized = options.original, options.quantized
    kernels = None if options.kernels is None else Kernels.parse(options.kernels, "--kernels")
    runtime = Runtime(kernels or Kernels.XNNPACK, load_libraries(options.custom_op_library), host)
    # The quantized model is read first, since converting the original may take minutes.
    given = None if quantized is None else _named(read_model(quantized), quantized, "the quantized model")
    source, source_notes = read_source(original, options.inputs, options.outputs, options.on_progress)
    reference = _named(source, original, "the original model" if given else "the debug model")
    candidate = given or reference
    notes, size = list(source_notes), candidate.source_bytes
    tolerance, unrounded_inputs = debug_model.built_in_tolerance(candidate), debug_model.reads_float_inputs(candidate)
    if quantized is None:
        if not debug_model.is_debug_model(reference):
            raise InputError(
                f"{reference.name} has no NumericVerify operators, so it cannot be verified alone. "
                "Give the float model and then the quantized one."
            )
        candidate = debug_model.without_rescaling(debug_model.quantized_half(reference))
        reference = debug_model.float_half(reference)
    else:
        restore_names(candidate, reference)
        restore_names(reference, candidate)
        reference, candidate = (
            debug_model.quantized_half(each) if debug_model.is_debug_model(each) else each
            for each in (reference, candidate)
        )
        notes += _order_warnings(reference, candidate)
    if QuantizationMetadata.of(candidate).normalizations:
        text = f"{candidate.name} takes normalised inputs. Its recorded constants were applied to the samples"
        notes.append(Note(f"{text}, as the application must apply them."))
    digest = None if options.baseline is None else model_digest(reference)
    reference, candidate = _comparable(reference, candidate)
    ranges = _recorded_ranges(reference, candidate) | resolve_output_ranges(options.output_range, reference)
    refusal = _xnnpack_refusal(candidate, runtime) if kernels is None else None
    runtime = replace(runtime, kernels=Kernels.BUILTIN) if refusal is not None else runtime
    tasks = declarations(options.task, reference) or _recorded_tasks(reference, candidate)
    return Models(
        reference, candidate, runtime, ranges, tolerance, unrounded_inputs, refusal, notes, size, tasks, digest
    )


def _comparable(reference: Graph, quantized: Graph) -> tuple[Graph, Graph]:
    """Both take the same samples, and the operators that `quantize` inlined have counterparts."""
    first, second = (with_normalizations(g, QuantizationMetadata.of(g).normalizations) for g in (reference, quantized))
    if METADATA_NAME in second.metadata and has_composites(first) and not has_composites(second):
        first = first.copy()
        inline_composites(first)
    return first, second


def _named(graph: Graph, model: Model, name: str) -> Graph:
    if not isinstance(model, str | os.PathLike):
        graph.name = name
    return graph


def _order_warnings(reference: Graph, quantized: Graph) -> list[Note]:
    first, second = (any(tensor.quantization for tensor in graph.tensors()) for graph in (reference, quantized))
    if first and not second and not any(t.dtype.name == "FLOAT16" for t in quantized.tensors()):
        return [Note(f"{reference.name} is quantized and {quantized.name} is not. Are the two swapped?", True)]
    if reference.source is not None and reference.source == quantized.source:
        return [Note(f"{reference.name} is compared with itself.", True)]
    return []


def _recorded_ranges(reference: Graph, quantized: Graph) -> dict[str, Interval]:
    """The output ranges that `quantize` recorded, under the names that both models still have."""
    recorded = QuantizationMetadata.of(reference).output_ranges | QuantizationMetadata.of(quantized).output_ranges
    outputs = (output for call in align_calls(reference, quantized) for output in call.outputs)
    keys = ((output.reference.key, key) for output in outputs for key in (output.tensor.key, output.reference.key))
    return {ours: recorded[key] for ours, key in keys if key in recorded}


def _recorded_tasks(reference: Graph, quantized: Graph) -> tuple[str, ...]:
    """Without those for outputs that the reference lacks, or of kinds that a newer fqtool knows."""
    found: list[str] = []
    for text in QuantizationMetadata.of(quantized).tasks:
        with suppress(InputError):
            found += declarations(text, reference)
    return tuple(found)


def _xnnpack_refusal(graph: Graph, runtime: Runtime) -> str | None:
    """A model that only the builtin kernels load would fail in most applications, but it can still be measured."""
    try:
        Program(graph, runtime).start()
    except RuntimeRefusalError as error:
        Program(graph, replace(runtime, kernels=Kernels.BUILTIN)).start()
        return error.reason.rstrip(".")
    return None
