"""`backproof paper`."""

from typing import Any


def paper() -> Any:
    """Walk through every assumption, lemma and theorem of both papers, each with its evidence."""
    from backproof.api import paper as api

    return api.paper()
