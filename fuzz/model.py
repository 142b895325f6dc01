"""Fuzz the model reader, and what trusts its verdict. Needs atheris; the arguments go to libFuzzer.

    python fuzz/model.py -max_total_time=600

The corpus and any crash files stay in model/ under $FUZZ_DIR, by default build/fuzz. To replay a finding, name its
crash file. Nothing here runs a model: benchmarks/damaged.py does that, under the supervisor.
"""

import math
import random
from contextlib import suppress

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["fqtool", "zipfile"]):
    from fqtool.core.base.errors import InputError
    from fqtool.core.graph.links import Links, callees
    from fqtool.core.graph.metadata import QuantizationMetadata
    from fqtool.core.graph.reader import read_model
    from fqtool.core.graph.signatures import entries, output_names
    from fqtool.core.graph.sparse import densify
    from fqtool.core.graph.writer import serialize
    from fqtool.core.operators.versions import update_versions
    from fqtool.core.sparsity.pipeline import sparsify
    from support.loops import branches, counting_loop, recurrent
    from support.models import small_cnn
    from support.mutations import wrong_field
    from support.pruned import pruned_layer


def read_one(content: bytes) -> None:
    try:
        graph = read_model(content)
    except InputError:
        return
    Links(graph), entries(graph), output_names(graph)
    assert all(graph.subgraphs[number] for op in graph.operators() for number in callees(op))
    assert all(densify(t).shape == t.shape for t in graph.tensors() if t.sparsity and math.prod(t.shape) < 1 << 20)
    with suppress(InputError):
        QuantizationMetadata.of(graph)
    update_versions(graph)
    read_model(serialize(graph))


def seeds() -> list[bytes]:
    labelled = counting_loop()
    labelled.files["labels.txt"], labelled.metadata["min_runtime_version"] = b"cat\ndog\n", b"2.3.0"
    QuantizationMetadata().store(labelled)
    whole = [*map(serialize, (labelled, branches(), recurrent())), small_cnn()[0]]
    for kind, form in (("dense", "float32"), ("dense", "int8"), ("transpose_conv", "weight-only")):
        whole.append(sparsify(pruned_layer(kind, form, block=4, per_channel=True, share=0.98)[0]).model)
    # Flipping bytes seldom adds or removes a field and leaves the file readable, so some seeds have that done.
    return whole + [wrong_field(content, random.Random(seed)) for content in whole for seed in range(20)]


if __name__ == "__main__":
    fuzz("model", read_one, seeds)
