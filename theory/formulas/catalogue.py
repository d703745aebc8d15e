"""Activations and schedules by name. Each is a formula in the grammar that users write."""

from typing import NamedTuple


class Entry(NamedTuple):
    """A formula in `t` or `m`, and its parameters' defaults in call order; an empty one must be given."""

    formula: str
    defaults: tuple[tuple[str, str], ...] = ()


def _entry(formula: str, **defaults: str) -> Entry:
    return Entry(formula, tuple(defaults.items()))


ACTIVATIONS: dict[str, Entry] = {
    "identity": _entry("t"),
    "sigmoid": _entry("sigmoid(t)"),
    "tanh": _entry("tanh(t)"),
    "lecun_tanh": _entry("1.7159*tanh(2*t/3)"),
    "atan": _entry("atan(t)"),
    "erf": _entry("erf(t)"),
    "softsign": _entry("t/(1 + abs(t))"),
    "isru": _entry("t/sqrt(1 + alpha*t**2)", alpha="1"),
    "cloglog": _entry("1 - exp(-exp(t))"),
    "smoothstep": _entry("where(t <= 0, 0, where(t >= 1, 1, 3*t**2 - 2*t**3))"),
    "softplus": _entry("softplus(beta*t)/beta", beta="1"),
    "logsigmoid": _entry("-softplus(-t)"),
    "squareplus": _entry("(t + sqrt(t**2 + b))/2", b="4"),
    "tanhshrink": _entry("t - tanh(t)"),
    "bent_identity": _entry("(sqrt(t**2 + 1) - 1)/2 + t"),
    "silu": _entry("t*sigmoid(beta*t)", beta="1"),
    "gelu": _entry("0.5*t*(1 + erf(t/sqrt(2)))"),
    "gelu_tanh": _entry("0.5*t*(1 + tanh(sqrt(2/pi)*(t + 0.044715*t**3)))"),
    "quick_gelu": _entry("t*sigmoid(1.702*t)"),
    "mish": _entry("t*tanh(softplus(t))"),
    "serf": _entry("t*erf(softplus(t))"),
    "logish": _entry("t*log(1 + sigmoid(t))"),
    "golu": _entry("t*exp(-exp(-t))"),
    "lisht": _entry("t*tanh(t)"),
    "elish": _entry("where(t >= 0, t, expm1(t))*sigmoid(t)"),
    "elu": _entry("where(t > 0, t, alpha*expm1(t))", alpha="1"),
    "celu": _entry("where(t > 0, t, alpha*expm1(t/alpha))", alpha="1"),
    "selu": _entry(
        "1.0507009873554804934193349852946*where(t > 0, t, 1.6732632423543772848170429916717*expm1(t))"
    ),
    "relu": _entry("max(t, 0)"),
    "relu6": _entry("min(max(t, 0), 6)"),
    "leaky_relu": _entry("where(t >= 0, t, negative_slope*t)", negative_slope="0.01"),
    "prelu": _entry("where(t >= 0, t, weight*t)", weight="0.25"),
    "squared_relu": _entry("max(t, 0)**2"),
    "starrelu": _entry("0.8944*max(t, 0)**2 - 0.4472"),
    "hardtanh": _entry("min(max(t, min_val), max_val)", min_val="-1", max_val="1"),
    "hardsigmoid": _entry("min(max(t + 3, 0), 6)/6"),
    "hardswish": _entry("t*min(max(t + 3, 0), 6)/6"),
    "softshrink": _entry("where(t > lambd, t - lambd, where(t < -lambd, t + lambd, 0))", lambd="0.5"),
    "hardshrink": _entry("where(abs(t) > lambd, t, 0)", lambd="0.5"),
    "heaviside": _entry("where(t > 0, 1, where(t < 0, 0, at_zero))", at_zero="1"),
    "sin": _entry("sin(t)"),
    "snake": _entry("t + sin(alpha*t)**2/alpha", alpha="1"),
    "gcu": _entry("t*cos(t)"),
    "sinc": _entry("where(t == 0, 1, sin(t)/t)"),
    "gaussian": _entry("exp(-t**2)"),
    "square": _entry("t**2"),
    "cube": _entry("t**3"),
}

SCHEDULES: dict[str, Entry] = {
    "constant": _entry("rate", rate="0.01"),
    "inverse_time": _entry("1/(1/rate + beta*m)", rate="0.1", beta="1"),
    "power": _entry("rate/(m + 1)**q", rate="0.1", q="0.75"),
    "step": _entry("rate*gamma**floor(m/step_size)", rate="0.1", gamma="0.5", step_size="30"),
    "exponential": _entry("rate*gamma**m", rate="0.1", gamma="0.95"),
    "cosine": _entry(
        "least + (rate - least)*(1 + cos(pi*min(m, period)/period))/2",
        rate="0.1",
        period="100",
        least="0.001",
    ),
    "noam": _entry("size**(-0.5)*min((m + 1)**(-0.5), (m + 1)*warmup**(-1.5))", size="512", warmup="4000"),
}

# Functions that pasted code uses, and that are not activations in their own right.
HELPERS: dict[str, Entry] = {
    "threshold": _entry("where(t > threshold, t, value)", threshold="", value=""),
    "ceil": _entry("-floor(-t)"),
    "log2": _entry("log(t)/log(2)"),
    "log10": _entry("log(t)/log(10)"),
    "exp2": _entry("2**t"),
    "erfc": _entry("1 - erf(t)"),
    "sech": _entry("1/cosh(t)"),
    "rsqrt": _entry("1/sqrt(t)"),
    "reciprocal": _entry("1/t"),
    "cbrt": _entry("sign(t)*abs(t)**(1/3)"),
    "ndtr": _entry("(1 + erf(t/sqrt(2)))/2"),
    "logaddexp": _entry("other + softplus(t - other)", other=""),
    "normalized_sinc": _entry("where(t == 0, 1, sin(pi*t)/(pi*t))"),
    "zeros_like": _entry("0"),
    "ones_like": _entry("1"),
}

# Keys are in lower case, without underscores.
ALIASES = {
    "linear": "identity",
    "float": "identity",
    "tensor": "identity",
    "logistic": "sigmoid",
    "expit": "sigmoid",
    "swish": "silu",
    "hardsilu": "hardswish",
    "gelunew": "gelu_tanh",
    "relu2": "squared_relu",
    "sine": "sin",
    "cubic": "cube",
    "ln": "log",
    "arctan": "atan",
    "arcsinh": "asinh",
    "maximum": "max",
    "minimum": "min",
    "fmax": "max",
    "fmin": "min",
    "absolute": "abs",
    "fabs": "abs",
    "sgn": "sign",
    "clamp": "clip",
    "remainder": "mod",
    "select": "where",
    "inversetimedecay": "inverse_time",
    "steplr": "step",
    "stepdecay": "step",
    "exponentiallr": "exponential",
    "exponentialdecay": "exponential",
    "cosinedecay": "cosine",
}

# Other libraries' names for a parameter, by the function that has it.
PARAMETER_ALIASES = {
    "leaky_relu": {"alpha": "negative_slope", "slope": "negative_slope"},
    "prelu": {"alpha": "weight", "init": "weight"},
    "softshrink": {"lambda": "lambd"},
    "hardshrink": {"lambda": "lambd"},
    "snake": {"a": "alpha"},
}
