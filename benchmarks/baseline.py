"""One cycle of online training with the lemmas' observed sides, written to suit each array library.

It computes no bound and no allowance, and checks nothing.
"""


def forward(xp, g, X, y, u, V):
    G, dG = g(X @ V.T)
    residual = G @ u - y
    back = residual[:, None] * u * dG
    return G, residual, back, residual @ residual / 2, xp.sum((residual @ G) ** 2) + xp.sum((back.T @ X) ** 2)


def scanned_cycle(xp, scan, g, X, y, state, rate, order):
    """The new state, and the largest ‖d‖, ‖h‖, ‖R‖, ‖r‖, ‖w‖, ‖G‖ and ‖ψ‖, with δ."""
    u0, V0, (G0, residual0, back0, error0, square0) = state

    def step(carry, row):
        (u, V, peaks), (x, target, G_start, residual_start, back_start) = carry, row
        G, dG = g(V @ x)
        residual = G @ u - target
        new_u, new_V = u - rate * residual * G, V - (rate * residual * u * dG)[:, None] * x
        squares = [
            xp.sum((new_u - u0) ** 2),
            xp.max(xp.sum((new_V - V0) ** 2, 1)),
            xp.sum((new_u - u + rate * residual_start * G_start) ** 2),
            xp.max(xp.sum((new_V - V + (rate * back_start)[:, None] * x) ** 2, 1)),
            xp.sum(new_u**2) + xp.sum(new_V**2),
        ]
        return (new_u, new_V, xp.maximum(peaks, xp.stack(squares))), None

    rows = [part[order] for part in (X, y, G0, residual0, back0)]
    (u, V, peaks), _ = scan(step, (u0, V0, xp.zeros(5, dtype=X.dtype)), rows)
    after = forward(xp, g, X, y, u, V)
    largest = [xp.max(xp.sum(part**2, 1)) for part in (after[0], after[0] - G0)]
    return (u, V, after), (xp.sqrt(peaks), xp.sqrt(xp.stack(largest)), after[3] - error0 + rate * square0)


def eager_cycle(xp, g, X, y, state, rate, order):
    """The same for NumPy and PyTorch, where each call costs: keep the path, and measure it all at once."""
    u, V, (G0, residual0, back0, error0, square0) = state
    every_u, every_V = [u], [V]
    for x, target in zip(X[order], y[order], strict=True):
        G, dG = g(V @ x)
        push = rate * (G @ u - target)
        u, V = u - push * G, V - (push * u * dG)[:, None] * x
        every_u.append(u)
        every_V.append(V)
    us, Vs, after = xp.stack(every_u), xp.stack(every_V), forward(xp, g, X, y, u, V)
    R = us[1:] - us[:-1] + rate * (residual0[:, None] * G0)[order]
    r = Vs[1:] - Vs[:-1] + rate * back0[order][:, :, None] * X[order][:, None]
    parts = us - us[0], Vs - Vs[0], R, r, after[0], after[0] - G0
    squares = [(part**2).sum(-1).max() for part in parts] + [((us**2).sum(1) + (Vs**2).sum((1, 2))).max()]
    return (u, V, after), ([square**0.5 for square in squares], after[3] - error0 + rate * square0)
