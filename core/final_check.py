"""Before a model is written: does it load, on its target too, and does it still resemble its source?"""

import shlex
from collections.abc import Iterator

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import output_names
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.reference import Reference
from fqtool.core.operators.compatibility import obstacles
from fqtool.core.planning.recipe import Recipe
from fqtool.core.runtime.program import Program, Runtime, RuntimeRefusalError

CHECKED_SAMPLES = 32
RUINED_DB = 10.0
_CHECKED_BYTES = 4 << 20  # Of inputs: a large input means a slow model, and many values in each sample.
_STRETCH = 25.0  # An output's range over that of its middle half. It is about 7 for normal values.


def check_target(graph: Graph, recipe: Recipe, *, strict: bool) -> list[Note]:
    found = obstacles(graph, recipe.runtime)
    if found and strict:
        lines = [f"{graph.name} would not run on --target {recipe.target}:", *(f"  {each}" for each in found[:12])]
        raise InputError("\n".join([*lines, "Choose another target, or write it all the same with --no-check."]))
    return [Note(f"on {recipe.target}: {each}", warning=True) for each in found]


def check_outputs(
    source: Graph, result: Graph, model: CalibratedModel, recipe: Recipe
) -> tuple[dict[str, float], list[Note]]:
    """The SQNR of each output on some calibration samples. Raises if the result does not load or run."""
    if not model.samples:
        return {}, [_check_loading(source, result, model.runtime)]
    size = sum(value.nbytes for value in model.samples[0].values)
    samples = model.samples[: min(max(_CHECKED_BYTES // max(size, 1), 4), CHECKED_SAMPLES)]
    try:
        reference = Reference(source, samples, model.runtime, recipe.output_range)
    except RuntimeRefusalError:  # The runtime has no kernel for some forms of FAKE_QUANT.
        reference = Reference(model.graph, samples, model.runtime, recipe.output_range)
    sqnr_db = {name: decibels(1, share) for name, share in reference.noise(result).items()}
    advice = "Run `fqtool verify` for the cause, or set a budget with --min-sqnr."
    warnings = [
        Note(f'output "{name}" is probably RUINED: its SQNR is {found:.1f} dB. {advice}', warning=True)
        for name, found in sqnr_db.items()
        if found < RUINED_DB
    ]
    return sqnr_db, [*warnings, *_suggest_output_ranges(model, recipe, reference)]


def _check_loading(source: Graph, result: Graph, runtime: Runtime) -> Note:
    try:
        Program(result, runtime).start()
    except RuntimeRefusalError as refusal:
        try:
            Program(source, runtime).start()
        except RuntimeRefusalError:
            return Note(f"the result was not checked, since the source does not load either: {refusal.reason}", True)
        raise
    return Note("the result loads. With no samples from --calib, it was not compared with its source.")


def _suggest_output_ranges(model: CalibratedModel, recipe: Recipe, reference: Reference) -> Iterator[Note]:
    """Where a few values stretch an output's range, only the application knows whether they matter."""
    for tensor in output_names(model.graph):
        seen, values = model.observed.get(tensor.key), reference.values(tensor.key)
        if seen and tensor.key not in recipe.output_range and values.size >= 256:
            low, high = np.percentile(np.nan_to_num(values).astype(np.float64), [25, 75])
            stretched = seen.high - seen.low > _STRETCH * (high - low) > 0 and not 0 <= seen.low <= seen.high <= 1
            if stretched and recipe.computes_in_integers:
                flag = shlex.quote(f"{tensor.name}=MIN:MAX")
                yield Note(
                    f'a few values stretch output "{tensor.name}" to [{seen.low:.4g}, {seen.high:.4g}], '
                    f"while half lie in [{low:.3g}, {high:.3g}]. "
                    f"If the application has no use for them, add --output-range {flag}."
                )
