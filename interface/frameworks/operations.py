"""Each elementwise operation of PyTorch and JAX, as a formula in one element of each argument.

An element is an expression, or a Python number where it does not depend on the input. An operation is defined
by the function of the same name in `formulas.libraries`, unless this module has its own line for it.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from backproof.checks.kernels.kernel import KernelError
from backproof.theory.formulas.definitions import Definition, Misfit, Value, definitions
from backproof.theory.formulas.expansion import expand, partial_terms
from backproof.theory.formulas.expression import ONE, PI, ZERO, Expr, nodes, number, rational, with_args
from backproof.theory.formulas.grammar import as_condition, as_number
from backproof.theory.formulas.libraries import LIBRARIES

_LOGIC = definitions("""
and(t, other) = t != 0 and other != 0
or(t, other) = t != 0 or other != 0
xor(t, other) = (t != 0) != (other != 0)
not(t) = not t
""")
# softplus has no `threshold` here: that only avoids overflow, and is no part of the function that is meant.
_ATEN_ONLY = {f"bitwise_{name}": row for name, row in _LOGIC.items()} | definitions("""
_to_copy(t) = t
copy|fill(target, t) = t
zero(t) = 0
isnan|isinf(t) = t != t
softplus(t, beta=1) = softplus(t, beta)
log_sigmoid_forward(t) = logsigmoid(t)
logaddexp(t, other) = max(t, other) + log1p(exp(-abs(t - other)))
elu(t, alpha=1, scale=1, input_scale=1) = scale*where(t > 0, t, alpha*expm1(input_scale*t))
_prelu_kernel(t, weight) = prelu(t, weight)
rrelu_with_noise(t, noise, lower=1/8, upper=1/3) = leaky_relu(t, (lower + upper)/2)
""")
_JAX_ONLY = _LOGIC | definitions("""
copy|convert_element_type|name(t) = t
add_any(t, y) = t + y
is_finite(t) = t == t
round_to_even(t) = round(t)
""")
ATEN = LIBRARIES["torch.nn.functional"] | LIBRARIES["torch"] | _ATEN_ONLY
JAX_PRIMITIVES = LIBRARIES["jax.lax"] | _JAX_ONLY

_STORAGE_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
_LOWER_LIMITS = {"max", "maximum", "fmax", "clamp_min"}
_UPPER_LIMITS = {"min", "minimum", "fmin", "clamp_max"}


def torch_name(operator: Any) -> str:
    return str(operator.overloadpacket.__name__).removesuffix("_")


def torch_operation(operator: Any, arguments: Mapping[str, Any], dtype: str = "float") -> Expr:
    """`arguments` go by the names in the operator's schema, and `dtype` is the result's."""
    name, args, keywords = torch_name(operator), [], {}
    if name not in ATEN or "dim" in arguments:
        raise unknown(name)
    for parameter in operator._schema.arguments:
        key, value = parameter.name, arguments.get(parameter.name, parameter.default_value)
        if parameter.is_out or key in _STORAGE_OPTIONS or (name, key) == ("softplus", "threshold"):
            continue
        if not (parameter.has_default_value() or parameter.kwarg_only):
            # RReLU's `noise` and the target of a copy or a fill are only written to, so their values are
            # ignored.
            args.append(0 if key == "noise" or (name in ("copy", "fill") and key == "self") else value)
        elif isinstance(value, Expr) or value != parameter.default_value:
            keywords[key] = value
    if name in ("clamp", "hardtanh"):
        low, high = (arguments.get(p.name, p.default_value) for p in operator._schema.arguments[1:3])
        return _clamped(args[0], low, high)
    return operation(ATEN[name], args, keywords, dtype)


def jax_operation(equation: Any, values: Sequence[Any]) -> Expr:
    name, options = equation.primitive.name, equation.params
    if name == "select_n":
        return selected(*values)
    if name == "clamp":
        return _clamped(values[1], values[0], values[2])
    if name == "round" and options["rounding_method"].name == "TO_NEAREST_EVEN":
        name = "round_to_even"
    if name not in JAX_PRIMITIVES:
        raise unknown(name)
    values = [*values, options["y"]] if name == "integer_pow" else values
    return operation(JAX_PRIMITIVES[name], values, {}, str(equation.outvars[0].aval.dtype))


def unknown(name: str) -> KernelError:
    return KernelError(f"uses the operation {name}, which has no counterpart in an elementwise formula")


def operation(row: Definition, args: Sequence[Any], keywords: Mapping[str, Any], dtype: str) -> Expr:
    if row.name in _LOGIC and "bool" not in dtype:
        raise KernelError("computes with the bits of whole numbers")
    for infinity, names in ((-math.inf, _LOWER_LIMITS), (math.inf, _UPPER_LIMITS)):
        if row.name in names and infinity in args:
            return operand(args[args[0] == infinity])
    if row.name in ("eq", "ne") and (math.inf in args or -math.inf in args):
        # A formula's value is never infinite, so a test for ±∞ asks whether it is undefined, as one for NaN
        # does.
        tested = args[args[0] in (math.inf, -math.inf)]
        return operation(ATEN["ne" if row.name == "eq" else "eq"], [tested, tested], {}, dtype)
    try:
        values = {name: _value(value) for name, value in row.bind(args, keywords).items()}
        result = expand(row, values)
    except Misfit as misfit:
        raise KernelError(f"uses {row.name} in a way that cannot be read ({misfit})") from None
    return _stored(_tidied(as_number(result), {*values.values()}), dtype)


def selected(which: Any, *cases: Any) -> Expr:
    """The case at the position `which`, counted from 0."""
    result = cases[-1]
    for position in reversed(range(len(cases) - 1)):
        further = which if position == 0 else operation(ATEN["ne"], [which, position], {}, "bool")
        result = operation(ATEN["where"], [further, result, cases[position]], {}, "float")
    return operand(result)


def operand(element: Any) -> Expr:
    """A constant as its author wrote it: 0.1, 1/6 and 2π, and not the nearest binary fractions."""
    if isinstance(element, Expr):
        return element
    if not math.isfinite(value := float(element)):
        raise KernelError("uses a constant that is not a finite number")
    simple = Fraction(value).limit_denominator(1000)
    if float(simple) == value:
        return number(simple)
    turns = Fraction(value / math.pi).limit_denominator(100_000)
    if len(repr(value)) > 15 and turns.numerator * math.pi / turns.denominator == value:
        return PI if turns == 1 else turns * PI
    return number(Fraction(repr(value)))


def check_no_nan_test(expr: Expr) -> None:
    tested = (node.args[0] for node in nodes(expr) if node.op == "eq" and node.args[0] is node.args[1])
    if any(map(partial_terms, tested)):
        raise KernelError("tests whether a result is NaN or infinite, which a formula cannot express")


def _value(argument: Any) -> Value:
    return argument if argument is None or isinstance(argument, str) else operand(argument)


def _clamped(element: Any, low: Any, high: Any) -> Expr:
    for name, limit in (("clamp_min", low), ("clamp_max", high)):
        element = element if limit is None else operation(ATEN[name], [element, limit], {}, "float")
    return operand(element)


def _stored(value: Expr, dtype: str) -> Expr:
    """The value as an array of this dtype stores it: unchanged, as a truth value, or truncated."""
    if "float" in dtype:
        return value
    if "bool" in dtype:
        return _tidied(as_number(as_condition(value)), {value})
    if value.op == "where" and value.args[1:] == (ONE, ZERO):
        return value
    if not dtype.endswith(("int32", "int64")) or "uint" in dtype:
        raise KernelError(f"converts to {dtype}, whose limited range a formula cannot express")
    return value if _is_whole(value) else operation(ATEN["trunc"], [value], {}, "float")


def _is_whole(value: Expr) -> bool:
    if value.op in ("where", "add", "sub", "mul", "neg", "abs", "min", "max"):
        return all(map(_is_whole, value.args[value.op == "where" :]))
    return value.op in ("floor", "sign") or (value.op == "num" and value.value.denominator == 1)


def _tidied(node: Expr, done: set[Value]) -> Expr:
    return node if node in done else _tidy(node, [_tidied(arg, done) for arg in node.args])


def _tidy(node: Expr, args: list[Expr]) -> Expr:
    """Simplifies the clutter that comes from conditions stored as 0 or 1, and from tests for NaN."""
    node = with_args(node, args)
    if (value := rational(node)) is not None:
        return number(value)
    if node.op in ("mul", "pow") and ZERO in args[node.op == "pow" :] and not partial_terms(node):
        return ONE if node.op == "pow" else ZERO
    if node.op == "sub" and args[0] is ZERO:
        return -args[1]
    if node.op in ("neg", "not") and args[0].op == node.op:
        return args[0].args[0]
    if node.op == "abs" and args[0].op == "neg":
        return Expr("abs", *args[0].args)
    if node.op == "add" and (smooth := _as_softplus(*args) or _as_softplus(*args[::-1])):
        return smooth
    if node.op == "eq" and args[1] is ZERO and args[0].op == "where" and args[0].args[1:] == (ONE, ZERO):
        return Expr("not", args[0].args[0])
    if node.op == "where" and (truth := _settled(args[0])) is not None:
        return args[1 if truth else 2]
    return args[2] if node.op == "where" and _passes_nan_on(*args[:2]) else node


def _passes_nan_on(condition: Expr, branch: Expr) -> bool:
    """Whether this is `where(isnan(x), y, …)` with y NaN whenever x is, as in JAX's logaddexp: a no-op."""
    if condition.op != "not" or (test := condition.args[0]).op != "eq":
        return False
    return test.args[0] is test.args[1] and partial_terms(test.args[0]) <= _always_computed(branch)


def _always_computed(node: Expr) -> set[Expr]:
    return {node} if node.op == "where" else {node}.union(*map(_always_computed, node.args))


def _as_softplus(larger: Expr, rest: Expr) -> Expr | None:
    """Reads max(a, b) + log1p(exp(-abs(a - b))) as a softplus, because the kinks of its two terms cancel."""
    if larger.op == "max" and rest.op == "log1p":
        for a, b in (larger.args, larger.args[::-1]):
            gap = a if b is ZERO else a - b
            size = Expr("abs", gap.args[0] if gap.op == "neg" else gap)
            if a is not ZERO and rest.args[0] is Expr("exp", -size):
                return Expr("softplus", a) if b is ZERO else b + Expr("softplus", gap)
    return None


def _settled(condition: Expr) -> bool | None:
    """The truth of an equation between two numbers, or between a thing that is always defined and itself."""
    if condition.op == "not":
        return None if (truth := _settled(condition.args[0])) is None else not truth
    if condition.op == "eq":
        a, b = condition.args
        return a is b if (a is b and not partial_terms(a)) or a.op == b.op == "num" else None
    return None
