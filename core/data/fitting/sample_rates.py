"""fqtool does not resample, so all the audio for an input must have the rate that the model expects."""

from collections.abc import Mapping

from fqtool.core.base.errors import InputError
from fqtool.core.graph.tflite_metadata import stated_sample_rate


class SampleRateCheck:
    def __init__(self, metadata: Mapping[str, bytes]) -> None:
        self._metadata = metadata
        self._expected: dict[tuple[int, int], tuple[int, str]] = {}  # For each input, a rate and where it comes from.

    def see(self, rate: int, origin: str, entry: int, position: int) -> None:
        if (entry, position) not in self._expected:
            stated = stated_sample_rate(self._metadata, entry, position)
            self._expected[entry, position] = (stated, "the model's metadata") if stated else (rate, origin)
        expected, source = self._expected[entry, position]
        if rate != expected:
            raise InputError(
                f"{origin} has a sample rate of {rate} Hz, but {source} has {expected} Hz. "
                "Resample the files to the rate that the model was trained on."
            )
