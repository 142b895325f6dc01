"""`fqtool qat`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fqtool.cli.options import OutputPath, Quiet
from fqtool.cli.render.console import say, show_notes

_BITS_HELP = "Keras: 4 or 8, for the weights. GraphDef: 1 to 63, or 2 to 16 for FakeQuantWithMinMaxVars."
_OP_HELP = "A GraphDef's quantizer: QuantizeAndDequantizeV2 or FakeQuantWithMinMaxVars."


def qat(
    graph: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A Keras model (.keras, .h5), or a GraphDef (.pb, .pbtxt).", show_default=False
        ),
    ],
    output: OutputPath,
    num_bits: Annotated[int, typer.Option(metavar="N", help=_BITS_HELP)] = 8,
    op_type: Annotated[str, typer.Option(metavar="OP", help=_OP_HELP)] = "QuantizeAndDequantizeV2",
    quiet: Quiet = False,
) -> None:
    """Rewrite a Keras model or a TensorFlow graph for quantization-aware training."""
    from fqtool.core.training.pipeline import KERAS_SUFFIXES, rewrite_file, rewrite_keras_file

    # Nothing is run here, so TensorFlow's startup messages about the CPU are noise.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if graph.suffix.lower() in KERAS_SUFFIXES:
        model = rewrite_keras_file(graph, output, num_bits=num_bits, op_type=op_type)
        show_notes(model.notes)
        say(f"Wrote {output}", "bold")
        say(f"  Layers with {num_bits}-bit weights: {model.layers}")
        say(f"  Ranges to learn:           {model.ranges}")
        say("Import fqtool, load it with Keras, compile and fit it. Then give it to `fqtool quantize`.")
        return
    done = rewrite_file(graph, output, num_bits=num_bits, op_type=op_type)
    show_notes(done.notes)
    say(f"Wrote {output}", "bold")
    say(f"  Layers rewritten: {len(done.layers)}")
    say(f"  Tensors rounded:  {len(done.tensors)}")
    kept = f'kept by the Saver "{done.saver}"' if done.saver else "which no Saver keeps: the graph has none"
    say(f"  Range variables:  {len(done.variables)}" + (f", {kept}" if done.variables else ""))
