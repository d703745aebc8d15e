"""Evidence for each numbered statement of the two papers."""
