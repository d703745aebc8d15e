"""The compiled loop's view of the papers' network.

Hidden units go in groups of four, padded with dead ones. Packed weights hold, for each group, p rows of V
and then a row of u, each row one set of lanes. The output bias comes last, in a row of its own.
"""

from typing import NamedTuple

import numpy as np

from backproof.impl.compiled.interpreter import Machine, machine
from backproof.impl.compiled.lanes import WIDTH, whole_lanes
from backproof.impl.compiled.memory import aligned
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.paper_network import PaperNetwork, join

# Points that a machine takes at a time in a pass over the samples: enough to repay the dispatch.
_CAPACITY = 128


class Net(NamedTuple):
    inputs: Array  # J × p, flat
    targets: Array  # padded to whole lanes
    norms: Array  # ‖x‖, padded likewise
    live: Array  # 1 for a unit, 0 for padding
    bias_lane: Array  # `bias`, then three zeros
    decay: Array  # λ for each packed weight
    samples: int
    width: int
    hidden: int
    units: int  # with the padding
    capacity: int  # points that a machine takes at a time
    batch: int  # samples whose units fit in that
    bias: float  # 1 with an output bias, else 0
    penalty: float
    g: Machine
    f: Machine


class Point(NamedTuple):
    """The network at one set of weights, on every sample. The first three are J × units, padded and flat."""

    z: Array
    G: Array
    dG: Array
    s: Array
    residual: Array  # f(s) − O
    slope: Array  # f′(s)
    gradient: Array  # ∇E, packed


class Layout:
    """Converts between flat weights and packed ones, and makes the loop's buffers."""

    def __init__(self, network: PaperNetwork) -> None:
        self.network = network
        self.units, self.slots = whole_lanes(network.hidden), whole_lanes(network.samples)
        self.size = self.units * (network.width + 1) + WIDTH
        rows = np.arange(self.size - WIDTH).reshape(-1, network.width + 1, WIDTH)
        by_unit = rows.transpose(0, 2, 1).reshape(self.units, -1)[: network.hidden]
        u = np.append(by_unit[:, -1], self.size - WIDTH) if network.output_bias else by_unit[:, -1]
        self.places = join(u, by_unit[:, :-1])

    def pack(self, weights: Array) -> Array:
        (packed,) = aligned(self.size)
        packed[self.places] = weights
        return packed

    def unpack(self, packed: Array) -> Array:
        return packed[..., self.places]

    def net(self) -> Net:
        """It holds scratch space, so each thread needs its own."""
        network, capacity = self.network, max(_CAPACITY, self.units)
        inputs = np.require(network.inputs, np.float64, ["C", "W"])
        targets, norms = np.zeros((2, self.slots))
        targets[: network.samples] = network.targets
        norms[: network.samples] = np.sqrt(np.einsum("jq,jq->j", inputs, inputs))
        return Net(
            inputs.ravel(),
            targets,
            norms,
            (np.arange(self.units) < network.hidden).astype(float),
            np.eye(1, WIDTH).ravel() * network.output_bias,
            self.pack(network.decay),
            network.samples,
            network.width,
            network.hidden,
            self.units,
            capacity,
            capacity // self.units,
            float(network.output_bias),
            float(network.penalty),
            machine(network.g, capacity),
            machine(network.f, capacity),
        )

    def point(self) -> Point:
        sizes = 3 * [self.slots * self.units] + 3 * [self.slots] + [self.size]
        return Point(*aligned(*sizes))
