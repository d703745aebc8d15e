"""A property test as a user would write it without backproof.

Each case sends a new activation through sympy, then trains and measures a 2-3-1 network on 8 samples for
100 cycles in NumPy. It computes no bound, ladder or high-precision rerun.

    python benchmarks/plain_campaign.py [CASES]
"""

import sys

import numpy as np
import sympy
from baseline import eager_cycle, forward

t = sympy.Symbol("t")
SHAPES = [
    sympy.tanh,
    sympy.atan,
    sympy.sin,
    lambda x: 1 / (1 + sympy.exp(-x)),
    lambda x: sympy.log(1 + sympy.exp(x)),
]


def activation(random):
    def term():
        a, b, c = (sympy.Rational(int(k), 20) for k in random.integers(1, 30, 3))
        return a * SHAPES[random.integers(len(SHAPES))](b * t + c)

    g = term() + term() if random.integers(2) else term() * term()
    return sympy.lambdify(t, (g, g.diff(t)), "numpy", cse=True)


def check(random):
    g, X, y = activation(random), random.uniform(-2, 2, (8, 2)), random.uniform(-1, 1, 8)
    u, V = random.normal(size=3) * 0.3, random.normal(size=(3, 2)) * 0.3
    state = u, V, forward(np, g, X, y, u, V)
    for m in range(100):
        state, _ = eager_cycle(np, g, X, y, state, 0.002 / (1 + m / 10) ** 0.75, random.permutation(8))


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 1000):
        check(generator)
