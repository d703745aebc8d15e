"""The arguments and the results of a JAX step function, which are trees of arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from backproof.impl.precision import to_numpy


def taken(args: Any) -> tuple[Any, Any, Any]:
    """The parameters, the optimizer's state and the rest, from a step's arguments."""
    if hasattr(args[0], "opt_state"):
        return args[0].params, args[0].opt_state, args[1:]
    return args[0], args[1], args[2:]


def parts_like(model: Any, result: Any) -> list[Any]:
    """The parts of a step's result that have the same tree structure and shapes as `model`."""
    parts = [result, *result] if type(result) in (tuple, list) else [result]
    parts += [x for part in parts if hasattr(part, "opt_state") for x in (part.params, part.opt_state)]
    return [part for part in parts if _outline(part) == _outline(model)]


def jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, with booleans and strings as static arguments, as a step's `train=True` needs."""

    def joined(structure: Any, static: tuple[Any, ...], dynamic: list[Any]) -> Any:
        leaves = (x if fixed is None else fixed for fixed, x in zip(static, dynamic, strict=True))
        return function(*structure.unflatten(leaves))

    compiled = jax.jit(joined, static_argnums=(0, 1))

    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        static = tuple(x if isinstance(x, bool | str) else None for x in leaves)
        return compiled(structure, static, [None if isinstance(x, bool | str) else x for x in leaves])

    return call


def _outline(tree: Any) -> Any:
    return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "params": to_numpy(leaf)[0]
        for path, leaf in leaves
    }


def are_equal(tree: Any, other: Any) -> bool:
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(other), strict=False)
    return all(a is b or np.array_equal(to_numpy(a)[0], to_numpy(b)[0], equal_nan=True) for a, b in pairs)


def hyperparameters(state: Any) -> Any:
    found = jax.tree.leaves(state, is_leaf=lambda part: hasattr(part, "hyperparams"))
    return next((part.hyperparams for part in found if hasattr(part, "hyperparams")), None)


def is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jax.numpy.issubdtype(leaf.dtype, jax.numpy.floating))


def is_table(leaf: Any) -> bool:
    return bool(np.ndim(leaf)) and bool(jax.numpy.issubdtype(leaf.dtype, jax.numpy.number))
