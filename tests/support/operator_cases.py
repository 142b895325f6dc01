"""Float models of one operator each, with samples. Ranges are off centre and unalike, so that zero points matter."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fqtool import quantize
from fqtool.core.base.choices import Kernels
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import OPTION_2_TYPES, OPTION_TYPES
from fqtool.core.graph.values import to_real
from fqtool.core.graph.writer import serialize
from fqtool.core.runtime.program import Program, Runtime
from support.crashes import in_child
from support.models import Net
from support.oracle import sqnr_db
from support.targets import without_delegate

SAMPLES = 12
_OPTIONS = {name.lower().removesuffix("options"): name for name in [*OPTION_TYPES, *OPTION_2_TYPES]}
for _name, _kinds in {
    "Pool2DOptions": "averagepool2d maxpool2d l2pool2d",
    "ReducerOptions": "mean sum reducemax reducemin reduceprod",
    "L2NormOptions": "l2normalization",
    "SequenceRNNOptions": "unidirectionalsequencernn",
}.items():
    _OPTIONS |= dict.fromkeys(_kinds.split(), _name)


@dataclass(frozen=True)
class Values:
    """Uniform random values: an input of the model, a constant, or a variable that starts at zero."""

    shape: tuple
    low: float
    high: float
    dtype: DType = FLOAT32
    role: str = "input"
    levels: int = 0  # If not 0, only so many distinct values, for operators whose result jumps.

    def draw(self, rng, *count):
        unit = rng.random((*count, *self.shape))
        unit = np.floor(unit * self.levels) / (self.levels - 1) if self.levels else unit
        values = self.low + unit * (self.high - self.low)
        return np.asarray(values if self.dtype is FLOAT32 else np.floor(values), self.dtype.numpy)


def x(*shape, low=-1.0, high=3.0, **more):
    return Values(shape or (1, 4, 6, 8), low, high, **more)


def y(*shape, **more):
    return x(*shape, low=-20.0, high=5.0, **more)


def const(*shape, low=-0.5, high=0.7):
    return Values(shape, low, high, role="constant")


def state(*shape):
    return Values(shape, 0, 0, role="state")


def ids(*shape, under):
    return Values(shape, 0, under, DType.INT32)


def mask(*shape):
    return Values(shape or (1, 4, 6, 8), 0, 2, DType.BOOL)


def weights(*shape, axis=0):
    """Weights whose channels differ in size, so that a kernel that reads one scale for all is caught."""
    values = np.random.default_rng(shape).uniform(-1, 1, shape)
    sizes = np.resize([0.2, 0.5, 0.3], shape[axis])
    return np.moveaxis(np.moveaxis(values, axis, -1) * sizes, -1, axis).astype(np.float32)


@dataclass
class Case:
    kind: str
    variant: str
    inputs: tuple
    options: dict = field(default_factory=dict)
    outputs: tuple = (FLOAT32,)
    version: int = 1
    output_rank: int = 0  # For the kernels that cannot work it out.
    stays_float: tuple = ()  # The types of its row that do not hold for this case.
    floor_db: float = np.inf  # For one that integers cannot hold as well as the others.
    build: object = None  # Makes the graph from a Net and its inputs, where one operator is not enough.

    def __str__(self):
        return f"{self.kind}-{self.variant}".rstrip("-")

    @cached_property
    def samples(self):
        rng = np.random.default_rng(1)
        fed = {f"in{n}": each for n, each in enumerate(self.inputs) if getattr(each, "role", "") == "input"}
        return {name: each.draw(rng, SAMPLES) for name, each in fed.items()}

    def graph(self):
        """A new graph, without the shapes of its outputs."""
        net = Net()
        inputs = [_tensor(net, f"in{n}", each) for n, each in enumerate(self.inputs)]
        if self.build:
            return self.build(net, *inputs)
        outputs = [Tensor(f"out{n}", dtype, (1,) * self.output_rank) for n, dtype in enumerate(self.outputs)]
        table = _OPTIONS.get(self.kind.replace("_", "").lower())
        options = table and new_options(table, **self.options)
        net.operators.append(Operator(self.kind, inputs, outputs, options, self.version))
        return net.graph(*outputs)

    @cached_property
    def model(self):
        graph = self.graph()
        for tensor, values in zip(graph.subgraphs[0].outputs, run(graph, self.samples), strict=True):
            tensor.shape = values.shape[1:]  # The interpreter works the shapes out; TFLite Micro must be told them.
        return serialize(graph)

    @cached_property
    def expected(self):
        return run(self.model, self.samples)


def case(kind, *inputs, variant="", **given):
    """Keywords that are not fields of Case are the operator's options."""
    own = {name: given.pop(name) for name in list(given) if name in Case.__dataclass_fields__}
    return Case(kind, variant, inputs, given, **own)


def _tensor(net, name, given):
    if not isinstance(given, Values):
        return None if given is None else net.constant(given, name)
    if given.role == "state":
        return Tensor(name, FLOAT32, given.shape, is_variable=True)
    if given.role == "constant":
        return net.constant(given.draw(net.rng), name)
    return net.input(name, *given.shape, dtype=given.dtype)


def run(model, samples, kernels=Kernels.BUILTIN):
    """Each output in real units, stacked, from the interpreter of this environment."""
    graph = read_model(model) if isinstance(model, bytes) else model
    main, runner = graph.subgraphs[0], Program(graph, Runtime(kernels)).start()
    feeds = zip(*samples.values(), strict=True)
    rows = [[value.copy() for value in runner.call(0, [np.asarray(each) for each in feed])] for feed in feeds]
    return [to_real(tensor, np.stack(values)) for tensor, *values in zip(main.outputs, *rows, strict=True)]


def worst_sqnr(case, model, kernels):
    """Of any output on any of the kernels, against the float model. Indices and truths must be exact."""
    results = (pair for each in kernels for pair in zip(case.expected, run(model, case.samples, each), strict=True))
    return min(_sqnr(expected, actual.reshape(expected.shape)) for expected, actual in results)


def _sqnr(expected, actual):
    if np.array_equal(expected, actual):
        return np.inf
    with np.errstate(divide="ignore"):
        return np.nan_to_num(sqnr_db(expected, actual), nan=-np.inf) if expected.dtype.kind == "f" else -np.inf


def operator_of(model, kind):
    return next(op for op in read_model(model).operators() if op.kind == kind)


def goes_wrong(model, case, kernels, floor_db):
    """Whether the runtime refuses the model, computes wrong values or crashes, which only a child process may do."""
    succeeded, _ = in_child(lambda: worst_sqnr(case, model or case.model, kernels) < floor_db)
    return not succeeded


def quantized(case, target, **options):
    """With the operator's own kernel, and without the last check, so that tests can write what a target refuses."""
    with without_delegate():
        return quantize(case.model, calib=case.samples, target=target.name, effort="fast", check=False, **options).model
