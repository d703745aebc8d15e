import subprocess
import sys

import pytest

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
