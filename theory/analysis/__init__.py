"""Certified analysis of one formula: its pieces, zeros, limits and suprema.

Terms used throughout: a *span* is an interval with Arb endpoints. A *switch* is a `where` or a `floor`, and a
*lowered* expression has `abs`, `min` and the like rewritten as switches. A *branch* is the expression without
switches that a formula equals on one interval, its *piece*. A *germ* is an asymptotic expansion with a proved
remainder.
"""
