"""The claims of a campaign. pytest lists them as it collects, so this module imports nothing heavy."""

from backproof.theory.claims import LEMMAS

_PREMISES = ("A1", "A2", "A3")
_OWN = ("gradient", "precision", *LEMMAS, "equation-66", "summed-lemma", "batch.descent", "sharp-decay")
_THEIRS = ("trainer.step", "trainer.order", "trainer.rate", *LEMMAS, "summed-lemma")


def claims_checked(*, own_trainer: bool) -> tuple[str, ...]:
    return _PREMISES + (_OWN if own_trainer else _THEIRS)
