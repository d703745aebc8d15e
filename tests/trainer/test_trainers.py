import itertools
import pickle

import numpy as np
import pytest
from trainer.runs import make_case

from backproof.checks.trainer.generated import trainer_error_finding
from backproof.impl.backprop import Backprop
from backproof.impl.case import Case
from backproof.impl.faults import FAULTS
from backproof.impl.methods import Method
from backproof.impl.network import Problem
from backproof.impl.trainers import Paths, TrainerError, reference
from backproof.theory.formulas.formula import Formula


def test_one_step_by_hand():
    problem = Problem(np.ones((1, 1)), np.ones(1), Formula.activation("tanh"), Formula.activation("t"), 1)
    case = Case(problem, np.array([0.5, 0.5]), 1, Formula.schedule("0.5"))
    for trainer, v in ((reference, 0.651183059405008), (FAULTS["updated-u"].trainer, 0.704904602506578)):
        assert next(trainer(case))[1].item() == pytest.approx(v, abs=1e-15)


def test_batch_descent_takes_one_step_a_cycle():
    case = make_case(method=Method.BATCH, penalty=0.1)
    path = next(Paths(reference)(case))
    assert np.array_equal(path, [case.start - case.rates[0] * Backprop(case.problem).gradient(case.start)])


def test_a_trainer_that_works_in_place_harms_nothing():
    def vandal(case):
        u = case.u
        for _ in case.orders.flat:
            case.inputs[:] = case.orders[:] = case.rates[:] = case.start[:] = 0
            u += 1
            yield u, case.V

    case = make_case(given_orders=np.tile(np.arange(6), (8, 1)))
    path = np.concatenate(list(Paths(vandal)(case)))
    assert path[:, 0] == pytest.approx(case.start[0] + np.arange(1, 49))
    assert all(array.any() for array in (case.inputs, case.orders, case.rates, case.start))


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (np.ndarray.tolist, np.float64),
        (np.float32, np.float32),
        (np.float16, np.float16),
        (lambda array: np.float32(array).tolist(), np.float32),
    ],
)
def test_eps_is_that_of_the_coarsest_type(convert, dtype):
    paths = Paths(lambda case: ((convert(u), convert(V)) for u, V in reference(case)))
    list(paths(make_case()))
    assert paths.eps == np.finfo(dtype).eps


def raising(case):
    yield from itertools.islice(reference(case), 3)
    raise SystemExit("no more")


def spinning(case):
    yield case.u, case.V
    while True:
        pass


@pytest.mark.parametrize(
    ("trainer", "kind", "step", "words"),
    [
        (raising, "exception", 4, "SystemExit: no more"),
        (lambda case: None, "exception", 1, "not iterable"),
        (lambda case: [(case.u, case.V.T)], "shape", 1, "(3, 5)"),
        (lambda case: [case.u], "shape", 1, "not a pair"),
        (lambda case: [(case.u * 1j, case.V)], "shape", 1, "complex"),
        (lambda case: [(case.u, case.V)] * 40, "too-few", 41, "last sample"),
        (lambda case: [(case.u, case.V)] * 8, "too-few", 9, "batch descent"),
        (lambda case: itertools.repeat((case.u, case.V)), "endless", 49, "endless"),
        (spinning, "endless", 2, "seconds"),
    ],
)
def test_a_broken_protocol_is_reported_as_such(trainer, kind, step, words, monkeypatch):
    monkeypatch.setattr("backproof.impl.trainers.PATIENCE", 0.3)
    with pytest.raises(TrainerError) as caught:
        list(Paths(trainer)(make_case()))
    finding = trainer_error_finding(pickle.loads(pickle.dumps(caught.value)), "trainer")
    assert finding.failed
    assert (finding.evidence["error"], finding.evidence["step"]) == (kind, step)
    assert words in finding.summary
