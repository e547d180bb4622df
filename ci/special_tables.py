"""Derives the series of the special functions: python ci/special_tables.py > gputensor/_ops/special_tables.py"""

import textwrap

import mpmath as mp

mp.mp.dps = 40
NODES = 64


def near(t):
    return mp.sqrt(8 * (t + 1))


def regular_y(order, x):
    """Y without its logarithm and its pole."""
    return mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)


def envelope(order, t):
    """P + iQ, for which J + iY = sqrt(2 / (pi x)) (P + iQ) exp(i phase). Q is multiplied by x."""
    x = mp.sqrt(32 / (t + 1))
    both = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * order + 1) * mp.pi / 4 - x)
    return both.real, both.imag * x


def scaled_i(order, t):
    x = 16 / (t + 1)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def scaled_k(order, t):
    x = 2 / (t + 1)
    return mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x)


def scaled_erfc(t):
    x = 4 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x)


def central_erfinv(t):
    y = mp.sqrt(-mp.expm1(-3 * (t + 1)))
    return mp.erfinv(y) / y


def outer_erfinv(t):
    w = 6 * mp.exp(2.5 * (t + 1))
    logarithm = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))  # of 1 - y
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - logarithm, mp.sqrt(w)) / mp.sqrt(w)


# Each is a function of t in [-1, 1]. A pair is for the orders 0 and 1.
PAIRS = {
    "J": ("J(x) / x**order, at t = x**2 / 8 - 1", lambda n, t: mp.besselj(n, near(t)) / near(t) ** n),
    "Y": ("The regular part of Y(x), over x**order, likewise", lambda n, t: regular_y(n, near(t)) / near(t) ** n),
    "P": ("Hankel's P(x), at t = 32 / x**2 - 1", lambda n, t: envelope(n, t)[0]),
    "Q": ("x Q(x), likewise", lambda n, t: envelope(n, t)[1]),
    "SCALED_I": ("sqrt(x) exp(-x) I(x), at t = 16 / x - 1", scaled_i),
    "SCALED_K": ("sqrt(x) exp(x) K(x), at t = 2 / x - 1", scaled_k),
}
SINGLES = {
    "ERFCX": ("(x + 1/2) erfcx(x), at t = (x - 4) / (x + 4)", scaled_erfc),
    "CENTRAL_ERFINV": ("erfinv(y) / y, at t = w / 3 - 1, where w = -log(1 - y**2)", central_erfinv),
    "OUTER_ERFINV": ("erfinv(y) / sqrt(w), at t = log(w / 6) / 2.5 - 1", outer_erfinv),
}


def series(function, indent):
    angles = [mp.pi * (k + 0.5) / NODES for k in range(NODES)]
    values = [function(mp.cos(angle)) for angle in angles]
    terms = [mp.fdot(values, [mp.cos(n * x) for x in angles]) * (2 if n else 1) / NODES for n in range(NODES)]
    while abs(terms[-1]) < 1e-17 * abs(terms[0]):
        terms.pop()
    assert len(terms) < NODES - 8, "the series has not converged"
    text = " ".join(f"{float(term)!r}," for term in terms)
    return textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    print('"""Coefficients of Chebyshev series, from the constant up. `ci/special_tables.py` writes this file."""\n')
    print("# fmt: off")
    for name, (meaning, function) in PAIRS.items():
        orders = "".join(f"    (\n{series(lambda t, n=n, f=function: f(n, t), ' ' * 8)}\n    ),\n" for n in (0, 1))
        print(f"# {meaning}\n{name} = (\n{orders})")
    for name, (meaning, function) in SINGLES.items():
        print(f"# {meaning}\n{name} = (\n{series(function, ' ' * 4)}\n)")
    print("# fmt: on")
