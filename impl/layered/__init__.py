"""Trains and measures a network of any depth, with mini-batches and momentum, in compiled code."""
