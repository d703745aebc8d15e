"""(A1) for a layer, from its parts. Functions whose gradients are Lipschitz on bounded sets are closed under
composition, so the layer meets (A1) if each of its operations does, on the values that can reach it.

A run of elementwise operations on one tensor is judged as one formula, since relu(x)² meets (A1) although
relu does not. For the same reason a part that fails proves nothing about the whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from typing import Any

import numpy as np

from backproof.checks.findings import Finding, Verdict
from backproof.checks.kernels.kernel import KernelError
from backproof.checks.layers.layer import Shape
from backproof.theory.assumptions.activation import decide_a1
from backproof.theory.formulas.arithmetic import Array
from backproof.theory.formulas.expression import VARIABLE, Expr, fold, substitute
from backproof.theory.formulas.formula import Formula
from backproof.theory.formulas.truth import Truth

_MOST_NAMED = 8
_LARGEST_FORMULA = 400


class Sign(IntEnum):
    """What is known of every entry of a tensor, from the least to the most."""

    ANY = 0
    NONNEGATIVE = 1
    POSITIVE = 2


@dataclass(frozen=True, eq=False)
class Smooth:
    """A tensor that is proved to meet (A1), as a function of the layer's inputs and parameters."""

    sign: Sign = Sign.ANY


@dataclass(frozen=True)
class Entrywise:
    """A formula of each entry of `base`."""

    base: Smooth
    expr: Expr = VARIABLE


@dataclass(frozen=True)
class Unproved:
    """A tensor that is not proved to meet (A1). `why` is a phrase to follow "the layer" in a message."""

    why: str


@dataclass(frozen=True, eq=False)
class Shifted(Unproved):
    """`rest + times·c`, or `rest·exp(times·c)` if `scaled`, where c is an entry of the maximum `source`.

    A maximum has kinks, but it cancels from a softmax, and `shifts` follows it until then. For each entry of
    this tensor, `which` is the index of its c in `source`.
    """

    rest: Entrywise
    source: Smooth
    which: Array
    times: Fraction = Fraction(1)
    scaled: bool = False


# What is known of a tensor that depends on the inputs or parameters. A value of any other type is a constant.
Dependent = Entrywise | Unproved
# The sign of an operation's result, from those of its operands; None where it may not be smooth.
SignRule = Callable[[Sequence[Sign]], Sign | None]

RULES: dict[str, SignRule] = {
    "keeps": lambda signs: signs[0],
    "smooth": lambda signs: Sign.ANY,
    "product": lambda signs: Sign.ANY,
    "nonnegative": lambda signs: Sign.NONNEGATIVE,
    "positive": lambda signs: Sign.POSITIVE,
    "add": lambda signs: max(signs) if min(signs) else Sign.ANY,
    "mul": min,
    "div": lambda signs: signs[0] if signs[1] is Sign.POSITIVE else None,
    "pow": lambda signs: Sign.POSITIVE if signs[0] is Sign.POSITIVE else None,
}
# To decide (A1) for a formula on the values of one sign, its variable is replaced by a function with that
# range. For t² this is sound because a nonnegative s that meets (A1) has |∇s|² ≤ C·s on bounded sets
# (Glaeser's inequality).
_COVERS = {Sign.ANY: VARIABLE, Sign.NONNEGATIVE: VARIABLE**2, Sign.POSITIVE: Expr("exp", VARIABLE)}


@dataclass
class Parts:
    """The proof so far. A tracer gives each operation to `entrywise` or `combined`, and then calls `finish`.

    `multiplies` tells whether there was a matrix product or a convolution.
    """

    names: dict[str, None] = field(default_factory=dict)
    doubt: Unproved | None = None
    multiplies: bool = False

    def entrywise(self, operands: Sequence[Any], build: Callable[[list[Any]], Expr]) -> Entrywise | None:
        """The result of an elementwise operation, as a formula of one tensor.

        It is None unless each operand is a single number or a formula of that same tensor, and `build`
        succeeds.
        """
        bases = {getattr(x, "base", None) for x in operands if isinstance(x, Dependent)}
        if len(bases) != 1 or (base := bases.pop()) is None:
            return None
        elements = [x.expr if isinstance(x, Entrywise) else single(x) for x in operands]
        if any(isinstance(element, np.ndarray) for element in elements):
            return None
        try:
            expr = build(elements)
        except KernelError:
            return None
        return Entrywise(base, expr) if expr.size <= _LARGEST_FORMULA else None

    def combined(self, name: str, rule: str | None, operands: Sequence[Any]) -> Dependent:
        """`rule` is a key of `RULES`, or None for an operation that is not known to be smooth."""
        self.multiplies |= rule == "product"
        settled = [self._settled(x) for x in operands]
        if doubt := next((x for x in settled if isinstance(x, Unproved)), None):
            return doubt
        signs = [x for x in settled if isinstance(x, Sign)]
        if rule == "div" and not isinstance(operands[1], Dependent) and np.all(operands[1]):
            rule = "mul"
        if rule is None:
            return _not_proved(name)
        if (sign := RULES[rule](signs)) is None:
            return Unproved(f"uses {name} on a tensor that is not proved to be positive")
        if rule != "keeps":
            self.names[name] = None
        return Entrywise(Smooth(sign))

    def maximum(self, name: str, operand: Any, shape: Shape) -> Dependent:
        """A tensor of this shape that holds maxima of the operand."""
        if isinstance(doubt := self._settled(operand), Unproved):
            return doubt
        which = np.arange(math.prod(shape)).reshape(shape)
        return Shifted(_not_proved(name).why, Entrywise(Smooth()), Smooth(), which)

    def finish(self, outputs: Sequence[Any]) -> "Parts":
        doubts = (x for x in map(self._settled, outputs) if isinstance(x, Unproved))
        self.doubt = self.doubt or next(doubts, None)
        return self

    def finding(self, subject: str) -> Finding:
        if self.doubt:
            summary = f"Not proved, as the layer {self.doubt.why}."
            return Finding("A1", subject, Verdict.UNDECIDED, summary, {"reason": self.doubt.why})
        names = list(self.names)
        listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (
            len(names) > _MOST_NAMED
        )
        summary = (
            "Its gradient in the inputs and parameters is Lipschitz on bounded sets, at the example's "
            f"shapes, since each of its parts meets (A1): {listed or 'it is linear'}."
        )
        return Finding("A1", subject, Verdict.PROVED, summary, {"parts": names})

    def _settled(self, x: Any) -> Sign | Unproved:
        if isinstance(x, Unproved):
            return Unproved(x.why)
        if not isinstance(x, Entrywise):
            values = np.asarray(x) if isinstance(x, np.ndarray | int | float) else np.array(-1)
            return Sign(int((values >= 0).all()) + int((values > 0).all()))
        if x.expr is VARIABLE:
            return x.base.sign
        text = str(Formula(x.expr))
        text = text if len(text) <= 60 else "an elementwise formula"
        if decide_a1(Formula(substitute(x.expr, {VARIABLE: _COVERS[x.base.sign]}))).holds is not Truth.YES:
            return Unproved(f"applies {text}, which is not proved to meet (A1) on the values that reach it")
        self.names[text] = None
        return _sign(x.expr, x.base.sign)


def _not_proved(name: str) -> Unproved:
    return Unproved(f"uses {name}, which is not proved to meet (A1)")


def single(constant: Any) -> Any:
    """The number that fills an array, or the constant as it is."""
    if isinstance(constant, np.ndarray) and constant.size and (constant == constant.flat[0]).all():
        return constant.flat[0].item()
    return constant


def _sign(expr: Expr, variable: Sign) -> Sign:
    """The sign of a formula, given that of its variable. It must be defined for all such values."""

    def step(node: Expr, signs: list[Sign]) -> Sign:
        match node.op:
            case "var":
                return variable
            case "num":
                return Sign((node.value >= 0) + (node.value > 0))
            case "pi" | "exp" | "sigmoid" | "softplus" | "cosh":
                return Sign.POSITIVE
            case "mul" if node.args[0] is node.args[1]:
                return max(signs[0], Sign.NONNEGATIVE)
            case "pow" if signs[0] or (node.args[1].op == "num" and node.args[1].value % 2 == 0):
                return max(signs[0], Sign.NONNEGATIVE)
            case "abs" | "sqrt":
                return max(signs[0], Sign.NONNEGATIVE)
            case "add":
                return max(signs) if min(signs) else Sign.ANY
            case "mul" | "div" | "min":
                return min(signs)
            case "max":
                return max(signs)
        return Sign.ANY

    return fold(expr, step)
