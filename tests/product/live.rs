//! Input that does not end: rows come out as they go in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdin, ChildStdout, Stdio};

use sortilege::arrow::ipc::reader::StreamReader;
use sortilege::arrow::ipc::writer::StreamWriter;

use crate::support::*;

/// A command between two pipes. A read that waited for more input would hang the test.
fn piped(scratch: &Scratch, arguments: &str) -> (Running, ChildStdin, BufReader<ChildStdout>) {
    let mut run = Running::start(scratch.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()));
    let input = run.0.stdin.take().unwrap();
    let output = run.0.stdout.take().unwrap();
    (run, input, BufReader::new(output))
}

/// Sends each text, and expects its line at once. Then sends `last`, and gives the end of the run.
fn converse(arguments: &str, turns: &[(&str, &str)], last: &str) -> (Option<i32>, String) {
    let scratch = Scratch::new();
    let (run, mut input, output) = piped(&scratch, &format!("{arguments} - --format jsonl"));
    let mut lines = output.lines();
    for (sent, expected) in turns {
        input.write_all(sent.as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), *expected);
    }
    input.write_all(last.as_bytes()).unwrap();
    drop(input);
    let rest: String = lines.map(Result::unwrap).collect();
    let (status, message) = run.end();
    (status, rest + &message)
}

#[test]
fn each_arrow_batch_is_answered_before_the_next_is_sent() {
    let scratch = Scratch::new();
    let rows = table([("x", integers([3, 1, 4, 1, 5]))]);
    let (run, input, output) = piped(&scratch, "cumsum - --input x -o - --workers 3 --checkpoint-every 1ms");
    let mut writer = StreamWriter::try_new(input, &rows.schema()).unwrap();
    writer.flush().unwrap();
    let mut reader = StreamReader::try_new(output, None).unwrap();
    for (row, sum) in [3.0, 4.0, 8.0, 9.0, 14.0].into_iter().enumerate() {
        writer.write(&rows.slice(row, 1)).and_then(|()| writer.flush()).unwrap();
        assert_eq!(numbers(&reader.next().unwrap().unwrap()["cumsum"]), [sum]);
    }
    writer.into_inner().map(drop).unwrap();
    run.succeeds();
}

#[test]
fn lines_of_text_come_out_as_they_come_in() {
    let csv = [
        ("name;x\r\nann;1\r\n", r#"{"name":"ann","x":1,"cumsum":1}"#),
        ("\r\n\"two\nlines\";2\r\n\"open\n", r#"{"name":"two\nlines","x":2,"cumsum":3}"#),
        ("shut\";NA\r\n007;", r#"{"name":"open\nshut","x":null,"cumsum":null}"#),
    ];
    let (status, rest) = converse("cumsum --input x --input-format csv", &csv, "4");
    assert_eq!(status, Some(0));
    assert_contains(&rest, &[r#"{"name":"007","x":4,"cumsum":7}"#, "4 rows in"]);

    let json = [
        ("{\"x\": [0.5, -999]}\n", r#"{"sample":0}"#),
        ("\n{\"x\": [-Infinity, 0.5]}\n{\"x\"", r#"{"sample":1}"#),
    ];
    assert_contains(
        &converse("sample --logits x --seed 1 --input-format jsonl", &json, ": null}").1,
        &[r#"{"sample":null}"#],
    );
}

#[test]
fn a_later_value_of_another_type_is_refused_unless_it_was_declared() {
    for (format, first, later) in
        [("csv", "x\n1\n", "2\n2.5\n"), ("jsonl", "{\"x\":1}\n", "\n{\"x\":2}\n{\"x\":2.5}\n")]
    {
        let job = format!("cumsum --input x --input-format {format}");
        let (status, message) = converse(&job, &[(first, r#"{"x":1,"cumsum":1}"#)], later);
        assert_eq!(status, Some(1));
        assert_contains(&message, &[r#"{"x":2,"cumsum":3}"#, "line 4", "`x` has 2.5", "`types`"]);
        let narrow =
            converse(&format!("{job} --types x=int64 --trickle=false"), &[], &[first, later].concat());
        assert_contains(&narrow.1, &["`x` is declared as Int64"]);
        let declared =
            converse(&format!("{job} --types x=float64"), &[(first, r#"{"x":1.0,"cumsum":1.0}"#)], later);
        assert_contains(&declared.1, &[r#""cumsum":5.5"#]);
        assert_contains(
            &converse(&format!("{job} --trickle=false"), &[], &[first, later].concat()).1,
            &[r#""cumsum":5.5"#],
        );
    }
    let first = [("{\"x\":1}\n", r#"{"x":1,"cumsum":1}"#)];
    assert_contains(
        &converse("cumsum --input x --input-format jsonl", &first, "{\"x\":1,\"y\":2}").1,
        &["line 2", "`y` has 2"],
    );
}

#[test]
fn text_that_is_taken_for_arrow_is_refused_at_once() {
    let scratch = Scratch::new();
    let (run, mut input, _output) = piped(&scratch, "cumsum - --input x --format csv");
    input.write_all(b"x\n1\n").unwrap();
    assert_contains(&run.end().1, &["not Arrow IPC", "--input-format"]);
}

#[test]
fn a_window_closes_when_a_later_row_comes() {
    let turns = [
        ("t\n1\n9\n10\n", r#"{"window_start":0,"window_end":10,"n":2}"#),
        ("35\n", r#"{"window_start":10,"window_end":20,"n":1}"#),
    ];
    let (_, rest) = converse(
        "aggregate --window time=t,size=10 --columns n=count() --input-format csv --workers 2",
        &turns,
        "",
    );
    assert_contains(&rest, &[r#"{"window_start":30,"window_end":40,"n":1}"#]);
}

#[test]
fn parts_appear_while_a_stream_runs_and_stay_when_it_fails() {
    for fails in [true, false] {
        let scratch = Scratch::new();
        let (run, mut input, _) =
            piped(&scratch, "cumsum - --input x --input-format csv -o out/ --checkpoint-every 20ms");
        for (part, line) in [(0, "x\n1\n"), (1, "2\n")] {
            input.write_all(line.as_bytes()).unwrap();
            wait_until("the part is there", || {
                scratch.path(&format!("out/part-0000000{part}.parquet")).exists()
            });
        }
        input.write_all(if fails { b"oops\n" } else { b"3\n" }).unwrap();
        drop(input);
        assert_eq!(run.end().0, Some(fails.into()));
        assert_eq!(numbers(&scratch.read_parts("out")["cumsum"]), [1.0, 3.0, 6.0][..3 - usize::from(fails)]);
        assert_eq!(scratch.path("out/_manifest.json").exists(), !fails);
    }
}

/// A second sink on standard output shows how far the run is.
#[test]
fn an_interrupted_stream_keeps_its_rows_but_not_over_an_earlier_output() {
    let scratch = Scratch::new();
    scratch.put(
        "job.toml",
        "source = { path = '-', format = 'csv' }\nsink = [{ path = 'out/' }, { path = '-', format = 'csv' }]",
    );
    for value in ["1", "2"] {
        let (run, mut input, mut output) = piped(&scratch, "run job.toml --overwrite --checkpoint-every 1h");
        writeln!(input, "x\n{value}").unwrap();
        assert_eq!((&mut output).lines().nth(1).unwrap().unwrap(), value);
        run.signal(libc::SIGTERM);
        assert_eq!(run.end().1.contains("holds an earlier output"), value == "2");
        assert_eq!(numbers(&scratch.read_parts("out")["x"]), [1.0]);
    }
}

fn scrape(address: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    let mut text = String::new();
    socket
        .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
        .and_then(|()| socket.read_to_string(&mut text))
        .unwrap();
    text
}

#[test]
fn metrics_count_each_step_and_logs_tell_of_checkpoints() {
    let scratch = Scratch::new();
    let address = free_address();
    let job =
        format!("poisson - --rate x --on-error null --input-format csv --format csv --metrics {address}");
    let (_run, mut input, output) = piped(&scratch, &job);
    input.write_all(b"x\n1\n-1\n2\n").unwrap();
    assert_eq!(output.lines().take(4).count(), 4);
    let expected = [
        "sortilege_rows_total{step=\"step 1 (poisson)\"} 3",
        "sortilege_bad_rows_total{step=\"step 1 (poisson)\"} 1",
        "sortilege_bytes_total{step=\"step 1 (poisson)\"} ",
        "sortilege_busy_seconds_total{step=\"step 1 (poisson)\"} ",
        "sortilege_bytes_in_flight ",
    ];
    assert_contains(&scrape(&address), &expected);
    assert_contains(
        &scratch.fails(&format!("uniform --rows 1 --metrics {address}"), 2),
        &[&address, "cannot serve metrics"],
    );

    let address = free_address();
    let endless =
        format!("uniform --rows {} --batch-rows 1 -o out/ --checkpoint saved --metrics {address}", i64::MAX);
    let run = Running::start(scratch.command(&endless).env("SORTILEGE_LOG", "info"));
    wait_until("it has begun", || scratch.path("out").exists());
    assert_contains(&scrape(&address), &["sortilege_checkpoint_age_seconds "]);
    run.signal(libc::SIGTERM);
    assert_contains(&run.end().1, &["INFO wrote a checkpoint rows=0", "interrupted"]);
}
