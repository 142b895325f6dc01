"""Describe a model's inputs in a line, and read data for them."""

import gzip
from dataclasses import dataclass

import flatbuffers
import numpy as np

from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import open_samples
from fqtool.core.graph.signatures import EntryPoint, InputSpec
from support.paths import EXAMPLES


def spec(name, *shape, dtype=np.float32, tensor=None):
    """None stands for a dynamic axis."""
    stored = tuple(length or 1 for length in shape)
    return InputSpec(
        name, tensor or f"{name}_tensor:0", np.dtype(dtype), stored, tuple(length is None for length in shape)
    )


def model(*inputs):
    return [EntryPoint("serving_default", inputs)]


def takes(*shape, dtype=np.float32):
    return model(spec("x", *shape, dtype=dtype))


@dataclass
class Read:
    samples: list
    notes: list

    def column(self, position=0, entry=0):
        return [sample.values[position] for sample in self.samples if sample.entry == entry]

    @property
    def x(self):
        return np.concatenate(self.column())

    @property
    def said(self):
        return "\n".join(note.text for note in self.notes)

    @property
    def warned(self):
        return "\n".join(note.text for note in self.notes if note.warning)


def read(data, entries, metadata=None, **options):
    """All the samples, checked against the promises of Sample and SampleStream."""
    stream = open_samples(data, entries, options=DataOptions(**options), metadata=metadata or {})
    samples = list(stream.samples)
    assert stream.count in (None, len(samples))
    for sample in samples:
        for value, wanted in zip(sample.values, entries[sample.entry].inputs, strict=True):
            assert value.flags.c_contiguous
            assert value.dtype == wanted.dtype or value.dtype.kind == "S"
            assert value.dtype.kind != "f" or np.isfinite(value).all()
            axes = zip(value.shape, wanted.shape, wanted.dynamic, strict=True)
            assert all(length == stored or free for length, stored, free in axes)
    return Read(samples, list(stream.notes))


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def metadata_with(mean, std, subgraph=0):
    """TFLITE_METADATA that gives that subgraph's first input this normalisation."""
    builder = flatbuffers.Builder()
    vectors = [builder.CreateNumpyVector(np.array(values, np.float32)) for values in (mean, std)]
    builder.StartObject(2)
    for field, vector in enumerate(vectors):
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
    return _metadata(builder, _table_with_list(builder, 4, _union(builder, 1, builder.EndObject())), subgraph)


def metadata_with_sample_rate(rate):
    builder = flatbuffers.Builder()
    builder.StartObject(1)
    builder.PrependUint32Slot(0, rate, 0)
    content = _union(builder, 4, builder.EndObject())
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(3, content, 0)
    return _metadata(builder, builder.EndObject())


def _metadata(builder, first_input, subgraph=0):
    builder.StartObject(0)
    undescribed = [builder.EndObject()] * subgraph
    builder.Finish(_table_with_list(builder, 3, *undescribed, _table_with_list(builder, 2, first_input)), b"M001")
    return {"TFLITE_METADATA": bytes(builder.Output())}


def _union(builder, kind, value):
    builder.StartObject(2)
    builder.PrependUint8Slot(0, kind, 0)
    builder.PrependUOffsetTRelativeSlot(1, value, 0)
    return builder.EndObject()


def _table_with_list(builder, field, *entries):
    builder.StartVector(4, len(entries), 4)
    for entry in reversed(entries):
        builder.PrependUOffsetTRelative(entry)
    items = builder.EndVector()
    builder.StartObject(field + 1)
    builder.PrependUOffsetTRelativeSlot(field, items, 0)
    return builder.EndObject()


def write_fashion_mnist(folder):
    """The data set's four files, with 400 of the example's pictures to train on and 100 to test."""
    example = EXAMPLES / "fashion_mnist"
    images, labels = np.load(example / "eval.npz")["image"], np.load(example / "labels.npy")
    for split, rows in (("train", slice(400)), ("t10k", slice(400, None))):
        for name, header, values in (("images-idx3", 16, np.rint(images * 255)), ("labels-idx1", 8, labels)):
            content = bytes(header) + values[rows].astype(np.uint8).tobytes()
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
