"""Exact arguments about expressions without switches. Each presumes that the expression is defined.

A ball can show that a number is not 0, but never that it is. That is shown here: first as an identity
of rational functions, whose variables are the function values that occur, and failing that by sympy.
"""

from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

import flint
from flint import arb, fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from backproof.theory.bounds.effort import Undecided, check_time, interruptible
from backproof.theory.bounds.ranges import range_of, steps
from backproof.theory.bounds.spans import LINE, NOUGHT, Span, split_point, to_fraction
from backproof.theory.formulas.derivative import derivative
from backproof.theory.formulas.expression import (
    ONE,
    PI,
    VARIABLE,
    ZERO,
    Expr,
    fold,
    number,
    rational,
    substitute,
)

Ratio = tuple[fmpq_mpoly, fmpq_mpoly]

_AT_ZERO = {"exp": 1, "cos": 1, "cosh": 1, "sech2": 1, "sigmoid": 0.5, "bell": 0.25}
_AT_ZERO |= dict.fromkeys(["expm1", "log1p", "sqrt", "sin", "tan", "atan", "sinh", "tanh", "asinh", "erf"], 0)
_QUARTER_TURNS = {"sin": (0, 1, 0, -1), "cos": (1, 0, -1, 0)}
_MOST_ATOMS, _MOST_TERMS, _HIGHEST_POWER = 40, 3000, 64
_PROBES = (Span.of(0.7390625), Span.of(-1.3671875), Span.of(11.53125))


def make(op: str, *args: Expr) -> Expr:
    """A node, with numbers folded and with the identities of 0 and 1 applied."""
    op, a, b = "mul" if op == "chain" else op, args[0], args[-1]
    if a.op == b.op == "num" and (value := _folded(op, a.value, b.value)) is not None:
        return number(value)
    if op in ("add", "sub"):
        if b is ZERO or a is ZERO:
            return a if b is ZERO else b if op == "add" else make("neg", b)
        if a is b and op == "sub":
            return ZERO
    elif op in ("mul", "div", "pow"):
        if b is ONE or (a is ZERO and op != "pow") or (a is ONE and op == "pow"):
            return a
        if op == "mul" and (a is ONE or b is ZERO):
            return b
        if (op == "div" and a is b) or (op == "pow" and b is ZERO):
            return ONE
    elif (op, a.op) in (("neg", "neg"), ("exp", "log"), ("log", "exp")):
        return a.args[0]
    return (a.constant and b.constant and _gathered(op, a, b)) or Expr(op, *args)


def _gathered(op: str, a: Expr, b: Expr) -> Expr | None:
    """Rational multiples of one constant stay one such multiple, so that sums of them do not grow."""
    if op not in ("add", "sub", "mul", "neg"):
        return None
    (x, first), (y, second) = _multiple(a), _multiple(b)
    if op == "mul":
        unit = second if first is ONE else first if second is ONE else Expr("mul", first, second)
    elif first is second:
        unit = first
    else:
        return None
    factor = number(_folded(op, x, y) or 0)
    return ZERO if factor is ZERO else unit if factor is ONE else Expr("mul", factor, unit)


def _multiple(constant: Expr) -> tuple[Fraction, Expr]:
    if constant.op == "mul" and constant.args[0].op == "num":
        return constant.args[0].value, constant.args[1]
    return (constant.value, ONE) if constant.op == "num" else (Fraction(1), constant)


def _folded(op: str, a: Fraction, b: Fraction) -> Fraction | float | None:
    match op:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "mul":
            return a * b
        case "neg":
            return -a
        case "div":
            return a / b if b else None
        case "log":
            return 0 if a == 1 else None
        case "sqrt" | "pow":
            exponent = Fraction(1, 2) if op == "sqrt" else b
            root = _rational_root(a, exponent.denominator)
            return None if root is None else rational(number(root) ** exponent.numerator)
    return None if a else _AT_ZERO.get(op)


def _rational_root(value: Fraction, degree: int) -> Fraction | None:
    if degree == 1 or value in (0, 1):
        return value
    if value < 0 or degree > _HIGHEST_POWER:
        return None
    root = Fraction(*(int(flint.fmpz(part).root(degree)) for part in value.as_integer_ratio()))
    return root if root**degree == value else None


@lru_cache(maxsize=4096)
def at(root: Expr, point: Expr = VARIABLE) -> Expr:
    """The expression with `point` for its variable, simplified."""
    found = {VARIABLE: point}
    for node in steps(root):
        if node.op != "var":
            found[node] = make(node.op, *[found[arg] for arg in node.args]) if node.args else node
    return found[root]


@lru_cache(maxsize=4096)
def slope_of(root: Expr) -> Expr | None:
    """The slope, if the expression is linear as it is written."""
    for node in steps(root):
        if not (node.constant or node.op in ("var", "add", "sub", "neg")):
            factors = node.args[node.op == "div" :] if node.op in ("mul", "div") else ()
            if not any(factor.constant for factor in factors):
                return None
    return at(derivative(root))


def sign_of(constant: Expr) -> int:
    if constant.op == "num":
        return int(constant.value.numerator > 0) - int(constant.value.numerator < 0)
    rough = range_of(constant, LINE) or LINE
    if (sign := rough.sign or accurately(constant).sign) is None:
        raise Undecided(
            "a number is too near 0 to tell its sign, and no identity shows that it is 0", constant
        )
    return sign


def accurately(constant: Expr) -> Span:
    """A span for a constant, from which cancellation has been removed where that is possible."""
    span = range_of(constant, LINE) or LINE
    if span.hi - span.lo <= abs(span).lo * 2.0**-60 and span.finite:
        return span
    if vanishes(constant):
        return NOUGHT
    with flint.ctx.workprec(4096):
        span &= range_of(constant, LINE) or LINE
        if span.sign is None:
            with suppress(Undecided):
                span &= range_of(Algebra().reduced(constant), LINE) or LINE
    return span


@lru_cache(maxsize=4096)
def vanishes(root: Expr) -> bool:
    """True only if the expression is 0 wherever it is defined."""
    if root.op == "num" or _seen_nonzero(root, flint.ctx.prec):
        return root is ZERO
    with suppress(Undecided):
        if (root := Algebra().reduced(root)) is ZERO:
            return True
    return not _seen_nonzero(root, 1024) and _sympy_zero(root)


def _seen_nonzero(root: Expr, precision: int) -> bool:
    for node in steps(root):
        if node.op == "unknown" and node.value[1] is None:
            root = substitute(
                root, {node: number(to_fraction(split_point(node.value[0].lo, node.value[0].hi)))}
            )
    with flint.ctx.workprec(precision):
        values = (range_of(root, probe) for probe in (_PROBES[:1] if root.constant else _PROBES))
        return any(value and value.nonzero for value in values)


def _sympy_zero(root: Expr) -> bool:
    import sympy

    from backproof.theory.formulas.symbolic import to_sympy

    def named(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "unknown":
            return Expr("param", value=f"unknown{id(node)}")
        return make(node.op, *args) if args else node

    with interruptible():
        try:
            form = to_sympy(fold(root, named), sympy.Symbol("t", real=True))
            return any(
                rewrite(form) == 0
                for rewrite in (
                    lambda e: sympy.expand(sympy.numer(sympy.together(sympy.expand(e.rewrite(sympy.exp))))),
                    sympy.simplify,
                )
            )
        except (ArithmeticError, ValueError, TypeError, NotImplementedError, RecursionError):
            return False


class Algebra:
    """Expressions as ratios of polynomials in `atoms`, the subterms that are not arithmetic."""

    def __init__(self) -> None:
        self.atoms: list[Expr] = []
        self._ring = fmpq_mpoly_ctx.get(("x", _MOST_ATOMS), "lex")
        self._one = self._ring.constant(1)
        self._ratios: dict[Expr, Ratio] = {}
        self._by_form: dict[Any, Ratio] = {}
        self._relations: list[fmpq_mpoly] = []

    def ratio(self, root: Expr) -> Ratio:
        for node in steps(root):
            if node not in self._ratios:
                top, bottom = self._combine(node, *[self._ratios[arg] for arg in node.args])
                if bottom.is_zero() or len(top) + len(bottom) > _MOST_TERMS:
                    raise Undecided("an expression is too large to expand")
                common = top.gcd(bottom) * bottom.leading_coefficient()
                self._ratios[node] = top / common, bottom / common
        return self._ratios[root]

    def reduced(self, root: Expr) -> Expr:
        """An equal expression, in which whatever cancels has cancelled."""
        top, bottom = self.ratio(root)
        for relation in reversed(self._relations):
            top = top if relation.is_zero() else top % relation
        return make("div", self.expression(top), self.expression(bottom))

    def expression(self, polynomial: fmpq_mpoly) -> Expr:
        total = ZERO
        for powers, coefficient in polynomial.terms():
            term = number(Fraction(int(coefficient.p), int(coefficient.q)))
            for atom, power in zip(self.atoms, reversed(powers), strict=False):
                term = make("mul", term, make("pow", atom, number(int(power)))) if power else term
            total = make("add", total, term)
        return total

    def _combine(self, node: Expr, *args: Ratio) -> Ratio:
        check_time()
        term: tuple[Any, ...] = (node.op, *args)
        match term:
            case ("num",):
                return self._one * fmpq(*node.value.as_integer_ratio()), self._one
            case "neg", (a, b):
                return -a, b
            case "add" | "sub", (a, b), (c, d):
                return a * d + (c if node.op == "add" else -c) * b, b * d
            case "mul" | "chain", (a, b), (c, d):
                return a * c, b * d
            case "div", (a, b), (c, d):
                return a * d, b * c
            case "pow", (a, b), _ if (power := _small_power(node.args[1], a, b)) is not None:
                return (a**power, b**power) if power >= 0 else (b**-power, a**-power)
        form = (node.op, node.value, *[str(part) for arg in args for part in arg])
        if form not in self._by_form:
            self._by_form[form] = self._special(node, args) or self._atom(node, form)
        return self._by_form[form]

    def _special(self, node: Expr, args: tuple[Ratio, ...]) -> Ratio | None:
        """A function whose value is rational, now that its argument has been simplified."""
        if args and all(part.is_constant() for arg in args for part in arg):
            value = make(node.op, *[self.expression(top) for top, _ in args])
            return self.ratio(value) if value.op == "num" else None
        if node.op in _QUARTER_TURNS:
            top, bottom = args[0]
            quarters, rest = divmod(2 * top, self.ratio(PI)[0] * bottom)
            if rest.is_zero() and quarters.is_constant() and (count := quarters.leading_coefficient()).q == 1:
                return self.ratio(number(_QUARTER_TURNS[node.op][int(count.p) % 4]))
        return None

    def _atom(self, node: Expr, form: Any) -> Ratio:
        if len(self.atoms) == _MOST_ATOMS:
            raise Undecided("an expression has too many different functions")
        # Later atoms rank higher, so that a relation reduces the atom that it defines.
        self.atoms.append(node)
        atom = self._ratios[node] = self._by_form[form] = (
            self._ring.gen(_MOST_ATOMS - len(self.atoms)),
            self._one,
        )
        if node.op == "sqrt":
            self._relations.append(self.ratio(node * node - node.args[0])[0])
        elif node.op == "unknown" and node.value[1] is not None:
            self._relations.append(self.ratio(at(node.value[1], node))[0])
        return atom


def _small_power(exponent: Expr, top: fmpq_mpoly, bottom: fmpq_mpoly) -> int | None:
    """The exponent, if it is whole and the expanded power is sure to be small."""
    if exponent.op != "num" or exponent.value.denominator != 1:
        return None
    power, terms = abs(exponent.value.numerator), max(len(top), len(bottom))
    small = power * max(top.total_degree(), bottom.total_degree(), 1) <= 4 * _HIGHEST_POWER
    return int(exponent.value) if small and arb.bin_uiui(power + terms - 1, power) < _MOST_TERMS else None
