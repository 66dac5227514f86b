"""A bandit that serves picks and learns, and is then replayed and judged offline. Needs `sortilege` on the path."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import sortilege as sl
from pyarrow import flight

HERE = Path(__file__).parent
CLICK_RATES = {"cake": 0.05, "jam": 0.1, "tea": 0.3}


def learn(url: str) -> pa.Table:
    """Asks for picks, sees the clicks and sends new weights. Returns the log of all answers."""
    client = flight.connect(url)
    visits, answers = client.do_exchange(flight.FlightDescriptor.for_path("picks"))
    visits.begin(pa.schema({"visit": pa.int64()}))
    weights = pa.schema({"offer": pa.string(), "weight": pa.float64()})
    changes, versions = client.do_put(flight.FlightDescriptor.for_path("offers"), weights)
    visitors = np.random.default_rng(1)
    log = []
    for first in range(0, 20_000, 500):
        visits.write_batch(pa.record_batch({"visit": range(first, first + 500)}))
        picks = answers.read_chunk().data
        clicks = visitors.random(500) < [CLICK_RATES[offer] for offer in picks["offer"].to_pylist()]
        log.append(picks.append_column("click", pa.array(clicks)))
        rates = sl.Pipeline().aggregate(by="offer", columns={"weight": "exp(20 * mean(click))"})
        changes.write_table(rates.run(pa.Table.from_batches(log)).to_arrow().cast(weights))
        versions.read()
    return pa.Table.from_batches(log).drop_columns("error")


def judge(log: pa.Table, record: Path) -> None:
    """Replays the log, and works out what another policy would have earned on it."""
    job = sl.Pipeline(seed=1, key="visit")
    job = job.table("offers", record / "offers", label="offer", weight="weight", time="version")
    job = job.sample(table="offers", as_of="offers_version", epsilon=0.2, stream="offer", output="again")
    job = job.score(table="offers", as_of="offers_version", epsilon=1, choice="offer", output="other")
    totals = {
        "differ": "count() filter (where again <> offer)",
        "served": "mean(click)",
        "uniform": "mean(if(click, exp(other - logprob), 0))",
    }
    result = job.aggregate(columns=totals).run(log).to_arrow().to_pylist()[0]
    print(f"{result['differ']} of {len(log)} answers differ in the replay")
    print(
        f"Clicks a visit: {result['served']:.3f}, where picking at random would get {result['uniform']:.3f}"
    )


def main() -> None:
    """Serves for as long as it learns."""
    with tempfile.TemporaryDirectory() as record:
        call = ["sortilege", "serve", str(HERE / "serve.toml"), "--listen=127.0.0.1:0", f"--record={record}"]
        with subprocess.Popen(call, stderr=subprocess.PIPE, text=True) as server:
            try:
                log = learn(next(iter(server.stderr or [])).split()[-1])
            finally:
                server.kill()
        judge(log, Path(record))


if __name__ == "__main__":
    main()
