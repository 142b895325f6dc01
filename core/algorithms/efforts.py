"""Each `--effort` above `fast`, as a list of algorithms. Work is counted in values computed, not in seconds."""

from dataclasses import dataclass, replace

from fqtool.core.algorithms.boundary_gains import BoundaryGains
from fqtool.core.algorithms.effective_range import EffectiveRangeClipping
from fqtool.core.algorithms.eight_bit_layers import EightBitLayers
from fqtool.core.algorithms.equalization.algorithm import CrossLayerEqualization
from fqtool.core.algorithms.gptq.algorithm import GPTQ
from fqtool.core.algorithms.interface import Algorithm
from fqtool.core.algorithms.layer_norm import LayerNormFusion
from fqtool.core.algorithms.pool_as_mean import PoolAsMean
from fqtool.core.algorithms.range_search.algorithm import RangeSearch
from fqtool.core.base.choices import Effort


@dataclass(frozen=True, kw_only=True)
class Schedule:
    algorithms: tuple[Algorithm, ...]  # Applied in order to the min/max candidate.
    graph_changes: tuple[Algorithm, ...] = ()  # These change operators. Each runs first, and must gain much alone.
    for_equalization: tuple[Algorithm, ...] = ()  # The same, but judged with equalization, through which they gain.
    variants: tuple[Algorithm, ...] = ()  # Each gets a trial of its own, in place of the algorithm of its class.
    lighter: tuple[Algorithm, ...] = ()  # They replace their classes where the model is too large for any variant.
    refinements: tuple[Algorithm, ...] = ()  # They replace their classes in the best trial, for one more run.
    fallbacks: tuple[tuple[type, ...], ...] = ()  # The classes to go without, in turn, while min/max scores better.
    less_headroom: tuple[Algorithm, ...] = ()  # They replace their classes where headroom costs more than tuning gains.
    sample_work: float = 7e8  # Bounds the number of samples. More overfit less, and take longer.
    trial_work: float = 1.5e8  # Bounds the number of variants that are tried.

    def without(self, classes: tuple[type, ...]) -> "Schedule":
        kept = tuple(each for each in self.algorithms if not isinstance(each, classes))
        return replace(self, algorithms=kept, variants=(), refinements=())


_BALANCED = Schedule(
    algorithms=(EffectiveRangeClipping(), CrossLayerEqualization(), RangeSearch(), EightBitLayers(), GPTQ()),
    graph_changes=(LayerNormFusion(), PoolAsMean()),
    for_equalization=(BoundaryGains(),),
    variants=(CrossLayerEqualization(weight_share=0.06), CrossLayerEqualization(weight_share=1.0)),
    lighter=(GPTQ(rows_per_input=128, scale_work=5e7),),
    fallbacks=((CrossLayerEqualization,), (CrossLayerEqualization, EffectiveRangeClipping, RangeSearch)),
    less_headroom=(RangeSearch(tail_weight=0.25),),  # Chosen on random networks, by their error on unseen samples.
)
_BEST = replace(
    _BALANCED,
    lighter=(),
    refinements=(RangeSearch(work=6e10, most_runs=200), GPTQ(rows=16384, rows_per_input=2048, scale_work=4e9)),
    sample_work=2.5e9,
    trial_work=3e9,
)
EFFORTS = {Effort.BALANCED: _BALANCED, Effort.BEST: _BEST}
