"""PyTorch loops with one fault each: the changes to the plain loop, the claim that fails, and its words."""

from loops.sound_loops import (
    NOISY,
    ORTHOGONAL,
    REGRESSION,
    TOKENS,
    Stream,
    binary,
    focal,
    orthogonal,
    penalised,
    scheduled,
    step_on,
)
from loops.torch_kit import (
    F,
    Net,
    accumulating,
    checkpointed,
    clip,
    from_loader,
    function,
    handwritten,
    mlp,
    nn,
    optimizer,
    own_adam,
    setting,
    token_loss,
    torch,
    validate,
    values,
    with_scaler,
)

optim, schedulers = torch.optim, torch.optim.lr_scheduler
CROSS_ENTROPY = {"stated": {"loss": "cross-entropy"}}
FLAT = REGRESSION | {"data": lambda: (lambda X, y: (X, y[:, 0]))(*values())}


def in_order(*actions):
    def step(s, x, y):
        for action in actions:
            if action == "backward":
                s.loss(s.model(x), y).backward()
            else:
                getattr(s.optimizer, action)()

    return {"step": step}


def zero_inside(s, x, y):
    for part, target in zip(x.split(3), y.split(3), strict=True):
        s.optimizer.zero_grad()
        (s.loss(s.model(part), target) / 2).backward()
    s.optimizer.step()


def never_unscaled(s, x, y):
    s.optimizer.zero_grad()
    s.scaler.scale(s.loss(s.model(x), y)).backward()
    s.optimizer.step()


def apart(s):
    return zip(s.X[torch.randperm(24)].split(s.batch), s.y[torch.randperm(24)].split(s.batch), strict=True)


def new_head(s):
    s.model[2] = nn.Linear(8, 3)


def lose_count(s):
    saved = s.optimizer.state_dict()
    saved["state"] = {i: state | {"step": torch.tensor(0.0)} for i, state in saved["state"].items()}
    s.optimizer.load_state_dict(saved)


def adam(fault, rule="adam", **settings):
    return {"optimizer": optimizer(own_adam(fault, **settings)), "stated": {"rule": rule}}


def damped(p, g, state, group, _):
    p -= group["lr"] * (
        state["m"].copy_(g) if state["t"] == 1 else state["m"].lerp_(g, 1 - group["momentum"])
    )


def cut(forward):
    return {"model": lambda: Net(forward, a=nn.Linear(5, 5), b=nn.Linear(5, 5), head=nn.Linear(5, 3))}


def wrong_square(output, y):
    return function(torch.square, lambda x, up: up * x)(output - y).mean()


def rows(choose):
    return {"batches": lambda s: [(s.X[r], s.y[r]) for r in choose().split(s.batch)], "epochs": 3}


FAULTY = {
    "gradient": {
        "no zero_grad": (
            in_order("backward", "step"),
            "step 2, 2.weight: the gradient still holds step 1's; zero_grad() is missing",
        ),
        "no zero_grad, with weight decay": (
            in_order("backward", "step") | {"optimizer": optimizer(optim.SGD, weight_decay=0.01)},
            "zero_grad() is missing",
        ),
        "no zero_grad, with another loss": (
            in_order("backward", "step") | {"loss": focal},
            "zero_grad() is missing",
        ),
        "zero_grad too late": (
            in_order("backward", "zero_grad", "step"),
            "zero_grad() runs between backward() and step()",
        ),
        "zero_grad in the accumulation": ({"step": zero_inside}, "only the last micro-batch counts"),
        "two steps": (in_order("zero_grad", "backward", "step", "step"), "steps again on step 1's gradient"),
        "accumulation not divided": (
            {"step": accumulating(lambda *_: 1)} | CROSS_ENTROPY,
            "not divided by 2",
        ),
        "not divided, against a function": (
            {"step": accumulating(lambda *_: 1), "stated": {"loss": F.cross_entropy}},
            "not divided by 2",
        ),
        "mean of means": (TOKENS | {"step": accumulating(lambda *_: 0.5)} | CROSS_ENTROPY, "mean of means"),
        "padding counted in the mean": (
            TOKENS | CROSS_ENTROPY | {"loss": lambda out, y: token_loss(out, y, reduction="none").mean()},
            "times the mean cross-entropy",
        ),
        "divided by len(loader)": (
            {"loss": lambda out, y: F.cross_entropy(out, y) / 4} | CROSS_ENTROPY,
            "divided by 4",
        ),
        "a sum for a mean": (
            REGRESSION | {"loss": nn.MSELoss(reduction="sum"), "stated": {"loss": "mse"}},
            "6 times",
        ),
        "ascent": ({"loss": lambda out, y: -F.cross_entropy(out, y)} | CROSS_ENTROPY, "up the gradient"),
        "another loss": (
            REGRESSION | {"loss": F.l1_loss, "stated": {"loss": "mse"}},
            "absolute error, and not the stated mse",
        ),
        "another loss than the function": (
            {"loss": focal, "stated": {"loss": F.cross_entropy}},
            "not that of the stated loss",
        ),
        "a penalty that is not stated": (
            {"prepare": setting(loss=penalised), "stated": {"loss": F.cross_entropy}},
            "no such term",
        ),
        "a cancelling penalty is 1% heavier than stated": (
            ORTHOGONAL | {"stated": lambda s: {"loss": orthogonal(9.9)(s)}},
            "0.weight",
        ),
        "a stated penalty is missing": ({"stated": lambda s: {"loss": penalised(s)}}, "stated loss"),
        "broadcast": (FLAT, "broadcasts an output of shape (6, 1) against a target of shape (6,)"),
        "broadcast by hand": (FLAT | {"loss": lambda out, y: ((out - y) ** 2).mean()}, "broadcasts"),
        "broadcast against a function": (
            FLAT | {"stated": {"loss": lambda out, y: F.mse_loss(out[:, 0], y)}},
            "broadcasts",
        ),
        "shuffled apart": ({"batches": apart}, "shuffled apart"),
        "shuffled apart, by hand": (
            REGRESSION | {"batches": apart, "loss": lambda out, y: (out - y).square().mean()},
            "shuffled apart",
        ),
        "no clipping": ({"stated": {"clip_norm": 0.1}}, "clipping is missing"),
        "no clipping of values": ({"stated": {"clip_value": 0.01}}, "clipping is missing"),
        "clipping at another norm": (
            {"before_step": clip(0.05), "stated": {"clip_norm": 0.1}},
            "clipped to 0.05",
        ),
        "clipping each micro-batch": (
            {"step": accumulating(lambda *_: 0.5, after=clip()), "stated": {"clip_norm": 0.1}},
            "between backward() and step()",
        ),
        "clipping before unscale_": (
            with_scaler() | {"before_step": clip(1.0)},
            "scaler.unscale_(optimizer)",
        ),
        "stated clipping before unscale_": (
            with_scaler() | {"before_step": clip(1.0), "stated": {"clip_norm": 1.0}},
            "scaler.unscale_(optimizer)",
        ),
        "never unscaled": (with_scaler() | {"step": never_unscaled}, "scaler.step(optimizer)"),
        "a gradient is edited": (
            {"before_step": lambda s: s.model[0].weight.grad[3].mul_(1.001)},
            "0.weight: the gradient is changed",
        ),
    },
    "backward": {
        "a wrong slope": (
            {"model": lambda: mlp(function(F.silu, lambda x, up: up * x.sigmoid()))},
            "Custom.backward",
        ),
        "a slope that is 0.1% off": (
            NOISY | {"model": lambda: mlp(function(torch.sin, lambda x, up: up * x.cos() * 1.001))},
            "0.bias",
        ),
        "a relu that lets all through": (
            {"model": lambda: mlp(function(F.relu, lambda x, up: up))},
            "Custom.backward",
        ),
        "detached": (
            cut(lambda m, x: m.head(m.b(m.a(x).detach()))),
            "a.bias: the output depends on this parameter, but it gets no gradient",
        ),
        "a detached residual": (cut(lambda m, x: m.head((h := m.a(x)).detach() + m.b(h).tanh())), "detach()"),
        "checkpoint with other masks": (
            {"model": checkpointed(use_reentrant=False, preserve_rng_state=False)},
            "random state",
        ),
        "the loss's own backward": (
            REGRESSION | {"loss": wrong_square, "stated": {"loss": wrong_square}},
            "the loss: ",
        ),
    },
    "update": {
        "no bias correction": (adam("no correction"), "bias correction is missing"),
        "one count for all parameters": (adam("shared count"), "counts this as step"),
        "the count is one ahead": (adam("late count"), "counts this as step 2, and it is step 1"),
        "eps in the root": (adam("eps in root"), "inside the square root"),
        "coupled decay": (
            adam("coupled", "adamw", weight_decay=0.1),
            "weight decay is added to the gradient",
        ),
        "decay without the rate": (
            adam("no rate", "adamw", weight_decay=0.001),
            "not multiplied by the rate",
        ),
        "no maximum": (
            adam("no maximum", "amsgrad", amsgrad=True, betas=(0.9, 0.9)),
            "running maximum is not applied",
        ),
        "Adam for AdamW": (
            {"optimizer": optimizer(optim.Adam, weight_decay=0.1), "stated": {"rule": "adamw"}},
            "added to the gradient",
        ),
        "damped momentum": (
            {"optimizer": optimizer(handwritten(damped, momentum=0.9)), "stated": {"rule": "sgd"}},
            "damped",
        ),
        "state cleared": ({"after_epoch": lambda s: s.optimizer.state.clear()}, "step 5, "),
        "own Adam's state cleared": (
            {"after_epoch": lambda s: s.optimizer.state.clear(), "optimizer": optimizer(own_adam())},
            "lost its state",
        ),
        "count lost on resuming": ({"after_epoch": lose_count}, "counts this as step 1, and it is step 5"),
        "a new optimizer each epoch": (
            {"after_epoch": setting(optimizer=lambda s: optim.AdamW(s.model.parameters(), 0.01))},
            "a new optimizer takes over",
        ),
        "not the stated function": (
            {"stated": {"rule": lambda w, g, state, settings: (w - settings.rate * g, state)}},
            "off by",
        ),
    },
    "setup": {
        "no step": (in_order("zero_grad", "backward"), "optimizer.step() is missing"),
        "no backward": (in_order("zero_grad", "step"), "loss.backward() is missing"),
        "a head replaced too late": (
            {"prepare": new_head, "before_step": clip(), "stated": {"clip_norm": 0.1}},
            "2.weight: this parameter gets a gradient",
        ),
        "listed twice": (
            {"optimizer": lambda m: optim.Adam([*m.parameters(), m[2].bias])},
            "2.bias: this parameter is listed twice",
        ),
        "left in evaluation mode": (
            NOISY | {"after_epoch": lambda s: validate(s, back=False)},
            "model.train() is missing",
        ),
        "evaluated first, and left so": (
            NOISY | {"before_epoch": lambda s: validate(s, back=False)},
            "model.train() is missing",
        ),
        "sigmoid twice": (
            {
                "data": binary,
                "model": lambda: nn.Sequential(mlp(outputs=1), nn.Sigmoid()),
                "loss": F.binary_cross_entropy_with_logits,
            },
            "a sigmoid comes before",
        ),
        "softmax in the loop": (
            {"step": step_on(lambda s, x, y: F.cross_entropy(s.model(x).softmax(1), y))},
            "a softmax comes before",
        ),
        "nll_loss of raw scores": ({"loss": F.nll_loss}, "use log_softmax"),
        "log_softmax over the batch": (
            {"loss": lambda out, y: F.nll_loss(out.log_softmax(0), y)},
            "over the batch",
        ),
        "bfloat16 that never moves": (
            {
                "data": lambda: (torch.randn(24, 5).bfloat16(), torch.arange(24) % 3),
                "model": lambda: mlp().bfloat16(),
                "optimizer": optimizer(optim.SGD, 1e-7),
            },
            "bfloat16 rounds its updates away",
        ),
        "a rate of 0": ({"optimizer": optimizer(optim.SGD, 0.0)}, "the rate is 0"),
    },
    "order": {
        "with replacement": (rows(lambda: torch.randint(24, (24,))), "replacement"),
        "the same samples dropped": (
            rows(lambda: torch.arange(21)) | {"batch": 7},
            "3 of the 24 samples are dropped",
        ),
        "a whole batch dropped": (rows(lambda: torch.randperm(24)[:18]), "of the 24 samples not visited"),
        "the same batch": (rows(lambda: torch.arange(6).repeat(4)), "18 of the 24 samples"),
        "a loader restarted": (
            from_loader() | {"batches": lambda s: (next(iter(s.loader)) for _ in range(4))},
            "only its first batch",
        ),
        "workers that repeat each other": (
            from_loader(Stream, num_workers=2) | {"epochs": 1},
            "get_worker_info",
        ),
    },
    "rate": {
        "a scheduler stepped for each batch": (
            scheduled(lambda o: schedulers.StepLR(o, 2), "after_step", scheduler=...),
            "called 1 time after 0 epochs",
        ),
        "a scheduler never stepped": (
            scheduled(lambda o: schedulers.StepLR(o, 1), "never", scheduler=...),
            "called 0 times after 1 epoch",
        ),
        "a scheduler stepped first": (
            scheduled(lambda o: schedulers.ExponentialLR(o, 0.5), "before_epoch", schedule="0.01*0.5**m"),
            "one epoch ahead",
        ),
        "a warm-up for each epoch": (
            scheduled(
                lambda o: schedulers.LambdaLR(o, lambda m: (m + 1) / 8),
                "after_epoch",
                schedule="0.01*(m + 1)/8",
                per="step",
            ),
            "not advanced",
        ),
    },
}
