"""The learning-rate schedules of PyTorch, Keras, optax and transformers, as their constructors define them.

`lr` is the rate that the optimizer was given. The tests run every line against the library itself.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from backproof.theory.formulas.definitions import Misfit, definitions
from backproof.theory.formulas.expression import ONE, VARIABLE, ZERO, Expr, rational, substitute, where

_TORCH = definitions("""
LambdaLR(optimizer, lr_lambda, last_epoch=-1) = lr*lr_lambda
StepLR(optimizer, step_size, gamma=0.1, last_epoch=-1) = lr*gamma**floor(m/step_size)
MultiStepLR(optimizer, milestones, gamma=0.1, last_epoch=-1) = lr*gamma**passed(m, milestones)
ConstantLR(optimizer, factor=1/3, total_iters=5, last_epoch=-1) = lr*where(m < total_iters, factor, 1)
LinearLR(optimizer, start_factor=1/3, end_factor=1, total_iters=5, last_epoch=-1) =
    lr*(start_factor + (end_factor - start_factor)*min(m, total_iters)/total_iters)
ExponentialLR(optimizer, gamma, last_epoch=-1) = lr*gamma**m
PolynomialLR(optimizer, total_iters=5, power=1, last_epoch=-1) =
    lr*(1 - min(m, total_iters)/total_iters)**power
CosineAnnealingLR(optimizer, T_max, eta_min=0, last_epoch=-1) = annealed(lr, eta_min, m/T_max)
CosineAnnealingWarmRestarts(optimizer, T_0, T_mult=1, eta_min=0, last_epoch=-1) =
    annealed(lr, eta_min, phase(m, T_0, T_mult, 0.5))
CyclicLR(optimizer, base_lr, max_lr, step_size_up=2000, step_size_down=None, mode='triangular', gamma=1,
    scale_fn=None, scale_mode='cycle', cycle_momentum=True, base_momentum=0.8, max_momentum=0.9,
    last_epoch=-1) = base_lr + (max_lr - base_lr)*triangles(m, step_size_up,
    step_size_up if step_size_down is None else step_size_down, mode, gamma)
OneCycleLR(optimizer, max_lr, total_steps=None, epochs=None, steps_per_epoch=None, pct_start=0.3,
    anneal_strategy='cos', cycle_momentum=True, base_momentum=0.85, max_momentum=0.95, div_factor=25,
    final_div_factor=10000, three_phase=False, last_epoch=-1) = one_cycle(m, max_lr/div_factor, max_lr,
    max_lr/div_factor/final_div_factor, epochs*steps_per_epoch if total_steps is None else total_steps,
    pct_start, anneal_strategy, three_phase)
SequentialLR(optimizer, schedulers, milestones, last_epoch=-1) = joined(schedulers, milestones)
""")

_KERAS = definitions("""
ExponentialDecay(initial_learning_rate, decay_steps, decay_rate, staircase=False, name=None) =
    initial_learning_rate*decay_rate**(m // decay_steps if staircase else m/decay_steps)
InverseTimeDecay(initial_learning_rate, decay_steps, decay_rate, staircase=False, name=None) =
    initial_learning_rate/(1 + decay_rate*(m // decay_steps if staircase else m/decay_steps))
PiecewiseConstantDecay(boundaries, values, name=None) = up_to(m, boundaries, values)
PolynomialDecay(initial_learning_rate, decay_steps, end_learning_rate=0.0001, power=1, cycle=False,
    name=None) = end_learning_rate + (initial_learning_rate - end_learning_rate)*
    (1 - (m/max(ceil(m/decay_steps), 1) if cycle else min(m, decay_steps))/decay_steps)**power
CosineDecay(initial_learning_rate, decay_steps, alpha=0, name=None, warmup_target=None, warmup_steps=0) =
    optax.cosine_decay_schedule(initial_learning_rate, decay_steps, alpha) if warmup_target is None else
    warmed(m, warmup_steps, initial_learning_rate, warmup_target,
    optax.cosine_decay_schedule(warmup_target, decay_steps, alpha)(m - warmup_steps))
CosineDecayRestarts(initial_learning_rate, first_decay_steps, t_mul=2, m_mul=1, alpha=0, name=None) =
    initial_learning_rate*(alpha + (1 - alpha)*(1 if m_mul == 1 else
    m_mul**restarts(m, first_decay_steps, t_mul, 0.5 if t_mul == 2 else 0))*
    annealed(1, 0, phase(m, first_decay_steps, t_mul, 0.5 if t_mul == 2 else 0)))
""")

_OPTAX = definitions("""
constant_schedule(value) = value
polynomial_schedule(init_value, end_value, power, transition_steps, transition_begin=0) =
    init_value if transition_steps <= 0 else end_value + (init_value - end_value)*
    (1 - min(since(m, transition_begin), transition_steps)/transition_steps)**power
linear_schedule(init_value, end_value, transition_steps, transition_begin=0) =
    optax.polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)
warmup_constant_schedule(init_value, peak_value, warmup_steps) =
    optax.linear_schedule(init_value, peak_value, warmup_steps)
piecewise_constant_schedule(init_value, boundaries_and_scales=None) =
    init_value if boundaries_and_scales is None else init_value*scaled(m, boundaries_and_scales)
exponential_decay(init_value, transition_steps, decay_rate, transition_begin=0, staircase=False,
    end_value=None) = init_value if transition_steps <= 0 or decay_rate == 0 else
    clip(init_value*decay_rate**(since(m, transition_begin) // transition_steps if staircase else
    since(m, transition_begin)/transition_steps),
    end_value if decay_rate < 1 else None, None if decay_rate < 1 else end_value)
cosine_decay_schedule(init_value, decay_steps, alpha=0, exponent=1) =
    init_value*(alpha + (1 - alpha)*annealed(1, 0, min(m, decay_steps)/decay_steps)**exponent)
warmup_cosine_decay_schedule(init_value, peak_value, warmup_steps, decay_steps, end_value=0, exponent=1) =
    warmed(m, warmup_steps, init_value, peak_value, optax.cosine_decay_schedule(peak_value,
    decay_steps - warmup_steps, end_value/peak_value, exponent)(m - warmup_steps))
warmup_exponential_decay_schedule(init_value, peak_value, warmup_steps, transition_steps, decay_rate,
    transition_begin=0, staircase=False, end_value=None) = warmed(m, warmup_steps, init_value, peak_value,
    optax.exponential_decay(peak_value, transition_steps, decay_rate, transition_begin, staircase,
    end_value)(m - warmup_steps))
join_schedules(schedules, boundaries) = joined(schedules, boundaries)
""")

_WARMUP = "optimizer, num_warmup_steps"
_PROGRESS = "(m - num_warmup_steps)/(num_training_steps - num_warmup_steps)"
_TRANSFORMERS = definitions(f"""
get_constant_schedule(optimizer, last_epoch=-1) = lr
get_constant_schedule_with_warmup({_WARMUP}, last_epoch=-1) = lr*warmed(m, num_warmup_steps, 0, 1, 1)
get_linear_schedule_with_warmup({_WARMUP}, num_training_steps, last_epoch=-1) =
    lr*warmed(m, num_warmup_steps, 0, 1, max(0, 1 - {_PROGRESS}))
get_cosine_schedule_with_warmup({_WARMUP}, num_training_steps, num_cycles=0.5, last_epoch=-1) =
    lr*warmed(m, num_warmup_steps, 0, 1, annealed(1, 0, 2*num_cycles*{_PROGRESS}))
get_cosine_with_hard_restarts_schedule_with_warmup({_WARMUP}, num_training_steps, num_cycles=1,
    last_epoch=-1) = lr*warmed(m, num_warmup_steps, 0, 1,
    where(m < num_training_steps, annealed(1, 0, num_cycles*{_PROGRESS} % 1), 0))
get_polynomial_decay_schedule_with_warmup({_WARMUP}, num_training_steps, lr_end=1e-7, power=1,
    last_epoch=-1) = warmed(m, num_warmup_steps, 0, lr,
    lr_end + (lr - lr_end)*max(0, 1 - {_PROGRESS})**power)
get_inverse_sqrt_schedule({_WARMUP}, timescale=None, last_epoch=-1) = lr*warmed(m, num_warmup_steps, 0, 1,
    1/sqrt(1 + (m - num_warmup_steps)/((10000 if num_warmup_steps == 0 else num_warmup_steps)
    if timescale is None else timescale)))
""")

NO_FORMULA = "ReduceLROnPlateau follows the loss, so its rates have no formula on which to decide (A2)"
SCHEDULERS = {
    "torch.optim.lr_scheduler": _TORCH,
    "keras.optimizers.schedules": _KERAS,
    "optax": _OPTAX,
    "transformers": _TRANSFORMERS,
}

# Helpers for the definitions above, which users cannot call. `one_cycle` is undefined after its last step.
# Where restarts fall on whole steps, a margin of half a step keeps rounding from moving them.
PARTS = definitions("""
annealed(start, end, t) = end + (start - end)*(1 + cos(pi*t))/2
ramp(start, end, t, shape) = {'cos': annealed(start, end, t), 'linear': start + (end - start)*t}[shape]
warmed(m, steps, start, end, after) = after if steps == 0 else
    where(m < steps, start + (end - start)*m/steps, after)
since(m, begin) = m if begin <= 0 else max(m - begin, 0)
restarts(m, period, growth, margin) = m // period if growth == 1 else
    floor(log(1 + (m + margin)/period*(growth - 1))/log(growth))
phase(m, period, growth, margin) = m % period/period if growth == 1 else
    ((1 + m/period*(growth - 1))/growth**restarts(m, period, growth, margin) - 1)/(growth - 1)
triangles(m, up, down, mode, gamma) = min(m % (up + down)/up, (up + down - m % (up + down))/down)*
    {'triangular': 1, 'triangular2': 0.5**(m // (up + down)), 'exp_range': gamma**m}[mode]
one_cycle(m, first, peak, last, steps, share, shape, three_phase) =
    where(m <= share*steps - 1, ramp(first, peak, m/(share*steps - 1), shape),
    where(m >= steps, 0/0, where(m <= 2*share*steps - 2,
    ramp(peak, first, (m - share*steps + 1)/(share*steps - 1), shape),
    ramp(first, last, (m - 2*share*steps + 2)/(steps - 2*share*steps + 1), shape))
    if three_phase else ramp(peak, last, (m - share*steps + 1)/(steps - share*steps), shape)))
""")


def _chosen(conditions: Sequence[Expr], boundaries: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    """The value that goes with the first condition that holds, or else the last."""
    ends = [end for end in map(rational, boundaries) if end is not None]
    if len(values) != len(boundaries) + 1 or ends != sorted(ends):
        raise Misfit("its boundaries must rise, and be one fewer than what they separate")
    pairs = reversed(list(zip(conditions, values, strict=False)))
    return reduce(lambda rest, pair: where(pair[0], pair[1], rest), pairs, values[-1])


def _joined(schedules: Sequence[Expr], boundaries: Sequence[Expr]) -> Expr:
    """Each schedule counts from 0 at its boundary."""
    later = zip(schedules[1:], boundaries, strict=True)
    moved = [schedules[0], *(substitute(each, {VARIABLE: VARIABLE - start}) for each, start in later)]
    return _chosen([Expr("lt", VARIABLE, end) for end in boundaries], boundaries, moved)


def _passed(m: Expr, milestones: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, [where(Expr("lt", m, each), 0, 1) for each in milestones] or [ZERO])


def _scaled(m: Expr, scales: Sequence[tuple[Expr, Expr]]) -> Expr:
    return reduce(Expr.__mul__, [where(Expr("lt", m, end), 1, scale) for end, scale in scales] or [ONE])


# The parts that take lists, which a formula cannot.
LIST_PARTS: dict[str, Callable[..., Expr]] = {
    "joined": _joined,
    "passed": _passed,
    "scaled": _scaled,
    "up_to": lambda m, ends, values: _chosen([Expr("le", m, end) for end in ends], ends, values),
}
