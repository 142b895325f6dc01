"""The runtimes that a model can be made for. docs/operators.md says how the facts about each were checked."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from fqtool.core.base.choices import TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph
from fqtool.core.graph.vela import is_compiled
from fqtool.core.operators.target import Target
from fqtool.core.operators.targets.ethos_u import ETHOS_U
from fqtool.core.operators.targets.litert import LITERT, MEDIAPIPE, TFLITE_RUNTIME
from fqtool.core.operators.targets.micro import CMSIS_NN, MICRO

TARGETS: Final[Mapping[TargetName, Target]] = {
    TargetName(target.name): target for target in (LITERT, TFLITE_RUNTIME, MEDIAPIPE, MICRO, CMSIS_NN, ETHOS_U)
}
MICROCONTROLLERS: Final = tuple(target for target in TARGETS.values() if target.memory)


def recorded_target(settings: Mapping[str, str]) -> Target | None:
    """The one that a model's metadata says it was made for. None for one that only a later release knows."""
    return next((each for each in TARGETS.values() if each.name == settings.get("target", LITERT.name)), None)


def microcontroller_for(graph: Graph) -> Target:
    """The one that the model was compiled or quantized for, and else plain TFLite Micro."""
    if is_compiled(graph):
        return ETHOS_U
    with suppress(InputError):
        if (target := recorded_target(QuantizationMetadata.of(graph).settings)) and target.memory:
            return target
    return MICRO
