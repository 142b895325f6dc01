"""Regression: every value counts, by its error against how much it varies between samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.errors import listing
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error, absolute_errors, decibels
from fqtool.core.metrics.slices import OutputSlice, distinct_parts
from fqtool.core.metrics.tasks.examples import Examples, Output, as_rows
from fqtool.core.metrics.tasks.task import POOR_DB, Answers, Limit, Parts, Tally, Task, wrong_samples_limit

_Self = TypeVar("_Self", bound="Regression")
_FEWEST_ROWS, _FEWEST_ROWS_TO_CENTRE = 4, 8  # To tell a mean from the variation about it.
_CONSTANT = 1e-12  # Of the power: variation this small is the float model's own rounding.
_FLAG = 0.01  # A single value that stays so near 1 is a flag that is always set.
_WRONG = 0.5  # The share of the variance from which an error makes a sample wholly wrong, or a column lost.
_STANDS_OUT = 10.0  # A lost column has so many times the noise of the usual one,
_NEGLIGIBLE = 1e-3  # and more than this share of the columns' mean variance.
_MOST_COLUMNS = 128  # In a wider output, a column is hardly a quantity of its own.
_SAME_INTEGERS = 0.9  # The share of equal values from which an integer output counts as kept.
_KEPT_SCORE, _WRONG_SCORE = 0.05, 0.25  # Relative changes of an anomaly score: the mean, and one sample's.
_LEAST_AUTOENCODER_DB = 3.0
_TARGET_SLACK = 0.05  # Of the float model's own error against the targets.


@dataclass(frozen=True)
class _Moments:
    """Sums for each column, from which the variance about the columns' means follows."""

    rows: int
    sums: Array  # [3, columns]: of the values, of their squares, and of the squared errors.

    @classmethod
    def of(cls, table: Array, other: Array | None = None) -> "_Moments":
        finite = np.where(np.isfinite(table), table, 0).astype(np.float64)
        errors = 0 * finite if other is None else np.where(table == other, 0, other - finite)
        return cls(len(finite), np.stack([finite.sum(0), np.square(finite).sum(0), np.square(errors).sum(0)]))

    def __add__(self, other: "_Moments") -> "_Moments":
        if self.sums.shape == other.sums.shape:
            return _Moments(self.rows + other.rows, self.sums + other.sums)
        count = self.rows * self.sums.shape[1] + other.rows * other.sums.shape[1]  # A dynamic axis has one mean.
        return _Moments(count, self.sums.sum(1, keepdims=True) + other.sums.sum(1, keepdims=True))

    @property
    def means(self) -> Array:
        return np.asarray(self.sums[0] / max(self.rows, 1))

    @property
    def variations(self) -> Array:
        """Each column's summed squares about its mean."""
        return np.asarray((self.sums[1] - self.sums[0] * self.means) * self.rows / max(self.rows - 1, 1))

    @property
    def is_flag(self) -> bool:
        return self.means.size == 1 and abs(self.means[0] - 1) < _FLAG and self.variations[0] < self.rows * _FLAG**2

    @property
    def variation(self) -> float | None:
        """Of all columns, or None if the values are too few or constant."""
        total = float(self.variations.sum())
        return None if self.rows < _FEWEST_ROWS or total <= _CONSTANT * self.sums[1].sum() or self.is_flag else total

    def lost_columns(self) -> list[int]:
        """Those that are mostly noise while the others are not, which a sum over all columns would hide."""
        noise, variations = self.sums[2], self.variations
        if not 1 < len(noise) <= _MOST_COLUMNS:
            return []
        floor = max(_STANDS_OUT * np.sort(noise)[(len(noise) - 1) // 2], _NEGLIGIBLE * variations.mean())
        return [int(each) for each in np.flatnonzero(noise > np.maximum(_WRONG * variations, floor))]


@dataclass(frozen=True, eq=False)
class Regression(Task):
    kind: ClassVar[TaskKind] = TaskKind.REGRESSION
    sample_metrics: ClassVar[tuple[str, ...]] = ("mean_abs_error", "max_abs_error")
    least_db: ClassVar[float] = POOR_DB

    slices: tuple[OutputSlice, ...] = ()
    means: tuple[Array | None, ...] = (None,)  # Of the examples' columns, for each slice.
    reconstructs: int | None = None  # The position of the input that an autoencoder gives back.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        for output in outputs:
            position = _reconstructed_input(examples, output)
            reason = "no other task fits" if position is None else "it reconstructs its input"
            yield cls.centred(output, reason, examples.values(output), reconstructs=position)

    @classmethod
    def plain(cls: type[_Self], output: Output, reason: str, values: Sequence[Array], **fields: Any) -> _Self:
        """Its loss is the plain noise over the plain signal, for each distinct slice."""
        slices = tuple(distinct_parts(values)) if output.spec.is_real else ()
        return cls((output,), reason, slices, (None,) * max(len(slices), 1), **fields)

    @classmethod
    def centred(cls: type[_Self], output: Output, reason: str, values: Sequence[Array], **fields: Any) -> _Self:
        task = cls.plain(output, reason, values, **fields)
        tables = zip(*(task._tables(each) for each in values if each.size), strict=True)
        moments = [sum(map(_Moments.of, others), _Moments.of(first)) for first, *others in tables]
        means = tuple(
            each.means.astype(np.float32) if each.variation and each.rows >= _FEWEST_ROWS_TO_CENTRE else None
            for each in moments
        )
        return replace(task, means=means) if means and output.spec.is_real else task

    @property
    def has_quantities(self) -> bool:
        """Whether each column is a quantity that the application reads alone."""
        return True

    def _tables(self, values: Array) -> list[Array]:
        return [as_rows(part.of(values)) for part in self.slices] or [as_rows(values)]

    def parts(self, answers: Answers) -> Parts:
        names = [self.output.name + part.label for part in self.slices] or [self.output.name]
        found = {}
        for name, mean, wanted, got in zip(names, self.means, *map(self._tables, answers.of(self.output)), strict=True):
            fits = mean is not None and mean.size in (1, wanted.shape[-1])
            found[name] = (wanted - mean, got - mean) if fits else (wanted, got)
        return found

    def measure(self, answers: Answers) -> Tally:
        wanted, got = answers.of(self.output)
        miss = absolute_errors(wanted, got)
        tally: Tally = {"values": wanted.size, "missed": miss.sum(), "largest": [miss.max(initial=0)]}
        tally["equal"] = np.count_nonzero(miss == 0)
        tables = zip(self._tables(wanted), self._tables(got), Regression.parts(self, answers).values(), strict=True)
        for number, (table, other, part) in enumerate(tables):
            tally |= {f"moments {number}": _Moments.of(table, other), f"errors {number}": [Error.between(*part)]}
        if self.reconstructs is not None and (source := answers.inputs[self.reconstructs]).size == wanted.size:
            ours, theirs = (np.square(each.ravel() - source.ravel()).mean() for each in (wanted, got))
            tally["anomaly"] = [abs(theirs / ours - 1)] if ours else []
        if answers.labels is not None and answers.labels.size == wanted.size:
            tally["targets"] = [[np.abs(each.ravel() - answers.labels.ravel()).mean() for each in (wanted, got)]]
        return tally

    def _varying(self, tally: Tally) -> list[tuple[float, list[Error]]]:
        """For each slice that varies: its variation, and each sample's error."""
        if not self.output.spec.is_real and tally["equal"] >= _SAME_INTEGERS * tally["values"]:
            return []
        found = [(tally[f"moments {n}"].variation, tally[f"errors {n}"]) for n in range(len(self.means))]
        return [(variation, errors) for variation, errors in found if variation]

    def _lost_columns(self, tally: Tally) -> list[str]:
        labels = [part.label for part in self.slices] or [""]
        columns = [(label, tally[f"moments {n}"].lost_columns()) for n, label in enumerate(labels)]
        return [f"{self.output.name}{label}[{column}]" for label, lost in columns for column in lost]

    def metrics(self, tally: Tally) -> dict[str, float]:
        found, anomalies = {}, tally.get("anomaly")
        if varying := self._varying(tally):
            sqnr = min(decibels(variation, sum(each.noise for each in errors)) for variation, errors in varying)
            found["sqnr_about_mean_db"] = sqnr
        found |= {"mean_abs_error": tally["missed"] / max(tally["values"], 1), "max_abs_error": max(tally["largest"])}
        if varying and self.output.spec.is_real:
            by_slice = [
                [each.noise > _WRONG * max(variation / len(errors), each.signal) for each in errors]
                for variation, errors in varying
            ]
            wrong = np.any(by_slice, axis=0)
            if anomalies and len(anomalies) == len(wrong):
                wrong &= ~(np.array(anomalies) <= _WRONG_SCORE)
            found |= {"wrong_samples": wrong.sum(), "lost_columns": len(self._lost_columns(tally))}
        if anomalies:
            found["anomaly_score_error"] = float(np.mean(anomalies))
        if "targets" in tally:
            ours, theirs = np.mean(tally["targets"], axis=0)
            found |= {"target_error": theirs, "float_target_error": ours}
        return found

    def limits(self, tally: Tally) -> Iterator[Limit]:
        # An autoencoder's output may vary little beside the reconstruction error, which is what is read.
        keeps_score = tally.get("anomaly") and np.mean(tally["anomaly"]) <= _KEPT_SCORE
        detail = "the error is large beside how much the values vary in these samples"
        yield Limit("sqnr_about_mean_db", _LEAST_AUTOENCODER_DB if keeps_score else self.least_db, True, detail)
        if self.has_quantities and not keeps_score:
            yield Limit("lost_columns", 0, False, f"mostly noise: {listing(self._lost_columns(tally), 4)}")
        yield wrong_samples_limit(len(tally["largest"]))
        if "targets" in tally:
            ours, theirs = np.transpose(tally["targets"])
            chance = 2.33 * math.sqrt(np.square(theirs - ours).sum()) / len(ours)
            # A float model that meets its targets exactly leaves no room at all, so their spread gives some.
            spread = math.sqrt(sum(variation for variation, _ in self._varying(tally)) / tally["values"])
            yield Limit("target_error", ours.mean() + max(_TARGET_SLACK * max(ours.mean(), spread), chance), False)

    def caveat(self, tally: Tally) -> str:
        moments = tally["moments 0"]
        if moments.rows < _FEWEST_ROWS and self.output.spec.is_real:
            return "there are too few samples to tell whether the values still vary as they should"
        return "the float model gives about 1 for every sample, so no other value was tested" if moments.is_flag else ""


def _reconstructed_input(examples: Examples, output: Output) -> int | None:
    values = examples.values(output)
    samples = [sample for sample, _ in examples.runs(output)]
    for position in range(len(examples.inputs(output))):
        given = [sample.values[position] for sample in samples]
        if values and [each.shape for each in given] == [each.shape for each in values] and given[0].dtype.kind == "f":
            error = sum(map(Error.between, given, values), Error())
            if 6 < error.sqnr_db < 60:
                return position
    return None
