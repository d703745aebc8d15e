"""Hypothesis strategies for your own properties.

`activations`, `schedules`, `datasets`, `networks` and `cases` are valid by construction. The others each
break one assumption.
"""

from backproof.checks.campaign.cases import Dataset, Network, cases, datasets, diverging_cases, networks
from backproof.checks.campaign.formulas import activations, broken_activations, broken_schedules, schedules

__all__ = [
    "Dataset",
    "Network",
    "activations",
    "broken_activations",
    "broken_schedules",
    "cases",
    "datasets",
    "diverging_cases",
    "networks",
    "schedules",
]
