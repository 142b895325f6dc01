"""Operators that are plainly wrong, judged from the sums that were measured anyway."""

from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.diagnosis.evidence import inputs_of

_BROKEN_DB = 10.0
_SUSPICIOUS_DB = 20.0
_FEW_LSB = 4.0  # LSB. Rounding and intended saturation stay below this, however weak the signal is.


def broken_operators(measured: Measurements) -> set[TensorPair]:
    return {pair for pair in measured.tensors if _starts_error(measured, pair, _BROKEN_DB)}


def origin_of(measured: Measurements, victim: TensorPair) -> TensorPair | None:
    """The earlier operator that most likely pushed a tensor's values out of its range."""
    earlier, pending = dict[TensorPair, None](), [victim]
    while pending:
        new = [each for each in inputs_of(measured.pairing, pending.pop()) if each not in earlier]
        earlier.update(dict.fromkeys(new))
        pending += new
    found = (each for each in earlier if each in measured.tensors and _starts_error(measured, each, _SUSPICIOUS_DB))
    return min(found, key=lambda each: measured.tensors[each].per_layer.sqnr_db, default=None)


def _starts_error(measured: Measurements, pair: TensorPair, below_db: float) -> bool:
    errors = measured.tensors[pair]
    per_layer, cumulative = errors.per_layer, errors.cumulative
    if (
        not per_layer.noise
        or per_layer.sqnr_db >= below_db
        or (errors.max_lsb is not None and errors.max_lsb < _FEW_LSB)
    ):
        return False
    # A per-layer error far over the cumulative one cancels earlier error, as after GPTQ. Far under, it is inherited.
    starts_here = cumulative.noise / 2 < per_layer.noise < cumulative.noise * 2
    # Where the original gives nothing, as for the mean of centred values, the operator is fed only noise.
    return starts_here and per_layer.signal < 2 * cumulative.signal
