"""An ordinary PyTorch loop, checked by `backproof.watch` without a change to it."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import backproof

torch.manual_seed(0)
inputs = torch.randn(40, 3)
targets = (inputs[:, 0].sin() + 0.5 * inputs[:, 1] * inputs[:, 2])[:, None]
loader = DataLoader(TensorDataset(inputs, targets), batch_size=1, shuffle=True)

model = nn.Sequential(nn.Linear(3, 6), nn.GELU(), nn.Linear(6, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, weight_decay=1e-3)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 / (1 + epoch / 10))

with backproof.watch(model, optimizer, inputs, targets, schedule="0.02/(1 + m/10)") as run:
    for _ in range(30):
        for x, target in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), target).backward()
            optimizer.step()
        scheduler.step()

print(run.report())
run.report().raise_if_refuted()
