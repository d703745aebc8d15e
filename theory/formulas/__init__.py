"""One formula, parsed once and evaluated in float64, mpmath and Arb."""
