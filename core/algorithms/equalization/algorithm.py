"""Cross-layer equalization, after Nagel et al., 2019 (arXiv:1906.04721).

For a positive factor f on each channel, W2 relu(W1 x + b) = (W2 / f) relu(f W1 x + f b). The paper balances the weight
ranges of two layers. Here all factors are chosen together, for the least noise in activations and weights.
"""

from dataclasses import dataclass

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.equalization.factors import choose_factors
from fqtool.core.algorithms.equalization.groups import find_groups, rescaled
from fqtool.core.algorithms.interface import Context
from fqtool.core.calibration.statistics import TensorStats


@dataclass(frozen=True)
class CrossLayerEqualization:
    weight_share: float = 0.25  # How much the weights' noise counts. Under 1, since GPTQ later removes much of it.

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        graph, plan, stats = candidate.graph, candidate.plan, context.channel_stats(candidate)
        groups = find_groups(graph, plan, stats, context.frozen)
        factors = choose_factors(graph, plan, groups, stats, context.sensitivity(candidate), self.weight_share)
        extremes = {key: stats[key].scaled(each).extremes for key, each in factors.items()}
        observed = {key: TensorStats(-float(low.max()), float(high.max())) for key, (low, high) in extremes.items()}
        return candidate.replanned(
            graph=rescaled(graph, groups, factors), observed=candidate.observed | observed, factors=factors
        )
