"""Find which value of the reference each value of the quantized model stands for: by name, else by structure."""

import math
import re
from collections import defaultdict
from itertools import islice

import numpy as np

from fqtool.core.graph.edit import is_rewritten
from fqtool.core.graph.links import callees
from fqtool.core.graph.model import Operator, Subgraph, Tensor
from fqtool.core.graph.value_graph import CONVERSIONS, ValueGraph
from fqtool.core.graph.values import real_constant
from fqtool.verify.compare.signatures import SignaturePair

_SUFFIX = re.compile(r"/(u?int8|int16|float16|float32)(_\d+)?$")
_ACTIVATIONS = frozenset({"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"})
FUSIBLE = _ACTIVATIONS | {"ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM"}
_REACH = 4  # How many operators of the reference one operator may stand for.
_MOST_CANDIDATES = 64  # Keeps the work linear where one tensor has thousands of readers.


def names_of(values: ValueGraph, root: Tensor) -> list[str]:
    """What a value may have been called in the model that it was made from, the likeliest first."""
    keys = [tensor.key for tensor in values.holders(root)]
    return list(dict.fromkeys([*keys, root.name, *(_SUFFIX.sub("", key) for key in keys)]))


class Matching:
    """`sources` maps roots of the quantized model to roots of the reference, and `subgraphs` their subgraphs."""

    def __init__(self, reference: ValueGraph, quantized: ValueGraph, calls: list[SignaturePair]) -> None:
        self.reference, self.quantized = reference, quantized
        self.sources: dict[Tensor, Tensor] = {}
        self.subgraphs: dict[int, int] = {}
        self._taken: set[Tensor] = set()
        self._anchors: dict[Tensor, list[Tensor]] = {}  # For an unmatched root, the sources of its ancestors.
        for call in calls:
            inputs = reference.graph.subgraphs[call.reference_subgraph].inputs
            ports = [
                *zip(quantized.graph.subgraphs[call.subgraph].inputs, (inputs[n] for n in call.inputs), strict=True),
                *((output.tensor, output.reference) for output in call.outputs),
            ]
            self._match_subgraph(call.subgraph, call.reference_subgraph, ports)

    def _match_subgraph(self, number: int, source_number: int, ports: list[tuple[Tensor, Tensor]]) -> None:
        if number in self.subgraphs or source_number in self.subgraphs.values():
            return
        self.subgraphs[number] = source_number
        subgraph, source = self.quantized.graph.subgraphs[number], self.reference.graph.subgraphs[source_number]
        for tensor, other in ports:
            self._join(self.quantized.root(tensor), self.reference.root(other))
        operators = [op for op in subgraph.operators if op.kind not in CONVERSIONS and op.outputs]
        named = self._by_name(source)
        for op in operators:
            self._match_forwards(op, named)
        for op in reversed(operators):
            self._match_backwards(op)
        for op in operators:
            if counterpart := self._counterpart(op):
                for inner, outer in zip(callees(op), callees(counterpart), strict=False):
                    left, right = self.quantized.graph.subgraphs[inner], self.reference.graph.subgraphs[outer]
                    sides = [(left.inputs, right.inputs), (left.outputs, right.outputs)]
                    self._match_subgraph(inner, outer, [each for side in sides for each in zip(*side, strict=False)])

    def _by_name(self, subgraph: Subgraph) -> dict[str, list[Tensor]]:
        named = defaultdict(list)
        for op in (op for op in subgraph.operators if op.kind not in CONVERSIONS):
            for root in op.outputs:
                for name in names_of(self.reference, root):
                    named[name].append(root)
        return named

    def _join(self, root: Tensor, source: Tensor) -> None:
        constant = self.quantized.is_constant(root) or self.reference.is_constant(source)
        remade = is_rewritten(root) != is_rewritten(source)  # It holds other values on purpose.
        if root not in self.sources and source not in self._taken and not constant and not remade:
            self.sources[root] = source
            self._taken.add(source)

    def _counterpart(self, op: Operator) -> Operator | None:
        """The same operator in the reference, if it writes a value that this one is known to write."""
        producers = (self.reference.links.producer.get(self.sources[t]) for t in op.outputs if t in self.sources)
        return next((each for each in producers if each and each.label == op.label), None)

    def _match_forwards(self, op: Operator, named: dict[str, list[Tensor]]) -> None:
        anchors = [source for root in self.quantized.inputs(op) for source in self._sources_near(root)]
        for position, root in enumerate(op.outputs):
            if root in self.sources or self.quantized.is_constant(root):
                continue
            namesakes = (each for name in names_of(self.quantized, root) for each in named.get(name, [])[:2])
            namesake = next((each for each in namesakes if self._is_free_for(root, each)), None)
            ends_rewrite = any(map(is_rewritten, op.present))  # Its operator is of another kind on purpose.
            if namesake and (ends_rewrite or self._follows(op, namesake, anchors)):
                self._join(root, namesake)
            elif alike := self._alike(op, position, anchors):
                self._join(*self._past_fusion(root, alike))
            elif namesake:
                self._join(root, namesake)
            self._anchors[root] = list(dict.fromkeys(anchors))[:_REACH]

    def _match_backwards(self, op: Operator) -> None:
        if (counterpart := self._counterpart(op)) is None:
            return
        roots, sources = self.quantized.inputs(op), self.reference.inputs(counterpart)
        if len(roots) == len(sources):
            for root, source in zip(roots, sources, strict=True):
                writers = self.quantized.links.producer.get(root), self.reference.links.producer.get(source)
                # Another kind of writer may have moved work across this edge, as folding a factor into weights does.
                alike = len({writer and writer.label for writer in writers}) == 1 or not self.quantized.constants(op)
                if alike and self._is_free_for(root, source):
                    self._join(root, source)

    def _sources_near(self, root: Tensor) -> list[Tensor]:
        return [self.sources[root]] if root in self.sources else self._anchors.get(root, [])

    def _is_free_for(self, root: Tensor, source: Tensor) -> bool:
        shapes = ([size for size in tensor.shape if size != 1] for tensor in (root, source))
        return source not in self._taken and next(shapes) == next(shapes)

    def _follows(self, op: Operator, source: Tensor, anchors: list[Tensor]) -> bool:
        """Whether `op` can stand for what computes `source` from the anchors.

        A name alone is no proof: a converter may make one unique by appending a digit, and so take another layer's.
        """
        layer, alike = [source], 0
        for _ in range(_REACH):
            writers = [each for root in layer if (each := self.reference.links.producer.get(root))]
            alike += any(each.label == op.label for each in writers)
            layer = [root for each in writers for root in self.reference.inputs(each)]
            if not set(anchors).isdisjoint(layer):
                return alike < 2
            layer = [root for root in layer if root not in self._taken][:_MOST_CANDIDATES]
        return False

    def _alike(self, op: Operator, position: int, anchors: list[Tensor]) -> Tensor | None:
        """The output of the nearest operator of the same kind that follows the same values."""
        layer, root = anchors, op.outputs[position]
        for _ in range(_REACH):
            readers = (each for source in dict.fromkeys(layer) for each in self.reference.readers(source))
            free = (each for each in readers if not self._taken.issuperset(each.outputs))
            nearby = list(dict.fromkeys(islice(free, _MOST_CANDIDATES)))
            same = [each for each in nearby if each.label == op.label and len(each.outputs) == len(op.outputs)]
            if same := [each for each in same if self._is_free_for(root, each.outputs[position])]:
                best = same[0] if len(same) == 1 else max(same, key=lambda each: self._likeness(op, each))
                return best.outputs[position]
            layer = [output for each in nearby for output in each.outputs if output not in self._taken]
        return None

    def _likeness(self, op: Operator, other: Operator) -> float:
        """Tells siblings apart, such as the query and the key of an attention, by their inputs and constants."""
        inputs = zip(self.quantized.inputs(op), self.reference.inputs(other), strict=False)
        score = 4.0 * sum(self.sources.get(root) is source for root, source in inputs)
        for one, two in zip(op.present, other.present, strict=False):
            one, two = self.quantized.root(one), self.reference.root(two)
            if one.shape == two.shape and all(t.data is not None and not t.sparsity for t in (one, two)):
                a, b = (real_constant(tensor).ravel()[:4096].astype(np.float64) for tensor in (one, two))
                with np.errstate(all="ignore"):
                    distance = float(np.square(a - b).sum() / (a @ a + b @ b))
                score += 1 - distance if math.isfinite(distance) else 1
        return score

    def _past_fusion(self, root: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """Where one model fused a bias, a factor or an activation into an operator, move on to the same value."""
        ours, theirs = _fusible_chain(self.quantized, root), _fusible_chain(self.reference, source)
        # What follows in both models was fused in neither, and the surplus comes first.
        surplus = len(theirs) - len(ours)
        if surplus > 0 and theirs[surplus] not in self._taken:
            return root, theirs[surplus]
        if surplus < 0 and ours[-surplus] not in self.sources:
            return ours[-surplus], source
        return (root, source) if surplus == 0 else (ours[-1], theirs[-1])


def _fusible_chain(values: ValueGraph, root: Tensor) -> list[Tensor]:
    """The value, then each that follows from it alone by an operator that a converter could fuse."""
    chain = [root]
    while len(chain) <= 2 * _REACH and not values.is_output(chain[-1]) and len(ops := values.readers(chain[-1])) == 1:
        (op,) = ops
        if op.kind not in FUSIBLE or len(values.inputs(op)) > 1 or op.outputs[0].shape != root.shape:
            break
        chain.append(op.outputs[0])
    return chain
