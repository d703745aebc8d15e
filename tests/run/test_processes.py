import os
import pickle
import subprocess
import sys
from contextlib import closing

import pytest

from backproof.impl import processes as processes_module
from backproof.impl.processes import Workers

# In a process of its own, as the threads that other tests leave behind would rule out a fork.
SCRIPT = """
import os, sys
from backproof.impl import processes
processes.cores, parent = lambda: 2, os.getpid()

def square(number):
    if number == int(sys.argv[1]) and os.getpid() != parent:
        os._exit(9)
    return number**2, os.getpid() == parent

print(processes.spread(square, range(4)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize("fatal", [4, 2])
def test_jobs_run_in_forks_in_order_and_here_once_one_dies(fatal):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, str(fatal)], text=True)
    assert printed.strip() == str([(number**2, number >= fatal) for number in range(4)])


@pytest.mark.skipif(os.name != "posix", reason="there are no workers")
@pytest.mark.parametrize(("megabytes", "processes"), [(0, 1), (40, 3)])
def test_a_worker_that_keeps_gaining_memory_is_replaced(megabytes, processes, monkeypatch):
    def hoard(kept):
        kept.append(b"x" * (megabytes << 20))
        return os.getpid()

    monkeypatch.setattr(processes_module, "_MOST_GROWTH", 20 << 20)
    with closing(Workers([], 1, lambda: pickle.dumps([]))) as workers:
        assert len(set(workers.map([hoard] * 6))) == processes
