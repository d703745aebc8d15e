"""The derivatives of E, which sympy derives from E itself.

It derives them for one generic weight of one generic hidden unit, with g and f unknown and the rest of
the network lumped into two symbols. The result serves every unit of a network of any size.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from backproof.theory.formulas.arithmetic import FLOAT64, Arithmetic, Array
from backproof.theory.formulas.formula import Formula


class Network(Protocol):
    """What E depends on, apart from the weights; `impl.network.Problem` says what each means."""

    @property
    def inputs(self) -> Array: ...
    @property
    def targets(self) -> Array: ...
    @property
    def g(self) -> Formula: ...
    @property
    def f(self) -> Formula: ...
    @property
    def hidden(self) -> int: ...
    @property
    def output_bias(self) -> bool: ...
    @property
    def penalty(self) -> float: ...
    @property
    def decay(self) -> Array: ...
    def split(self, weights: Array) -> tuple[Array, Array]: ...


class Derivation(NamedTuple):
    """`first` gives ∂e/∂u and the factor of x in ∂e/∂v; `second` their rates of change along a direction."""

    equals_paper: bool
    text: dict[str, str]
    first: Callable[..., Any]
    second: Callable[..., Any]
    unit_change: Callable[..., Any]


def printed_gradients(target: Any, u: Any, x: Any, G: Any, dG: Any, y: Any, df: Any) -> tuple[Any, Any]:
    """The summands of the paper's (4) and (5)."""
    return -(target - y) * df * G, -(target - y) * df * u * dG * x


@cache
def derivation() -> Derivation:
    import sympy

    def unknown(name: str) -> list[Any]:
        """A function, and its first two derivatives."""
        chain: list[Any] = []
        for primes in ("″", "′", ""):
            slope = chain[0] if chain else None
            chain.insert(
                0, type(name + primes, (sympy.Function,), {"fdiff": lambda self, _=1, d=slope: d(*self.args)})
            )
        return chain

    g, f = unknown("g"), unknown("f")
    u, v, x, target, other_inputs, other_units, z, s, du, dz, ds = sympy.symbols("u v x O Z S z s du dz ds")
    inner = other_inputs + v * x
    outer = other_units + u * g[0](inner)
    error = (target - f[0](outer)) ** 2 / 2  # a summand of E, equation (3)
    by_u, by_v = (error.diff(weight).xreplace({outer: s}).xreplace({inner: z}) for weight in (u, v))
    printed = printed_gradients(target, u, x, g[0](z), g[1](z), f[0](s), f[1](s))
    first = [by_u, by_v.diff(x)]
    second = [part.diff(u) * du + part.diff(z) * dz + part.diff(s) * ds for part in first]
    unit_change = (u * g[0](z)).diff(u) * du + (u * g[0](z)).diff(z) * dz
    values = {call: sympy.Symbol(f"k{i}") for i, call in enumerate([*(d(z) for d in g), *(d(s) for d in f)])}

    def numeric(expressions: list[Any], *more: Any) -> Any:
        plain = [expression.xreplace(values) for expression in expressions]
        return sympy.lambdify(
            [target, u, *values.values(), *more], plain, "math", cse=True, docstring_limit=0
        )

    return Derivation(
        all((ours - theirs).expand() == 0 for ours, theirs in zip((by_u, by_v), printed, strict=True)),
        {"E_u": str(by_u), "E_v": str(by_v)},
        numeric(first),
        numeric(second, du, dz, ds),
        numeric([unit_change], du, dz),
    )


Slopes = Callable[[Formula, Array], list[Array]]


class Derivatives:
    """Each sample's gradient and Hessian at one set of weights, in any arithmetic.

    `slopes` gives a formula's value and derivatives at an array of points; two suffice for gradients.
    """

    def __init__(
        self, network: Network, weights: Array, arithmetic: Arithmetic = FLOAT64, slopes: Slopes | None = None
    ) -> None:
        slopes = slopes or (lambda formula, points: formula.evaluate(points, 2, arithmetic))
        self.network, self.weights, self.x = network, weights, arithmetic.array(network.inputs)
        self.decay = arithmetic.array(network.decay) if network.penalty else None
        u, V = network.split(weights)
        self.z = self.x @ V.T
        # An output bias is one more unit, whose output is 1 whatever its input.
        self.hidden = [
            self._widened(part, int(order == 0)) for order, part in enumerate(slopes(network.g, self.z))
        ]
        self.s = (self.hidden[0] @ u)[:, None]
        output = slopes(network.f, self.s)
        self._values = (
            arithmetic.array(network.targets)[:, None],
            u,
            *[*self.hidden, None][:3],
            *[*output, None][:3],
        )

    def gradient(self) -> Array:
        """∇E."""
        by_u, by_z = derivation().first(*self._values)
        total = np.concatenate([by_u.sum(axis=0), (by_z[:, : self.network.hidden].T @ self.x).ravel()])
        return total if self.decay is None else total + self.decay * self.weights * len(self.x)

    def sample_gradients(self) -> Array:
        """∇e_j, a row for each sample."""
        by_u, by_z = derivation().first(*self._values)
        return self._rows(by_u, by_z, self.weights)

    def hessian_products(self, directions: Array) -> Array:
        """H_j times row j of `directions`, or times the one direction, a row for each sample."""
        by_u, by_z, _, _ = self.second_order(directions)
        return self._rows(by_u, by_z, directions)

    def second_order(self, directions: Array) -> tuple[Array, Array, Array, Array]:
        """The rates of change of ∂e/∂u, ∂e/∂z, u and z along the directions."""
        du, dV = self.network.split(directions)
        dz = self._widened((dV @ self.x[:, :, None])[..., 0], 0)
        ds = derivation().unit_change(*self._values, du, dz)[0].sum(axis=1, keepdims=True)
        by_u, by_z = derivation().second(*self._values, du, dz, ds)
        return by_u, by_z, du, dz

    def _widened(self, by_unit: Array, fill: int) -> Array:
        if not self.network.output_bias:
            return by_unit
        return np.concatenate([by_unit, np.full((len(by_unit), 1), fill, by_unit.dtype)], axis=1)

    def _rows(self, by_u: Array, by_z: Array, penalised: Array) -> Array:
        by_v = by_z[:, : self.network.hidden, None] * self.x[:, None, :]
        rows = np.concatenate([by_u, by_v.reshape(len(by_u), -1)], axis=1)
        return rows if self.decay is None else rows + self.decay * penalised
