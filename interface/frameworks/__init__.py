"""Adapters for PyTorch, JAX and scikit-learn, imported only when used."""
