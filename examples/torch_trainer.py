"""Online backpropagation in PyTorch: `backproof test --trainer examples/torch_trainer.py:train`."""

import torch


def train(case, dtype=torch.float64):
    inputs, targets, u, V = (
        torch.tensor(a, dtype=dtype) for a in (case.inputs, case.targets, case.u, case.V)
    )
    optimizer = torch.optim.SGD([u.requires_grad_(), V.requires_grad_()])
    g, f = case.g.torch, case.f.torch
    for rate, order in zip(case.rates, case.orders, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        for j in order:
            optimizer.zero_grad()
            loss = 0.5 * (f(u @ g(V @ inputs[j])) - targets[j]) ** 2
            loss.backward()
            optimizer.step()
            yield u, V
