"""Reading autograd's graph, and finding the hand-written backward passes in it."""

from collections.abc import Iterable
from typing import Any

# PyTorch wraps what `register_autograd` was given for a custom operator in a Function with this prefix.
_CUSTOM_OPERATOR = "GeneratedBackwardFor_"


def _graph_of(roots: Iterable[Any]) -> set[Any]:
    """These nodes of autograd, and all that they pass gradients on to."""
    nodes, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [following for following, _ in node.next_functions]
    return nodes


def leaves_behind(roots: Iterable[Any]) -> set[int]:
    """The ids of the tensors that get gradients through these nodes."""
    return {id(node.variable) for node in _graph_of(roots) if hasattr(node, "variable")}


def handwritten_nodes(outputs: Iterable[Any]) -> list[Any]:
    """The nodes behind these tensors whose backward pass is not PyTorch's own."""
    return [node for node in _graph_of(output.grad_fn for output in outputs) if _backward_name(node)]


def advice_on(nodes: Iterable[Any]) -> str:
    """Where to look for a fault in these hand-written nodes, or "" if there are none."""
    names = sorted(set(map(_backward_name, nodes)))
    return f"look at {' and '.join(names)}" if names else ""


def _backward_name(node: Any) -> str:
    """What the user knows the node's backward pass as, or "" if it is PyTorch's own."""
    if (kind := getattr(node, "_forward_cls", None)) is None:
        return ""
    if kind.__name__.startswith(_CUSTOM_OPERATOR):
        return f"the backward registered for {kind.__name__.removeprefix(_CUSTOM_OPERATOR)}"
    return "" if kind.__module__.startswith("torch.") else f"{kind.__name__}.backward"
