"""The gate of --max-slowdown. It is the only part of a report that depends on a clock."""

from fqtool.core.base.notes import Progress
from fqtool.core.runtime.program import Program
from fqtool.core.runtime.timing import latencies
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.models import Models
from fqtool.verify.gates.gate import Gate, at_most


def slowdown_gate(models: Models, measured: Measurements, limit: float, on_progress: Progress) -> Gate:
    samples = list(measured.one_of_each.values())
    translated = [measured.pairing.calls[each.entry].translate(each) for each in samples]
    programs = (Program(graph, models.runtime) for graph in (models.reference, models.quantized))
    before, after = latencies(list(zip(programs, (samples, translated), strict=True)), on_progress)
    detail = f"{after * 1e3:.3g} ms against {before * 1e3:.3g} ms"
    title = "Latency over the original's, on this computer"
    return at_most("max-slowdown", title, None, round(after / before, 3), limit, detail=detail)
