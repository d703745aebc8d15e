import numpy as np
import pytest

from backproof import Formula, InputError, audit
from backproof.api.kernels import implementation_findings, subject_of
from backproof.frameworks.tracing import formula_of

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
from cases.faulty_layers import Learned, custom  # noqa: E402

nn, F, jnp = torch.nn, torch.nn.functional, jax.numpy

POINTS = np.linspace(-7, 7, 57)
STOCK = """ReLU RReLU Hardtanh ReLU6 Sigmoid Hardsigmoid Tanh SiLU Mish Hardswish ELU CELU SELU GELU
    Hardshrink LeakyReLU LogSigmoid Softplus Softshrink PReLU Softsign Tanhshrink Identity"""


def problems(activation, dtype):
    subject = subject_of(activation)
    findings = implementation_findings(subject.formula, subject.impl, None, [dtype])
    return {finding.claim: finding.evidence for finding in findings if not finding.holds}


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([2.0, 3.0]).reshape(1, 2, 1))

    def forward(self, x):
        batch, channels, _ = x.shape
        return (x + torch.sin(self.alpha * x) ** 2 / self.alpha).reshape(batch, channels, -1)


class ForgetfulSilu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(context, outer):
        return outer * torch.sigmoid(*context.saved_tensors)


def masked(x):
    y = x.clone()
    y[x < 0] = torch.expm1(x[x < 0])
    return y


@pytest.mark.parametrize(
    "module",
    [
        *(getattr(nn, name)().eval() for name in STOCK.split()),
        nn.Threshold(0.1, 20),
        nn.GELU("tanh"),
        nn.Softplus(beta=2),
        nn.CELU(0.3),
        nn.Sequential(nn.SiLU(inplace=True), nn.ELU(0.5)),
    ],
    ids=lambda module: type(module).__name__,
)
def test_stock_modules_are_traced_and_pass_in_float16(module):
    expected = module.double()(torch.tensor(POINTS)).detach()
    np.testing.assert_allclose(formula_of(module)(POINTS), expected, rtol=1e-12, atol=1e-14)
    assert not problems(module, "float16")


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (nn.Softplus(), "softplus(t)"),
        (nn.PReLU(4), "prelu"),
        (masked, "where(t < 0, expm1(t), t)"),
        (lambda x: x.clamp(min=0) ** 2, "max(t, 0)**2"),
        (lambda x: torch.logaddexp(x, torch.zeros_like(x)), "softplus(t)"),
        (lambda x: x / (1 + abs(x)), "t/(abs(t) + 1)"),
        (jax.nn.mish, "mish"),
        (jax.nn.log_sigmoid, "logsigmoid"),
        (jax.nn.squareplus, "squareplus"),
        (jax.nn.hard_sigmoid, "hardsigmoid"),
        (lambda x: jax.lax.cond(x > 0, lambda: x, lambda: jnp.expm1(x)), "elu"),
    ],
)
def test_traces_read_as_the_formula_was_meant(function, text):
    assert formula_of(function) == Formula.activation(text)


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (nn.Softmax(0), "not elementwise"),
        (nn.RReLU(), "random"),
        (Snake(), "several values of alpha"),
        (lambda x: x.flip(0), "not elementwise"),
        (lambda x: x if (x > 0).all() else -x, "truth value"),
        (jax.nn.softmax, "not elementwise"),
        (np.tanh, "Only PyTorch and JAX"),
    ],
)
def test_what_is_not_one_elementwise_function_is_refused(thing, message):
    with pytest.raises(InputError, match=message):
        formula_of(thing)


def test_a_learned_parameter_is_audited_at_its_present_value_and_over_a_range():
    module = Snake()
    assert subject_of(module).formula == Formula.activation("t + sin(2*t)**2/2")
    report = audit(module, dtype="float16")
    present, learning = (finding for finding in report.findings if finding.claim == "A1")
    assert present.holds
    assert learning.evidence["fails_for"] == "alpha = 0"
    assert report["impl.value"].holds
    assert report["impl.derivative"].holds
    assert all(
        words in " ".join(report.choices)
        for words in ("theorem does not cover", "first channel", "-1.0..6.0")
    )
    assert audit(module, params={"alpha": (0.5, 4)}, dtype="float16")["A1"].holds
    assert module.training
    assert (module.alpha.shape, module.alpha.dtype, module.alpha.grad) == ((1, 2, 1), torch.float32, None)


def test_a_backward_that_is_right_only_for_the_initial_parameter_is_refuted():
    def backward(up, x, beta):
        slope = up * (1 - torch.tanh(beta * x) ** 2)
        return slope, (slope * x).sum()

    module = Learned(custom(lambda x, beta: torch.tanh(beta * x), backward), beta=torch.tensor(1.0))
    (finding,) = audit(module, dtype="float16").failures
    assert (finding.claim, finding.evidence["tensor"]) == ("impl.derivative", "x")


def test_two_kinks_closer_than_a_rounding_error_refute_nothing():
    assert not problems(
        lambda x: torch.where(x > 0, x / 2, torch.expm1(x.clamp(max=-1e-6)) - 0.3 * x), "float16"
    )


@pytest.mark.parametrize(
    ("function", "dtype", "claim", "at"),
    [
        (jax.nn.gelu, "float16", "impl.finite", 148),
        (jax.nn.squareplus, "float16", "impl.finite", 256),
        (F.hardswish, "float32", "impl.finite", 1e38),
        (F.hardsigmoid, "float64", "impl.derivative", 1),
        (ForgetfulSilu, "bfloat16", "impl.derivative", -1),
        (nn.Softplus(threshold=5), "float32", "impl.value", 6),
        (lambda x: torch.where(x > 0, x, torch.exp(x) - 1), "float32", "impl.finite", 89),
        (lambda x: F.relu(x) + torch.log1p(torch.exp(-x.abs())), "float16", "impl.derivative", 0),
        (lambda x: torch.tanh(x.detach()), "float16", "impl.derivative", 0),
        (lambda x: jnp.where(x > 0, x, jnp.expm1(x)), "bfloat16", "impl.finite", 100),
    ],
)
def test_faults_in_frameworks(function, dtype, claim, at):
    low, high = problems(function, dtype)[claim]["range"]
    assert low <= at <= high


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (torch.sigmoid, "float32"),
        (torch.tanh, "bfloat16"),
        (F.softplus, "float64"),
        (lambda x: x / (1 + abs(x)), "float16"),
        (jax.nn.sigmoid, "float64"),
        (jnp.tanh, "float32"),
        (jax.nn.leaky_relu, "bfloat16"),
    ],
)
def test_right_kernels_in_frameworks(function, dtype):
    assert not problems(function, dtype)
    assert not jax.config.jax_enable_x64


def silu_with(backward):
    """SiLU, whose backward pass is `backward(upstream, slope, x)`, in PyTorch and in JAX."""

    def slope(x, sigmoid):
        return sigmoid(x) * (1 + x * sigmoid(-x))

    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return F.silu(x)

        @staticmethod
        def backward(context, outer):
            (x,) = context.saved_tensors
            return backward(outer, slope(x, torch.sigmoid), x)

    in_jax = jax.custom_vjp(lambda x: jax.nn.silu(x))
    in_jax.defvjp(lambda x: (in_jax(x), x), lambda x, outer: (backward(outer, slope(x, jax.nn.sigmoid), x),))
    return {"torch": Silu, "jax": in_jax}


@pytest.mark.parametrize(
    ("library", "backward", "diagnosis"),
    [
        ("torch", lambda up, slope, x: slope, "ignores its upstream"),
        ("jax", lambda up, slope, x: slope, "ignores its upstream"),
        ("jax", lambda up, slope, x: abs(up) * slope, "absolute value"),
        ("torch", lambda up, slope, x: up.mean() * slope, "the mean"),
        ("torch", lambda up, slope, x: up.clamp(-1, 1) * slope, "within ±1"),
        ("torch", lambda up, slope, x: up.sqrt() ** 2 * slope, "is nan"),
        ("torch", lambda up, slope, x: torch.where(x > 20, 1, up * slope), "seen from 20"),
        ("torch", lambda up, slope, x: up.mul_(slope), "overwrites its upstream"),
    ],
)
def test_a_backward_that_is_right_only_for_ones_is_refuted(library, backward, diagnosis):
    findings = implementation_findings("silu", silu_with(backward)[library], None, ["float16"])
    (finding,) = (finding for finding in findings if finding.failed)
    assert finding.claim == "impl.derivative"
    assert diagnosis in finding.summary
    at, upstream = finding.evidence["at"], finding.evidence["upstream"]
    slope = Formula.activation("silu").derivative(np.array([at]))[0]
    assert finding.evidence["expected"] == pytest.approx(upstream * slope)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_sound_backward_passes(library):
    code = silu_with(lambda up, slope, x: up * slope)[library]
    assert all(finding.holds for finding in implementation_findings("silu", code, None, ["float16"]))
