import numpy as np

from fqtool.core.algorithms.analysis.sensitivity import sensitivities
from fqtool.core.calibration.channels import ChannelObserver
from fqtool.core.calibration.observer import observe
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.runtime.program import Runtime
from support.models import Net


def test_huge_values_outside_an_outputs_range_do_not_make_its_noise_count_less():
    net = Net()
    x = net.input("x", 1, 8)
    graph = net.graph(net.dense(x, 4, bias=np.full(4, -1000.0), name="scores"), net.dense(x, 4, name="boxes"))
    observer = ChannelObserver(activations(graph))
    observe(graph, [Sample(0, (each,)) for each in net.samples()["x"]], Runtime(), observer)
    plain, ranged = (sensitivities(graph, observer.stats(), ranges) for ranges in ({}, {"scores": (-6, 6)}))
    assert plain["scores"][0] < 1e-5 * plain["boxes"][0]
    assert ranged["scores"][0] == 1 / (4 * 12)
    assert ranged["boxes"][0] == plain["boxes"][0]
