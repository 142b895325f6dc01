"""Convert a program that torch.export saved."""

from collections.abc import Mapping
from typing import Any

import litert_torch
import numpy as np
import torch
from torch.utils import _pytree as pytree

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.conversion.module_names import name_by_module
from fqtool.core.conversion.sources import ConversionRequest
from fqtool.core.graph.model import Array
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize


class _Named(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives flat tensors by name, so that the signature has the names of `forward`, not args_0."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.inner, self.training = program.module(), False
        _keep_module_paths(self.inner.graph)
        self.leaves = pytree.tree_leaves(program.example_inputs)
        specs = [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        self.names = [spec.arg.name for spec in specs]
        self.example = {n: v for n, v in zip(self.names, self.leaves, strict=True) if isinstance(v, torch.Tensor)}

    def forward(self, **inputs: Any) -> dict[str, Any]:
        leaves = [inputs.get(name, leaf) for name, leaf in zip(self.names, self.leaves, strict=True)]
        with torch.fx.traceback.preserve_node_meta():  # The converter exports anew, which would drop the names.
            results = torch.fx.Interpreter(self.inner).run(*leaves)
        if isinstance(results, Mapping) and all(isinstance(value, torch.Tensor) for value in results.values()):
            return {str(name): value for name, value in results.items()}
        tensors = [value for value in pytree.tree_leaves(results) if isinstance(value, torch.Tensor)]
        return {f"output_{number}": value for number, value in enumerate(tensors)}


class ExportedProgram:
    def __init__(self, request: ConversionRequest) -> None:
        self._program = torch.export.load(request.path)
        if self._program.example_inputs is None:
            raise InputError(f"{request.path} was saved without its example inputs. Save it again with them.")
        if layer := next(filter(_is_training, self._program.graph.nodes), None):
            advice = "Export it after model.eval()."
            raise InputError(f'{request.path} was exported in training mode (see "{layer.name}"). {advice}')
        self._module = _Named(self._program)

    def convert(self) -> tuple[bytes, list[Note]]:
        example = self._module.example
        model = litert_torch.convert(self._module, (), {name: value.clone() for name, value in example.items()})
        notes = [
            Note(f'input "{name}" has 32 bits in the TFLite model, and 64 in PyTorch.')
            for name, value in example.items()
            if value.dtype in (torch.int64, torch.float64)
        ]
        if self._program.range_constraints:
            notes.append(Note("dynamic axes are fixed at the sizes of the example that the program was exported with."))
        graph = read_model(bytes(model.model_content()))
        name_by_module(graph)
        return serialize(graph), notes

    def run(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        example = self._module.example
        with torch.no_grad():
            results = self._module(**{n: torch.tensor(np.array(v), dtype=example[n].dtype) for n, v in inputs.items()})
        return {name: (v.float() if v.dtype is torch.bfloat16 else v).detach().numpy() for name, v in results.items()}


load = ExportedProgram


def _keep_module_paths(graph: Any) -> None:
    """The converter names a tensor by the classes on its node's module stack, so make the module's path the class."""
    for node in graph.nodes:
        if stack := node.meta.get("nn_module_stack"):
            path, _ = list(stack.values())[-1]
            node.meta["nn_module_stack"] = {"L__self__": ("", path or node.name)}


def _is_training(node: Any) -> bool:
    """Whether a node is dropout, or a batch norm with running statistics, with its training flag set."""
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return False
    given = {**dict(zip((each.name for each in schema.arguments), node.args, strict=False)), **node.kwargs}
    return bool((given.get("train") and given.get("p")) or (given.get("training") and given.get("running_mean")))
