"""Pasted and traced code against the library itself: every line of the tables, with every argument."""

import re
import warnings

import numpy as np
import pytest
from pasted import argument_lists, library

import backproof
from backproof import Formula, InputError
from backproof.theory.formulas.libraries import EXPORTS, LIBRARIES
from backproof.theory.formulas.schedulers import SCHEDULERS

# With the breakpoints of the samples, and the halves at which ways of rounding differ.
POINTS = np.array([-7.25, -2.5, -1.5, -0.75, -0.5, -0.125, 0, 0.25, 0.375, 0.5, 0.875, 1.25, 1.5, 2.5, 7.5])
# Their arguments are whole numbers, or constants.
SPECIAL_CALLS = {"integer_pow": ["x", "3"], "Rational": ["3", "8"]}
# The library wants these arguments in another form, in which they are tried too.
NOT_PYTHON = re.compile(
    r"base=|a_m(in|ax)=|_like\(x.*, torch.float|(clamp|clip)\(x?\)|functional.gelu\(x, '|PReLU\((?!.*float64)"
)
# JAX works on the bits for two of these. The tracer reads softplus as it is meant, without its threshold.
NOT_TRACED = re.compile(r"jax.numpy.(hypot|copysign)|oftplus\(.*(threshold|1.25)")


def calls(module):
    root = module.partition(".")[0]
    dtypes = {"torch": "torch.float64", "keras": "'float64'", "tensorflow": "tf.float64"}
    fields = {
        "y": "(0.3125 + x/4 - x*x/8)",
        "one": "torch.ones(()).double()",
        "dtype": dtypes.get(root, "float"),
    }
    for name, row in LIBRARIES[module].items():
        for approximate in ("'tanh'", "'none'") if root == "torch" else ("True", "False"):
            for args in argument_lists(row, approximate=approximate, **fields):
                args = SPECIAL_CALLS.get(name, args)
                if module == "torch.Tensor":
                    yield f"x.{name}({', '.join(arg for arg in args if arg != 'x')})"
                else:
                    yield f"{module}.{name}({', '.join(args)})" + "(x)" * (row.input is None)


def results(root, functions):
    if root in ("math", "sympy", "mpmath"):
        return [[scalar(function, point) for point in POINTS.tolist()] for function in functions]
    if root == "jax":
        with (jax := library(root)).enable_x64(True):
            return jax.jit(lambda x: [function(x) for function in functions])(POINTS)
    if root in ("torch", "keras"):
        return [function(library("torch").tensor(POINTS)).tolist() for function in functions]
    return [
        function(library(root).constant(POINTS) if root == "tensorflow" else POINTS) for function in functions
    ]


def scalar(function, point):
    try:
        return float(function(point))
    except (ValueError, TypeError):
        return np.nan


def traced(root, function):
    if root == "jax":
        return Formula(library("backproof.frameworks.jax_tracing").trace_jax(function, "float64", (2,)))
    x = library("torch").tensor([-1.5, 0.75]).double()
    return Formula(library("backproof.frameworks.torch_tracing").trace_torch(function, x, {}))


def agree(formula, expected, tolerance=1e-12):
    """Where the library has no finite result, neither has the formula."""
    got, expected = formula(POINTS), np.array(expected, float)
    finite = np.isfinite(expected)
    return np.array_equal(np.isfinite(got), finite) and np.allclose(
        got[finite], expected[finite], *[tolerance] * 2
    )


@pytest.mark.parametrize("module", sorted(LIBRARIES.keys() - SCHEDULERS.keys()))
def test_pasted_and_traced_code_means_what_its_library_computes(module):
    root = module.partition(".")[0]
    library(module)
    texts = [text for text in dict.fromkeys(calls(module)) if not NOT_PYTHON.search(text)]
    # These two methods are NumPy's, under other names.
    code = [text.replace("x.copy(", "x.clone(").replace("x.astype", "x.to") for text in texts]
    functions = [eval(f"lambda x: {text}", dict.fromkeys((root, "tf"), library(root))) for text in code]
    # These libraries compute in float32 here and there, whatever they are given.
    tolerance = 1e-6 if root in ("keras", "tensorflow") else 1e-12
    with warnings.catch_warnings(action="ignore"):
        for text, function, expected in zip(texts, functions, results(root, functions), strict=True):
            pasted = text.replace("torch.ones(()).double()", "1")
            assert agree(Formula.activation(pasted), expected, tolerance), text
            if root in ("torch", "jax") and not NOT_TRACED.search(text):
                assert agree(traced(root, function), expected), f"traced {text}"


@pytest.mark.parametrize("path", [path for path in EXPORTS if not path.startswith("tensorflow")])
def test_another_path_leads_to_the_same_functions(path):
    there, here = library(path), library(EXPORTS[path])
    shared = [name for name in LIBRARIES[EXPORTS[path]] if hasattr(there, name)]
    assert shared
    assert all(getattr(there, name) is getattr(here, name) for name in shared)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("nn.LeakyReLU(0.2)", "leaky_relu(t, 0.2)"),
        ("LeakyReLU(0.2)", "leaky_relu(t, 0.2)"),
        ("LeakyReLU(alpha=0.2)", "leaky_relu(t, 0.2)"),
        ("nn.LeakyReLU(0.1, True)", "leaky_relu(t, 0.1)"),
        ("tf.keras.layers.LeakyReLU()", "leaky_relu(t, 0.3)"),
        ("tf.nn.leaky_relu", "leaky_relu(t, 0.2)"),
        ("ReLU(6)", "relu6"),
        ("nn.ReLU(True)", "relu"),
        ("nn.ReLU(x)", "relu"),
        ("ELU(0.5)(2*x)", "elu(2*t, 0.5)"),
        ("nn.Hardtanh(-2, 2)", "clip(t, -2, 2)"),
        ("nn.PReLU(64)", "prelu"),
        ("nn.GELU", "gelu"),
        ("nn.gelu(x)", "gelu_tanh"),
        ("nn.Sequential(nn.ReLU(inplace=True), nn.Tanh())", "tanh(relu(t))"),
        ("t*Softplus(1)", "t*softplus(1)"),
        ("t.sinc()", "normalized_sinc(t)"),
        ("x.mul_(x.sigmoid())", "silu"),
        ("torch.max(x, torch.zeros_like(x))", "relu"),
        ("x.min(0.5*x)", "min(t, 0.5*t)"),
        ("t > 0 and t", "where(t > 0, t, 0)"),
        ("hidden_states*torch.sigmoid(hidden_states)", "silu"),
    ],
)
def test_constructors_and_methods(text, meant):
    assert Formula.activation(text) == Formula.activation(meant)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.max(0)", "along an axis"),
        ("torch.min(x, -1)", "along an axis"),
        ("x - x.max()", "along an axis"),
        ("x.max(dim=0)", "no argument 'dim'"),
        ("np.max(x, 0)", "maximum"),
        ("np.log(x, 2)", "too many"),
        ("F.linear(x)", "not known"),
        ("sp.sinc(x)", "disagree"),
        ("remainder(x, 2)", "not known"),
        ("tf.keras.activations.hard_sigmoid", "Keras 2 and 3"),
        ("nn.ELU(a)", "a has no value"),
        ("nn.LeakyReLU(negative_slope)", "--param negative_slope"),
        ("nn.SiLU(1.5)", "inplace cannot be"),
        ("nn.RReLU()", "not known"),
        ("F.rrelu(x, training=True)", "only at its default"),
        ("F.gelu(x, approximate='fast')", "must be one of"),
        ("F.elu(x, 'one')", "must be a number"),
        ("x.to(torch.int32)", "floating-point"),
        ("x.sigmoid_()*x", "overwrites x"),
        ("F.relu(x, inplace=True) - x", "overwrites x"),
        ("np.fmax(np.sqrt(x), 0)", "NaN"),
        ("~t", "negates a comparison"),
        ("F.elu(*args)", "write out"),
        ("SwiGLU", "two inputs"),
        ("optax.constant_schedule(1)", "not an activation"),
    ],
)
def test_what_cannot_be_read_surely_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Formula.activation(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("linear", "0.1*(1 - min(m, 100)/100)"),
        ("constant(0.5)", "0.5"),
        ("step(0.2, 0.1, 10)", "0.2*0.1**floor(m/10)"),
        ("inverse_time(m + 1, 0.5)", "1/(1/0.5 + (m + 1))"),
        ("tf.keras.optimizers.schedules.InverseTimeDecay(0.1, 10, 0.5)", "0.1/(1 + 0.5*(m/10))"),
        ("ExponentialLR(SGD(model.parameters(), lr=0.5), gamma=0.9)", "0.5*0.9**m"),
        ("lambda e: 0.95**e", "0.95**m"),
        ("1/(1 + global_step)", "1/(1 + m)"),
    ],
)
def test_schedules_as_they_are_typed(text, meant):
    formula = Formula.schedule(text)
    assert formula == Formula.schedule(meant) == Formula.schedule(str(formula))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("tanh", "not the name of a schedule"),
        ("plateau", "not known"),
        ("0.1*0.95**e", "no variable"),
        ("lr/10", "--param lr"),
        ("1/(1 + t/T)", "two free names"),
        ("power(m, -0.75)", "may be a"),
        ("exponential(m, gamma=m)", "must be a number"),
        ("StepLR(optimizer, 30, last_epoch=5)", "only at its default"),
        ("PiecewiseConstantDecay([10, 5], [1, 2, 3])", "must rise"),
        ("MultiStepLR(optimizer, 5)", "lists"),
        ("[0.1, 0.05]", "a list"),
        ([0.1, 0.05, 0.025], "list of rates"),
        (np.array([0.1, 0.05]), "list of rates"),
    ],
    ids=str,
)
def test_what_is_no_schedule_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        backproof.schedule(source)


def test_a_capital_letter_is_a_name_of_its_own():
    assert Formula.schedule("1/(1 + t/T)", {"T": 100}) == Formula.schedule("1/(1 + m/100)")


@pytest.mark.parametrize("constant", ["elu(0.5)", "nn.Tanh()(2)", "3"])
def test_a_formula_with_no_variable_is_no_activation(constant):
    with pytest.raises(InputError, match="no variable"):
        backproof.audit(constant)
