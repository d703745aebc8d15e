"""The checks of a user's training loop, step by step."""
