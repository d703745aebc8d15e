"""The checks along one training run."""
