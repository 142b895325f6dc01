"""Regression: every value counts, by its error against how much it varies between samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error, decibels
from fqtool.core.metrics.slices import OutputSlice, distinct_parts
from fqtool.core.metrics.tasks.examples import Examples, Output, as_rows
from fqtool.core.metrics.tasks.task import POOR_DB, Answers, Limit, Parts, Tally, Task, wrong_samples_limit

_Self = TypeVar("_Self", bound="Regression")
_FEWEST_ROWS = 8  # To tell a mean from the variation about it.
_CONSTANT = 1e-12  # Of the power: variation this small is the float model's own rounding.
_WRONG = 0.5  # The share of the variance from which a sample's error makes it wholly wrong.
_TARGET_SLACK = 0.05  # Of the float model's own error against the targets.


@dataclass(frozen=True)
class _Moments:
    """Sums for each column, from which the variance about the columns' means follows."""

    rows: int
    totals: Array
    squares: float

    @classmethod
    def of(cls, table: Array) -> "_Moments":
        finite = np.where(np.isfinite(table), table, 0).astype(np.float64)
        return cls(len(finite), finite.sum(0), float(np.square(finite).sum()))

    def __add__(self, other: "_Moments") -> "_Moments":
        if self.totals.shape == other.totals.shape:
            return _Moments(self.rows + other.rows, self.totals + other.totals, self.squares + other.squares)
        count = self.rows * self.totals.size + other.rows * other.totals.size  # A dynamic axis has one mean.
        return _Moments(count, np.array([self.totals.sum() + other.totals.sum()]), self.squares + other.squares)

    @property
    def variation(self) -> float | None:
        """The summed squares about the means, or None if the values are too few or constant."""
        about_mean = self.squares - float(np.square(self.totals).sum()) / max(self.rows, 1)
        if self.rows < _FEWEST_ROWS or about_mean <= _CONSTANT * self.squares:
            return None
        return about_mean * self.rows / (self.rows - 1)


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
        means = tuple((each.totals / each.rows).astype(np.float32) if each.variation else None for each in moments)
        return replace(task, means=means) if means and output.spec.is_real else task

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
        miss = np.where(wanted == got, 0, np.abs(got.astype(np.float64) - wanted))
        miss[np.isnan(miss)] = math.inf
        tally: Tally = {"values": wanted.size, "missed": miss.sum(), "largest": [miss.max(initial=0)]}
        tables, parts = self._tables(wanted), Regression.parts(self, answers).values()
        for number, (table, part) in enumerate(zip(tables, parts, strict=True)):
            tally |= {f"moments {number}": _Moments.of(table), f"errors {number}": [Error.between(*part)]}
        if self.reconstructs is not None and (source := answers.inputs[self.reconstructs]).size == wanted.size:
            ours, theirs = (np.square(each.ravel() - source.ravel()).mean() for each in (wanted, got))
            tally["anomaly"] = [abs(theirs / ours - 1)] if ours else []
        if answers.labels is not None and answers.labels.size == wanted.size:
            tally["targets"] = [[np.abs(each.ravel() - answers.labels.ravel()).mean() for each in (wanted, got)]]
        return tally

    def _varying(self, tally: Tally) -> list[tuple[float, list[Error]]]:
        """For each slice that varies: its variation, and each sample's error."""
        found = [(tally[f"moments {n}"].variation, tally[f"errors {n}"]) for n in range(len(self.means))]
        return [(variation, errors) for variation, errors in found if variation and self.output.spec.is_real]

    def metrics(self, tally: Tally) -> dict[str, float]:
        found = {}
        if varying := self._varying(tally):
            sqnr = min(decibels(variation, sum(each.noise for each in errors)) for variation, errors in varying)
            found["sqnr_about_mean_db"] = sqnr
        found |= {"mean_abs_error": tally["missed"] / max(tally["values"], 1), "max_abs_error": max(tally["largest"])}
        if varying:
            wrong = [
                [each.noise > _WRONG * max(variation / len(errors), each.signal) for each in errors]
                for variation, errors in varying
            ]
            found["wrong_samples"] = np.any(wrong, axis=0).sum()
        if tally.get("anomaly"):
            found["anomaly_score_error"] = float(np.mean(tally["anomaly"]))
        if "targets" in tally:
            ours, theirs = np.mean(tally["targets"], axis=0)
            found |= {"target_error": theirs, "float_target_error": ours}
        return found

    def limits(self, tally: Tally) -> Iterator[Limit]:
        yield Limit("sqnr_about_mean_db", self.least_db, True, "the error is large beside how much the values vary")
        yield wrong_samples_limit(len(tally["largest"]))
        if "targets" in tally:
            ours, theirs = np.transpose(tally["targets"])
            chance = 2.33 * math.sqrt(np.square(theirs - ours).sum()) / len(ours)
            # A float model that meets its targets exactly leaves no room at all, so their spread gives some.
            spread = math.sqrt(sum(variation for variation, _ in self._varying(tally)) / tally["values"])
            yield Limit("target_error", ours.mean() + max(_TARGET_SLACK * max(ours.mean(), spread), chance), False)


def _reconstructed_input(examples: Examples, output: Output) -> int | None:
    values = examples.values(output)
    samples = [sample for sample in examples.samples if sample.entry == output.entry]
    for position in range(len(examples.inputs(output))):
        given = [sample.values[position] for sample in samples]
        if values and [each.shape for each in given] == [each.shape for each in values] and given[0].dtype.kind == "f":
            error = sum(map(Error.between, given, values), Error())
            if 6 < error.sqnr_db < 60:
                return position
    return None
