"""For each known fault and each of ten seeds, how many generated cases it takes a lemma check to refute it.

Campaigns of 10, 20, 30, 50 and 100 cases are each a prefix of the next.

    python benchmarks/faults.py
"""

from backproof.checks.campaign.matrix import fault_matrix
from backproof.impl.faults import FAULTS


def cases_needed(name, seed):
    return next(
        (count for count in (10, 20, 30, 50, 100) if fault_matrix(count, seed, names=(name,)).holds), None
    )


if __name__ == "__main__":
    for fault in FAULTS:
        print(fault, [cases_needed(fault, seed) for seed in range(10)], flush=True)
