"""`export`: check a model against its microcontroller, and fill the C templates."""

import os
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from importlib import resources
from pathlib import Path

from fqtool.core.base.choices import TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output, reading, write_files
from fqtool.core.base.notes import Note
from fqtool.core.base.options import takes_options
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.export import c_text
from fqtool.core.export.ports import ports_of
from fqtool.core.export.resolver import registrations
from fqtool.core.export.vectors import Vectors, make_vectors
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Graph
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.vela import is_compiled, refuse_compiled
from fqtool.core.operators.arena import estimate_arena, variable_sizes
from fqtool.core.operators.compatibility import cautions, obstacles, unregistered
from fqtool.core.operators.target import Target
from fqtool.core.operators.targets import MICROCONTROLLERS, TARGETS, microcontroller_for
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.interpreter import host_target
from fqtool.core.runtime.program import Runtime

_MODEL_FILES, _TEST_FILES = (".h", ".c", "_micro.h"), ("_test.h", "_test.c")  # After the name, and after "model".
_MOST_LISTED = 12


@dataclass(frozen=True)
class ExportOptions(DataOptions):
    model: Model
    output: PathLike | None = None
    _: KW_ONLY
    data: Data | None = None
    name: str | None = None
    target: str | None = None
    expected_from: Model | None = None
    custom_op_library: Iterable[PathLike] = ()


@dataclass(frozen=True)
class Exported:
    """The C source of a model."""

    name: str  # That the files and the symbols start with.
    files: dict[str, str] = field(repr=False)  # Their content, by file name.
    target: str
    model_bytes: int
    arena_bytes: int
    operators: tuple[str, ...]
    samples: int  # Of the self-test.
    notes: tuple[Note, ...]


@takes_options(ExportOptions)
def export(options: ExportOptions) -> Exported:
    """Write what firmware needs to run a model with TFLite Micro, into the folder `output` if that is given.

    With `data`, there is a self-test too. Raises InputError for a model that the target would not run.
    """
    graph, name = read_model(options.model), _name(options)
    target, notes = _checked_target(graph, options.target)
    assert target.memory is not None
    inputs, outputs = ports_of(graph)
    suffixes = (*_MODEL_FILES, *(_TEST_FILES if options.data is not None else ()))
    if options.output is not None:
        for suffix in suffixes:
            check_output(Path(options.output, name + suffix), options.model, options.data, options.expected_from)
        stale = [each for each in _TEST_FILES if each not in suffixes and Path(options.output, name + each).exists()]
        notes += [Note(f"{name}{each} is from another run. Delete it, or add --data.", warning=True) for each in stale]
    vectors, content = _vectors(graph, options), _content(graph)
    arena, operators = estimate_arena(graph, target.memory).needed, registrations(graph, target)
    files = _render(
        {name + suffix: f"model{suffix}" for suffix in suffixes},
        name=name,
        NAME=name.upper(),
        title=target.title,
        content=content,
        arena=arena,
        inputs=inputs,
        outputs=outputs,
        operators=operators,
        variables=len(variable_sizes(graph)),
        is_stateful=is_stateful(graph),
        vectors=vectors,
    )
    if options.output is not None:
        write_files({Path(options.output, file): text for file, text in files.items()})
    labels, count = tuple(each.label for each in operators), vectors.count if vectors else 0
    notes += vectors.notes if vectors else []
    return Exported(name, files, target.name, len(content), arena, labels, count, tuple(notes))


def _name(options: ExportOptions) -> str:
    if options.name is not None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,79}", str(options.name)):
            raise InputError(f'--name is "{options.name}". Give a C identifier that starts with a letter, such as kws.')
        return options.name
    stem = c_text.identifier(Path(options.model).stem) if isinstance(options.model, str | os.PathLike) else ""
    if not stem[:1].isalpha():
        return f"model_{stem}".rstrip("_")
    return stem if "model" in stem else f"{stem}_model"  # A header called float.h or time.h would hide the system's.


def _checked_target(graph: Graph, given: str | None) -> tuple[Target, list[Note]]:
    target = microcontroller_for(graph) if given is None else TARGETS[TargetName.parse(given, "--target")]
    compiled = is_compiled(graph)
    allowed = [each.name for each in MICROCONTROLLERS if each.cpu or not compiled]
    if target.name not in allowed:
        known = ", ".join(allowed)
        raise InputError(f"{graph.name} cannot be exported for {target.name}. Give --target one of: {known}.")
    notes = []
    if target.cpu and not compiled:
        text = (
            f"{graph.name} runs on the CPU as it is. For the NPU, export what Vela makes of it, with --expected-from."
        )
        notes.append(Note(text, warning=True))
    target = target.cpu or target
    if found := obstacles(graph, target):
        lines = [f"{graph.name} would not run on {target.title}:", *(f"  {each}" for each in found[:_MOST_LISTED])]
        raise InputError("\n".join([*lines, f"Quantize the float model with --target {target.name}."]))
    warnings = (*unregistered(graph, target), *cautions(graph, target))
    return target, notes + [Note(f"{each}.", warning=True) for each in warnings]


def _vectors(graph: Graph, options: ExportOptions) -> Vectors | None:
    if options.data is None:
        if options.expected_from is not None:
            raise InputError("--expected-from gives the self-test its outputs, and that needs samples. Add --data.")
        return None
    source = graph if options.expected_from is None else read_model(options.expected_from)
    refuse_compiled(source, "For a self-test, give the quantized model from before Vela with --expected-from.")
    if source is not graph and _interface(source) != _interface(graph):
        raise InputError(
            f"{source.name} and {graph.name} differ in the shapes, types or scales of their inputs and outputs. "
            "Give --expected-from the very file that was compiled."
        )
    runtime = Runtime(registerers=load_libraries(options.custom_op_library), host=TARGETS[host_target()])
    return make_vectors(source, options.data, options, runtime, is_for_npu=is_compiled(graph))


def _interface(graph: Graph) -> list[list[tuple[int, QuantParams | None, str]]]:
    return [[(port.count, port.params, port.c_type) for port in side] for side in ports_of(graph)]


def _content(graph: Graph) -> bytes:
    if isinstance(graph.source, Path):
        with reading(graph.source) as file:
            return file.read()
    return graph.source or b""


def _render(templates: dict[str, str], **values: object) -> dict[str, str]:
    import jinja2  # Slow to import.

    folder = resources.files("fqtool.core.export") / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / f"{name}.jinja").read_text("utf-8")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return {file: environment.get_template(each).render(c=c_text, **values) for file, each in templates.items()}
