"""Classification: each row of probabilities or logits, and each class number or truth value, is one decision."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import ClassVar, TypeVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.data.classes import listed_classes
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.tasks.confusion import NO_CLASS, Confusion, lost_classes_limit, pair_counts
from fqtool.core.metrics.tasks.examples import Examples, Output, are_probabilities, source_of
from fqtool.core.metrics.tasks.scores import Form, InnerScores, class_rows, form_of, softmax
from fqtool.core.metrics.tasks.task import POOR_DB, Answers, Limit, Parts, Tally, Task, allowed, wrong_samples_limit

_Self = TypeVar("_Self", bound="Classification")

# Two classes are in a near tie if their scores differ by less than this share of a row's usual range.
_TIE_OF_PROBABILITIES, _TIE_OF_LOGITS = 0.25, 0.1
_CLEAR_CHANGES = 0.02  # The share of decisions that a sound model may change outside near ties,
_UNEXPLAINED_CHANGES = 0.1  # and the share where there are no scores to tell near ties by.
_ANY_CHANGES = 0.2
_WRONG = 0.75  # The share of the usual signal from which a changed decision's error makes its sample wholly wrong.
_WRONG_GAP = 0.5  # The same without probabilities: the share of the range by which the picked class lost in float.
_ACCURACY_DROP = 0.01
_SHARPEST_LOGITS = 5.0  # A standard deviation. Sharper ones are softened, or each near tie would be an error of 1.
_LARGEST_LOGIT = 20.0  # A value that never falls under this is some other quantity.
_MASKED = -1e4  # Lower logits come from a mask.
_HALF_LSB = 1 / 512  # Of an 8-bit probability.


@dataclass(frozen=True, eq=False)
class Classification(Task):
    kind: ClassVar[TaskKind] = TaskKind.CLASSIFICATION
    sample_metrics: ClassVar[tuple[str, ...]] = ("probability_error",)

    form: Form = Form.SOFTMAX
    axis: int = -1
    inner: InnerScores | None = None
    usual_range: float = 0.0  # Of a row of scores.
    temperature: float = 1.0
    class_names: tuple[str, ...] = ()

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator["Classification"]:
        for output in outputs:
            task = cls.of(examples, output, "", _class_axis(examples.shape(output)))
            if reason := _certain(examples, task):
                yield replace(task, reason=reason)
            elif declared and task.form is Form.LOGITS and are_probabilities(examples.rows(output)):
                yield replace(task, form=Form.SIGMOID, usual_range=1.0)
            elif declared:
                yield task
            elif task.form is Form.LOGITS and (reason := _likely_logits(examples, task)):
                yield replace(task, reason=reason, keeps_sqnr=True)

    @classmethod
    def of(cls: type[_Self], examples: Examples, output: Output, reason: str, axis: int) -> _Self:
        form, inner = form_of(examples, output, axis), InnerScores.of(examples, output)
        if inner:
            tables = [inner.rows(each) for each in examples.values(output, inner.tensor) if each.size]
        else:
            tables = [class_rows(each, form, axis) for each in examples.values(output) if each.size]
        tables = [each for each in tables if np.isfinite(each).all()] or [np.zeros((1, 1))]
        usual_range = 1.0 if form is Form.SIGMOID else float(np.mean([_ranges(each).mean() for each in tables]))
        sharpness = float(np.mean([_deviations(each).mean() for each in tables])) / _SHARPEST_LOGITS
        is_single = inner.axis is None if inner else (examples.shape(output) or (1,))[axis] == 1
        names = _class_names(examples, output, tables[0].shape[1], is_single)
        return cls((output,), reason, form, axis, inner, usual_range, max(sharpness, 1), tuple(names), keeps_sqnr=False)

    @property
    def has_scores(self) -> bool:
        return self.form is not Form.DECISIONS or self.inner is not None

    def rows(self, answers: Answers) -> list[Array]:
        """Of each model, for an output of scores."""
        return [class_rows(each, self.form, self.axis) for each in answers.of(self.output)]

    def probabilities(self, answers: Answers, temperature: float = 1.0) -> list[Array]:
        if self.form is not Form.LOGITS:
            return self.rows(answers)
        if (self, temperature) not in answers.derived:
            rows = (each if temperature == 1 else each / temperature for each in self.rows(answers))
            answers.derived[self, temperature] = list(map(softmax, rows))
        return list(answers.derived[self, temperature])

    def decisions(self, answers: Answers) -> list[Array]:
        if self.form is Form.DECISIONS:
            return [np.nan_to_num(each).ravel().astype(np.int64) for each in answers.of(self.output)]
        return [each.argmax(axis=1) for each in self.rows(answers)]

    def labels_for(self, answers: Answers) -> int:
        return self.decisions(answers)[0].size

    def parts(self, answers: Answers) -> Parts:
        if self.form is Form.DECISIONS:
            same = np.equal(*self.decisions(answers)).astype(np.float32)
            return {self.output.name: (np.ones_like(same), same)}
        wanted, got = map(self._signal, self.probabilities(answers, self.temperature))
        plain = {f"{self.output.name} (values)": answers.of(self.output)} if self.keeps_sqnr else {}
        return {self.output.name: (wanted, got)} | plain

    def _signal(self, rows: Array) -> Array:
        """Probabilities, measured from what says nothing. That no class applies is an answer too."""
        if self.form is Form.SIGMOID:
            return rows if rows.shape[1] == 2 else np.column_stack([rows, 1 - rows.max(axis=1)])
        return rows - np.float32(1 / rows.shape[1])

    def _gaps(self, answers: Answers, wanted: Array, picked: Array) -> Array | None:
        """How far under its best the float model scores each picked class, as a share of the range of its scores."""
        inner = self.inner.among(answers.expected) if self.inner else None
        scores = inner if self.form is Form.DECISIONS else self.rows(answers)[0]
        if scores is None or len(scores) != len(wanted):
            return None
        exists, places = (picked >= 0) & (picked < scores.shape[1]), np.arange(len(scores))
        gaps = scores.max(axis=1) - scores[places, np.where(exists, picked, 0)]
        # The examples may all have been quieter than this row.
        return np.where(exists, gaps / np.maximum(_ranges(scores), self.usual_range or 1e-30), np.inf)

    def measure(self, answers: Answers) -> Tally:
        wanted, picked = self.decisions(answers)
        gaps, clear = self._gaps(answers, wanted, picked), wanted != picked
        if gaps is not None:
            clear &= ~(gaps <= (_TIE_OF_PROBABILITIES if self.form in (Form.SOFTMAX, Form.SIGMOID) else _TIE_OF_LOGITS))
        tally: Tally = {"pairs": pair_counts(wanted, picked), "clear": pair_counts(wanted[clear], picked[clear])}
        if self.form is not Form.DECISIONS:
            ours, theirs = self.probabilities(answers)
            error = Error.between(*map(self._signal, self.probabilities(answers, self.temperature)))
            is_multi_label = self.form is Form.SIGMOID and ours.size == answers.expected[self.output.key].size
            tally |= {"errors": [(error, bool(clear.any()))], **self._divergences(ours, theirs, is_multi_label)}
            if is_multi_label:
                tally |= _firings(ours, theirs)
        elif gaps is not None:
            tally["far off"] = [bool(np.mean(clear & (gaps > _WRONG_GAP)) > 0.5)]
        if (truth := answers.labels) is not None and truth.size == wanted.size:
            tally |= {"float labels": pair_counts(truth, wanted), "labels": pair_counts(truth, picked)}
            tally["outcomes changed"] = np.count_nonzero((wanted == truth) != (picked == truth))
        return tally

    def _divergences(self, ours: Array, theirs: Array, is_multi_label: bool) -> Tally:
        moved = np.abs(ours - theirs).sum(dtype=np.float64) / 2
        if is_multi_label:
            ours, theirs = (np.hstack([each, 1 - each]) for each in (ours, theirs))
        if self.form is not Form.LOGITS:  # A probability that was rounded to zero would make the divergence infinite.
            theirs = np.maximum(theirs, np.minimum(ours, _HALF_LSB))
            theirs = theirs * (ours.sum(axis=1) / np.maximum(theirs.sum(axis=1), 1e-30))[:, None]
        logs = np.log(np.maximum(ours, 1e-37)) - np.log(np.maximum(theirs, 1e-37))
        return {"moved": moved, "kl": max((ours * logs).sum(dtype=np.float64), 0.0)}

    def confusion(self, tally: Tally) -> Confusion:
        labels = tally.get("float labels", Counter()), tally.get("labels", Counter())
        return Confusion(tally["pairs"], tally["clear"], *labels, self.class_names, self.has_scores)

    def lost_classes(self, tally: Tally) -> list[str]:
        """Several sigmoids are each a decision of their own, whichever is highest."""
        confusion = self.confusion(tally)
        if "fired" not in tally:
            return confusion.lost_classes()
        return replace(confusion, pairs=tally["fired"], clear=tally["clearly fired"]).lost_classes(but=NO_CLASS)

    def metrics(self, tally: Tally) -> dict[str, float]:
        confusion = self.confusion(tally)
        count = confusion.decisions
        found = {"agreement": confusion.agreement, "clear_agreement": 1 - confusion.clear.total() / count}
        found |= {"worst_class_agreement": confusion.worst_agreement, "lost_classes": len(self.lost_classes(tally))}
        if "errors" in tally:
            total = sum((error for error, _ in tally["errors"]), Error())
            usual = total.signal / len(tally["errors"])
            found |= {"kl": tally["kl"] / count, "probability_error": tally["moved"] / count}
            found["probability_sqnr_db"] = total.sqnr_db
            found["wrong_samples"] = sum(changed and error.noise > _WRONG * usual for error, changed in tally["errors"])
        if "far off" in tally:
            found["wrong_samples"] = sum(tally["far off"])
        return found | confusion.label_metrics()

    def limits(self, tally: Tally) -> Iterator[Limit]:
        confusion = self.confusion(tally)
        count, rate = confusion.decisions, _CLEAR_CHANGES if self.has_scores else _UNEXPLAINED_CHANGES
        yield Limit(
            "clear_agreement", 1 - allowed(count, rate) / count, True, "decisions changed that were no near ties"
        )
        if self.form is Form.DECISIONS and self.has_scores:
            yield Limit("agreement", 1 - allowed(count, _ANY_CHANGES) / count, True)
        yield lost_classes_limit(self.lost_classes(tally))
        yield Limit("probability_sqnr_db", POOR_DB, True)
        yield wrong_samples_limit(len(tally.get("errors") or tally.get("far off", ())))
        yield from self.accuracy_limit(tally)

    def accuracy_limit(self, tally: Tally) -> Iterator[Limit]:
        if "labels" in tally:  # McNemar's test, at one per cent.
            chance = 2.33 * math.sqrt(tally["outcomes changed"]) / tally["labels"].total()
            yield Limit("accuracy_drop", max(_ACCURACY_DROP, chance), False, "that is more than chance explains")

    def caveat(self, tally: Tally) -> str:
        confusion = self.confusion(tally)
        if "fired" in tally and all(wanted == NO_CLASS for wanted, _ in tally["fired"]):
            return "the float model's probabilities are under 0.5 for every sample, so no label was tested"
        if len(classes := confusion.classes(in_float=True)) > 1:
            return ""
        name = confusion.name(classes[0])
        return f'the float model picks class "{name}" for every sample, so no other class was tested'


def _ranges(scores: Array) -> Array:
    """Of each row, without the classes that a mask rules out."""
    highest = scores.max(axis=1)
    return np.asarray(highest - np.where(scores > _MASKED, scores, highest[:, None]).min(axis=1))


def _firings(ours: Array, theirs: Array) -> Tally:
    """The pairs of each label with itself or with `NO_CLASS`, by whether each model puts it over 0.5."""
    wanted, picked = (np.where(each > 0.5, np.arange(each.shape[1]), NO_CLASS) for each in (ours, theirs))
    clear = (wanted != picked) & (np.abs(2 * ours - 1) > _TIE_OF_PROBABILITIES)
    return {"fired": pair_counts(wanted, picked), "clearly fired": pair_counts(wanted[clear], picked[clear])}


def _deviations(rows: Array) -> Array:
    return np.asarray(rows.std(axis=1, where=(rows > _MASKED) | (rows == rows.max(axis=1, keepdims=True))))


def _class_names(examples: Examples, output: Output, count: int, is_single: bool) -> list[str]:
    """Two names fit any single value. If another output could have them, the file must be named after this one."""
    files = examples.graph.graph.files
    others = [each for each in examples.outputs if each.entry == output.entry and each is not output]
    if is_single and any(math.prod(examples.shape(each)) <= 2 for each in others):
        files = {name: content for name, content in files.items() if PurePath(name).stem in output.aliases}
    return listed_classes(files, count)


def _class_axis(shape: tuple[int, ...]) -> int:
    """The last, except for scores kept as [1, n, 1, 1]."""
    return int(np.argmax(shape)) if len(shape) > 2 and shape[-1] == 1 < math.prod(shape) == max(shape) else -1


def _certain(examples: Examples, task: Classification) -> str:
    output, shape = task.output, examples.shape(task.output)
    if task.form is Form.DECISIONS:
        is_decided = task.inner or output.tensor.dtype.name == "BOOL" or _follows_arg_max(examples, output)
        return "it holds class numbers or truth values" if is_decided else ""
    if task.form is Form.SOFTMAX or output.spec.writer == "LOG_SOFTMAX":
        return "it is a softmax"
    is_vector = math.prod(shape[1:]) == max(shape[1:], default=1)
    # A sigmoid also bounds what is no probability, such as the corners of a box, and those values are not decided.
    return "it is a sigmoid" if task.form is Form.SIGMOID and is_vector and _is_decided(examples.rows(output)) else ""


def _is_decided(rows: Array) -> bool:
    return rows.shape[1] == 1 or not rows.size or bool(np.mean(np.abs(rows - 0.5) > 0.4) > 0.6)


def _follows_arg_max(examples: Examples, output: Output) -> bool:
    """Whether it is an ARG_MAX or a comparison, perhaps shifted or looked up in a table."""
    op = source_of(examples.graph, output.tensor)
    while op and op.kind in ("ADD", "SUB", "GATHER") and len(inputs := examples.graph.inputs(op)) == 1:
        op = source_of(examples.graph, inputs[0])
    return op is not None and op.kind.startswith(("ARG_M", "GREATER", "LESS"))


def _likely_logits(examples: Examples, task: Classification) -> str:
    output, rows = task.output, examples.rows(task.output, task.axis)
    if math.prod(examples.shape(output)[1:]) != rows.shape[1]:
        return ""
    if rows.shape[1] == 1:
        is_flag = any(kind in examples.claimed for kind in (TaskKind.KEYPOINTS, TaskKind.DETECTION))
        if is_flag and rows.min(initial=_LARGEST_LOGIT) < _LARGEST_LOGIT:
            return "it is a single score beside detections or keypoints"
        return "its name says so" if output.is_named("logit") else ""
    if task.class_names:
        return "the model lists a name for each of its values"
    if output.is_named("logit"):
        return "its name says so"
    if output.spec.writer != "FULLY_CONNECTED" or rows.shape[1] < 5 or len(rows) < 8 or rows.min() >= 0:
        return ""
    above, below = (rows.max(axis=1) - rows.mean(axis=1)).mean(), (rows.mean(axis=1) - rows.min(axis=1)).mean()
    return "one value of each row stands out" if above > 1.4 * below and len({*rows.argmax(axis=1)}) > 2 else ""
