"""One test for each claim. Run it with `pytest examples/test_my_trainer.py --backproof-html report.html`."""

from numpy_trainer import train

import backproof


@backproof.parametrize_with_claims(train)
def test_theory(check):
    check()
