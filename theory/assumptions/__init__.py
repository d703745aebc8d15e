"""The deciders for (A1) and (A2)."""
