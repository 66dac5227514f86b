//! `sort`, `shuffle` and `limit`.

use std::io::Write;
use std::process::Stdio;

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;

use crate::support::*;

fn rows(count: i64) -> RecordBatch {
    let mut noise = Noise(5);
    let names = (0..count).map(|_| format!("a rather long common start {}", noise.below(7)));
    let names = typed(&strings(names), DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()));
    let values = [None, Some(NAN), Some(-0.0), Some(0.0), Some(-INF), Some(2.5), Some(-1.0)];
    table([
        ("name", names),
        ("x", floats((0..count).map(|_| values[noise.below(7)]))),
        ("at", integers(0..count)),
    ])
}

/// By name, and then by x from the greatest: NaN, the numbers, null.
fn expected_order(input: &RecordBatch) -> Vec<f64> {
    let names = texts(&input["name"]);
    let values = texts(&input["x"]);
    let rank = |row: usize| match values[row].as_str() {
        "NaN" => 0,
        "2.5" => 1,
        "0.0" | "-0.0" => 2,
        "-1.0" => 3,
        "-inf" => 4,
        _ => 5,
    };
    let mut order: Vec<_> = (0..input.num_rows()).collect();
    order.sort_by_key(|&row| (&names[row], rank(row)));
    order.into_iter().map(|row| row as f64).collect()
}

#[test]
fn sort_is_stable_with_nulls_last_and_rows_keep_their_draws() {
    let input = rows(3000);
    let steps = ["op = 'sort', by = ['name', 'x'], descending = 'x'", "op = 'uniform'"];
    let sorted = same_from_the_command_line(&pipeline_text("", &steps), &input);
    assert_eq!(numbers(&sorted["at"]), expected_order(&input));
    for top in ["", "source.replications = 3"] {
        let [after, before] = [steps, [steps[1], steps[0]]]
            .map(|steps| try_run(pipeline_text(top, &steps).parse().unwrap(), &input).unwrap());
        assert_eq!(&after["uniform"], &before["uniform"], "{top}");
    }
    assert_contains(&failure(&["op = 'sort', by = 'x', descending = 'at'"], &input), &["descending", "`at`"]);
}

#[test]
fn a_sort_that_spills_in_several_passes_leaves_nothing_behind_even_on_a_full_disk() {
    let scratch = Scratch::new();
    let input = rows(600_000);
    scratch.write("in.arrow", std::slice::from_ref(&input));
    let sort = "sort in.arrow --by name,x --descending x --memory 1MiB --batch-rows 1000 --workers 2";
    let limited = |arguments: &str| {
        let script = format!("ulimit -f 500; exec '{}' {sort} {arguments}", env!("CARGO_BIN_EXE_sortilege"));
        let output = command("bash")
            .current_dir(scratch.path(""))
            .env("TMPDIR", scratch.path(""))
            .args(["-c", &script])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_contains(&stderr(&output), &["cannot write spilled rows", "too large"]);
    };
    limited("-o out.arrow");
    assert_eq!(scratch.list(""), ["in.arrow"]);
    let resumable = "-o out/ --checkpoint saved";
    limited(resumable);
    assert_eq!(scratch.list("saved"), ["_checkpoint", "_lock"]);
    scratch.ok(&format!("{sort} {resumable}"));
    assert_eq!(scratch.list("saved"), ["_checkpoint", "_lock"]);
    assert_eq!(numbers(&scratch.read_parts("out")["at"]), expected_order(&input));
}

#[test]
fn limit_ends_an_endless_job_and_ignores_what_lies_beyond_it() {
    let scratch = Scratch::new();
    let derive = "op = 'derive', columns = { y = 'if(row < 10, 0, 9223372036854775807 + row)', rate = 'if(row < 2, 2, 1e6)' }";
    let steps = [derive, "op = 'events', rate = 'rate'", "op = 'limit', n = 7"];
    scratch.put("job.toml", pipeline_text(&format!("source.rows = {}", i64::MAX), &steps));
    let first = scratch.reproducibly("run job.toml");
    assert_eq!(first.num_rows(), 7);
    scratch.put(
        "plain.toml",
        pipeline_text(
            &format!("source.rows = {}", i64::MAX),
            &["op = 'uniform'", "op = 'limit', n = 100000"],
        ),
    );
    scratch.ok("run plain.toml -o out/ --processes 3 --batch-rows 1000");
    assert_eq!(&scratch.read_parts("out")["uniform"], &run_rows(&["op = 'uniform'"], 100_000)["uniform"]);
    assert_eq!(scratch.undisturbed("limit --rows 5 --n 0").num_rows(), 0);

    let mut piped = Running::start(
        scratch.command("limit - --input-format csv --trickle --n 2 -o two.csv").stdin(Stdio::piped()),
    );
    let mut input = piped.0.stdin.take().unwrap();
    input.write_all(b"x\n1\n2\n3\n").unwrap();
    piped.succeeds();
    assert_eq!(scratch.bytes("two.csv"), b"x\n1\n2\n");
}

#[test]
fn keys_are_checked_as_far_as_a_limit_lets_rows_through() {
    let input = table([("id", integers([1, 2, 3, 1]))]);
    let job = |n| pipeline_text("key = 'id'", &["op = 'uniform'", &format!("op = 'limit', n = {n}")]);
    assert_eq!(same_from_the_command_line(&job(3), &input).num_rows(), 3);
    assert_contains(&try_run(job(4).parse().unwrap(), &input).unwrap_err().to_string(), &["row 3", "row 0"]);
}

#[test]
fn a_sink_before_a_limit_still_gets_every_row() {
    let scratch = Scratch::new();
    let sinks =
        "source.rows = 200000\nsink = [{ path = 'few.arrow' }, { path = 'all.arrow', after = 'uniform' }]";
    scratch.put("job.toml", pipeline_text(sinks, &["op = 'uniform'", "op = 'limit', n = 3"]));
    scratch.ok("run job.toml");
    assert_eq!([scratch.read("few.arrow").num_rows(), scratch.read("all.arrow").num_rows()], [3, 200_000]);
}

#[test]
fn a_sort_of_many_ranges_of_keys_is_stable() {
    let input = rows(200_000);
    let names = typed(&input["name"], DataType::Utf8);
    let input = table([("name", names), ("x", input["x"].clone()), ("at", input["at"].clone())]);
    let sorted = run(&["op = 'sort', by = ['name', 'x'], descending = 'x'"], &input);
    assert!(numbers(&sorted["at"]) == expected_order(&input));
}

#[test]
fn a_shuffle_in_several_processes_gives_the_order_of_one() {
    let scratch = Scratch::new();
    let input = rows(60_000);
    scratch.write("in.arrow", &(0..6).map(|at| input.slice(at * 10_000, 10_000)).collect::<Vec<_>>());
    let run = |steps: &[&str]| {
        scratch.put("job.toml", pipeline_text("source.path = 'in.arrow'", steps));
        scratch.undisturbed("run job.toml")
    };
    let picks = "op = 'aggregate', by = 'name', columns = { a = 'first(at)', z = 'last(at)' }";
    for steps in [
        &["op = 'shuffle'", "op = 'uniform'"][..],
        &["op = 'shuffle', per = 'name'", "op = 'cumsum', input = 'at'"],
        &["op = 'shuffle'", picks],
        &["op = 'take', n = 3000, by = 'name'", "op = 'shuffle'"],
        &["op = 'shuffle'", "op = 'limit', n = 45000", "op = 'shuffle', stream = 'again'"],
    ] {
        let expected = run(steps);
        for shape in ["2 --workers 2", "3 --workers 1 --memory 1MiB --batch-rows 700"] {
            scratch.ok(&format!("run job.toml -o out/ --overwrite --processes {shape}"));
            let found = scratch.read_parts("out");
            for (found, expected) in found.columns().iter().zip(expected.columns()) {
                assert!(texts(found) == texts(expected), "{steps:?} with {shape}");
            }
        }
    }

    let last = numbers(&run(&["op = 'shuffle'"])["at"])[59_999];
    let overflow =
        format!("op = 'derive', columns = {{ y = 'if(at = {last}, 9223372036854775807 + at, 0)' }}");
    scratch.put("job.toml", pipeline_text("source.path = 'in.arrow'", &["op = 'shuffle'", &overflow]));
    assert_contains(&scratch.fails("run job.toml -o failed/ --processes 3", 1), &["row 59999"]);
}
