import errno
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

from backproof.impl.compiled import compiler
from backproof.impl.compiled.memory import Indices
from backproof.theory.formulas.arithmetic import Array

REAL_FOLDER = compiler._cache_folder


def increment(values: Array) -> None:
    values[0] += 1


class Inner(NamedTuple):
    scale: float
    places: Indices


class Outer(NamedTuple):
    offset: int
    inner: Inner
    table: Array


def gather(first: int, outer: Outer, found: Array) -> None:
    for i in range(len(outer.inner.places)):
        found[i] = outer.table[outer.inner.places[i], first * outer.offset] * outer.inner.scale


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "_cache_folder", lambda: tmp_path)


def is_loaded():
    function = compiler.Entry(increment)
    ready, values = function.is_ready, np.ones(1)
    function(values)
    assert values[0] == 2
    return ready


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-100], lambda old: old[:99] + bytes([old[99] ^ 1]) + old[100:]],
)
def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path, damage):
    assert [is_loaded(), is_loaded()] == [False, True]
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_full_disk_costs_only_the_caching(monkeypatch, tmp_path):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert not is_loaded()
    assert not list(tmp_path.iterdir())


def test_code_is_compiled_with_nowhere_to_keep_it(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(compiler, "_cache_folder", REAL_FOLDER.__wrapped__)
    assert [is_loaded(), is_loaded()] == [False, False]


def test_nested_arguments_arrive_even_if_the_user_has_switched_numba_off(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    table, found = np.arange(12.0).reshape(4, 3), np.zeros(2)
    compiler.Entry(gather)(1, Outer(2, Inner(0.5, np.array([3, 0])), table), found)
    assert (found.tolist(), numba.config.DISABLE_JIT) == ([5.5, 1.0], 1)


@pytest.mark.parametrize("values", [np.ones(4)[::2], np.ones(2, np.float32), np.ones((2, 2), order="F")])
def test_an_array_that_compiled_code_would_misread_is_refused(values):
    with pytest.raises(TypeError, match="contiguous array of float64"):
        compiler.Entry(increment)(values)
