"""The places where the printed 2011 paper needs a repair, each as a counterexample to the printed form."""

from dataclasses import replace

import numpy as np
import sympy
from flint import arb

from backproof.checks.audit.premises import schedule_premise
from backproof.checks.convergence.certify import certify
from backproof.checks.exhibits import Plot, Series, Table
from backproof.checks.findings import Finding
from backproof.checks.paper.evidence import counterexample
from backproof.checks.paper.problems import network
from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.training import paths, train
from backproof.theory.certificate.matrices import norm
from backproof.theory.formulas.arithmetic import Array, arb_numbers
from backproof.theory.formulas.formula import Formula
from backproof.theory.lemmas.constants import constants
from backproof.theory.objective import Objective
from backproof.theory.paper_network import PaperNetwork, join

_DIGITS = 40


def limit_outside_omega(cycles: int = 2000) -> Finding:
    """A run that stays in Ω, and whose limit lies outside it.

    With E = ½ (1 − uv)² and u = v, a cycle multiplies 1 − u by 1 − η u (1 + u), which is in [½, 1).
    """
    schedule = Formula.schedule("1/(4*(m + 1))")
    u, v, rate = sympy.symbols("u v eta", positive=True)
    slope = ((1 - u * v) ** 2 / 2).diff(u)
    pull = sympy.cancel((1 - (1 - (u - rate * slope.subs(v, u))) / (1 - u)) / rate)
    # A polynomial with positive coefficients rises, so its ends on [½, 1] bound it.
    rising = all(coefficient > 0 for coefficient in sympy.Poly(pull, u).coeffs())
    stays_inside = rising and pull.subs(u, 1) * sympy.Rational(schedule(0.0)) < 1
    none_stationary = sympy.solve(slope, u) == [1 / v]
    confirmed = stays_inside and none_stationary and schedule_premise(schedule).holds

    case = Case(network([[1]], [1], g="identity"), np.array([0.5, 0.5]), cycles, schedule)
    gaps = [1 - path[-1, 0] for path in paths(case)]
    caption = "The run nears the corner (1, 1) of Ω = (0, 1)², and never reaches it."
    series = [Series("1 − u", np.arange(1, cycles + 1), gaps)]
    plot = Plot("A limit on the boundary", caption, "cycles run", "1 − u", series, log_x=True, log_y=True)
    summary = (
        f"From u = v = ½, each cycle multiplies 1 − u by 1 − η·({pull}), so the run stays in "
        "Ω = (0, 1)² and tends to (1, 1). (A1) to (A4) hold, but Ω₀ is empty, as it would need uv = 1."
    )
    return counterexample(
        "repair.omega", "f = g = identity, x = O = 1", confirmed, summary, {"final_gap": gaps[-1]}, [plot]
    )


def printed_c6(rate: float = 1e-7) -> Finding:
    """A cycle that exceeds the printed C6. One is enough: later rates may be too small to change C2."""
    objective = network([[10]] * 10, [-10] * 10, g="sigmoid")
    with arb_numbers(_DIGITS) as numbers:
        backprop, start = Backprop(objective, numbers), numbers.array([0.002, 0.0])
        path = np.array([start, *backprop.online(start, rate, range(objective.samples))])
        R = np.diff(path[:, 0]) + backprop.sample_gradients(start)[:, 0] * rate
        observed = [abs(residue) / rate / rate for residue in R]
        C = constants(PaperNetwork(objective), max(float(norm(weights)) for weights in path) * (1 + 1e-9))
        terms = C.F2 * C.C3 * C.C3 * C.C4, (C.F1 + C.F2 * C.C2 * C.C3) * C.C5
        printed, largest = terms[0].max(terms[1]), max(observed, key=arb.mid)
        confirmed = printed < largest < C.C6
    evidence = {"observed": float(largest), "printed": float(printed), "repaired": float(C.C6)}
    steps = np.arange(1, len(observed) + 1)
    series = [Series("‖R‖ ÷ η²", steps, [*map(float, observed)], "linked")]
    series += [
        Series(f"{name} C6", steps[[0, -1]], [evidence[name]] * 2, "dashed")
        for name in ("printed", "repaired")
    ]
    plot = Plot(
        "C6, printed and repaired", "A valid constant lies above every point.", "step", "‖R‖ ÷ η²", series
    )
    summary = "‖R‖/η² reaches {observed:.2f}. The printed C6 is {printed:.2f}, and the sum {repaired:.2f}."
    subject = "ten copies of (x, O) = (10, −10)"
    return counterexample("repair.C6", subject, confirmed, summary.format(**evidence), evidence, [plot])


def split_unit(case: Case) -> Finding:
    """A line of stationary points, which breaks (A4): a certified minimum, with one unit split in two."""
    subject, objective = "a unit split in two", case.objective
    proof = certify(case, train(case, case.start, 0, case.cycles), subject, own_schedule=False)[0]
    if not proof.holds:
        return counterexample("repair.A4", subject, False, proof.summary)
    u, v, x, share, rest = sympy.symbols("u v x alpha S")
    u1, u2, v1, v2 = wide = sympy.symbols("u1 u2 v1 v2")
    g = sympy.Function("g")
    # E depends on the weights only through each s_j, so it is enough to compare the slopes of s.
    narrow, split = rest + u * g(v * x), rest + u1 * g(v1 * x) + u2 * g(v2 * x)
    on_line = {u1: share * u, u2: (1 - share) * u, v1: v, v2: v}
    wanted = [narrow, narrow.diff(u), narrow.diff(u), share * narrow.diff(v), (1 - share) * narrow.diff(v)]
    found = [split, *map(split.diff, wide)]
    identical = all((a.subs(on_line) - b).doit().expand() == 0 for a, b in zip(found, wanted, strict=True))

    outputs, V = PaperNetwork(objective).split(np.array(proof.evidence["certificate"]["centre"]))
    wider = Backprop(replace(objective, hidden=(objective.hidden[0] + 1,)))
    rows = []
    for part in (-0.5, 0, 0.25, 0.5, 1, 1.5):
        weights = join(np.r_[outputs[0] * part, outputs[0] * (1 - part), outputs[1:]], np.vstack([V[0], V]))
        rows.append((*weights[:2], wider.error(weights), np.linalg.norm(wider.gradient(weights))))
    caption = "E is the same all along the line, and its gradient is zero to within rounding."
    table = Table("A line of stationary points", caption, ("u_1", "u_2", "E", "‖∇E‖"), rows)
    nonzero = abs(outputs[0]) > proof.evidence["radius"]
    summary = (
        f"The certified minimum has u = {outputs[0]:.3g}. Sharing u between two copies of the unit, in any "
        "proportion, gives a stationary point of the wider network, so their values of u_1 fill the axis."
    )
    confirmed = identical and nonzero and not objective.penalty
    return counterexample(
        "repair.A4", subject, confirmed, summary, {"gradients": [row[-1] for row in rows]}, [table]
    )


def more_weights_than_samples() -> Finding:
    u, v = sympy.symbols("u v", positive=True)
    error = (1 - u * sympy.tanh(v)) ** 2 / 2
    (curve,) = sympy.solve(error, u)
    confirmed = all(error.diff(weight).subs(u, curve) == 0 for weight in (u, v))
    summary = f"With x = O = 1 and one tanh unit, every point with v > 0 and u = {curve} is stationary."
    return counterexample("repair.A4", "two weights, one sample", confirmed, summary)


def targets_left_in_place(objective: Objective, weights: Array) -> Finding:
    """Lemma 4.7 needs the steps of a cycle to add up to −η ∇E at first order, whatever the permutation."""
    order = np.roll(np.arange(objective.samples), 1)
    with arb_numbers(_DIGITS) as numbers:
        start = numbers.array(weights)
        true, printed, repaired = (
            Backprop(version, numbers).gradient(start)
            for version in (
                objective,
                replace(objective, inputs=objective.inputs[order]),
                objective.on(order),
            )
        )
        confirmed = any(abs(printed - true) > 0) and all(gap.contains(0) for gap in repaired - true)
        gap = float(norm(printed - true)) / float(norm(true))
    summary = f"With the inputs alone permuted, a cycle's direction is {gap:.0%} off ∇E. With both, it is ∇E."
    return counterexample(
        "repair.targets", "equations (16) and (17)", confirmed, summary, {"relative_gap": gap}
    )


def off_by_one(objective: Objective, weights: Array, rate: float = 0.01) -> Finding:
    """For l = 1, (31) says that the first move equals the first sample's update at the weights after it."""
    with arb_numbers(_DIGITS) as numbers:
        backprop, start, first = Backprop(objective, numbers), numbers.array(weights), slice(0, 1)
        after = backprop.step(start, rate, first)
        printed, repaired = (
            PaperNetwork(objective).split(after - start + backprop.gradient(at, first) * rate)[0]
            for at in (after, start)
        )
        confirmed = any(abs(printed) > 0) and all(gap.contains(0) for gap in repaired)
        gap = float(norm(printed))
    summary = f"At η = {rate} the two sides of (31) differ by {gap:.2g}. With the repair, they agree."
    return counterexample("repair.indices", "equation (31), l = 1", confirmed, summary, {"gap": gap})


def taylor_factor() -> Finding:
    s, d, t = sympy.symbols("s d t")
    loss = (1 - s) ** 2 / 2
    change = sympy.expand(loss.diff(s).subs(s, s + d) - loss.diff(s))
    curvature = loss.diff(s, 2).subs(s, s + t * d)
    printed, repaired = (d * sympy.integrate(factor * curvature, (t, 0, 1)) for factor in (1 - t, 1))
    summary = f"For a linear f, f_j′ changes by {change} over a step d. The printed integral gives {printed}."
    return counterexample("repair.integral", "equation (61)", printed != change == repaired, summary)
