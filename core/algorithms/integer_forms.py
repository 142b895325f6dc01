"""Run the rewrites that need the calibrated ranges, and give the tensors that they make their statistics."""

from dataclasses import replace

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.base.intervals import clamp
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.passes.pipeline import INTEGER_FORMS
from fqtool.core.passes.rewriter import Rewriter
from fqtool.core.planning.recipe import Recipe


def with_integer_forms(model: CalibratedModel, recipe: Recipe) -> tuple[CalibratedModel, list[Note]]:
    if not recipe.rewrites or not recipe.computes_in_integers:
        return model, []
    graph, observed = model.graph.copy(), model.observed
    # A budget's rules name the tensors of the rewritten graph, so they must not decide what is rewritten.
    rules = tuple(
        rule for rule in recipe.rules if not (recipe.held_out and rule.tensors and (rule.type or rule.weight_bits))
    )
    given = replace(recipe, rules=rules)
    ranges = {key: (stats.low, stats.high) for key, stats in observed.items() if stats.low <= stats.high}
    ranges |= {key: clamp(ranges[key], bounds) for key, bounds in recipe.output_range.items() if key in ranges}
    rewriter = Rewriter(
        graph,
        dict(ranges),
        given.precision,
        recipe.runtime,
        fully_quantize=recipe.avoids_float,
        may_widen=recipe.fully_quantize and bool(recipe.held_out),
        delegate=recipe.delegate,
        fixed_range=lambda op: given.fixed_range(op.label, op.outputs[0]),
    )
    rewrites = [rewrite for rewrite, first in INTEGER_FORMS.items() if first <= recipe.rewrite_set]
    notes = [note for rewrite in rewrites for note in rewrite(rewriter)]
    made = {key: TensorStats(*new) for key, new in rewriter.ranges.items() if new != ranges.get(key)}
    return replace(model, graph=graph, observed=observed | made) if notes else model, notes
