"""A view of a graph that treats a tensor and its quantized, dequantized or densified copies as one value."""

from collections import defaultdict

from fqtool.core.graph.links import Links, callees, keeps_state
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.params import QuantParams

CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE", "FAKE_QUANT", "DENSIFY"})
RESHAPES = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS"})


def is_real(tensor: Tensor) -> bool:
    """Whether it stands for real numbers, as opposed to indices, booleans or handles."""
    return tensor.dtype.is_plain and (tensor.dtype.numpy.kind == "f" or scale_of(tensor) is not None)


def scale_of(tensor: Tensor) -> float | None:
    """The scale of a quantized activation."""
    quantization = tensor.quantization
    stored_as_integers = tensor.dtype.is_plain and tensor.dtype.numpy.kind in "iu"
    if quantization is None or quantization.scale.size != 1 or not stored_as_integers:
        return None
    return float(quantization.scale[0]) if quantization.scale[0] > 0 else None


def range_of(tensor: Tensor) -> tuple[float, float] | None:
    """The minimum and maximum real values that a quantized activation can represent."""
    return None if scale_of(tensor) is None else QuantParams.of(tensor).interval


class ValueGraph:
    """A value is identified by its root: the tensor that holds it before any conversion."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.links = graph, Links(graph)
        self._roots: dict[Tensor, Tensor] = {}
        self._copies: dict[Tensor, list[Tensor]] = defaultdict(list)
        self._readers: dict[Tensor, dict[Operator, None]] = defaultdict(dict)
        self._folded: set[Tensor] = set()
        for op in graph.operators():
            if op.kind in CONVERSIONS:
                root = self._roots[op.outputs[0]] = self.root(op.present[0])
                self._copies[root].append(op.outputs[0])
                continue
            for root in self.inputs(op):
                self._readers[root][op] = None
            if op.present and not self.inputs(op) and not callees(op) and not keeps_state(op):
                self._folded.update(op.outputs)

    def root(self, tensor: Tensor) -> Tensor:
        return self._roots.get(tensor, tensor)

    def holders(self, root: Tensor) -> list[Tensor]:
        """The root, then its conversions in the order in which they run."""
        return [root, *self._copies.get(root, [])]

    def readers(self, root: Tensor) -> list[Operator]:
        return list(self._readers.get(root, ()))

    def is_constant(self, tensor: Tensor) -> bool:
        root = self.root(tensor)
        return root.data is not None or root in self._folded

    def inputs(self, op: Operator) -> list[Tensor]:
        """The roots of what the operator reads, without constants and state."""
        return [self.root(t) for t in op.present if not self.is_constant(t) and not t.is_variable]

    def constants(self, op: Operator) -> list[Tensor]:
        """The dense, real constants that the operator reads."""
        roots = [self.root(tensor) for tensor in op.present]
        return [t for t in roots if t.data is not None and t.sparsity is None and (t.quantization or is_real(t))]

    def is_output(self, tensor: Tensor) -> bool:
        return not self.links.outputs.isdisjoint(self.holders(self.root(tensor)))

    def producer(self, tensor: Tensor) -> Operator | None:
        """The operator that computes a value, before any conversion."""
        return self.links.producer.get(self.root(tensor))

    def writer(self, tensor: Tensor) -> str:
        """The kind of operator that computes a value, looking past those that only reshape it."""
        while (op := self.producer(tensor)) and op.kind in RESHAPES:
            tensor = op.present[0]
        return op.label if op else "INPUT"
