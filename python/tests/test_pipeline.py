import itertools
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import sortilege as sl

RUNNING = sl.Pipeline(seed=1).cumsum(input="x", by=["user"])
DATA = pa.table({"user": ["a", "b", "a"], "x": [1, 5, 2]})


def test_pyarrow_polars_and_duckdb_write_and_read_streams():
    for source in (
        lambda: DATA,
        lambda: pl.DataFrame(DATA),
        lambda: duckdb.connect().from_arrow(DATA).to_arrow_table(),
    ):
        assert pa.table(RUNNING.run(source()))["cumsum"].to_pylist() == [1, 5, 3]
        assert pl.DataFrame(RUNNING.run(source()))["cumsum"].to_list() == [1, 5, 3]
        stream = RUNNING.run(source())
        assert duckdb.sql("select sum(cumsum) from stream").fetchall() == [(9,)]
        with pytest.raises(Exception, match="has been read"):
            pa.table(stream)


def test_an_endless_source_is_pulled_only_as_far_as_needed():
    pulled = itertools.count()
    batches = (DATA.to_batches()[0] for _ in pulled)
    reader = pa.RecordBatchReader.from_stream(
        RUNNING.run(pa.RecordBatchReader.from_batches(DATA.schema, batches), workers=2)
    )
    assert next(pulled) == 0
    assert [reader.read_next_batch()["cumsum"][0].as_py() for _ in range(2)] == [1, 4]
    time.sleep(0.3)
    assert next(pulled) < 200


def test_a_prepared_pipeline_carries_scans_on_and_closes_groups():
    prepared = RUNNING.aggregate(by="user", columns={"last": "max(cumsum)"}).prepare(DATA.schema)
    assert [prepared.process(DATA)["last"].to_pylist() for _ in range(2)] == [[3, 5], [6, 10]]


def test_a_prepared_pipeline_counts_the_bad_rows_that_it_leaves_out():
    windows = sl.Pipeline(on_error="null").aggregate(
        window={"time": "x", "size": 4}, columns={"n": "count()"}
    )
    prepared = windows.prepare(DATA.schema)
    assert prepared.process(DATA)["n"].to_pylist() == [1, 1]
    assert prepared.bad_rows == 1


def test_tables_files_and_errors(tmp_path):
    pipeline = (
        sl.Pipeline(seed=1)
        .table("t", DATA.slice(1, 1), weight="x", label="user")
        .sample(table="t")
        .columns("sample")
    )
    assert pipeline.write(tmp_path / "out.csv", 2) == (1, 2, [2], 0)
    assert pa.table(sl.Pipeline().run(tmp_path / "out.csv")).to_pydict() == {"sample": ["b", "b"]}
    with pytest.raises(ValueError, match="exists already"):
        pipeline.write(tmp_path / "out.csv", 2)
    with pytest.raises(ValueError, match="row 0 of the input: `rate` is -1.0"):
        pa.table(sl.Pipeline().poisson(rate="x").run(pa.table({"x": [-1]})))
    assert "top_p" in sl.Pipeline.sample.__doc__


@pytest.mark.parametrize("run", ["pa.table(job.run(10**15))", "job.write('out.csv', 10**15)"])
def test_ctrl_c_ends_a_run(tmp_path, run):
    script = f"""
import pyarrow as pa, sortilege as sl
job = sl.Pipeline().filter(where="false")
try:
    print(flush=True)
    {run}
finally:
    print("ended")
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("page", "name"), [("README.md", "tokens"), ("docs/embedding.md", "result")])
def test_the_examples_in_the_manual_run(tmp_path, page, name):
    text = (Path(__file__).parents[2] / page).read_text()
    (tmp_path / "example.py").write_text(text.split("```python")[1].split("```")[0])
    assert len(runpy.run_path(str(tmp_path / "example.py"))[name]) > 0


def test_a_checkpointed_write_keeps_its_seed(tmp_path):
    def write():
        return (
            sl.Pipeline()
            .uniform()
            .write(f"{tmp_path}/out/", 9, checkpoint=tmp_path / "saved", checkpoint_every=0.5)
        )

    first = write()
    assert write() == first
    assert pl.read_parquet(tmp_path / "out/*.parquet")["uniform"].to_list() == list(
        sl.uniform(9, seed=first.seed)
    )


def test_a_requested_type_that_cannot_hold_the_values_is_an_error():
    def read(job, kind):
        stream = job.columns("y").run(3)
        return pa.RecordBatchReader.from_stream(stream, schema=pa.schema([("y", kind)])).read_all()

    counts = sl.Pipeline(1).poisson(rate=1000, output="y")
    assert read(counts, pa.int16())["y"].type == pa.int16()
    for job in (counts, sl.Pipeline(1).uniform(output="y")):
        with pytest.raises(pa.ArrowException, match=r"Int8"):
            read(job, pa.int8())


def test_polars_nulls_pass_through():
    frame = pl.DataFrame({"user": ["a"], "x": [1], "nothing": [None], "none": [[None]]})
    assert pl.DataFrame(RUNNING.run(frame)).drop("cumsum").equals(frame)


def test_rows_that_are_left_out_are_counted_in_a_warning(tmp_path):
    job = sl.Pipeline(on_error="null").aggregate(window={"time": "t", "size": 10}, columns={"n": "count()"})
    late = pa.table({"t": [1, 20, 2, 3]})
    with pytest.warns(UserWarning, match="2 bad rows"):
        pa.table(job.run(late))
    with pytest.warns(UserWarning, match="2 bad rows"):
        job.write(tmp_path / "out.csv", late)


def test_a_prepared_pipeline_takes_slices_and_batches_of_another_schema():
    prepared = sl.Pipeline().derive(columns={"y": "2 * x"}).prepare(pa.schema({"x": pa.int64()}))
    whole = pa.record_batch({"x": [1, None, 3]})
    narrow = pa.record_batch({"other": ["a"], "x": [4]})
    for batch in whole, whole.slice(1), narrow, whole.slice(3), whole.slice(2):
        result = prepared.process(batch)
        result.validate(full=True)
        assert result["y"].to_pylist() == [x and 2 * x for x in batch["x"].to_pylist()]


def test_slices_of_lists_are_duckdbs():
    duckdb = pytest.importorskip("duckdb")
    ends = [*range(-5, 6), None]
    rows = pa.Table.from_pylist(
        [{"l": items, "a": a, "b": b} for items in ([], [1, None, 3], None) for a in ends for b in ends]
    )
    for text in "l[a:b]", "l[a:]", "l[:b]":
        found = sl.Pipeline().derive(columns={"y": text}).run(rows).to_arrow()["y"].to_pylist()
        assert found == [row[0] for row in duckdb.sql(f"select {text} from rows").fetchall()], text


def test_a_loop_takes_its_steps_as_a_pipeline_and_parameters_from_the_run():
    job = sl.Pipeline(params={"rate": 0.5}).repeat(
        sl.Pipeline().derive(columns={"gain": "x * $rate"}),
        times=3,
        state={"x": "8.0"},
        next={"x": "x + gain"},
    )
    assert job.run(1).to_arrow()["x"].to_pylist() == [27]
    assert job.run(1, params={"rate": 1}).to_arrow()["x"].to_pylist() == [64]


@pytest.mark.filterwarnings("ignore:.*bad row")
def test_arithmetic_on_a_choice_fails_only_where_its_branch_is_taken():
    text = "(if(row % 2 = 0, 4611686018427387904, 5) * 2 - 1) / 2"
    result = sl.Pipeline(on_error="null").derive(columns={"x": text}).run(4).to_arrow()
    assert result["x"].to_pylist() == [None, 4.5, None, 4.5]


@pytest.mark.filterwarnings("ignore:.*bad row")
def test_arithmetic_on_long_lists_keeps_their_rows():
    x = np.random.default_rng(1).random((300, 700))
    other = [row[: 699 if number == 277 else 700] for number, row in enumerate(x)]
    job = sl.Pipeline(on_error="null").derive(columns={"z": "sqrt(x * 2 + row) - y"})
    result = job.run(pa.table({"x": list(x), "y": other, "row": range(300)})).to_arrow()
    expected = (np.sqrt(x * 2 + np.arange(300)[:, None]) - x).tolist()
    expected[277] = None
    assert result["z"].to_pylist() == expected
    assert result["error"].is_valid().to_numpy().nonzero()[0].tolist() == [277]


@pytest.mark.parametrize("widths", [[0], [1], [3], [700], [0, 1, 600, 0, 0, 5]])
def test_a_tree_of_arithmetic_takes_lists_scalars_and_nulls(widths):
    rng = np.random.default_rng(1)
    lists = [rng.random(width).tolist() for width in widths * 200]
    scalars = [None if row == 9 else float(row) for row in range(len(lists))]
    lists[4] = None
    lists[8] = lists[8] and [None, *lists[8][1:]]
    rows = pa.table({"x": pa.array(lists, pa.list_(pa.float64())), "s": scalars, "n": range(len(lists))})

    def expected(x, s, n):
        return x and [None if None in (v, s) else abs(v * 2 - (s + 1)) / (n + 1) - v * v for v in x]

    job = sl.Pipeline().derive(columns={"z": "abs(x * 2 - (s + 1)) / (n + 1) - x ** 2"})
    for batch_rows in 1, 7, 5000:
        found = job.run(rows, batch_rows=batch_rows).to_arrow()["z"].to_pylist()
        assert found == [expected(**row) for row in rows.to_pylist()]
    if len(widths) == 1 and widths[0]:
        zones = np.arange(widths[0]) / 7
        job = (
            sl.Pipeline()
            .table("zones", pa.table({"x": zones}))
            .derive(columns={"z": "(zones.x - row) * zones.x"})
        )
        assert (
            job.run(900).to_arrow()["z"].to_pylist() == ((zones - np.arange(900)[:, None]) * zones).tolist()
        )
