"""`backproof test --examples 1000 --jobs 2` beside `plain_campaign.py`, as whole commands.

They take turns, and each figure is the best of three.

    python benchmarks/campaign.py [CASES]
"""

import sys
from pathlib import Path

from commands import measured

if __name__ == "__main__":
    cases = sys.argv[1] if len(sys.argv) > 1 else "1000"
    commands = [
        ("-m", "backproof", "test", "--examples", cases, "--jobs", "2"),
        (str(Path(__file__).with_name("plain_campaign.py")), cases),
    ]
    turns = [[measured(*command)[0] for command in commands] for _ in range(3)]
    ours, plain = map(min, zip(*turns, strict=True))
    print(f"{cases} cases: backproof {ours:.2f} s, the plain script {plain:.1f} s, ratio {plain / ours:.2f}")
