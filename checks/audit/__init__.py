"""The audit of an activation formula or a schedule."""
