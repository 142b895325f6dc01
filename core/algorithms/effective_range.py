"""Clip each activation to its effective range: the values that its consumers can tell apart.

A ReLU ignores all below 0, a hard-swish all below -3, and a softmax the logits far under the largest of their row.
The planner propagates such bounds backwards through the graph, in planning/ranges.py.
"""

from dataclasses import dataclass

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context


@dataclass(frozen=True)
class EffectiveRangeClipping:
    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        return candidate.replanned(clip_all=True)
