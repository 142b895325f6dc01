"""`fqtool qat`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fqtool.cli.options import OutputPath, Quiet
from fqtool.cli.render.console import say, show_notes


def qat(
    graph: Annotated[
        Path, typer.Argument(metavar="GRAPH", help="A TensorFlow GraphDef, .pb or .pbtxt.", show_default=False)
    ],
    output: OutputPath,
    num_bits: Annotated[
        int, typer.Option(metavar="N", help="The bit width: 1 to 63, or 2 to 16 for FakeQuantWithMinMaxVars.")
    ] = 8,
    op_type: Annotated[
        str, typer.Option(metavar="OP", help="The quantizer: QuantizeAndDequantizeV2 or FakeQuantWithMinMaxVars.")
    ] = "QuantizeAndDequantizeV2",
    quiet: Quiet = False,
) -> None:
    """Rewrite a TensorFlow graph for quantization-aware training."""
    from fqtool.core.training.pipeline import rewrite_file

    # Nothing is run here, so TensorFlow's startup messages about the CPU are noise.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    done = rewrite_file(graph, output, num_bits=num_bits, op_type=op_type)
    show_notes(done.notes)
    say(f"Wrote {output}", "bold")
    say(f"  Layers rewritten: {len(done.layers)}")
    say(f"  Tensors rounded:  {len(done.tensors)}")
    kept = f'kept by the Saver "{done.saver}"' if done.saver else "which no Saver keeps: the graph has none"
    say(f"  Range variables:  {len(done.variables)}" + (f", {kept}" if done.variables else ""))
