"""An expression as text that parses back to the same expression."""

from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from backproof.theory.formulas.expression import Expr, fold

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9)
_INFIX = {
    "or": (" or ", _OR),
    "and": (" and ", _AND),
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "eq": (" == ", _COMPARISON),
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "mod": (" % ", _PRODUCT),
}
_Printed = tuple[str, int]


def to_text(root: Expr, variable: str = "t") -> str:
    return fold(root, lambda node, args: (variable, _ATOM) if node.op == "var" else _print(node, args))[0]


def _print(node: Expr, args: list[_Printed]) -> _Printed:
    def at_least(index: int, level: int) -> str:
        text, binding = args[index]
        return text if binding >= level else f"({text})"

    if node.op in ("lt", "le") and node.args[0].constant and not node.args[1].constant:
        return f"{at_least(1, _SUM)} {'>' if node.op == 'lt' else '>='} {at_least(0, _SUM)}", _COMPARISON
    if node.op in _INFIX:
        symbol, level = _INFIX[node.op]
        return at_least(0, level) + symbol + at_least(1, level + 1), level
    match node.op:
        case "num":
            return _number(node.value)
        case "pi" | "param":
            return node.value or "pi", _ATOM
        case "neg":
            return "-" + at_least(0, _POWER), _SIGN
        case "not":
            return "not " + at_least(0, _NOT), _NOT
        case "pow":
            return f"{at_least(0, _ATOM)}**{at_least(1, _ATOM)}", _POWER
    return f"{node.op}({', '.join(text for text, _ in args)})", _ATOM


@lru_cache(maxsize=1024)
def _number(value: Fraction) -> _Printed:
    context = Context(prec=400)
    decimal = context.divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(context)
    if Fraction(decimal) != value:
        return str(value), _PRODUCT
    return format(decimal, "f" if -7 < decimal.adjusted() < 12 else "e"), _SIGN if value < 0 else _ATOM
