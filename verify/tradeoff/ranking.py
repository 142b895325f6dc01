"""Which models no other beats, and which one to recommend."""

from collections.abc import Sequence
from dataclasses import replace

from fqtool.verify.tradeoff.content import ComparedModel

# Smaller differences count as none.
_SAME_SIZE, _SAME_LATENCY, _SAME_DB = 1.02, 1.05, 0.3
_SAME_COST = 1.15
_ENOUGH_DB = 35.0  # No application notices more.


def with_marks(models: Sequence[ComparedModel]) -> list[ComparedModel]:
    """A model that fails a gate beats no other, and is not marked."""
    usable = [each for each in models if not each.problems]
    return [replace(m, unbeaten=not m.problems and not any(_beats(other, m) for other in usable)) for m in models]


def recommend(source: ComparedModel, models: Sequence[ComparedModel], *, has_limits: bool) -> tuple[str | None, str]:
    """One of these quantized models, or the float one, and the reason. Limits say what is accurate enough."""
    if not (passing := [each for each in models if not each.problems]):
        return None, "No quantized model passes the gates. Try a budget, such as `fqtool quantize --min-sqnr 30`."
    if not (sound := [each for each in passing if has_limits or not each.is_weak]):
        return max(passing, key=_accuracy).name, "Every model that passes is weak, and this is the most accurate."
    if not (best := [each for each in sound if each.unbeaten and _improves_on(each, source)]):
        return source.name, "No quantized model that is accurate enough is much smaller or faster."
    cheapest = min(best, key=_cost)
    near = (each for each in best if _cost(each) <= _SAME_COST * _cost(cheapest))
    chosen = max(near, key=lambda each: (min(_accuracy(each), _ENOUGH_DB), -_cost(each)))
    among = "Of those that meet the limits" if has_limits else "Of those that pass and are not weak"
    if chosen is cheapest:
        return chosen.name, f"{among}, it has the least size times latency."
    return chosen.name, f"{among}, it is near the least size times latency, and more accurate than {cheapest.name}."


def _improves_on(model: ComparedModel, source: ComparedModel) -> bool:
    return model.bytes * _SAME_COST < source.bytes or model.latency_ms * _SAME_COST < source.latency_ms


def _beats(first: ComparedModel, second: ComparedModel) -> bool:
    return _leads_in_one(first, second) and not _leads_in_one(second, first)


def _leads_in_one(first: ComparedModel, second: ComparedModel) -> bool:
    return (
        first.bytes * _SAME_SIZE < second.bytes
        or first.latency_ms * _SAME_LATENCY < second.latency_ms
        or first.task_sqnr_db - _SAME_DB > second.task_sqnr_db
    )


def _cost(model: ComparedModel) -> float:
    return model.bytes * model.latency_ms


def _accuracy(model: ComparedModel) -> float:
    return model.task_sqnr_db
