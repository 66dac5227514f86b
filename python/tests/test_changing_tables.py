"""Tables that change, against plain tables of the entries in force."""

import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl
from pyarrow import flight
from test_serve import COMMAND, ROOT, Stream, serving

ROLES = {"weight": "w", "label": "offer", "group": "region"}


def changes_of(count, labels, times=12):
    rng = np.random.default_rng(count)
    return pa.table(
        {
            "region": rng.integers(0, 3, count),
            "offer": [f"o{number}" for number in rng.integers(0, labels, count)],
            "w": rng.random(count) * (rng.random(count) < 0.9),
            "price": np.arange(count),
            "since": rng.integers(0, times, count),
            "gone": rng.random(count) < 0.2,
        }
    )


def in_force(changes, time):
    rows = sorted((row for row in changes.to_pylist() if row["since"] <= time), key=lambda row: row["since"])
    latest = {(row["offer"], row["region"]): row for row in rows}
    entries = [row for _, row in sorted(latest.items()) if not row["gone"]]
    return pa.Table.from_pylist(entries, changes.schema).drop_columns(["since", "gone"])


@pytest.mark.parametrize(("count", "labels"), [(40, 4), (600, 30), (20_000, 2500)])
@pytest.mark.parametrize(
    "step",
    [
        {"op": "sample", "match": "region", "carry": "price", "logprob": "logprob"},
        {"op": "sample", "draws": 3, "temperature": 0.5, "entropy": "entropy"},
        {"op": "sample", "match": "region", "method": "gumbel", "top_k": 3},
        {"op": "score", "match": "region", "choice": "wanted"},
        {"op": "lookup", "match": ["region", "wanted"]},
    ],
)
@pytest.mark.filterwarnings("ignore:.*bad row")
def test_each_row_gets_what_a_plain_table_would_give(count, labels, step):
    changes = changes_of(count, labels)
    rng = np.random.default_rng(1)
    times = rng.integers(6, 28, 400) / 2
    wanted = [f"o{number}" for number in rng.integers(0, 4, 400)]
    rows = pa.table({"id": range(400), "region": rng.integers(0, 4, 400), "at": times, "wanted": wanted})
    start = sl.Pipeline(seed=1, key="id", on_error="null")
    (_, op), *settings = step.items()
    job = start.table("t", changes, time="since", deleted="gone", **ROLES)
    job = job.step(op, table="t", as_of="at", **dict(settings))
    found = job.run(rows).to_arrow()
    assert found.equals(job.run(rows, workers=3, batch_rows=7).to_arrow())
    for moment in range(3, 14):
        own = np.floor(times) == moment
        plain = start.table("t", in_force(changes, moment), **ROLES).step(op, table="t", **dict(settings))
        expected = plain.run(rows.filter(own)).to_arrow()
        assert (
            found.filter(own).drop_columns("error").to_pylist() == expected.drop_columns("error").to_pylist()
        )


def test_mistakes_are_named():
    job = sl.Pipeline().table("t", changes_of(40, 4), time="since", **ROLES)
    with pytest.raises(ValueError, match="needs `as_of`"):
        job.sample(table="t").run(1)
    with pytest.raises(ValueError, match="only `sample`, `score` and `lookup`"):
        job.cross(table="t").run(1)
    with pytest.raises(ValueError, match="no entries at that time"):
        job.sample(table="t", as_of="row - 1").run(1).to_arrow()


PIPELINE = """
seed = 1
key = "id"
[table.offers]
label = "offer"
weight = "w"
deleted = "gone"
{}
[[step]]
op = "sample"
table = "offers"
as_of = "offers_version"
"""
ASKED = pa.record_batch({"id": range(200)})


@pytest.fixture
def live(tmp_path):
    (tmp_path / "offers.csv").write_text("offer,w\ntea,1\ncake,1\n")
    (tmp_path / "live.toml").write_text(PIPELINE.format('path = "offers.csv"\nlive = true'))
    (tmp_path / "replay.toml").write_text(PIPELINE.format('path = "record/offers"\ntime = "version"'))
    return tmp_path / "live.toml", "--record", tmp_path / "record"


def put(server, columns, token=None, name="offers"):
    batch = pa.record_batch(columns)
    headers = [(b"authorization", b"Bearer " + token)] if token else []
    client = flight.connect(server.urls[-1])
    options = flight.FlightCallOptions(timeout=60, headers=headers)
    writer, acknowledgements = client.do_put(flight.FlightDescriptor.for_path(name), batch.schema, options)
    with writer:
        writer.write_batch(batch)
        version = acknowledgements.read()
    return int(version.to_pybytes())


def test_answers_survive_a_kill_and_are_replayed(live, tmp_path):
    answers = []
    with serving(*live) as server:
        stream = Stream(server, ASKED.schema)
        answers.append(stream.ask(ASKED))
        assert put(server, {"offer": ["jam", "tea"], "w": [0.5, 9.0]}) == 1
        for wrong, cause in [
            ({"offer": ["pie", "tea"], "w": [1, -1]}, "row 1.*not negative"),
            ({"offer": ["pie", None], "w": [1, 1]}, "`offer` is null"),
            ({"offer": ["pie"]}, "`w` is missing"),
            ({"offer": ["pie"], "w": [1], "wieght": [1]}, "wieght"),
        ]:
            with pytest.raises(pa.ArrowInvalid, match=cause):
                put(server, wrong)
        answers.append(stream.ask(ASKED))
        assert put(server, {"offer": ["tea"], "gone": [True]}) == 2
    with serving(*live) as server:
        answers.append(Stream(server, ASKED.schema).ask(ASKED))
        assert put(server, {"offer": ["tea"], "w": [1]}) == 3
    assert [set(answer["offers_version"].to_pylist()) for answer in answers] == [{0}, {1}, {2}]
    offered = [set(answer["sample"].to_pylist()) for answer in answers]
    assert offered == [{"tea", "cake"}, {"tea", "cake", "jam"}, {"cake", "jam"}]
    replay = sl.Pipeline.from_toml(tmp_path / "replay.toml")
    for answer in answers:
        replayed = replay.run(answer.select(["id", "offers_version"])).to_arrow()
        assert replayed["sample"].to_pylist() == answer["sample"].to_pylist()


def test_a_restart_goes_on_from_a_snapshot_and_does_without_an_unsound_one(live, tmp_path):
    record = tmp_path / "record/offers"
    offers = [f"o{number}" for number in range(50)]
    with serving(*live) as server:
        put(server, {"offer": offers * 3000, "w": np.arange(150_000.0) % 7})
        while not (record / ".snapshot").exists():
            assert server.poll() is None and put(server, {"offer": ["jam"], "w": [3.0]}) < 10_000
        put(server, {"offer": ["o3"], "gone": [True]})
        expected = Stream(server, ASKED.schema).ask(ASKED)

    def restarted():
        with serving(*live) as server:
            return Stream(server, ASKED.schema).ask(ASKED)

    first = record / "000000000001.arrow"
    changes = first.read_bytes()
    first.write_bytes(b"no restart reads this")
    assert restarted().equals(expected)
    first.write_bytes(changes)
    snapshot = (record / ".snapshot").read_bytes()
    (record / ".snapshot").write_bytes(snapshot[:-40])
    assert restarted().equals(expected)
    (record / ".snapshot").write_bytes(snapshot)
    for version in record.glob("*.arrow"):
        version.unlink()
    assert set(restarted()["sample"].to_pylist()) == {"tea", "cake"}
    assert not (record / ".snapshot").exists()


def test_many_changes_in_any_order():
    changes = changes_of(150_000, 30, times=5000)
    job = sl.Pipeline(seed=1).table("t", changes, time="since", deleted="gone", **ROLES)
    plain = sl.Pipeline(seed=1).table("t", in_force(changes, 2500), **ROLES)
    found = job.sample(table="t", as_of="2500", carry="price").run(100).to_arrow()
    assert found.equals(plain.sample(table="t", carry="price").run(100).to_arrow())
    negative = changes.set_column(2, "w", pa.array(np.where(np.arange(150_000) > 70_000, -1.0, 1.0)))
    job = sl.Pipeline().table("t", negative, time="since", **ROLES)
    with pytest.raises(ValueError, match="row 70001"):
        job.sample(table="t", as_of="1").run(1)


def test_changes_need_the_write_token_and_a_record(live):
    change = {"offer": ["jam"], "w": [1]}
    with serving(*live, token="reader", write_token="writer") as server:
        for token in [None, b"reader"]:
            with pytest.raises(flight.FlightError):
                put(server, change, token)
        assert put(server, change, b"writer") == 1
        with pytest.raises(flight.FlightUnauthenticatedError):
            Stream(server, ASKED.schema, [(b"authorization", b"Bearer writer")]).ask(ASKED)
        second = subprocess.run([COMMAND, "serve", *live], check=False, capture_output=True, text=True)
        assert "another server is recording" in second.stderr
    with serving(*live, token="reader") as server, pytest.raises(flight.FlightUnauthorizedError):
        put(server, change, b"reader")
    assert (
        "--record"
        in subprocess.run([COMMAND, "serve", live[0]], check=False, capture_output=True, text=True).stderr
    )


def test_metrics_and_readiness(live):
    with serving(*live, "--metrics", "127.0.0.1:0") as server:
        stream = Stream(server, ASKED.schema)
        stream.ask(ASKED)
        put(server, {"offer": ["jam"], "w": [1]})
        with pytest.raises(pa.ArrowKeyError):
            put(server, {"offer": ["jam"], "w": [1]}, name="other")
        text = urllib.request.urlopen(server.urls[0]).read().decode()
        for line in ["requests_total 1", 'errors_total{code="NotFound"} 1', "seconds_count 1", '"offers"} 1']:
            assert line in text
        assert re.search(r"open_streams [12]", text)
        ready = server.urls[0].replace("metrics", "readyz")
        assert urllib.request.urlopen(ready).status == 200
        server.terminate()
        with pytest.raises(urllib.error.HTTPError, match="503"):
            for _ in range(1000):
                stream.ask(ASKED)
                urllib.request.urlopen(ready)
        assert urllib.request.urlopen(ready.replace("readyz", "healthz")).status == 200


def test_sighup_reads_tables_again_and_keeps_a_good_one(tmp_path):
    table = tmp_path / "offers.csv"
    table.write_text("offer,w\ntea,1\n")
    text = PIPELINE.format('path = "offers.csv"').replace('deleted = "gone"', "").replace("as_of", "#")
    (tmp_path / "job.toml").write_text(text + '[[step]]\nop = "cumsum"\ninput = "id"')
    one = ASKED.slice(1, 1)
    with serving(tmp_path / "job.toml") as server:
        stream = Stream(server, one.schema)
        assert stream.ask(one)["sample"].to_pylist() == ["tea"]
        table.write_text("offer,w\njam,-1\n")
        server.send_signal(signal.SIGHUP)
        assert "old table `offers` stays" in server.stderr.readline()
        assert stream.ask(one)["sample"].to_pylist() == ["tea"]
        table.write_text("offer,w\njam,1\n")
        server.send_signal(signal.SIGHUP)
        for asked in range(3, 3000):
            answer = stream.ask(one).to_pylist()[0]
            assert answer["cumsum"] == asked
            if answer["sample"] == "jam":
                return
            time.sleep(0.01)
        pytest.fail("the table was not read again")


def test_the_bandit_learns_and_is_replayed(tmp_path):
    path = f"{COMMAND.parent}:{os.environ['PATH']}"
    script = ROOT / "examples/bandit/bandit.py"
    text = subprocess.check_output([sys.executable, script], env=os.environ | {"PATH": path}, text=True)
    assert "0 of 20000 answers differ" in text
    assert abs(float(text.split()[-1]) - (0.05 + 0.1 + 0.3) / 3) < 0.03
