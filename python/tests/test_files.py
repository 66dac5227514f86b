"""Files as other tools write them, and our files as those tools read them."""

import datetime as dt
import gzip

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sortilege as sl
from pyarrow import feather

MAXIMA = sl.Pipeline().cummax(input="x")


def read(path):
    return pa.table(sl.Pipeline().run(path))


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_partition_folders_are_columns(tmp_path, writer):
    rows = pa.table({"x": [1, 2, 3, 4], "year": [2023, 2024, 2024, None], "place": ["a/b c", "07", "é", "é"]})
    folder, by = tmp_path / "run=1" / "rows", ["year", "place"]
    folder.parent.mkdir()
    if writer == "pyarrow":
        pq.write_to_dataset(rows, folder, by)
    elif writer == "duckdb":
        duckdb.sql(f"copy rows to '{folder}' (format parquet, partition_by (year, place))")
    else:
        pl.DataFrame(rows).write_parquet(folder, partition_by=by)
    for path in folder, folder / "*/*/*.parquet":
        assert read(path).sort_by("x").to_pydict() == rows.to_pydict()


def test_times_keep_their_values_and_types(tmp_path):
    moment = dt.datetime.fromisoformat("2023-11-14 22:13:20")
    types = {"stamp": pa.timestamp("s"), "day": pa.date64(), "time": pa.time32("s")}
    values = {"stamp": [moment], "day": [moment.date()], "time": [moment.time()]}
    sl.Pipeline().write(tmp_path / "ours.parquet", pa.table(values, pa.schema(types)))
    assert duckdb.sql(f"from '{tmp_path}/ours.parquet'").to_arrow_table().to_pydict() == values

    far = pa.table({"x": [moment.replace(year=9999)]})
    pq.write_table(far, tmp_path / "spark.parquet", flavor="spark", store_schema=False)
    assert read(tmp_path / "spark.parquet").to_pydict() == far.to_pydict()

    (tmp_path / "fine.csv").write_text("x\n1970-01-01 00:00:01\n1970-01-01 00:00:00.123456789\n")
    assert read(tmp_path / "fine.csv")["x"].cast(pa.int64()).to_pylist() == [10**9, 123456789]


def test_numeric_categories_and_list_views_are_ordinary_columns(tmp_path):
    views = pa.array([[0.0, 99.0], [99.0]], pa.list_view(pa.float64()))
    feather.write_feather(
        pa.table({"x": pa.array([5, 3]).dictionary_encode(), "l": views}), tmp_path / "in.ipc"
    )
    result = pa.table(MAXIMA.sample(logits="l").run(tmp_path / "in.ipc"))
    assert result.select(["cummax", "sample"]).to_pydict() == {"cummax": [5, 5], "sample": [1, 0]}


def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path):
    duckdb.sql(f"copy (select 1 x, interval '14 months 2 days' i) to '{tmp_path}/months.parquet'")
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(b"x\n1\n"))
    (tmp_path / "old.feather").write_bytes(b"FEA1" + bytes(60) + b"FEA1")
    (tmp_path / "in.xlsx").write_bytes(b"PK")
    causes = {
        "months.parquet": "months",
        "in.csv.gz": "compressed",
        "old.feather": "version 1",
        "in.xlsx": "CSV",
    }
    for name, cause in causes.items():
        with pytest.raises((OSError, ValueError), match=f"{name}: .*{cause}"):
            MAXIMA.write(tmp_path / "out.csv", tmp_path / name)
    assert pa.table(MAXIMA.columns("cummax").run(tmp_path / "months.parquet")).num_rows == 1


@pytest.mark.parametrize("name", ["a.arrow", "a.npy"])
def test_a_result_does_not_change_with_its_file(tmp_path, name):
    values = np.arange(100_000)
    path = tmp_path / name
    if name == "a.npy":
        np.save(path, values)
    else:
        feather.write_feather(pa.table({"values": values}), path, compression="uncompressed")
    result = read(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (result["values"].to_numpy() == values).all()


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows"])
def test_slices_of_string_views_are_written_with_their_own_text(tmp_path, name):
    texts = [f"{row:050}" for row in range(20_000)]
    frame = pl.DataFrame({"text": texts, "list": [[text] for text in texts]})
    sl.Pipeline().write(tmp_path / name, frame, batch_rows=200)
    assert (tmp_path / name).stat().st_size < 3.5e6
    assert pl.DataFrame(read(tmp_path / name)).equals(frame)


def test_comments_in_sources_and_tables(tmp_path):
    (path := tmp_path / "a.csv").write_text("name,w\na,1\n#b,5\nc,2\n")
    job = (
        sl.Pipeline(1)
        .table("t", path, weight="w", label="name", comment="#")
        .sample(table="t", temperature=0)
    )
    assert pa.table(job.run(path, comment="#"))["sample"].to_pylist() == ["c", "c"]
