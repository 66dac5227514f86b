"""Writes quantiles.json: quantiles by bisection on distribution functions of many digits. Needs mpmath."""

import json
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
UNIFORMS = [1e-300, 1e-40, 2**-54, 1e-9, 0.003, 0.07, 0.3, 0.5 + 1e-9, 0.81, 0.93, 1 - 1e-7, 1 - 2**-53]


def outer_integral(log_density, z, mode, spread):
    """Both tails of a density with one mode, from the integral of the tail that lies beyond z."""
    sign = -1 if z < mode else 1
    step = min(spread, 1 / abs(mp.diff(log_density, z)))
    top = log_density(z)
    ends = [0, 1, 3, 9, 30, 150]
    tail = mp.quad(lambda t: mp.exp(log_density(z + sign * step * t) - top), ends, method="gauss-legendre")
    tail *= step * mp.exp(top)
    return (tail, 1 - tail)[::-sign]


def beta_tails(a, b, z):
    """At the log-odds z."""
    a, b = mp.mpf(a), mp.mpf(b)
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)

    def log_density(z):
        return -a * mp.log1p(mp.exp(-z)) - b * mp.log1p(mp.exp(z)) - log_beta

    if min(a, b) > 200:
        return outer_integral(log_density, z, mp.log(a / b), mp.sqrt(1 / a + 1 / b))
    if a > b:
        return beta_tails(b, a, -z)[::-1]
    x = 1 / (1 + mp.exp(-z))
    if z > 0 and b < 200:
        above = mp.betainc(b, a, 0, 1 / (1 + mp.exp(z)), regularized=True)
        return 1 - above, above
    if b * x > 3000:
        return mp.mpf(1), mp.mpf(0)
    with mp.workdps(400):
        log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
        x = 1 / (1 + mp.exp(-z))
        below = mp.exp(log_density(z)) / a * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        return below, 1 - below


def gamma_tails(a, x):
    a = mp.mpf(a)
    if a > 200:
        return outer_integral(lambda z: a * z - mp.exp(z) - mp.loggamma(a), mp.log(x), mp.log(a), a**-0.5)
    if x > 3000:
        return mp.mpf(1), mp.mpf(0)
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)


def normal_tails(x):
    x = max(min(x, 99), -99)
    return mp.ncdf(x), mp.ncdf(-x)


def student_tails(df, x):
    outer = beta_tails(df / 2, 0.5, mp.log(df / x**2))[0] / 2
    return (outer, 1 - outer) if x < 0 else (1 - outer, outer)


def hazard(total):
    total = min(total, 10**6)
    return -mp.expm1(-total), mp.exp(-total)


def log_odds(x):
    return mp.log(x / (1 - mp.mpf(x)))


def quantile(tails, below, above, kind):
    """The least value whose tails reach these. Reals are searched by their logarithms."""

    def reaches(x):
        found = tails(x)
        return found[0] >= below if below < above else found[1] <= above

    if kind == "whole":
        low, high = -1, 2**62
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if reaches(middle) else (middle, high)
        return high
    sign = -1 if kind == "real" and reaches(mp.mpf("1e-400")) else 1
    low, high = mp.mpf(-760), mp.mpf(720)
    for _ in range(56):
        middle = (low + high) / 2
        low, high = (low, middle) if reaches(sign * mp.exp(middle)) == (sign > 0) else (middle, high)
    return sign * mp.exp(low)


def cases():
    yield "'normal'", normal_tails, "real"
    yield "'lognormal', mu = 1, sigma = 3", lambda x: normal_tails((mp.log(x) - 1) / 3), "positive"
    yield "'exponential', rate = 4", lambda x: hazard(4 * x), "positive"
    yield "'pareto', minimum = 2, alpha = 0.1", lambda x: hazard(0.1 * mp.log(max(x / 2, 1))), "positive"
    yield "'weibull', shape = 1.5, scale = 3", lambda x: hazard((x / 3) ** 1.5), "positive"
    falling = "'triangular', low = 0, mode = 0, high = 2"
    yield falling, lambda x: (x - x * x / 4, (1 - x / 2) ** 2) if x < 2 else (1, 0), "positive"
    for p in (1e-9, 0.35):
        yield f"'geometric', p = {p}", lambda k, p=p: hazard(-k * mp.log1p(-p)), "whole"
    for a in (1e-15, 1e-3, 0.5, 1, 7.5, 150, 2000, 1e15):
        yield f"'gamma', shape = {a}", lambda x, a=a: gamma_tails(a, x), "positive"
    for a, b in [
        (0.5, 0.5),
        (2, 5),
        (1e-3, 40),
        (30, 0.01),
        (0.2, 1e15),
        (800, 900),
        (5000, 1e9),
        (1e15, 1e14),
    ]:
        yield (
            f"'beta', a = {a}, b = {b}",
            lambda x, a=a, b=b: beta_tails(a, b, log_odds(x)) if x < 1 else (1, 0),
            "positive",
        )
    for df in (0.05, 1, 4.5, 300, 1e12):
        yield f"'student_t', df = {df}", lambda x, df=df: student_tails(df, x), "real"
    for n, p in [(1, 0.4), (41, 0.9), (100, 0.3), (10**6, 1e-5), (10**5, 0.6), (10**12, 0.25)]:
        yield (
            f"'binomial', n = {n}, p = {p}",
            lambda k, n=n, p=p: beta_tails(k + 1, n - k, log_odds(p))[::-1] if k < n else (1, 0),
            "whole",
        )
    for n, p in [(0.1, 0.01), (5, 0.4), (10**4, 1e-3)]:
        yield (
            f"'negative_binomial', n = {n}, p = {p}",
            lambda k, n=n, p=p: beta_tails(n, k + 1, log_odds(p)),
            "whole",
        )


def truncated_cases():
    """With the tails just below the lower bound and at the upper one."""
    end = (1, 0)
    yield "'normal', lower = 8", normal_tails, "real", normal_tails(8), end
    yield "'normal', upper = -30", normal_tails, "real", (0, 1), normal_tails(-30)
    yield "'normal', lower = 0.1, upper = 2", normal_tails, "real", normal_tails(0.1), normal_tails(2)
    gamma = "'gamma', shape = 2, lower = 200"
    yield gamma, lambda x: gamma_tails(2, x), "positive", gamma_tails(2, 200), end

    def binomial(k):
        return beta_tails(k + 1, 100 - k, log_odds(0.3))[::-1] if k < 100 else end

    yield (
        "'binomial', n = 100, p = 0.3, lower = 70, upper = 75",
        binomial,
        "whole",
        binomial(69),
        binomial(75),
    )


def record(settings, tails, kind, start=(0, 1), end=(1, 0)):
    mass = end[0] - start[0] if start[0] < 0.5 else start[1] - end[1]
    uniforms = UNIFORMS if mass == 1 else UNIFORMS[2:]
    found = [quantile(tails, start[0] + u * mass, end[1] + (1 - mp.mpf(u)) * mass, kind) for u in uniforms]
    quantiles = [str(float(value)) for value in found]
    return {"settings": f"distribution = {settings}", "uniforms": uniforms, "quantiles": quantiles}


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(record(*case)) for case in [*cases(), *truncated_cases()])
    Path(__file__).with_name("quantiles.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')
