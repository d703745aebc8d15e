"""Expressions as ratios of polynomials, whose variables are the function values that occur in them."""

from fractions import Fraction
from typing import Any

from flint import arb, fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from backproof.theory.analysis.effort import Undecided, check_work, spend
from backproof.theory.analysis.ranges import steps
from backproof.theory.analysis.simplify import at, make
from backproof.theory.formulas.expression import PI, ZERO, Expr, number

Ratio = tuple[fmpq_mpoly, fmpq_mpoly]

_QUARTER_TURNS = {"sin": (0, 1, 0, -1), "cos": (1, 0, -1, 0)}
_MOST_ATOMS, _MOST_TERMS, _HIGHEST_DEGREE, _HIGHEST_ROOT = 40, 3000, 256, 12


class Algebra:
    """Exact arithmetic in which each subterm that is not + − × ÷, such as exp(t), is a variable: an *atom*.

    An atom that is a root brings a *relation*, a polynomial that is known to be 0, such as (√t)² − t.
    """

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
                self._ratios[node] = self._lowest(*self._combine(node, *[self._ratios[a] for a in node.args]))
        return self._ratios[root]

    def reduced(self, root: Expr) -> Expr:
        """An equal expression, in which whatever cancels has cancelled."""
        return make("div", *map(self.expression, self._related(self.ratio(root))))

    def _lowest(self, top: fmpq_mpoly, bottom: fmpq_mpoly) -> Ratio:
        spend(2 + len(top) + len(bottom))
        if bottom.is_zero() or len(top) + len(bottom) > _MOST_TERMS:
            raise Undecided("an expression cannot be expanded")
        common = top.gcd(bottom) * bottom.leading_coefficient()
        return top / common, bottom / common

    def _related(self, ratio: Ratio) -> Ratio:
        """The ratio reduced modulo each relation, which leaves its value unchanged."""
        top, bottom = ratio
        for relation in reversed(self._relations):
            top, bottom = top % relation, bottom % relation
        return self._lowest(top, bottom)

    def expression(self, polynomial: fmpq_mpoly) -> Expr:
        total = ZERO
        for powers, coefficient in polynomial.terms():
            term = number(Fraction(int(coefficient.p), int(coefficient.q)))
            for atom, power in zip(self.atoms, reversed(powers), strict=False):
                term = make("mul", term, make("pow", atom, number(int(power)))) if power else term
            total = make("add", total, term)
        return total

    def _combine(self, node: Expr, *args: Ratio) -> Ratio:
        check_work()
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
            case "sqrt", _:
                return self.ratio(node.args[0] ** Fraction(1, 2))
            case "pow", (a, b), _ if node.args[1].op == "num":
                power, degree = node.args[1].value.as_integer_ratio()
                if degree == 1 and _is_small(abs(power), a, b):
                    return (a**power, b**power) if power >= 0 else (b**-power, a**-power)
                if power != 1 < degree <= _HIGHEST_ROOT:
                    return self.ratio((node.args[0] ** Fraction(1, degree)) ** power)
        args = tuple(map(self._related, args))
        form = (node.op, node.value, *[str(part) for arg in args for part in arg])
        if form not in self._by_form:
            self._by_form[form] = self._special(node, args) or self._atom(node, form)
        return self._by_form[form]

    def _special(self, node: Expr, args: tuple[Ratio, ...]) -> Ratio | None:
        """The value of a function, if that is rational now that its argument is simplified; else None."""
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
        degree = node.args[1].value.denominator if node.op == "pow" and node.args[1].op == "num" else 1
        if 1 < degree <= _HIGHEST_ROOT:
            self._relate(node**degree - node.args[0])
        elif node.op == "unknown" and node.value[1] is not None:
            self._relate(at(node.value[1], node))
        return atom

    def _relate(self, zero: Expr) -> None:
        if not (relation := self.ratio(zero)[0]).is_zero():
            self._relations.append(relation)


def _is_small(power: int, top: fmpq_mpoly, bottom: fmpq_mpoly) -> bool:
    """Whether this power of a ratio is sure to expand to a modest size."""
    degree, terms = max(top.total_degree(), bottom.total_degree(), 1), max(len(top), len(bottom))
    return bool(power * degree <= _HIGHEST_DEGREE and arb.bin_uiui(power + terms - 1, power) < _MOST_TERMS)
