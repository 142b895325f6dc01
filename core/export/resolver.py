"""The calls that register a model's operators with TFLite Micro's MicroMutableOpResolver."""

from dataclasses import dataclass

from fqtool.core.graph.detection_postprocess import POST_PROCESS
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.graph.vela import ETHOS_U
from fqtool.core.operators.target import Target

_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    POST_PROCESS: "DetectionPostprocess",
    "TFLM_DECODE": "Decode",
    ETHOS_U: "EthosU",
}


@dataclass(frozen=True)
class Registration:
    label: str
    method: str | None  # None for a custom operator whose kernel the application supplies.


def registrations(graph: Graph, target: Target) -> list[Registration]:
    operators = sorted({(op.label, op.kind): op for op in graph.operators()}.items())
    return [Registration(op.label, _method(op, target)) for _, op in operators]


def _method(op: Operator, target: Target) -> str | None:
    if op.kind == "CUSTOM" and op.custom_code not in target.custom:
        return None
    if op.label.startswith("Signal"):
        return f"Add{op.label.removeprefix('Signal')}"
    return f"Add{_IRREGULAR.get(op.label) or op.label.title().replace('_', '')}"
