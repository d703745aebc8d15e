"""A short campaign with one activation, for its audit."""

from dataclasses import replace

from backproof.checks.campaign.failures import Failures
from backproof.checks.campaign.shards import Plan, run_shard
from backproof.checks.campaign.summary import Campaign
from backproof.checks.findings import Finding
from backproof.checks.run.compiling import compile_loop
from backproof.impl.garbage import seldom_swept
from backproof.theory.claims import LEMMAS
from backproof.theory.formulas.formula import Formula


@seldom_swept()
def campaign_with(formula: Formula, *, examples: int = 20, seed: int = 0) -> list[Finding]:
    """The gradient and the lemmas, on cases that have the formula as g, and as many that have it as f."""
    compile_loop()
    as_g = Plan(max(examples // 2, 1), seed, formula.name, g=formula)
    plans = [as_g, replace(as_g, g=None, f=formula, seed=seed + 1)]
    shards = [run_shard(plan, number) for plan in plans for number in plan.shards]
    findings = Campaign(as_g, shards).findings(Failures(as_g, None), shrinking=False)
    return [replace(f, exhibits=(), required=False) for f in findings if f.claim in ("gradient", *LEMMAS)]
