"""`--external-normalization`: from calibration on, the model and its samples are those after the normalisation."""

from dataclasses import replace

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.calibration.statistics import Statistics
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.graph.model import Graph
from fqtool.core.graph.normalization import Normalization
from fqtool.core.graph.signatures import calls
from fqtool.core.passes.normalization import extract_normalizations, has_normalization, scalings_left
from fqtool.core.runtime.program import Runtime


def externalize(
    graph: Graph, statistics: Statistics, runtime: Runtime
) -> tuple[Statistics, list[Normalization], list[Note]]:
    """Edits the graph in place, and returns its statistics and what the application must now apply."""
    if not (found := extract_normalizations(graph, statistics.samples)):
        if not statistics.samples and has_normalization(graph):
            raise InputError(
                f"--external-normalization needs samples to standardise the features of {graph.name}, which go "
                "straight into a dense layer. Give them with --calib, in static int8 or int16."
            )
        raise InputError(
            f"--external-normalization found nothing to move in {graph.name}: no input starts with a per-feature shift "
            "or scale, or feeds features of uneven size to a dense layer. Drop the flag."
        )

    def normalized(sample: Sample) -> Sample:
        own = {each.position: each for each in found if each.subgraph == calls(graph)[sample.entry].subgraph}
        return Sample(sample.entry, tuple(own[n].apply(x) if n in own else x for n, x in enumerate(sample.values)))

    statistics = replace(statistics, kept={rank: normalized(sample) for rank, sample in statistics.kept.items()})
    new = [tensor for tensor in activations(graph) if tensor.key not in statistics.tensors]
    measured = tensor_stats(graph, new, statistics.samples, runtime) if new else {}
    text = '{} "{}" could not be moved out of the model, so one scale may still not suit all features.'
    notes = [Note(text.format(op.kind, op.key), warning=True) for op in scalings_left(graph, found)]
    return replace(statistics, tensors=statistics.tensors | measured), found, notes
