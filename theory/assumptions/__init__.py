"""Decision procedures for (A1) and (A2)."""
