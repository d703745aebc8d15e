"""How long a PyTorch loop takes watched and reported, as a multiple of its time alone.

Each loop is 1,000 steps of AdamW. The plain and the watched one take turns, each in a new process, so that
backproof's imports count. The figures are medians of CPU time.
"""

import os
import subprocess
import sys
import time
from itertools import pairwise, product
from statistics import median

STEPS, BATCH, TURNS = 1000, 64, 3
# By default glibc gives memory back at each step of the plain loop and not of the watched one, which hides
# much of the cost. With these settings it keeps it in both.
KEEPING = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
ALLOCATORS = {"default": {}, "keeps freed memory": KEEPING}
WIDTHS = {"a million weights": (256, 1024, 720, 10), "a thousand weights": (16, 32, 16, 10)}


def timed(widths, watching, steps=STEPS):
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    X = torch.randn(50 * BATCH, widths[0])
    y = X[:, : widths[-1]].argmax(1)
    layers = [part for shape in pairwise(widths) for part in (torch.nn.Linear(*shape), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def train():
        for _ in range(steps // 50):
            for rows in torch.randperm(len(X)).split(BATCH):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
                optimizer.step()

    start = time.process_time()
    if watching:
        import backproof

        with backproof.watch(model, optimizer, X, y) as run:
            train()
        run.report().raise_if_refuted()
    else:
        train()
    return time.process_time() - start


def main():
    print("| model | allocator | alone, s | watched and reported, s | ratio |\n|---|---|---|---|---|")
    for name, allocator in product(WIDTHS, ALLOCATORS):
        commands = [[sys.executable, __file__, name, mode] for mode in ("alone", "watched")]
        turns = [
            [
                float(subprocess.check_output(command, env=os.environ | ALLOCATORS[allocator]))
                for command in commands
            ]
            for _ in range(TURNS)
        ]
        alone, watched = map(median, zip(*turns, strict=True))
        print(
            f"| {name} | {allocator} | {alone:.2f} | {watched:.2f} | {median(b / a for a, b in turns):.2f} |"
        )


if __name__ == "__main__":
    print(timed(WIDTHS[sys.argv[1]], sys.argv[2] == "watched")) if sys.argv[1:] else main()
