import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl
from pyarrow import flight

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release/sortilege"
PICK = ROOT / "examples/serving/pick.toml"


@contextlib.contextmanager
def serving(pipeline=PICK, *flags, token="", write_token=""):
    call = [COMMAND, "serve", pipeline, "--listen", "127.0.0.1:0", *flags]
    tokens = {"SORTILEGE_TOKEN": token, "SORTILEGE_WRITE_TOKEN": write_token}
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True, env=tokens) as server:
        try:
            server.urls = [server.stderr.readline().split()[-1] for _ in range(1 + ("--metrics" in flags))]
            yield server
        finally:
            server.kill()


class Stream:
    def __init__(self, server, schema, headers=(), options=None, **connection):
        self.client = flight.connect(server.urls[-1], **connection)
        call = flight.FlightCallOptions(timeout=60, headers=list(headers))
        self.writer, self.reader = self.client.do_exchange(flight.FlightDescriptor.for_path("any"), call)
        self.writer.begin(schema, options=options)

    def ask(self, batch):
        self.writer.write_batch(batch)
        return self.reader.read_chunk().data


def requests(rows, classes=20, first=0):
    scores = np.random.default_rng(first).standard_normal(rows * classes, np.float32)
    return pa.record_batch(
        {
            "request": np.arange(first, first + rows),
            "scores": pa.FixedSizeListArray.from_arrays(scores, classes),
        }
    )


def ask_once(server, batch, **how):
    return Stream(server, batch.schema, **how).ask(batch)


def job(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    return tmp_path / "job.toml"


def test_answers_are_those_of_the_batch_job_for_any_schema_and_size():
    batch = requests(20_000)
    expected = pa.table(sl.Pipeline(1, "request").sample(logits="scores", output="pick").run(batch))["pick"]
    wider = pa.schema([("scores", pa.large_list(pa.float64())), ("request", pa.int16())])
    with serving() as server:
        for given, codec in (batch, None), (batch.select(wider.names).cast(wider), "zstd"):
            stream = Stream(server, given.schema, options=pa.ipc.IpcWriteOptions(compression=codec))
            answers = [stream.ask(given[a:b]) for a, b in [(0, 1), (1, 1), (1, 300), (300, 20_000)]]
            assert pa.Table.from_batches(answers)["pick"].equals(expected)
            assert stream.ask(given[1:300]).equals(answers[2])
        stream.writer.write_with_metadata(given[:1], b"tag")
        assert stream.reader.read_chunk().app_metadata.to_pybytes() == b"tag"
        stream.writer.done_writing()
        assert stream.reader.read_all().num_rows == 0


def test_the_example_client_gets_its_picks():
    with serving(token="secret") as server:
        call = [sys.executable, ROOT / "examples/serving/client.py", server.urls[0]]
        printed = subprocess.check_output(call, env=os.environ | {"SORTILEGE_TOKEN": "secret"}, text=True)
    assert printed.startswith("[{'request': 'a', 'pick': ") and printed.count("'error': None") == 2


def test_scans_carry_on_in_each_stream_with_changing_dictionaries(tmp_path):
    with serving(job(tmp_path, "[[step]]\nop = 'cumsum'\ninput = 'x'\nby = 'user'")) as server:
        batches = [
            pa.record_batch({"user": pa.array(users).dictionary_encode(), "x": [1, 2]})
            for users in ("ab", "ba")
        ]
        one, other = (Stream(server, batches[0].schema) for _ in range(2))
        assert one.ask(batches[0])["cumsum"].to_pylist() == [1, 2]
        assert other.ask(batches[1])["cumsum"].to_pylist() == [1, 2]
        assert one.ask(batches[1]).select(["user", "cumsum"]).to_pydict() == {
            "user": ["b", "a"],
            "cumsum": [3, 3],
        }


def test_bad_rows_and_bad_clients_affect_no_one_else():
    with serving(PICK, "--max-message", "1MiB", "--workers", "1", "--metrics", "127.0.0.1:0") as server:
        mixed = pa.record_batch({"request": [1, 2, None], "scores": [[0.0], [float("nan")], [0.0]]})
        steady = Stream(server, mixed.schema)
        answer = steady.ask(mixed)
        assert answer["pick"].to_pylist() == [0, None, None] and "NaN" in answer["error"][1].as_py()

        with pytest.raises(pa.ArrowInvalid, match="did you mean `score`"):
            ask_once(server, mixed.rename_columns(["request", "score"]))
        with pytest.raises(pa.ArrowException, match="too large"):
            ask_once(server, requests(20_000))
        zeros = pa.record_batch({"request": [1], "scores": [np.zeros(1_000_000)]})
        with pytest.raises(pa.ArrowInvalid, match="once decoded"):
            ask_once(server, zeros, options=pa.ipc.IpcWriteOptions(compression="zstd"))
        repeated = pa.DictionaryArray.from_arrays([0] * 1500, ["x" * 300_000])
        with pytest.raises(pa.ArrowInvalid, match="once decoded"):
            ask_once(server, pa.record_batch({"request": repeated, "scores": [[0.0]] * 1500}))
        with socket.create_connection(("127.0.0.1", int(server.urls[1].rsplit(":", 1)[1]))) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n" * 9)
            assert steady.ask(mixed).equals(answer)

        metrics = (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.urls[0]).read().decode()
        )
        assert 'sortilege_rows_total{step="step 1 (sample)"} 6' in metrics


def test_the_streams_of_one_connection_are_answered_on_several_workers():
    with serving(PICK, "--workers", "3") as server:
        batch, client = requests(5), flight.connect(server.urls[0])
        expected = ask_once(server, batch)
        streams = [client.do_exchange(flight.FlightDescriptor.for_path("any")) for _ in range(7)]
        for number, (writer, _) in enumerate(streams):
            writer.begin(batch.schema)
            for _ in range(3):
                writer.write_batch(batch[number % 5 :])
            writer.done_writing()
        for number, (_, reader) in enumerate(streams):
            assert reader.read_all().to_batches() == [expected[number % 5 :]] * 3


def test_a_slow_request_holds_up_no_other_and_keeps_its_place_when_cancelled(tmp_path):
    step = "op = 'sample', logits = 'scores', method = 'gumbel', draws = 50_000"
    pipeline = job(tmp_path, f"seed = 1\nkey = 'request'\nstep = [{{ {step} }}]")
    with serving(pipeline, "--workers", "1", "--max-streams", "2") as server:
        small, huge = (
            pa.record_batch({"request": [1], "scores": [np.zeros(classes)]}) for classes in (1, 100_000)
        )
        slow, other = Stream(server, small.schema), Stream(server, small.schema)
        slow.ask(small)
        slow.writer.write_batch(huge)
        # Five billion random numbers outlast all that follows.
        for _ in range(20):
            assert len(other.ask(small)) == 1
        slow.reader.cancel()
        for _ in range(20):
            with pytest.raises(pa.ArrowException, match="at most 2 streams"):
                ask_once(server, small)


def test_rows_that_no_answer_shows_are_counted_in_the_log(tmp_path):
    step = "op = 'aggregate', window = { time = 'at', size = 10 }, columns = { n = 'count()' }"
    with serving(job(tmp_path, f"step = [{{ {step} }}]")) as server:
        late = pa.record_batch({"at": [25, 3, 4]})
        stream = Stream(server, late.schema)
        assert stream.ask(late)["n"].to_pylist() == [1]
        stream.writer.close()
        server.terminate()
        assert "bad rows count=2" in server.stderr.read()


def test_a_client_that_never_reads_holds_up_only_itself():
    with serving(PICK, "--workers", "1") as server:
        batch = requests(10_000, classes=2)
        deaf, sent = Stream(server, batch.schema), []

        def flood():
            with contextlib.suppress(pa.ArrowException):
                while True:
                    sent.append(deaf.writer.write_batch(batch))

        (thread := threading.Thread(target=flood)).start()
        before = -1
        while before < len(sent):
            before = len(sent)
            thread.join(0.5)
        assert thread.is_alive() and ask_once(server, batch).num_rows == 10_000
    thread.join()


def test_a_request_that_would_make_too_much_is_refused(tmp_path):
    steps = (
        "{op = 'uniform', shape = 'n'}, {op = 'events', rate = 'rate'}, {op = 'filter', where = 'events < 0'}"
    )
    with serving(job(tmp_path, f"seed = 1\nkey = 'n'\nstep = [{steps}]"), "--max-message", "1MiB") as server:
        for n, rate in (200_000_000, 1.0), (1, 1e15):
            with pytest.raises(pa.ArrowException, match="at most 4194304 bytes"):
                ask_once(server, pa.record_batch({"n": [n], "rate": [rate]}))
        assert ask_once(server, pa.record_batch({"n": [1], "rate": [1e4]})).num_rows == 0
    with serving(job(tmp_path, "step = [{op = 'explode', input = 'x'}]"), "--max-message", "1MiB") as server:
        long = pa.record_batch({"text": ["x" * 300_000], "x": [[1] * 1500]})
        with pytest.raises(pa.ArrowException, match="at most 4194304 bytes"):
            ask_once(server, long)


def test_streams_are_limited_and_a_place_comes_free():
    batch = requests(1)
    with serving(PICK, "--max-streams", "1") as server:
        first = Stream(server, batch.schema)
        first.ask(batch)
        with pytest.raises(pa.ArrowException, match="at most 1 streams"):
            ask_once(server, batch)
        first.writer.close()
        assert ask_once(server, batch).num_rows == 1


def test_tls_and_the_token_keep_strangers_out(tmp_path):
    cert, key, batch = tmp_path / "cert.pem", tmp_path / "key.pem", requests(1)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    with serving(PICK, "--tls-cert", cert, "--tls-key", key, token="secret") as server:
        trust = {"tls_root_certs": cert.read_bytes()}
        for headers in [], [(b"authorization", b"Bearer secreT")]:
            with pytest.raises(flight.FlightUnauthenticatedError):
                ask_once(server, batch, headers=headers, **trust)
        right = [(b"authorization", b"Bearer secret")]
        assert ask_once(server, batch, headers=right, **trust).num_rows == 1
        server.urls = [server.urls[0].replace("+tls", "")]
        with pytest.raises(flight.FlightUnavailableError):
            ask_once(server, batch, headers=right)


def test_sigterm_lets_a_busy_stream_finish_and_ends_an_idle_one():
    batch = requests(100)
    with serving() as server:
        busy, idle = (Stream(server, batch.schema) for _ in range(2))
        answer = busy.ask(batch)
        assert idle.ask(batch).equals(answer)
        for _ in range(50):
            busy.writer.write_batch(batch)
        server.send_signal(signal.SIGTERM)
        busy.writer.done_writing()
        assert busy.reader.read_all().equals(pa.Table.from_batches([answer] * 50))
        with pytest.raises(flight.FlightUnavailableError, match="stopping"):
            idle.reader.read_chunk()
        assert server.wait(60) == 0


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("key = 'id'", [], "needs a `seed`"),
        ("seed = 1", [], "needs a `key`"),
        ("seed = 1\nkey = 'id'", ["--listen", "0.0.0.0:0"], "SORTILEGE_TOKEN"),
        ("seed = 1\nkey = 'id'", ["--tls-cert", PICK, "--tls-key", PICK], "no TLS identity"),
    ],
)
def test_an_unsafe_server_does_not_start(tmp_path, text, flags, cause):
    call = [COMMAND, "serve", job(tmp_path, f"{text}\n[[step]]\nop = 'uniform'"), *flags]
    result = subprocess.run(call, check=False, capture_output=True, text=True, env={}, timeout=60)
    assert result.returncode == 2 and cause in result.stderr


def test_compressed_calls_and_messages_of_metadata_alone_are_answered():
    batch = requests(2000)
    gzip = [("grpc.default_compression_algorithm", 2)]
    with serving() as server:
        assert ask_once(server, batch, generic_options=gzip) == ask_once(server, batch)
        stream = Stream(server, batch.schema)
        stream.writer.write_metadata(b"ping")
        assert stream.reader.read_chunk().app_metadata == b"ping"


def test_what_a_table_adds_counts_towards_the_answer(tmp_path):
    (tmp_path / "t.csv").write_text(f"w,text\n1,{'x' * 40_000}\n")
    text = "seed = 1\nkey = 'request'\ntable.t = { path = 't.csv', weight = 'w' }\n"
    text += "step = [{ op = 'sample', table = 't', carry = 'text' }]"
    with serving(job(tmp_path, text), "--max-message", "1MiB") as server:
        assert ask_once(server, requests(50, 1)).num_rows == 50
        with pytest.raises(pa.ArrowException, match="ask for less"):
            ask_once(server, requests(40_000, 1))
