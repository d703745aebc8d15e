"""PyTorch loops that are right, each as its changes to the plain loop of `torch_kit`."""

import copy
import math

from loops.torch_kit import (
    F,
    Net,
    accumulating,
    checkpointed,
    classes,
    clip,
    data,
    from_loader,
    function,
    language_model,
    mlp,
    nn,
    optimizer,
    own_adam,
    own_lion,
    plain_step,
    setting,
    token_loss,
    tokens,
    torch,
    validate,
    values,
    with_scaler,
)

optim, schedulers = torch.optim, torch.optim.lr_scheduler
REGRESSION = {"data": values, "model": lambda: mlp(outputs=1), "loss": F.mse_loss}
TOKENS = {"data": tokens, "model": language_model, "loss": token_loss}
NOISY = {"model": lambda: mlp(nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3))}
SEQUENCES = {"data": lambda: classes(shape=(4, 5))}
BFLOAT16 = {"autocast": lambda: torch.autocast("cpu", torch.bfloat16)}


def binary():
    X, y = values()
    return X, (y > 0).float()


def tied():
    model = nn.Sequential(nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 9))
    model[3].weight = model[0].weight
    return model


def frozen():
    model = mlp()
    model[0].requires_grad_(False)
    return model


def stateful(m, x):
    output, state = m.rnn(x, m.state)
    m.state = state.detach()
    return m.head(output[:, -1])


def in_float32(m, x):
    h = m.a(x).float()
    return m.b(
        (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * m.gain + torch.randn_like(h) / 10).to(
            x.dtype
        )
    )


def own_loss(m, x, labels):
    logits = m.body(x)
    return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def step_on(loss):
    def step(s, *batch):
        s.optimizer.zero_grad()
        loss(s, *batch).backward()
        s.optimizer.step()

    return step


class Augmented(data.Dataset):
    def __init__(self, s, as_dict=False):
        self.X, self.y, self.as_dict = s.X, s.y, as_dict

    def __len__(self):
        return len(self.X)

    def __getitem__(self, i):
        x = self.X[i] + torch.randn(5) / 10
        return {"x": x, "labels": self.y[i], "id": f"row {i}"} if self.as_dict else (x, self.y[i])


class Stream(data.IterableDataset):
    def __init__(self, s):
        self.X, self.y = s.X, s.y

    def __iter__(self):
        return zip(self.X, self.y, strict=True)


def by_closure(s, x, y):
    def closure():
        s.optimizer.zero_grad()
        (loss := s.loss(s.model(x), y)).backward()
        return loss

    s.optimizer.step(closure)


def zero_last(s, x, y):
    s.loss(s.model(x), y).backward()
    s.optimizer.step()
    s.optimizer.zero_grad(set_to_none=False)


def by_grad(s, x, y):
    parameters = list(s.model.parameters())
    for p, gradient in zip(parameters, torch.autograd.grad(s.loss(s.model(x), y), parameters), strict=True):
        p.grad = gradient
    s.optimizer.step()


def adversarial(s, x, y):
    x = x.clone().requires_grad_()
    s.loss(s.model(x), y).backward()
    plain_step(s, (x + 0.01 * x.grad.sign()).detach(), y)


def two_optimizers(s, x, y):
    s.model.zero_grad()
    s.loss(s.model(x), y).backward()
    s.optimizer.step()
    s.second.step()


def divide(s):
    for p in s.model.parameters():
        if p.requires_grad:
            p.grad /= 2


def roll_back(s):
    if s.epoch == 0:
        s.saved = copy.deepcopy((s.model.state_dict(), s.optimizer.state_dict()))
    if s.epoch == 1:
        s.model.load_state_dict(s.saved[0])
        s.optimizer.load_state_dict(s.saved[1])


def resume_anew(s):
    saved, s.optimizer = s.optimizer.state_dict(), type(s.optimizer)(s.model.parameters(), 0.01)
    s.optimizer.load_state_dict(saved)


def warm(s):
    for _ in range(3):
        plain_step(s, s.X, s.y)


def unfreeze(s):
    if s.epoch == 0:
        s.optimizer.add_param_group({"params": s.model[0].requires_grad_().parameters(), "lr": 0.001})


def scheduled(make, when, **stated):
    return {
        "prepare": setting(scheduler=lambda s: make(s.optimizer)),
        when: lambda s: s.scheduler.step(),
        "stated": lambda s: {key: s.scheduler if value is ... else value for key, value in stated.items()},
    }


def unscale_and_clip(s):
    s.scaler.unscale_(s.optimizer)
    clip()(s)


def penalised(s):
    return lambda output, y: (
        F.cross_entropy(output, y) + 0.01 * sum(p.abs().sum() for p in s.model.parameters())
    )


def orthogonal(weight):
    """A penalty that starts at its minimum, where its gradient is all rounding error."""

    def penalised(s):
        def loss(output, y):
            W = s.model[0].weight
            return F.cross_entropy(output, y) + weight * (W.T @ W - torch.eye(5)).square().sum()

        return loss

    return penalised


def orthogonal_start():
    model = mlp()
    nn.init.orthogonal_(model[0].weight)
    return model


ORTHOGONAL = {
    "model": orthogonal_start,
    "prepare": setting(loss=orthogonal(10)),
    "stated": lambda s: {"loss": s.loss},
}


def at_the_edge(penalty):
    """A stated penalty on biases just below 1, where its domain ends within one rounding of bfloat16."""

    def prepare(s):
        nn.init.constant_(s.model[0].bias, 0.995)
        s.loss = lambda output, y: F.cross_entropy(output, y) + penalty(s.model[0].bias).sum() / 100

    slowly = optimizer(optim.SGD, 1e-4)
    return {"prepare": prepare, "optimizer": slowly, "stated": lambda s: {"loss": s.loss}} | BFLOAT16


def masking(value):
    mask = torch.tensor([False, False, False, True])
    return lambda: mlp(outputs=4).append(Net(lambda _, x: x.masked_fill(mask, value)))


def focal(output, y):
    terms = F.cross_entropy(output, y, reduction="none")
    return ((1 - (-terms).exp()) ** 2 * terms).mean()


def twins():
    X, y = values()
    return torch.cat([X[:20], X[:4]]), y


def every_other(s, x, y):
    (s.loss(s.model(x), y) / 2).backward()
    if s.steps % 2:
        s.optimizer.step()
        s.optimizer.zero_grad()


def probe(s):
    s.optimizer.zero_grad()
    s.loss(s.model(s.X[:6]), s.y[:6]).backward()


def keep_best(s):
    if s.epoch:
        s.model.load_state_dict(s.best)
    s.best = copy.deepcopy(s.model.state_dict()) if not s.epoch else s.best


def recurrent(s, x, y):
    state = torch.zeros(len(x), 3)
    for column in x.unbind(1):
        state = s.model(column, state)
    return F.cross_entropy(state, y)


def generator_step(s, x, y):
    s.critic(s.model(torch.randn(6, 5))).mean().backward()
    s.critic(y[:, None].expand(-1, 3).float()).mean().backward()
    s.optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(s.critic(s.model(torch.randn(6, 5))), torch.ones(6, 1)).backward()
    s.optimizer.step()


def clip_both(s):
    clip()(s)
    nn.utils.clip_grad_value_(s.model.parameters(), 0.02)


MODELS = {
    "a cell, called for each time": SEQUENCES
    | {"model": lambda: nn.GRUCell(5, 3), "step": step_on(recurrent)},
    "functional embedding": TOKENS
    | {"model": lambda: Net(lambda m, x: F.embedding(x, m.w, 0), w=nn.Parameter(torch.randn(9, 9)))},
    "embedding with a largest norm": TOKENS | {"model": lambda: nn.Embedding(9, 9, max_norm=1.0)},
    "a GAN's generator": {"prepare": setting(critic=lambda s: nn.Linear(3, 1)), "step": generator_step},
    "relu": {},
    "batch norm and dropout": NOISY,
    "convolution": {
        "data": lambda: classes(shape=(2, 6, 6)),
        "model": lambda: nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1),
            nn.BatchNorm2d(3),
            nn.ReLU(True),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(27, 3),
        ),
    },
    "lstm": SEQUENCES
    | {
        "model": lambda: Net(
            lambda m, x: m.head(m.rnn(x, (torch.zeros(2, len(x), 4),) * 2)[0][:, -1]),
            rnn=nn.LSTM(5, 4, 2, batch_first=True, dropout=0.2),
            head=nn.Linear(4, 3),
        )
    },
    "stateful gru": SEQUENCES
    | {"model": lambda: Net(stateful, rnn=nn.GRU(5, 4, batch_first=True), head=nn.Linear(4, 3), state=None)},
    "two outputs of a bare gru": SEQUENCES
    | {
        "model": lambda: nn.GRU(5, 3, batch_first=True),
        "loss": lambda out, y: F.cross_entropy(out[0][:, -1] + out[1][0], y),
    },
    "attention": TOKENS
    | {
        "model": lambda: nn.Sequential(
            nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), nn.Linear(8, 9)
        )
    },
    "tied, with padding": TOKENS | {"model": tied},
    "sparse embedding": TOKENS
    | {"model": lambda: nn.Sequential(nn.Embedding(9, 9, sparse=True)), "optimizer": optimizer(optim.SGD)},
    "frozen": {"model": frozen},
    "unused layer": {"model": lambda: Net(lambda m, x: m.body(x), body=mlp(), spare=nn.Linear(2, 2))},
    "lazy": {
        "model": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3))
    },
    "checkpoint": {"model": checkpointed(use_reentrant=False)},
    "reentrant checkpoint": {"model": checkpointed(use_reentrant=True)},
    "custom function": {"model": lambda: mlp(function(torch.sin, lambda x, up: up * x.cos()))},
    "casts, constants and noise": {
        "model": lambda: Net(in_float32, a=nn.Linear(5, 8), b=nn.Linear(8, 3), gain=torch.rand(8))
    },
    "spectral and weight norm": {
        "model": lambda: nn.Sequential(
            nn.utils.parametrizations.spectral_norm(nn.Linear(5, 8)),
            nn.PReLU(),
            nn.utils.parametrizations.weight_norm(nn.Linear(8, 3)),
        )
    },
    "relu exactly at its kink": {
        "data": lambda: (torch.randn(24, 5) * (torch.arange(24) % 3 > 0)[:, None], torch.arange(24) % 3),
        "model": lambda: nn.Sequential(
            nn.Linear(5, 8, bias=False), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 3)
        ),
    },
    "complex weights": {
        "model": lambda: Net(
            lambda m, x: (x.cfloat() @ m.w).abs(), w=nn.Parameter(torch.randn(5, 3).cfloat())
        )
    },
    "float64": {
        "data": lambda: (torch.randn(24, 5).double(), torch.arange(24) % 3),
        "model": lambda: mlp().double(),
    },
    "bfloat16": {
        "data": lambda: (torch.randn(24, 5).bfloat16(), torch.arange(24) % 3),
        "model": lambda: mlp().bfloat16(),
    },
    "scripted": {"model": lambda: torch.jit.script(NOISY["model"]())},
    "forward called directly": NOISY | {"prepare": setting(call=lambda s: s.model.forward)},
    "parts called directly": {"prepare": setting(call=lambda s: lambda x: s.model[2](s.model[0](x).relu()))},
    "its own loss": {
        "model": lambda: Net(own_loss, body=mlp()),
        "step": step_on(lambda s, x, y: s.model(x, labels=y)["loss"]),
    },
}
LOSSES = {
    "mean squared": REGRESSION,
    "half a sum by hand": REGRESSION | {"loss": lambda out, y: ((out - y) ** 2).sum() / 2},
    "squeezed, by hand": REGRESSION
    | {"loss": lambda out, y: ((out[:, 0] - y[:, 0]) ** 2).mean(), "stated": {"loss": "mse"}},
    "twin inputs, by hand": REGRESSION | {"data": twins, "loss": lambda out, y: ((out - y) ** 2).mean()},
    "twin inputs from a loader": REGRESSION
    | from_loader(batch_size=24, shuffle=True)
    | {"data": twins, "loss": lambda out, y: ((out - y) ** 2).mean()},
    "huber": REGRESSION | {"loss": nn.HuberLoss(delta=0.3)},
    "absolute, by hand": REGRESSION | {"loss": lambda out, y: (out - y).abs().mean()},
    "sigmoid with binary cross-entropy": {
        "data": binary,
        "model": lambda: nn.Sequential(mlp(nn.Tanh(), outputs=1), nn.Sigmoid()),
        "loss": F.binary_cross_entropy,
        "optimizer": optimizer(optim.SGD),
    },
    "binary logits": REGRESSION
    | {"data": binary, "loss": nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0]))},
    "smoothed and weighted": {"loss": nn.CrossEntropyLoss(torch.tensor([1, 2, 3.0]), label_smoothing=0.1)},
    "log-softmax": {
        "model": lambda: nn.Sequential(mlp(), nn.LogSoftmax(1)),
        "loss": F.nll_loss,
        "stated": {"loss": "cross-entropy"},
    },
    "log-softmax, stated otherwise": {
        "model": lambda: nn.Sequential(mlp(), nn.LogSoftmax(1)),
        "loss": F.nll_loss,
        "stated": {"loss": nn.CrossEntropyLoss()},
    },
    "cross-entropy by hand": {"loss": lambda out, y: -out.log_softmax(1)[range(len(y)), y].mean()},
    "shifted tokens": TOKENS | {"step": step_on(lambda s, x, y: token_loss(s.model(x)[:, :-1], x[:, 1:]))},
    "masked mean": TOKENS
    | {"loss": lambda out, y: token_loss(out, y, reduction="none").sum() / (y >= 0).sum()},
    "renumbered classes": {
        "loss": lambda out, y: F.cross_entropy(out, (y + 1) % 3),
        "stated": {"loss": "cross-entropy"},
    },
    "autoencoder": {
        "model": lambda: mlp(outputs=5),
        "step": step_on(lambda s, x, y: (s.model(x) - x).square().mean()),
        "given": lambda s: (s.X,),
    },
    "quadratic penalty": {
        "step": step_on(
            lambda s, x, y: s.loss(s.model(x), y) + 0.01 * sum(p.square().sum() for p in s.model.parameters())
        )
    },
    "stated penalty": {"prepare": setting(loss=penalised), "stated": lambda s: {"loss": s.loss}},
    "a stated penalty whose gradient cancels": ORTHOGONAL,
    "a stated penalty whose gradient cancels, under autocast": ORTHOGONAL | BFLOAT16,
    "a stated penalty that is NaN nearby": at_the_edge(lambda b: (1 - b).sqrt()),
    "a stated penalty that raises nearby": at_the_edge(lambda b: torch.distributions.Bernoulli(b).entropy()),
    "logits masked by -inf": {"model": masking(-math.inf)},
    "stated focal loss": {"loss": focal, "stated": {"loss": focal}},
    "one sample without a batch axis": REGRESSION
    | {"batches": lambda s: zip(s.X, s.y, strict=True), "stated": {"loss": F.mse_loss}},
}
DATA = {
    "loader": from_loader(shuffle=True),
    "drop_last": from_loader(batch_size=7, shuffle=True, drop_last=True),
    "drop_last by hand": {
        "batches": lambda s: [(s.X[r], s.y[r]) for r in torch.randperm(24)[:21].split(7)],
        "epochs": 3,
    },
    "short last batch": {"batch": 7},
    "augmentation in workers": from_loader(Augmented, shuffle=True, num_workers=1)
    | {"stated": {"loss": F.cross_entropy}},
    "augmentation of tensors": {
        "step": lambda s, x, y: plain_step(s, x + torch.randn_like(x), y),
        "stated": {"loss": F.cross_entropy},
    },
    "dict batches": from_loader(lambda s: Augmented(s, as_dict=True))
    | {
        "batches": lambda s: ((b["x"], b["labels"]) for b in s.loader),
        "loss": focal,
        "stated": {"loss": focal},
    },
    "a dataset": from_loader(Augmented, shuffle=True) | {"given": lambda s: (s.loader.dataset,)},
    "a stream": from_loader(Stream),
    "a declared sampler": from_loader(sampler=data.WeightedRandomSampler([1, 2] * 12, 24)),
    "full batch": {"batch": 24, "epochs": 6},
    "held out": {
        "batches": lambda s: zip(s.X[:18].split(6), s.y[:18].split(6), strict=True),
        "after_epoch": lambda s: torch.no_grad()(s.model)(s.X[18:]),
    },
    "arrays": {"given": lambda s: (s.X.double().numpy(), s.y.tolist())},
}
LOOPS = {
    "a step every other batch": {"step": every_other, "batch": 8, "epochs": 4},
    "a probe's gradient is logged": {"after_step": probe},
    "the best weights are kept": {"after_epoch": keep_best, "batch": 24, "epochs": 7},
    "both clippings": {"before_step": clip_both, "stated": {"clip_norm": 0.1, "clip_value": 0.02}},
    "clipping in hooks": {
        "prepare": lambda s: [p.register_hook(lambda g: g.clamp(-0.01, 0.01)) for p in s.model.parameters()]
    },
    "decay added by hand": {
        "before_step": lambda s: [p.grad.add_(p.data, alpha=0.01) for p in s.model.parameters()]
    },
    "a chain of schedulers": scheduled(
        lambda o: schedulers.ChainedScheduler([schedulers.LinearLR(o), schedulers.ExponentialLR(o, 0.9)]),
        "after_epoch",
        scheduler=...,
    ),
    "a scheduler and augmentation": scheduled(lambda o: schedulers.StepLR(o, 1), "after_epoch", scheduler=...)
    | {"step": lambda s, x, y: plain_step(s, x + torch.randn_like(x), y)},
    "run until the fit is exact": REGRESSION
    | {
        "data": lambda: (lambda X: (X, 2 * X[:, :1]))(torch.randn(24, 5)),
        "model": lambda: nn.Linear(5, 1),
        "loss": lambda out, y: (out - y).square().mean(),
        "optimizer": optimizer(optim.SGD, 0.2),
        "epochs": 33,
    },
    "accumulation": NOISY | {"step": accumulating(lambda part, whole: len(part) / len(whole))},
    "uneven accumulation": {
        "step": accumulating(lambda part, whole: len(part) / len(whole), 4),
        "stated": {"loss": "cross-entropy"},
    },
    "accumulation by tokens": TOKENS
    | {"step": accumulating(lambda part, whole: (part >= 0).sum() / (whole >= 0).sum())},
    "accumulation from a loader": from_loader()
    | {"step": accumulating(lambda *_: 0.5), "stated": {"loss": F.cross_entropy}},
    "accumulation, divided later": {"step": accumulating(lambda *_: 1), "before_step": divide},
    "divided later, and clipped": {
        "step": accumulating(lambda *_: 1),
        "before_step": lambda s: (divide(s), clip()(s)),
    },
    "clipping": {"before_step": clip()},
    "clipping at an odd norm": {"before_step": clip(1 / 7), "stated": {"loss": "cross-entropy"}},
    "stated clipping": {"before_step": clip(0.6), "stated": {"clip_norm": 0.6}},
    "clipping of values": {"before_step": lambda s: nn.utils.clip_grad_value_(s.model.parameters(), 0.05)},
    "clipping of one layer": {
        "before_step": lambda s: nn.utils.clip_grad_norm_(s.model[0].parameters(), 0.05)
    },
    "autocast": NOISY | BFLOAT16,
    "autocast, with a stated loss": BFLOAT16 | {"loss": focal, "stated": {"loss": focal}},
    "scaler with skipped steps": with_scaler(2.0**20, growth_interval=2) | {"epochs": 3},
    "scaler and clipping": with_scaler() | {"before_step": unscale_and_clip, "stated": {"clip_norm": 0.1}},
    "fused SGD under a scaler": with_scaler(2.0**16, growth_interval=1)
    | {"optimizer": optimizer(optim.SGD, momentum=0.9, fused=True)},
    "fused Adam under a scaler": with_scaler(2.0**20)
    | {"optimizer": optimizer(optim.Adam, fused=True), "epochs": 3},
    "groups": {
        "optimizer": lambda m: optim.AdamW(
            [{"params": m[0].parameters(), "lr": 0.1, "weight_decay": 0}, {"params": m[2].parameters()}]
        )
    },
    "a group added later": {
        "model": frozen,
        "optimizer": lambda m: optim.Adam(m[2].parameters()),
        "after_epoch": unfreeze,
    },
    "two optimizers": {
        "optimizer": lambda m: optim.Adam(m[0].parameters()),
        "prepare": setting(second=lambda s: optim.SGD(s.model[2].parameters(), 0.1)),
        "step": two_optimizers,
    },
    "one cycle": scheduled(
        lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=9), "after_step", scheduler=..., per="step"
    ),
    "warm-up": scheduled(lambda o: schedulers.LambdaLR(o, lambda m: m / 8), "after_step"),
    "cosine": scheduled(
        lambda o: schedulers.CosineAnnealingLR(o, 4), "after_epoch", schedule="0.005*(1 + cos(pi*m/4))"
    ),
    "a function of the step": scheduled(
        lambda o: schedulers.ExponentialLR(o, 1 / math.e),
        "after_step",
        schedule=lambda m: 0.01 * math.exp(-m),
        per="step",
    ),
    "a scheduler and a loader": from_loader(batch_size=7, drop_last=True)
    | {
        "after_epoch": lambda s: s.optimizer.param_groups[0].update(lr=0.01 / (s.epoch + 2)),
        "stated": {"schedule": "0.01/(m + 1)"},
    },
    "validation": NOISY | {"after_step": validate},
    "validation with gradients on": NOISY
    | {"after_epoch": lambda s: (F.cross_entropy(s.model.eval()(s.X), s.y), s.model.train())},
    "evaluation mode throughout": NOISY | {"prepare": lambda s: s.model.eval()},
    "batch statistics frozen on purpose": NOISY | {"after_epoch": lambda s: s.model[1].eval()},
    "back to a checkpoint": {"after_epoch": roll_back, "epochs": 3},
    "back to a checkpoint, by hand": {
        "after_epoch": roll_back,
        "epochs": 3,
        "optimizer": optimizer(own_adam()),
    },
    "resumed in a new optimizer": {"after_epoch": resume_anew},
    "watched from the middle": {"prepare": warm, "optimizer": optimizer(optim.NAdam)},
    "own Adam, watched from the middle": {"prepare": warm, "optimizer": optimizer(own_adam())},
    "own Adam": {"optimizer": optimizer(own_adam(weight_decay=0.1))},
    "own Lion": {"optimizer": optimizer(own_lion())},
    "a stated function": {
        "optimizer": optimizer(optim.SGD),
        "stated": {"rule": lambda w, g, state, settings: (w - settings["lr"] * g, state)},
    },
    "closure": {"step": by_closure},
    "zero_grad last": {"step": zero_last},
    "autograd.grad": {"step": by_grad},
    "adversarial examples": {"step": adversarial},
    "a trial before the loop": {
        "before_epoch": lambda s: s.epoch or F.cross_entropy(s.model(s.X[:3]), s.y[:3]).backward()
    },
    "compiled": {"model": lambda: torch.compile(mlp(), backend="aot_eager", fullgraph=True), "prepare": warm},
    "compiled apart": {
        "prepare": setting(call=lambda s: torch.compile(s.model, backend="aot_eager", fullgraph=True))
    },
}
SOUND = MODELS | LOSSES | DATA | LOOPS
