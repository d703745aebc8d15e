"""How many cases a campaign checks, by name."""

PROFILES = {"quick": 25, "ci": 200, "nightly": 5000}
DEFAULT_PROFILE = "ci"
