"""Rewrites that keep both the value and the domain of a formula."""

from backproof.theory.formulas.expression import ONE, ZERO, Expr, fold, number, rational, where, with_args
from backproof.theory.formulas.primitives import PRIMITIVES


def lower(root: Expr) -> Expr:
    """Leave `where` and `floor` as the only switches, fold rational constants, and use stable spellings."""
    return fold(root, lambda node, args: _stable(_plain(with_args(node, args))))


def elementary(root: Expr) -> Expr:
    """Replace each primitive that has a definition (sigmoid, softplus) by it."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        row = PRIMITIVES.get(node.op)
        return row.definition(args[0]) if row and row.definition else with_args(node, args)

    return fold(root, visit)


def _plain(node: Expr) -> Expr:
    if node.args and all(arg.op == "num" for arg in node.args) and (value := rational(node)) is not None:
        return number(value)
    match node.op, *node.args:
        case "abs", Expr() as a:
            return where(Expr("lt", a, ZERO), -a, a)
        case "sign", Expr() as a:
            return where(Expr("lt", a, ZERO), -1, where(Expr("lt", ZERO, a), 1, 0))
        case "max", Expr() as a, Expr() as b:
            return where(Expr("lt", a, b), b, a)
        case "min", Expr() as a, Expr() as b:
            return where(Expr("lt", b, a), b, a)
        case "mod", Expr() as a, Expr() as b:
            return a - b * Expr("floor", a / b)
    return node


def _negated(node: Expr) -> Expr:
    if node.op == "neg":
        return node.args[0]
    if node.op in ("mul", "div") and node.args[0].op in ("neg", "num"):
        return Expr(node.op, _negated(node.args[0]), node.args[1])
    return -node


def _beside_one(node: Expr) -> Expr | None:
    """x, if the node is 1 + x or x + 1."""
    if node.op == "add" and ONE in node.args:
        return node.args[node.args[0] is ONE]
    return None


def _stable(node: Expr) -> Expr:
    """Recognise the spellings of sigmoid, softplus, tanh, log1p and expm1 that overflow or cancel."""
    if node.op == "log" and (inner := _beside_one(node.args[0])):
        node = Expr("log1p", inner)
    if node.op == "log1p" and node.args[0].op == "exp":
        return Expr("softplus", node.args[0].args[0])
    if node.op == "sub" and node.args[0].op == "exp" and node.args[1] is ONE:
        return Expr("expm1", node.args[0].args[0])
    if node.op == "sub" and node.args[1].op == "exp" and node.args[0] is ONE:
        return -Expr("expm1", node.args[1].args[0])
    if node.op == "pow" and node.args[1] is number(-1):
        return _stable_quotient(ONE, node.args[0]) or node
    if node.op == "div":
        return _stable_quotient(*node.args) or node
    return node


def _stable_quotient(top: Expr, bottom: Expr) -> Expr | None:
    if (power := _beside_one(bottom)) and power.op == "exp":
        x = power.args[0]
        if top is power:
            return Expr("sigmoid", x)
        if top.op == "mul" and power in top.args:
            return top.args[top.args[0] is power] * Expr("sigmoid", x)
        if top is Expr("expm1", x):
            return Expr("tanh", 0.5 * x)
        if top is -Expr("expm1", x):
            return Expr("tanh", -0.5 * x)
        logistic = Expr("sigmoid", _negated(x))
        return logistic if top is ONE else top * logistic
    if top.op == "sub" and bottom.op == "add" and set(top.args) == set(bottom.args):
        up, down = top.args
        if up.op == down.op == "exp" and _negated(down.args[0]) is up.args[0]:
            return Expr("tanh", up.args[0])
    return None
