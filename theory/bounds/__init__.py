"""Certified bounds: sups of a formula, and the constants of the proof."""
