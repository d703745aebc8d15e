"""How compiled code sees a network of any depth, and the buffers that it works in.

Layers are numbered from 1, and layer 0 is the inputs. An array of units holds a matrix for each layer, with a
row for each of up to `capacity` samples. Rows are padded to whole lanes with zeros, except that in `h` the
first spare column is the 1 that carries the next layer's biases. Weights are flat, as everywhere else, and
padded to whole lanes too.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from backproof.impl.case import Case
from backproof.impl.compiled.blas import dgemm
from backproof.impl.compiled.interpreter import Machine, machine
from backproof.impl.compiled.lanes import whole_lanes
from backproof.impl.compiled.memory import Indices, aligned
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.formula import Formula
from backproof.theory.objective import CROSS_ENTROPY

# The points that a formula's machine takes at a time.
POINTS = 256
# A pass over all of the samples takes this many at a time, or a batch if that is more, unless an array of
# units would then have more numbers than `_MOST_UNITS`.
_ROWS, _MOST_UNITS = 96, 1 << 19
_EXP = Formula.activation("exp(t)")


class Net(NamedTuple):
    inputs: Array
    targets: Array
    kept: Array  # for each sample, the z of every layer at one set of weights
    decay: Array  # λ for each weight
    widths: Indices  # for each layer, its units
    strides: Indices  # the length of its padded rows
    starts: Indices  # where its matrix starts in an array of units
    blocks: Indices  # where its weights start
    columns: Indices  # and how many each unit has, with any bias
    depth: int
    weights: int  # their number, without the padding
    capacity: int
    softmax: int  # whether the loss is cross-entropy. The machine of `loss` then computes exp
    penalty: float
    momentum: float
    nesterov: int
    g: Machine
    f: Machine
    loss: Machine
    penalty_shape: Machine
    blas: int


class Plan(NamedTuple):
    """Some cycles: a rate and an order of the samples for each, which is cut into batches of `size`.

    The first `even` samples of an order count once in E, and the rest, a short batch, `share` times.
    """

    rates: Array
    orders: Indices
    size: int
    steps: int
    even: int
    share: float


class Station(NamedTuple):
    """Both passes on some samples, at one set of weights. These are arrays of units."""

    z: Array
    h: Array  # g(z), and for the last layer f(z)
    slope: Array
    after: Array  # ∂e/∂h
    before: Array  # ∂e/∂z
    # These two are used for the last layer only.
    residual: Array  # h − O, or under cross-entropy h less the sample's largest
    terms: Array  # the formula of the loss there


class Training(NamedTuple):
    weights: Array
    buffer: Array  # of momentum
    gradient: Array
    penalty: Array  # the gradient of one sample's penalty
    terms: Array  # the penalty's formula at each weight
    station: Station


class Layout:
    def __init__(self, case: Case) -> None:
        self.case, objective = case, case.objective
        self.strides = [
            objective.inputs.shape[1],
            *(whole_lanes(width + 1) for width in objective.widths[1:]),
        ]
        rows = min(max(case.batching.size or objective.samples, _ROWS), objective.samples)
        self.capacity = min(rows, max(_MOST_UNITS // sum(self.strides), 1))
        sizes = (whole_lanes(self.capacity * stride) for stride in self.strides)
        *self.starts, self.units = accumulate(sizes, initial=0)

    def net(self) -> Net:
        """It holds scratch space, so each thread needs its own."""
        case, objective = self.case, self.case.objective
        blocks = objective.blocks(np.arange(objective.size))
        formulas = objective.g, objective.f, objective.loss.formula or _EXP, objective.penalty_shape
        g, f, loss, penalty_shape = (machine(formula, POINTS) for formula in formulas)
        return Net(
            inputs=np.ascontiguousarray(objective.inputs, np.float64),
            targets=np.ascontiguousarray(objective.targets, np.float64),
            # The system gives it memory only once it is used, which a mere trainer never does.
            kept=np.empty((objective.samples, sum(self.strides[1:]))),
            decay=self.of_weights(objective.decay),
            widths=np.array(objective.widths, np.int64),
            strides=np.array(self.strides, np.int64),
            starts=np.array(self.starts, np.int64),
            blocks=np.array([0, *(block[0, 0] for block in blocks)], np.int64),
            columns=np.array([0, *(block.shape[1] for block in blocks)], np.int64),
            depth=len(blocks),
            weights=objective.size,
            capacity=self.capacity,
            softmax=objective.loss == CROSS_ENTROPY,
            penalty=objective.penalty,
            momentum=case.momentum,
            nesterov=case.nesterov,
            g=g,
            f=f,
            loss=loss,
            penalty_shape=penalty_shape,
            blas=dgemm(),
        )

    def plan(self, rates: Array, orders: Array) -> Plan:
        batching, visited = self.case.batching, orders.shape[1]
        size, tail = batching.size or visited, batching.weighted_tail(visited)
        arrays = np.ascontiguousarray(rates, np.float64), np.ascontiguousarray(orders, np.int64)
        return Plan(*arrays, size, -(-visited // size), visited - tail.samples, tail.share)

    def of_weights(self, values: Array | float = 0.0) -> Array:
        (padded,) = aligned(whole_lanes(self.case.objective.size))
        padded[: self.case.objective.size] = values
        return padded

    def of_units(self) -> Array:
        return aligned(self.units)[0]

    def station(self) -> Station:
        return Station(*(self.of_units() for _ in Station._fields))

    def training(self) -> Training:
        return Training._make([*(self.of_weights() for _ in Training._fields[:-1]), self.station()])
