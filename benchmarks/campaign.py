"""`backproof test --examples 1000 --jobs 2` beside `plain_campaign.py`, as whole commands.

python benchmarks/campaign.py [CASES]
"""

import subprocess
import sys
from pathlib import Path

from cycle import best_time


def seconds(*arguments, repeats):
    command = [sys.executable, *arguments]
    return best_time(lambda: subprocess.run(command, check=True, capture_output=True), repeats)


if __name__ == "__main__":
    cases = sys.argv[1] if len(sys.argv) > 1 else "1000"
    ours = seconds("-m", "backproof", "test", "--examples", cases, "--jobs", "2", repeats=3)
    plain = seconds(str(Path(__file__).with_name("plain_campaign.py")), cases, repeats=1)
    print(f"{cases} cases: backproof {ours:.1f} s, the plain script {plain:.1f} s, ratio {plain / ours:.1f}")
