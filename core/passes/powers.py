"""Write powers and roots with the operators that have integer kernels."""

from collections.abc import Collection

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, new_options
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph
from fqtool.core.passes.rewriter import Replacement, Rewriter

_POWERS = {2.0: "MUL", 0.5: "SQRT", -0.5: "RSQRT"}


def use_rsqrt(graph: Graph) -> list[Note]:
    count = _invert_roots(graph) + _replace_powers(graph, [-0.5])
    return [Note(f"wrote {count} divisions by a square root with RSQRT, which survives a zero.")] if count else []


def lower_powers(rewriter: Rewriter) -> list[Note]:
    count = _replace_powers(rewriter.graph, _POWERS) if rewriter.fully_quantize else 0
    return [Note(f"wrote {count} powers as MUL or SQRT, which have integer kernels.")] if count else []


def lower_squared_differences(rewriter: Rewriter) -> list[Note]:
    """For an NPU, whose layer norms are int16. LiteRT, which verifies the model, has no such int16 operator."""
    for op in rewriter.find("SQUARED_DIFFERENCE") if rewriter.target.cpu else ():
        if squares := rewriter.ranges.get(op.key):
            new, reach = Replacement(rewriter, op.outputs[0]), max(squares[1], 0.0) ** 0.5
            difference = new.op("SUB", op.present, (-reach, reach))
            new.op("MUL", [difference, difference])
            rewriter.replace(op, new, rewriter.compute(op))
    count = rewriter.finish()
    return [Note(f"wrote {count} SQUARED_DIFFERENCE as SUB and MUL, which have int16 kernels.")] if count else []


def _replace_powers(graph: Graph, exponents: Collection[float]) -> int:
    """SQUARE and POW have no integer kernel, but some powers have an operator that does. Returns how many changed."""
    count = 0
    for op in graph.operators():
        given = op.present[1].data if op.kind == "POW" else None
        exponent = 2.0 if op.kind == "SQUARE" else given.item() if given is not None and given.size == 1 else None
        if exponent is None or exponent not in exponents:
            continue
        if (base := op.present[0]).dtype is FLOAT32 and base.shape == op.outputs[0].shape:
            op.kind, op.version = _POWERS[exponent], 1
            op.inputs = [base, base] if exponent == 2 else [base]
            op.options = new_options("MulOptions") if exponent == 2 else None
            count += 1
    return count


def _invert_roots(graph: Graph) -> int:
    """x / sqrt(y) becomes x * rsqrt(y), whose integer kernels survive a y that rounds to zero. Returns how many did."""
    links, names, count = Links(graph), Names(graph.tensors()), 0
    for op in graph.operators():
        root = links.producer.get(op.present[1]) if op.kind == "DIV" else None
        if not root or root.kind != "SQRT" or (old := root.outputs[0]).dtype is not FLOAT32:
            continue
        if len(links.consumers(old)) == 1 and old not in links.outputs:
            inverse = old.like(names.fresh(f"{old.name}/inverse"), FLOAT32)
            root.kind, root.options, root.version, root.outputs = "RSQRT", None, 1, [inverse]
            options = new_options("MulOptions", fusedActivationFunction=op.option("fusedActivationFunction"))
            op.kind, op.options, op.version, op.inputs = "MUL", options, 1, [op.inputs[0], inverse]
            count += 1
    return count
