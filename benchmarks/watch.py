"""How much `backproof.watch` slows a PyTorch loop, and how long its report then takes.

The plain loop and the watched one take turns, and each figure is the median over the turns, of CPU time.
The bare loop does nothing but train, so it is the hardest one to hide behind.
"""

import time
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import backproof

SAMPLES, CYCLES, TURNS = 150, 5, 31


def timed(width, hidden, loader, watching):
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, width)
    targets = inputs[:, :1].sin()
    model = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1))
    optimizer, loss = torch.optim.SGD(model.parameters(), lr=0.005), nn.MSELoss()
    samples = list(zip(inputs, targets, strict=True))
    if loader:
        samples = DataLoader(TensorDataset(inputs, targets), shuffle=True)

    start = time.process_time()
    with backproof.watch(model, optimizer, inputs, targets) if watching else nullcontext() as run:
        for _ in range(CYCLES):
            for x, target in samples:
                optimizer.zero_grad()
                loss(model(x), target).backward()
                optimizer.step()
    trained = time.process_time()
    if watching:
        run.report().raise_if_refuted()
    return trained - start, time.process_time() - trained


def main():
    torch.set_num_threads(1)
    print("| network | loop | plain, µs a step | slower by | report, µs a step |\n|---|---|---|---|---|")
    for width, hidden, loader in ((4, 8, True), (4, 8, False), (32, 64, False)):
        turns = [[timed(width, hidden, loader, watching) for watching in (False, True)] for _ in range(TURNS)]
        (plain, _), (watched, report) = np.transpose(turns, (1, 2, 0)) * 1e6 / (SAMPLES * CYCLES)
        plain, slower, report = np.median([plain, watched / plain - 1, report], axis=1)
        loop = "DataLoader" if loader else "bare"
        print(f"| {width}-{hidden}-1 | {loop} | {plain:.0f} | {slower:.0%} | {report:.0f} |")


if __name__ == "__main__":
    main()
