"""A tiny model for each task, whose samples decide its outputs. A builder's keywords break it or change its form."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from flatbuffers import flexbuffers

from fqtool import quantize, verify_models
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import open_samples
from fqtool.core.graph.dtypes import FLOAT32, INT32, DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.signatures import entries
from fqtool.core.graph.writer import serialize
from fqtool.core.metrics.tasks.examples import Examples
from fqtool.core.metrics.tasks.inference import declarations, infer_tasks
from fqtool.core.runtime.program import Runtime
from support.models import Net
from support.oracle import interpret


@dataclass(frozen=True)
class Case:
    """A float model with one input, its samples, and others to calibrate on."""

    model: bytes
    samples: np.ndarray
    calib: np.ndarray

    @classmethod
    def of(cls, net, outputs, values, files=None):
        """Half of the values are for calibration."""
        graph, (x,) = net.graph(*outputs), net.inputs
        graph.files = files or {}
        values = np.asarray(values, x.dtype.numpy).reshape(-1, *x.shape)
        return cls(serialize(graph), *np.split(values, 2))

    def on(self, samples):
        return replace(self, samples=np.asarray(samples, self.samples.dtype).reshape(-1, *self.samples.shape[1:]))

    def outputs(self):
        """By name, straight from the interpreter."""
        return interpret(self.model, {"x": self.samples})

    def examples(self):
        graph = read_model(self.model)
        return Examples(graph, open_samples(self.samples, entries(graph), options=DataOptions()).samples, Runtime(), {})

    def tasks(self, declared=None):
        examples = self.examples()
        return infer_tasks(examples, declarations(declared, examples.graph.graph))

    def kinds(self, declared=None):
        return {output.name: str(task.kind) for task in self.tasks(declared) for output in task.outputs}

    def verify(self, other=None, **options):
        """Against another case or model, or else against itself."""
        return verify_models(self.model, getattr(other, "model", other) or self.model, self.samples, **options)

    def verify_outputs(self, outputs, **options):
        """As if a device had given these."""
        return self.verify(device_outputs=outputs, **options)

    def false_alarms(self, tuned=True):
        """The gates that the float model fails, or its quantization with min/max or, if `tuned`, the default effort."""
        efforts = ("fast", "balanced") if tuned else ("fast",)
        models = {each: quantize(self.model, calib=self.calib, effort=each).model for each in efforts}
        reports = {name: self.verify(model) for name, model in {"float": None, **models}.items()}
        return {name: failed(report) for name, report in reports.items() if not report.passed}


def failed(report):
    """The gates that failed, by their metric or else their flag."""
    return {gate.metric or gate.kind: gate for gate in report.gates if not gate.passed}


def metrics(report):
    (found,) = (output.metrics for output in report.outputs if output.metrics)
    return found


def warnings(report):
    return "\n".join(note.text for note in report.notes if note.warning)


def softmax(logits):
    powers = np.exp(np.asarray(logits, np.float64))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-np.asarray(logits, np.float64)))


def linear(net, x, columns=None, gain=1.0, shift=0.0, name=None):
    """Some columns of the last axis, times `gain` plus `shift`."""
    weights = np.eye(x.shape[-1])[slice(None) if columns is None else columns] * np.reshape(gain, (-1, 1))
    return net.dense(x, len(weights), weights=weights, bias=np.zeros(len(weights)) + shift, name=name)


def arg_max(net, x, name=None):
    return net.op("ARG_MAX", [x, len(x.shape) - 1], x.shape[:-1], "ArgMaxOptions", name, INT32, outputType=INT32.value)


def channels_first(net, x, name):
    return net.op("TRANSPOSE", [x, [0, 3, 1, 2]], [x.shape[n] for n in (0, 3, 1, 2)], name=name)


def gather(net, table, indices, name=None):
    shape = (*indices.shape, *table.shape[1:])
    gathered = net.op("GATHER", [table, indices], shape, "GatherOptions", name, table.dtype)
    gathered.shape_signature = indices.shape_signature and (*indices.shape_signature, *table.shape[1:])
    return gathered


def identity(values, name="out", head=None, **changes):
    """Gives its samples back, through `head(net, tensor, name)` if there is one."""
    net, values = Net(), np.asarray(values)
    y = linear(net, net.input("x", 1, *values.shape[1:]), name=None if head else name, **changes)
    return Case.of(net, [head(net, y, name) if head else y], values)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


# Classification


def class_logits(count=200, classes=5):
    """One class stands out, except in every tenth row, where two nearly tie."""
    logits, rows = normal(count, classes) * 0.7, np.arange(count)
    logits[rows, rows % classes] += 5
    ties = rows[::10]
    logits[ties, 1 + ties // 10 % (classes - 1)] = logits[ties, 0] - 0.001
    return logits


def _shifted_class(net, y, name):
    return net.op("ADD", [arg_max(net, y), [1]], (1,), "AddOptions", name, INT32)


HEADS = {
    "softmax": lambda net, y, name: net.softmax(y, name),
    "log-softmax": lambda net, y, name: net.op("LOG_SOFTMAX", [y], name=name),
    "sigmoid": lambda net, y, name: net.op("LOGISTIC", [y], name=name),
    "logits": None,
    "class": arg_max,
    "class + 1": _shifted_class,
    "float class": lambda net, y, name: net.op("CAST", [arg_max(net, y)], name=name),
    "boolean": lambda net, y, name: net.op("GREATER", [y, 0.0], name=name, dtype=DType.BOOL),
    "unit": lambda net, y, name: net.op("L2_NORMALIZATION", [y], options="L2NormOptions", name=name),
}


def classifier(head="softmax", logits=None, **changes):
    return identity(class_logits() if logits is None else logits, head=HEADS[head], **changes)


def alarm(head="boolean", **changes):
    """One value, which is positive in about a seventh of the samples."""
    return classifier(head, 3 * normal(200, 1) - 3, **changes)


# Segmentation and heatmaps


def _blobs(count, sides, channels, width):
    """A Gaussian of height 1 in each channel."""
    centres = np.random.default_rng(0).uniform(0.25, 0.75, (2, count, 1, 1, channels))
    rows, columns = np.indices(sides)[..., None]
    return np.exp(-((rows - centres[0] * sides[0]) ** 2 + (columns - centres[1] * sides[1]) ** 2) / (2 * width**2))


def _mapped(net, x, gains, bias, moved, name=None):
    """A 1x1 convolution by the matrix `gains`, which also moves the image sideways by some pixels."""
    weights = np.zeros((len(gains), 1, 2 * moved + 1, x.shape[-1]))
    weights[:, 0, 0] = gains
    return net.conv(x, len(gains), weights=weights, bias=np.zeros(len(gains)) + bias, name=name)


def segmenter(head="softmax", classes=4, nchw=False, moved=0, shift=0.0, name="out", sides=(16, 20)):
    """Three round objects. With one class, only the first."""
    net, gains = Net(), np.zeros((classes, 3))
    gains[np.arange(classes)[-3:], np.arange(min(classes, 3))] = 16
    bias = np.where(gains.any(axis=1), -6.0, np.where(np.arange(classes) == 0, 0, -8)) + shift
    last = None if nchw else name
    y = _mapped(net, net.input("x", 1, *sides, 3), gains, bias, moved, last if head == "logits" else None)
    if head == "resized":
        shape = (1, 2 * sides[0], 2 * sides[1], classes)
        y = net.op("RESIZE_BILINEAR", [y, list(shape[1:3])], shape, "ResizeBilinearOptions", last)
    elif head != "logits":
        y = HEADS[head](net, y, last)
    return Case.of(net, [channels_first(net, y, name) if nchw else y], _blobs(24, sides, 3, 3))


def heatmaps(nchw=False, moved=0, name="heatmaps", absent=False):
    """Four points. With `absent`, the last is not in the image, and its map is faint noise."""
    net, images = Net(), _blobs(24, (12, 16), 4, 2)
    if absent:
        images[..., 3] = 0.001 * np.abs(normal(24, 12, 16))
    y = _mapped(net, net.input("x", 1, 12, 16, 4), np.eye(4), 0, moved, None if nchw else name)
    return Case.of(net, [channels_first(net, y, name) if nchw else y], images)


def landmarks(name="out", stride=2, flag=None, files=None, **changes):
    """Eight points in an image of 32 pixels. `flag` is the head of a presence flag that is always near 1."""
    net, size = Net(), 8 * stride
    values = np.random.default_rng(0).uniform(0.1, 0.9, (48, 32))
    values[:, :size].reshape(48, 8, stride)[..., 2:] *= 0.05  # Depths.
    x = net.reshape(net.input("x", 1, 32, 1, 1), 1, 32)
    outputs = [linear(net, x, slice(size), name=name, **{"gain": 32} | changes)]
    if flag:
        logit = linear(net, x, [31], 0.2, 6, name=None if HEADS[flag] else "flag")
        outputs.append(HEADS[flag](net, logit, "flag") if HEADS[flag] else logit)
    return Case.of(net, outputs, values, files)


# Detection

ANCHORS, SLOTS = 64, 6
_CENTRES = (np.indices((8, 8)).reshape(2, -1).T + 0.5) / 8
_LOGIT_GAIN = 8


def scenes(count=48, objects=3, tied=False):
    """For each anchor: four box offsets, then the logits of two classes over `_LOGIT_GAIN`."""
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(-1, 1, (count, ANCHORS, 4)), rng.uniform(-1, -0.7, (count, ANCHORS, 2))], -1)
    for scene in values:
        logits = rng.uniform(0.25, 0.5) + rng.uniform(0, 1e-4, objects) if tied else rng.uniform(0.15, 0.5, objects)
        scene[rng.choice(ANCHORS, objects, replace=False), rng.integers(4, 6, objects)] = logits
    return values


def _detector(columns=(4, 5), shift=0.0, moved=0.0, names=(None, None)):
    net = Net()
    x = net.reshape(net.input("x", 1, ANCHORS, 6, 1), 1, ANCHORS, 6)
    offsets = linear(net, x, slice(4), shift=[moved, moved, 0, 0], name=names[0])
    return net, x, offsets, linear(net, x, list(columns), _LOGIT_GAIN, shift, name=names[1])


def raw_detector(head="logits", values=None, **changes):
    net, x, boxes, scores = _detector(names=("boxes", "scores" if head == "logits" else None), **changes)
    if head == "background":
        scores = net.softmax(net.concat([linear(net, x, [0], 0.01), scores]), "scores")
    elif head == "sigmoid":
        scores = net.op("LOGISTIC", [scores], name="scores")
    return Case.of(net, [boxes, scores], scenes() if values is None else values)


def _decoded(net, offsets, centred=False):
    """Boxes about 0.1 wide, which move by a tenth of that for an offset of 1."""
    sizes = np.full((ANCHORS, 2), 0.1)
    anchors = np.hstack([_CENTRES, sizes] if centred else [_CENTRES - sizes / 2, _CENTRES + sizes / 2])
    mixing = np.eye(4) if centred else np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])
    return net.add(net.dense(offsets, 4, weights=0.01 * mixing, bias=np.zeros(4)), anchors[None])


def yolo(version=8, values=None, **changes):
    """Version 5 has an objectness and a row for each anchor. Version 8 has neither."""
    net, x, offsets, logits = _detector(**changes)
    parts = [_decoded(net, offsets, centred=True), net.op("LOGISTIC", [logits])]
    if version == 5:
        parts.append(net.op("LOGISTIC", [linear(net, x, [0, 0], [1, -1], [3, -3])]))
        parts[1] = linear(net, parts[1], [0])
        return Case.of(net, [net.concat(parts, name="out")], scenes() if values is None else values)
    out = net.op("TRANSPOSE", [net.concat(parts), [0, 2, 1]], (1, 6, ANCHORS), name="out")
    return Case.of(net, [out], scenes() if values is None else values)


def ssd(values=None, threshold=0.3, label_offset=False, **changes):
    """Ends in TFLite_Detection_PostProcess."""
    net, _, offsets, logits = _detector(**changes)
    anchors = net.constant(np.hstack([_CENTRES, np.full((ANCHORS, 2), 0.1)]))
    shapes = {"boxes": (1, SLOTS, 4), "classes": (1, SLOTS), "scores": (1, SLOTS), "count": (1,)}
    outputs = [Tensor(name, FLOAT32, shape) for name, shape in shapes.items()]
    options = {"max_detections": SLOTS, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": True}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.5}
    options |= {f"{axis}_scale": 10.0 for axis in "xywh"}
    inputs, code = [offsets, net.op("LOGISTIC", [logits]), anchors], "TFLite_Detection_PostProcess"
    stored = bytes(flexbuffers.Dumps(options))
    net.operators.append(Operator("CUSTOM", inputs, list(outputs), custom_code=code, custom_options=stored))
    if label_offset:
        outputs[1] = net.add(outputs[1], [1.0], name="labels")
    return Case.of(net, outputs, scenes() if values is None else values)


def top_k(net, scores, count, names=(None, None)):
    shape = (*scores.shape[:-1], count)
    outputs = [Tensor(names[0] or "best", FLOAT32, shape), Tensor(names[1] or "places", INT32, shape)]
    net.operators.append(Operator("TOPK_V2", [scores, net.constant(count)], outputs, new_options("TopKV2Options")))
    return outputs


def selecting(op="NMS", outputs=("boxes", "scores", "classes", "count"), values=None, threshold=0.3, **changes):
    """Selects with "NMS", "TOPK" or "TOPK, NMS", and gathers. After "trimmed NMS", the outputs have no unused slots.

    An output may also be "indices", "points" (three for each box) or "packed" (box, score and class).
    """
    net, x, offsets, logits = _detector(**changes)
    chances = net.reshape(net.op("LOGISTIC", [logits]), ANCHORS, 2)
    tables = {
        "boxes": net.reshape(_decoded(net, offsets), ANCHORS, 4),
        "scores": net.op("REDUCE_MAX", [chances, [1]], (ANCHORS,), "ReducerOptions"),
    }
    if {"classes", "packed"} & {*outputs}:
        tables["classes"] = net.op("CAST", [arg_max(net, chances)])
    if "points" in outputs:
        tables["points"] = net.reshape(linear(net, x, [0, 1, 2, 3, 1, 0]), ANCHORS, 6)
    found = {}
    if "TOPK" in op:
        best, indices = top_k(net, tables["scores"], SLOTS if op == "TOPK" else 2 * SLOTS)
    if op == "TOPK, NMS":
        tables = {name: best if name == "scores" else gather(net, each, indices) for name, each in tables.items()}
    if "NMS" in op:
        indices, found["count"] = Tensor("indices", INT32, (SLOTS,)), Tensor("count", INT32, ())
        inputs = [tables["boxes"], tables["scores"], *map(net.constant, (SLOTS, 0.5, threshold))]
        net.operators.append(Operator("NON_MAX_SUPPRESSION_V4", inputs, [indices, found["count"]]))
    if op == "trimmed NMS":
        size = net.op("RESHAPE", [found["count"], [1]], (1,), dtype=INT32)
        indices = net.op("SLICE", [indices, [0], size], dtype=INT32)
        indices.shape_signature = (-1,)
    if "packed" in outputs:
        columns = [net.reshape(tables[name], *tables[name].shape, 1) for name in ("scores", "classes")]
        tables["packed"] = net.concat([tables["boxes"], *columns])
    found |= {name: gather(net, each, indices, name) for name, each in tables.items() if name in outputs}
    found["indices"] = indices
    return Case.of(net, [found[name] for name in outputs], scenes() if values is None else values)


LISTS = {
    "post-process": ssd,
    "post-process, classes from 1": partial(ssd, label_offset=True),
    "NMS": selecting,
    "NMS with indices": partial(selecting, "NMS", ("indices", "boxes", "scores", "classes", "count")),
    "NMS with points": partial(selecting, "NMS", ("points", "boxes", "scores", "classes", "count")),
    "NMS, packed": partial(selecting, "NMS", ("packed", "count")),
    "trimmed NMS": partial(selecting, "trimmed NMS", ("classes", "scores", "boxes")),
    "trimmed NMS, packed": partial(selecting, "trimmed NMS", ("packed",)),
    "TOPK": partial(selecting, "TOPK", ("boxes", "scores", "classes")),
    "TOPK, packed": partial(selecting, "TOPK", ("packed",)),
    "TOPK, NMS": partial(selecting, "TOPK, NMS"),
}


def top_classes(outputs=("scores", "classes"), count=3, **changes):
    """A classifier that lists its best classes."""
    net = Net()
    chances = net.softmax(linear(net, net.input("x", 1, 5), **changes))
    found = {each.name: each for each in top_k(net, chances, count, ("scores", "classes"))}
    return Case.of(net, [found[name] for name in outputs], class_logits())


# Language

VOCABULARY, TOKENS = 32, 12


def language_model(head="logits", noise=0.0, width=VOCABULARY, masked=False):
    """A bigram model. With `masked`, its last tokens can never follow."""
    net = Net()
    table = net.constant(net.random(VOCABULARY, 16))
    hidden = gather(net, table, net.input("x", 1, TOKENS, dtype=INT32))
    weights = net.random(width, 16, spread=0.6) + noise * net.random(width, 16)
    y = net.dense(hidden, width, weights=weights, name="out" if head == "logits" and not masked else None)
    if masked:
        y = net.add(y, np.where(np.arange(width) < width - 2, 0, -1e9), name="out")
    tokens = np.random.default_rng(0).integers(0, VOCABULARY - 2, (32, TOKENS))
    return Case.of(net, [y if head == "logits" else HEADS[head](net, y, "out")], tokens)
