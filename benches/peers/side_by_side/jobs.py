"""The travel and catastrophe examples at full size, from CSV files to results."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
import polars as pl
from numpy.typing import NDArray

from .harness import THREADS, WORK, Call, Result, command_call, compare, workload

EXAMPLES = Path(__file__).parents[3] / "examples"
MODES = ["walk", "bike", "bus", "car"]
PEOPLE, REPLICATIONS, ZONES = 100_000, 200, 20
YEARS, EVENTS = 1_000_000, 10_000
RNG = np.random.default_rng(1)


def example(name: str) -> Call:
    """A call that runs an example on the files in the work directory."""
    pipeline = shutil.copy(EXAMPLES / name, WORK)
    return command_call("run", pipeline, "--workers", THREADS, "-o", WORK / "result.csv")


def numpy_modes() -> object:
    """The logsums are worked out once, and both cases share their noise."""
    base = pl.read_csv(WORK / "people.csv").select(MODES).fill_null(-np.inf).to_numpy(order="c")
    better = base + [0, 0, 0.5, 0]
    gain = np.log(np.exp(better).sum(1)) - np.log(np.exp(base).sum(1))
    trips, gains = np.zeros(16), np.zeros(16)
    for _ in range(REPLICATIONS):
        noise = np.log(RNG.standard_exponential(base.shape))
        move = (base - noise).argmax(1) * 4 + (better - noise).argmax(1)
        trips += np.bincount(move, minlength=16)
        gains += np.bincount(move, gain, 16)
    return trips, gains / np.maximum(trips, 1)


def numpy_destinations() -> object:
    """One running sum serves all people and all replications."""
    rows = pl.read_csv(WORK / "zones.csv")
    zone, person = rows["zone"].to_numpy(), rows["person"].to_numpy()
    starts = np.flatnonzero(np.diff(person, prepend=-1))
    weights = np.exp(rows["utility"].to_numpy())
    cdf, totals = weights.cumsum(), np.add.reduceat(weights, starts)
    before, access = cdf[starts] - weights[starts], np.log(totals)
    trips, sums = np.zeros(ZONES), np.zeros(ZONES)
    for _ in range(REPLICATIONS):
        chosen = zone[np.searchsorted(cdf[:-1], before + RNG.random(len(starts)) * totals)]
        trips += np.bincount(chosen, minlength=ZONES)
        sums += np.bincount(chosen, access, ZONES)
    return trips, sums / trips


@workload
def travel() -> Iterator[Result]:
    """200 draws of 100,000 people's modes, and of 10,000 people's 20 destinations."""
    utilities = {mode: RNG.normal(size=PEOPLE).round(3) for mode in MODES}
    people = pl.DataFrame({"person": np.arange(PEOPLE)} | utilities)
    people.with_columns(pl.when(pl.col("person") % 4 > 0).then("car")).write_csv(WORK / "people.csv")
    ours = example("travel/modes.toml")
    yield compare("travel modes, per trip", PEOPLE * REPLICATIONS, 0, ours, {"NumPy": numpy_modes})
    row = np.arange(PEOPLE // 10 * ZONES)
    zones = {"person": row // ZONES, "zone": row % ZONES, "utility": RNG.normal(size=len(row)).round(3)}
    pl.DataFrame(zones).write_csv(WORK / "zones.csv")
    ours, trips = example("travel/destinations.toml"), PEOPLE // 10 * REPLICATIONS
    yield compare("travel destinations, per trip", trips, 0, ours, {"NumPy": numpy_destinations})


@numba.njit(fastmath=True)
def yearly_losses(rng: np.random.Generator, events: NDArray[np.float64]) -> NDArray[np.float64]:
    """One event at a time."""
    cdf = events[0].cumsum()
    loss = np.zeros(YEARS)
    for year in range(YEARS):
        for _ in range(rng.poisson(cdf[-1])):
            event = np.searchsorted(cdf, rng.random() * cdf[-1])
            loss[year] += np.exp(events[1, event] + events[2, event] * rng.standard_normal())
    return loss


def numba_losses() -> object:
    """The example's results, from its file."""
    loss = yearly_losses(RNG, pl.read_csv(WORK / "events.csv").select("rate", "mu", "sigma").to_numpy().T)

    reserve, quantile = (320 - loss).cumsum(), np.quantile(loss, 0.995)
    drawdown = np.maximum.accumulate(reserve.clip(0)) - reserve
    return loss.mean(), quantile, loss[loss >= quantile].mean(), drawdown.max()


@workload
def catastrophe() -> Iterator[Result]:
    """A million years with ten events each, from a table of 10,000."""
    rate = RNG.lognormal(size=EVENTS)
    events = {"event": np.arange(EVENTS), "rate": 10 * rate / rate.sum()}
    pl.DataFrame(events | {"mu": RNG.normal(2, 1, EVENTS), "sigma": RNG.uniform(0.5, 1, EVENTS)}).write_csv(
        WORK / "events.csv"
    )
    ours = example("catastrophe/losses.toml")
    yield compare("catastrophe losses, per year", YEARS, 4, ours, {"Numba": numba_losses})
