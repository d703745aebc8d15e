"""The number of generated cases for each `--profile` of `backproof test`."""

PROFILES = {"quick": 25, "ci": 200, "nightly": 5000}
DEFAULT_PROFILE = "ci"
