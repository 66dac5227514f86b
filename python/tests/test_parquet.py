"""Parquet files with the quirks of other writers, and the types that must survive a run."""

import subprocess
import uuid

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sortilege as sl
from test_serve import COMMAND


def read(path):
    return pa.table(sl.Pipeline().run(path))


def patched(path, old, new):
    """Replaces the first `old` in a file's footer."""
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8]
    assert old in footer
    footer = footer.replace(old, new, 1)
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def test_a_footer_that_says_no_rows(tmp_path):
    pq.write_table(pa.table({"x": range(7)}), path := tmp_path / "a.parquet")
    # In Thrift's compact form: the total of rows, and then the list of row groups.
    patched(path, b"\x16\x0e\x19\x1c", b"\x16\x00\x19\x1c")
    assert pq.read_metadata(path).num_rows == 0
    assert read(path)["x"].to_pylist() == list(range(7))


def test_a_dictionary_offset_of_zero(tmp_path):
    pq.write_table(pa.table({"x": range(7)}), path := tmp_path / "a.parquet", use_dictionary=False)
    # The offset of the data, and then the statistics, with the offset of a dictionary put between them.
    patched(path, b"\x26\x08\x3c", b"\x26\x08\x26\x00\x1c")
    assert pq.read_metadata(path).row_group(0).column(0).dictionary_page_offset == 0
    assert read(path)["x"].to_pylist() == list(range(7))


@pytest.mark.parametrize(
    "values", [pa.nulls(0), pa.array([], pa.string()), pa.array([], pa.float64()), [True]]
)
def test_dictionaries_of_nothing_and_of_booleans(tmp_path, values):
    column = pa.DictionaryArray.from_arrays(pa.array([None, 0 if len(values) else None], pa.int8()), values)
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")["x"].to_pylist() == column.to_pylist()


def test_a_changed_bit_is_found_by_its_checksum(tmp_path):
    path = tmp_path / "a.parquet"
    plain = {"compression": "none", "use_dictionary": False}
    pq.write_table(pa.table({"x": range(1000)}), path, write_page_checksum=True, **plain)
    assert read(path).num_rows == 1000
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(Exception, match="checksum"):
        read(path)


def test_uuid_json_and_zoned_times_keep_their_types(tmp_path):
    row = f"'{uuid.UUID(int=5)}'::uuid as u, '[1]'::json as j, '01:02:03+00'::timetz as t, '01:02'::time as p"
    duckdb.sql(f"copy (select {row}) to '{tmp_path}/a.parquet'")
    sl.Pipeline().write(tmp_path / "b.parquet", tmp_path / "a.parquet")
    a, b = (
        duckdb.sql(f"select typeof(columns(*)), columns(*)::text from '{tmp_path}/{name}.parquet'").fetchall()
        for name in "ab"
    )
    assert a == b


@pytest.mark.parametrize("name", ["b.parquet", "b.arrow", "b.arrows"])
@pytest.mark.parametrize("levels", [3, 300])
def test_an_ordered_dictionary_keeps_its_order(tmp_path, name, levels):
    order = [f"level {n}" for n in reversed(range(levels))]
    keys = pa.array(
        [None if n % 7 == 3 else (levels - 1 - n % (levels - 1)) for n in range(1001)], pa.int16()
    )
    data = pa.table({"n": range(1001), "x": pa.DictionaryArray.from_arrays(keys, order, ordered=True)})
    pq.write_table(data, tmp_path / "a.parquet", row_group_size=400)
    sl.Pipeline().write(tmp_path / name, tmp_path / "a.parquet", batch_rows=99)
    opener = pa.ipc.open_stream if name == "b.arrows" else pa.ipc.open_file
    found = pq.read_table(tmp_path / name) if name == "b.parquet" else opener(tmp_path / name).read_all()
    assert found["x"].type == data["x"].type
    assert all(chunk.dictionary.to_pylist() == order for chunk in found["x"].chunks)
    assert found.to_pylist() == data.to_pylist() == read(tmp_path / name).to_pylist()
    if name == "b.parquet":
        assert duckdb.read_parquet(str(tmp_path / name)).fetchall()[:5] == [
            (*r.values(),) for r in data[:5].to_pylist()
        ]


def test_narrow_dictionaries_of_several_files_are_joined(tmp_path):
    for part in range(2):
        names = pa.DictionaryArray.from_arrays(
            np.arange(100, dtype=np.int8), [f"{part}-{n}" for n in range(100)]
        )
        data = {"name": names, "g": [1] * 100, "w": [0.0] * 99 + [float(part)]}
        pq.write_table(pa.table(data), tmp_path / f"{part}.parquet")
    table = sl.Pipeline(1).table("t", tmp_path, weight="w", label="name").sample(table="t")
    assert pa.table(table.run(1))["sample"].to_pylist() == ["1-99"]
    group = sl.Pipeline(1).sample(weights="w", group="g", labels="name")
    assert pa.table(group.run(tmp_path)).select(["name", "sample"]).to_pylist() == [
        {"name": "1-99", "sample": "1-99"}
    ]


def test_long_strings_in_a_dictionary_stay_within_the_budget(tmp_path):
    duckdb.sql(
        f"copy (select repeat('x', 4000) || (range % 3) as s from range(120000)) to '{tmp_path}/a.parquet'"
    )
    job = [
        COMMAND,
        "filter",
        tmp_path / "a.parquet",
        "--where",
        "true",
        "--memory",
        "16MiB",
        "-o",
        "/dev/null",
    ]
    # The limit is on the heap and the stacks. The whole column takes 480 MB.
    subprocess.run(["prlimit", f"--data={200 << 20}", *job, "--workers", "2"], check=True)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 70)]
)
@pytest.mark.parametrize("odd", [[], [None], [[None] * 70]])
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0", "write_page_index": True},
        {"dictionary_pagesize_limit": 5000, "write_page_index": True, "row_group_size": 1100},
        {"use_dictionary": False, "use_byte_stream_split": ["x.list.element"], "compression": "zstd"},
    ],
)
def test_lists_of_floats_are_read_from_any_pages(tmp_path, kind, odd, how):
    rng = np.random.default_rng(1)
    lengths = [70] * 3000 if pa.types.is_fixed_size_list(kind) else rng.integers(1, 140, 3000)
    rows = [rng.random(length).round(4).tolist() for length in lengths]
    table = pa.table({"x": pa.array(rows[:2000] + odd + rows[2000:], kind), "n": range(3000 + len(odd))})
    pq.write_table(table, tmp_path / "a.parquet", data_page_size=9000, **how)
    for memory in [1 << 20, None]:
        found = sl.Pipeline().run(tmp_path / "a.parquet", memory=memory, batch_rows=77).to_arrow()
        assert found.to_pylist() == table.to_pylist()
