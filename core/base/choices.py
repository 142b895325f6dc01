"""The named values of options. The command line reads them for its help, so this imports no NumPy."""

from enum import Enum
from typing import TypeVar, get_args

from fqtool.core.base.errors import InputError, suggestion

_C = TypeVar("_C", bound="Choice")


class Choice(str, Enum):
    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def parse(cls: type[_C], given: object, option: str) -> _C:
        """The member for a user's spelling, in any letter case and with _ for -."""
        text = str(getattr(given, "__name__", given))  # np.int8 is as good as "int8".
        try:
            return cls(fold(text))
        except ValueError:
            raise InputError(f'{option} cannot be "{text}". {suggestion(text, map(str, cls))}') from None


def fold(word: str) -> str:
    """Normalize a key or an option value for comparison: lower case, with - for _."""
    return word.strip().lower().replace("_", "-")


def choice_in(hint: object) -> type[Choice] | None:
    """The Choice that a type hint such as `Mode | None` allows."""
    return next((each for each in (hint, *get_args(hint)) if isinstance(each, type(Choice))), None)


class InferenceType(Choice):
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    FLOAT16 = "float16"


class PortType(Choice):
    FLOAT32 = "float32"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"


class Mode(Choice):
    STATIC = "static"
    DYNAMIC = "dynamic"
    WEIGHT_ONLY = "weight-only"


class Effort(Choice):
    FAST = "fast"
    BALANCED = "balanced"
    BEST = "best"


class TargetName(Choice):
    LITERT = "litert"
    TFLITE_RUNTIME = "tflite-runtime"
    MEDIAPIPE = "mediapipe"
    MICRO = "micro"
    CMSIS_NN = "cmsis-nn"
    ETHOS_U = "ethos-u"


class Objective(Choice):
    TASK = "task"
    SQNR = "sqnr"


class TaskKind(Choice):
    AUTO = "auto"
    CLASSIFICATION = "classification"
    DETECTION = "detection"
    SEGMENTATION = "segmentation"
    KEYPOINTS = "keypoints"
    EMBEDDING = "embedding"
    REGRESSION = "regression"
    LANGUAGE_MODEL = "language-model"


class Kernels(Choice):
    XNNPACK = "xnnpack"
    BUILTIN = "builtin"
    REFERENCE = "reference"
    MICRO = "micro"
