"""The package as editors, worker pools and data frames meet it."""

import ast
import inspect
import multiprocessing
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl

ROOT = Path(__file__).parents[2]
OFFERS = pa.table({"offer": ["tea", "cake"], "w": [1, 3]})
JOB = sl.Pipeline(seed=2**64 - 1, params={"n": 2}).table("offers", OFFERS, weight="w", label="offer")
JOB = JOB.sample(table="offers").repeat(
    sl.Pipeline().uniform(), times="$n", state={"x": "0.0"}, next={"x": "uniform"}
)


def rows_of(job, data=9):
    return job.run(data).to_arrow().to_pylist()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_pipelines_go_to_a_pool_with_their_tables(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(rows_of, [JOB, JOB]) == [rows_of(JOB)] * 2


def test_a_file_pickles_and_prints_as_it_runs(tmp_path):
    job = sl.Pipeline.from_toml(ROOT / "examples/queue/desk.toml")
    (tmp_path / "again.toml").write_text(job.to_toml())
    for other in pickle.loads(pickle.dumps(job)), sl.Pipeline.from_toml(tmp_path / "again.toml"):
        assert rows_of(other, None) == rows_of(job, None)
    (tmp_path / "offers.csv").write_text("offer,w\ntea,1\n")
    pickled = pickle.dumps(
        sl.Pipeline().table("t", tmp_path / "offers.csv", weight="w", label="offer").sample(table="t")
    )
    (tmp_path / "offers.csv").unlink()
    assert rows_of(pickle.loads(pickled), 1) == [{"row": 0, "sample": "tea"}]
    assert ".sample(table='offers')" in repr(JOB)
    assert "repeat" in JOB.explain(9)


def test_a_generator_draws_anew_and_goes_on_after_a_pickle():
    generator = sl.Generator(1)
    first = generator.uniform(4).tolist()
    copy = pickle.loads(pickle.dumps(generator))
    assert (
        first
        == sl.Generator(1).uniform(4).tolist()
        != generator.uniform(4).tolist()
        == copy.uniform(4).tolist()
    )
    result = generator.sample(np.zeros((2, 4)), entropy=True, logprob=True)
    assert result._fields == ("sample", "entropy", "logprob")
    assert pickle.loads(pickle.dumps(result)).logprob.tolist() == [np.log(0.25)] * 2


def test_streams():
    stream = JOB.run(9, batch_rows=4)
    assert stream.summary is None
    assert [row for batch in stream for row in batch.to_pylist()] == rows_of(JOB)
    assert stream.summary.rows_read == 9
    with pytest.raises(ValueError, match="has been read"):
        stream.to_arrow()
    assert JOB.run(9).to_polars().to_dicts() == JOB.run(9).to_pandas().to_dict("records") == rows_of(JOB)
    drawn = JOB.run(9)  # noqa: F841 (DuckDB finds it by its name)
    assert duckdb.sql("select * from drawn").to_arrow_table().to_pylist() == rows_of(JOB)


def test_settings_of_sources_and_sinks(tmp_path):
    (tmp_path / "in.txt").write_text("zip\n123\n")
    job = sl.Pipeline(seed=1).derive(columns={"a": "1"}).uniform(output="u").uniform(output="v").after("u")
    job.write(
        tmp_path / "out.txt", tmp_path / "in.txt", format="jsonl", input_format="csv", types={"zip": "string"}
    )
    assert (tmp_path / "out.txt").read_text().startswith('{"zip":"123","a":1,"u":')


def test_errors_speak_of_arguments():
    with pytest.raises(ValueError, match=r"^`logits` of shape \(2, 2\), row 1: the logit of class 0 is NaN"):
        sl.sample(np.array([[0, 1], [np.nan, 0]]))
    with pytest.raises(ValueError, match=r"^`temperature` of shape \(3,\) has 3 rows, but must have 2"):
        sl.sample(np.zeros((2, 2)), temperature=np.ones(3))


def test_the_stub_has_the_signatures_of_the_steps():
    def signatures(text):
        functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
        return [(function.name, ast.dump(function.args)) for function in functions]

    writer = runpy.run_path(str(ROOT / "scripts/write_stub.py"))
    assert signatures(writer["text"]()) == signatures(writer["STUB"].read_text())
    assert "top_p" in inspect.signature(sl.sample).parameters


def test_mypy_takes_the_documented_calls_and_no_misspelt_setting(tmp_path):
    pages = [(ROOT / "docs" / name).read_text() for name in ("embedding.md", "language-models.md")]
    (tmp_path / "good.py").write_text("".join(page.split("```python")[1].split("```")[0] for page in pages))
    (tmp_path / "bad.py").write_text(
        "import sortilege as sl\nsl.sample([1], top_q=1)\nsl.Pipeline().take(m=1)\n"
    )
    check = [sys.executable, "-m", "mypy", "--ignore-missing-imports", "good.py", "bad.py"]
    report = subprocess.run(check, check=False, cwd=tmp_path, capture_output=True, text=True).stdout
    assert [line.split(": ")[0] for line in report.splitlines() if ": error" in line] == [
        "bad.py:2",
        "bad.py:3",
    ]


class Epoch:
    def __len__(self):
        return 4

    def __getitem__(self, item):
        return sl.sample(np.zeros(1000), seed=1, key=item)


def test_a_data_loader_draws_the_same_on_any_workers():
    data = pytest.importorskip("torch.utils.data")
    alone, shared = ([int(own) for own in data.DataLoader(Epoch(), num_workers=count)] for count in (0, 2))
    assert alone == shared == sl.sample(np.zeros((4, 1000)), seed=1).tolist()
