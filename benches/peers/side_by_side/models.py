"""Whole models, beside the loops that a Numba user would write."""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import sortilege as sl
from numpy.typing import NDArray

from .distributions import mkl_state
from .harness import Call, Result, compare, workload

Floats = NDArray[np.float64]
RNG = np.random.default_rng(1)
compiled: Any = numba.njit(fastmath=True)


def running(job: sl.Pipeline, data: object) -> Call:
    """A call that runs the job on one worker, as the loops run on one core."""
    return lambda: pa.table(job.run(data, workers=1))


@compiled
def cohort_loop(rng: np.random.Generator, cdf: Floats, people: int, years: int) -> float:
    """The mean discounted cost."""
    discounts = 1.03 ** -np.arange(years).astype(np.float64)
    total = 0.0
    for _ in range(people):
        health = 0
        for year in range(years):
            total += (4000.0 if health == 1 else 500.0) * discounts[year]
            u = rng.random()
            moved = 0
            while cdf[health, moved] <= u:
                moved += 1
            health = moved
            if health == 3:
                break
    return total / people


@workload
def cohort() -> Iterator[Result]:
    """Four states over 30 years, of which the last ends a life."""
    people, years = 1_000_000, 30
    chances = np.array([[0.87, 0.1, 0.02, 0.01], [0.3, 0.55, 0.12, 0.03], [0.05, 0.15, 0.72, 0.08]])
    names = np.array(["well", "sick", "frail", "dead"])
    moves = pa.table({"from": names[:3].repeat(4), "to": np.tile(names, 3), "p": chances.ravel()})
    job = sl.Pipeline(seed=1).table("moves", moves, group="from", label="to", weight="p")
    job = job.repeat(
        sl.Pipeline().sample(table="moves", match="health", output="moved"),
        times=years,
        index="year",
        state={"health": "'well'", "cost": "0.0"},
        next={"health": "moved", "cost": "cost + if(health = 'sick', 4000, 500) / 1.03 ** year"},
        until="health = 'dead'",
    ).aggregate(columns={"cost": "mean(cost)"})
    cdf = chances.cumsum(1)
    cdf[:, -1] = 1
    peers = {"Numba": lambda: cohort_loop(RNG, cdf, people, years)}
    yield compare("Markov cohort, per person and year", people * years, 1.5, running(job, people), peers)


@compiled
def paths_loop(rng: np.random.Generator, paths: int, steps: int) -> float:
    """The mean of the highest price."""
    total = 0.0
    for _ in range(paths):
        level = peak = 0.0
        for _ in range(steps):
            level += 0.0001 + 0.0126 * rng.standard_normal()
            peak = max(peak, level)
        total += np.exp(peak)
    return total / paths


def paths_in_tiles(state: Any, paths: int, steps: int) -> float:
    """The same from MKL's normals, in tiles that fit the cache."""
    total = 0.0
    for _ in range(paths // 10_000):
        level, peak = np.zeros((2, 10_000))
        for _ in range(steps):
            level += state.normal(0.0001, 0.0126, 10_000, method="ICDF")
            np.maximum(peak, level, out=peak)
        total += np.exp(peak).sum()
    return total / paths


@workload
def paths() -> Iterator[Result]:
    """252 steps, with a running maximum."""
    count, steps = 100_000, 252
    job = sl.Pipeline(seed=1).repeat(
        sl.Pipeline().random(distribution="normal", mean=0.0001, sd=0.0126, output="move"),
        times=steps,
        state={"level": "0.0", "peak": "0.0"},
        next={"level": "level + move", "peak": "greatest(peak, level + move)"},
    )
    peers: dict[str, Call] = {"Numba": lambda: paths_loop(RNG, count, steps)}
    if state := mkl_state():
        peers["NumPy with MKL"] = lambda: paths_in_tiles(state, count, steps)
    ours = running(job.aggregate(columns={"peak": "mean(exp(peak))"}), count)
    yield compare("price paths, per step", count * steps, 1, ours, peers)


@compiled
def destinations_loop(rng: np.random.Generator, homes: Floats, zones: Floats) -> NDArray[np.int64]:
    """The zone that each person chooses."""
    chosen = np.empty(homes.shape[1], np.int64)
    attraction = np.log(zones[2])
    weights = np.empty(len(attraction))
    for person in range(len(chosen)):
        for zone in range(len(weights)):
            east = zones[0, zone] - homes[0, person]
            north = zones[1, zone] - homes[1, person]
            weights[zone] = np.exp(attraction[zone] - 0.3 * np.sqrt(east * east + north * north))
        cdf = weights.cumsum()
        chosen[person] = np.searchsorted(cdf, rng.random() * cdf[-1])
    return chosen


@workload
def destinations() -> Iterator[Result]:
    """20,000 people by 1,000 zones."""
    homes = RNG.uniform(0, 30, (2, 20_000))
    zones = RNG.uniform(1, 30, (3, 1000))
    utility = "ln(zones.size) - 0.3 * sqrt((zones.x - x) ** 2 + (zones.y - y) ** 2)"
    job = sl.Pipeline(seed=1).table("zones", pa.table(list(zones), ["x", "y", "size"]))
    job = job.derive(columns={"utility": utility}).sample(logits="utility").columns("sample")
    ours = running(job, pa.table(list(homes), ["x", "y"]))
    peers = {"Numba": lambda: destinations_loop(RNG, homes, zones)}
    yield compare("destination choice, per person and zone", 20_000_000, 1.5, ours, peers)


@compiled
def epidemic_loop(rng: np.random.Generator, town: NDArray[np.int64], days: int) -> float:
    """The share who have been infected."""
    status = (np.arange(len(town)) < 1000).astype(np.int8)
    sizes = np.bincount(town)
    for _ in range(days):
        infectious = np.zeros(len(sizes))
        for person in range(len(town)):
            infectious[town[person]] += status[person] == 1
        risk = 1 - np.exp(-0.5 * infectious / sizes)
        for person in range(len(town)):
            if status[person] < 2:
                status[person] += rng.random() < (0.2 if status[person] else risk[town[person]])
    return float((status > 0).mean())


@workload
def epidemic() -> Iterator[Result]:
    """A million agents in 100 towns, for 60 days."""
    town = RNG.integers(0, 100, 1_000_000)
    days = 60
    day = sl.Pipeline().totals(by="town", columns={"risk": "1 - exp(-0.5 * mean(status = 1))"})
    job = sl.Pipeline(seed=1).repeat(
        day.random(distribution="bernoulli", p="if(status = 1, 0.2, risk)", output="moves"),
        times=days,
        state={"status": "if(person < 1000, 1, 0)"},
        next={"status": "least(status + moves, 2)"},
    )
    people = pa.table({"person": np.arange(len(town)), "town": town})
    ours = running(job.aggregate(columns={"infected": "mean(status > 0)"}), people)
    peers = {"Numba": lambda: epidemic_loop(RNG, town, days)}
    yield compare("epidemic, per agent and day", len(town) * days, 1, ours, peers)


@compiled
def queue_loop(rng: np.random.Generator, rate: float, end: float) -> float:
    """The mean wait."""
    arrival = free = waited = 0.0
    count = 0
    while arrival < end:
        arrival += rng.standard_exponential() / rate
        start = max(free, arrival)
        waited += start - arrival
        free = start + rng.standard_exponential()
        count += 1
    return waited / count


@workload
def queue() -> Iterator[Result]:
    """Eight million requests at one desk."""
    job = sl.Pipeline(seed=1).events(rate=0.8, end=1e7, order="time", output="arrival")
    job = job.random(distribution="exponential", output="service")
    job = job.scan(state={"free": "0.0"}, next={"free": "greatest(free, arrival) + service"})
    ours = running(job.aggregate(columns={"wait": "mean(free - service - arrival)"}), 1)
    yield compare("queue, per request", 8_000_000, 0.5, ours, {"Numba": lambda: queue_loop(RNG, 0.8, 1e7)})
