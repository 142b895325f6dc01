"""`fqtool fake-quant`: fake-quantize an array and report the quantization error."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fqtool.cli.options import OutputPath, Quiet
from fqtool.cli.render.console import say, show_notes
from fqtool.core.base.files import check_output

if TYPE_CHECKING:
    from fqtool.core.simulation import Simulation

_CHANNELS_SHOWN = 8
_BOUND = "X[,X...]|FILE|data"


class Device(str, Enum):
    CPU = "cpu"
    CUDA = "cuda"


def fake_quant(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An .npy file of real numbers.", show_default=False)],
    output: OutputPath,
    minimum: Annotated[
        str | None,
        typer.Option(
            "--min",
            metavar=_BOUND,
            help="The range's minimum: a number, one per channel, an .npy file of them, or data to measure it.",
            show_default="-6, or with --axis, data",
        ),
    ] = None,
    maximum: Annotated[
        str | None,
        typer.Option("--max", metavar=_BOUND, help="The range's maximum.", show_default="6, or with --axis, data"),
    ] = None,
    num_bits: Annotated[int, typer.Option(metavar="N", min=2, max=16, help="The bit width.")] = 8,
    narrow_range: Annotated[bool, typer.Option("--narrow-range", help="Leave the lowest integer unused.")] = False,
    axis: Annotated[int | None, typer.Option(metavar="N", help="The channel axis, for per-channel ranges.")] = None,
    device: Annotated[Device, typer.Option(case_sensitive=False, help="Where to compute.")] = Device.CPU,
    quiet: Quiet = False,
) -> None:
    """Round an array to quantization levels, exactly as TensorFlow's FakeQuant does."""
    from fqtool.core.simulation import simulate_file

    check_output(output, source, minimum, maximum)
    simulation = simulate_file(
        source, output, minimum, maximum, num_bits=num_bits, narrow_range=narrow_range, axis=axis, device=device.value
    )
    show_notes(simulation.notes)
    say(f"Wrote {output}: float32 of shape {simulation.values.shape}, at {num_bits} bits")
    _show_ranges(simulation)
    _show_error(simulation)


def _show_ranges(simulation: "Simulation") -> None:
    def described(low: Any, high: Any, scale: Any, zero_point: Any) -> str:
        return f"[{low!s}, {high!s}], scale {scale!s}, zero point {zero_point:.0f}"

    nudged = simulation.nudged
    if nudged.min.ndim == 0:
        say(f"  Nudged range: {described(*nudged)}")
        return
    for channel, fields in zip(range(_CHANNELS_SHOWN), zip(*nudged, strict=True), strict=False):
        say(f"  Nudged range of channel {channel}: {described(*fields)}")
    if (others := nudged.min.size - _CHANNELS_SHOWN) > 0:
        say(f"  ... and {others} more; the scales go from {nudged.step.min()!s} to {nudged.step.max()!s}")


def _show_error(simulation: "Simulation") -> None:
    if not simulation.finite:
        say("  Error: there is no finite value to measure it on")
        return
    errors = f"largest {simulation.max_abs_error:.6g}, RMS {simulation.rms_error:.6g}"
    say(f"  Error: {errors}, SQNR {simulation.sqnr_db:.1f} dB")
    say(f"  Outside the range: {simulation.clipped:,} of {simulation.values.size:,} values")
