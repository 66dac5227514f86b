//! Steps with state give one worker's rows on any number of workers and processes, and fail alike.

use std::collections::BTreeMap;
use std::fs;

use sortilege::arrow::array::RecordBatch;

use crate::support::*;

/// The output of one worker, which several workers and processes must match.
#[track_caller]
fn however_it_is_spread(top: &str, steps: &[&str], input: &RecordBatch) -> RecordBatch {
    let scratch = Scratch::new();
    scratch.write("in.arrow", std::slice::from_ref(input));
    scratch.put("job.toml", pipeline_text(top, steps));
    let expected = scratch.undisturbed("run job.toml -i in.arrow");
    for shape in ["--workers 3 --batch-rows 997", "--workers 2 --processes 3 --batch-rows 3001"] {
        scratch.ok(&format!("run job.toml -i in.arrow -o out/ --format arrows --overwrite {shape}"));
        assert!(scratch.read_parts("out") == expected, "{shape}");
    }
    expected
}

#[test]
fn many_groups_are_merged_in_ranges_of_keys() {
    let mut noise = Noise(1);
    let keys: Vec<_> = (0..300_000).map(|_| noise.below(150_000) as i64 - 50_000).collect();
    let names = keys.iter().map(|key| format!("the same twelve bytes {}", key.rem_euclid(3)));
    let scales = (0..keys.len()).map(|_| (noise.uniform() - 0.5) * 10f64.powi(noise.below(60) as i32 - 30));
    let input = table([
        ("name", strings(names)),
        ("k", integers(keys.clone())),
        ("at", integers(0..300_000)),
        ("x", floats(scales)),
    ]);
    let columns = "columns = { n = 'count()', a = 'first(at)', z = 'last(at)', m = 'median(at)', s = 'sum(x)', hi = 'max(x)' }";
    however_it_is_spread(
        "",
        &[&format!("op = 'aggregate', by = ['name', 'k'], {columns}"), "op = 'cumsum', input = 'n'"],
        &input,
    );
    let result = however_it_is_spread("", &[&format!("op = 'aggregate', by = 'k', {columns}")], &input);
    let mut rows = BTreeMap::<_, Vec<f64>>::new();
    (0..).zip(keys).for_each(|(at, key)| rows.entry(key).or_default().push(at.into()));
    let each = |read: fn(&[f64]) -> f64| rows.values().map(|rows| read(rows)).collect::<Vec<_>>();
    assert_eq!(numbers(&result["a"]), each(|rows| rows[0]));
    assert_eq!(numbers(&result["z"]), each(|rows| rows[rows.len() - 1]));
    assert_eq!(numbers(&result["m"]), each(|rows| (rows[rows.len() / 2] + rows[(rows.len() - 1) / 2]) / 2.0));
    let again = "op = 'aggregate', columns = { a = 'first(k)', z = 'last(k)', v = 'var(s)' }";
    let ends = however_it_is_spread("", &[&format!("op = 'aggregate', by = 'k', {columns}"), again], &input);
    assert_eq!(numbers(&ends["z"]), [*rows.last_key_value().unwrap().0 as f64]);
}

/// Values drift, so the workers' own quantiles differ. One key is rare, and one has only nulls.
#[test]
fn quantiles_of_large_groups_are_exact_though_few_values_move() {
    let mut noise = Noise(3);
    let keys: Vec<_> = (0..200_000).map(|at| if at == 77 { 9 } else { noise.below(4) as i64 }).collect();
    let values: Vec<_> = (0..keys.len()).map(|at| (noise.below(100_000) + at / 50) as i64).collect();
    let input = table([("k", integers(keys.clone())), ("x", integers(values.clone()))]);
    let columns = "columns = { low = 'quantile(x, 0)', m = 'median(nullif(x, if(k = 3, x, -1)))', \
        q = 'quantile(x, 0.25)', tail = 'tail_mean(x, 0.99)' }";
    however_it_is_spread("source.replications = 2", &[&format!("op = 'aggregate', {columns}")], &input);
    let result = however_it_is_spread("", &[&format!("op = 'aggregate', by = 'k', {columns}")], &input);
    let mut groups = BTreeMap::<_, Vec<i64>>::new();
    keys.into_iter().zip(values).for_each(|(key, value)| groups.entry(key).or_default().push(value));
    let quartile = |values: &mut Vec<i64>| {
        values.sort_unstable();
        let rank = (values.len() - 1) as f64 / 4.0;
        let [low, high] = [rank.floor(), rank.ceil()].map(|rank| values[rank as usize] as f64);
        low + (high - low) * rank.fract()
    };
    assert_eq!(numbers(&result["q"]), groups.values_mut().map(quartile).collect::<Vec<_>>());
    assert_eq!(result["m"].null_count(), 1);

    let scratch = Scratch::new();
    let uniform = "op = 'uniform', output = 'x'";
    let median = "op = 'aggregate', columns = { m = 'median(x)' }";
    scratch.put("job.toml", pipeline_text("source.rows = 1_000_000", &[uniform, median]));
    let summary = stderr(&scratch.command("run job.toml -o out/ --processes 2").output().unwrap());
    let bytes = summary.split("with ").nth(1).and_then(|rest| rest.split(' ').next()).expect(&summary);
    assert!(bytes.replace(',', "").parse::<u64>().unwrap() < 200_000, "{summary}");
}

#[test]
fn sharded_windows_find_the_same_late_rows() {
    let mut noise = Noise(2);
    let times: Vec<_> = (0..20_000).map(|at| at - (noise.uniform().powi(20) * 900.0) as i64).collect();
    let input = table([("t", integers(times)), ("k", integers((0..20_000).map(|_| noise.below(30) as i64)))]);
    for by in ["by = ['replication', 'k']", "by = 'replication'"] {
        let step = format!(
            "op = 'aggregate', {by}, window = {{ time = 't', size = 300, slide = 100, lateness = 50 }}, \
            columns = {{ n = 'count()', m = 'median(t)', a = 'first(t)', z = 'last(t)', v = 'var(t)' }}"
        );
        let result = however_it_is_spread("on_error = 'null'\nsource.replications = 2", &[&step], &input);
        assert!((100_000.0..119_000.0).contains(&numbers(&result["n"]).iter().sum::<f64>()));
    }
}

#[test]
fn the_earliest_bad_row_is_reported_whichever_step_finds_it() {
    let scratch = Scratch::new();
    let except = |row: i64, bad: f64| floats((0..50).map(move |at| if at == row { bad } else { 1.0 }));
    let groups = integers((0..50).map(|row| if row == 44 { 0 } else { row / 2 }));
    scratch.write(
        "in.arrow",
        &[table([("a", except(40, -1.0)), ("b", except(30, -1.0)), ("c", except(20, -1.0)), ("g", groups)])],
    );
    let steps = [
        "op = 'poisson', rate = 'a'",
        "op = 'events', rate = 'b', end = 20",
        "op = 'poisson', rate = 'c', output = 'y'",
    ];
    let grouped = ["op = 'sample', weights = 'a', group = 'g'"];
    let returning = ["op = 'derive', columns = { w = '1' }", "op = 'sample', weights = 'w', group = 'g'"];
    let sinks = "sink = [{ path = 'early.arrow', after = 'poisson' }, { path = 'late.arrow' }]";
    for (top, steps, row) in [
        (sinks, &steps[..2], "row 30"),
        ("", &steps, "row 20"),
        ("", &grouped, "row 40"),
        ("", &returning, "row 44"),
    ] {
        scratch.put("job.toml", pipeline_text(top, steps));
        for shape in
            ["--workers 1", "--workers 3", "--workers 3 --batch-rows 1", "--workers 1 --batch-rows 7"]
        {
            assert_contains(&scratch.fails(&format!("run job.toml -i in.arrow {shape}"), 1), &[row]);
        }
    }
}

fn children(process: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = tasks.flat_map(|task| fs::read_to_string(task.path().join("children"))).collect();
    lists.join(" ").split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn has_ended(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

const LONG: &str = "uniform --rows 9000000000000 --seed 1 --batch-rows 1 --processes 3 -o out/";

#[test]
fn a_job_whose_processes_die_restarts_until_its_restarts_are_used_up() {
    let scratch = Scratch::new();
    let job = "uniform --rows 100000 --seed 1 --batch-rows 1";
    for restarts in [2, 1] {
        scratch.remove(&["out", "saved"]);
        let flags = format!(
            "-o out/ --format arrows --processes 2 --checkpoint saved --checkpoint-every 5ms --restarts {restarts}"
        );
        let run = Running::start(&mut scratch.command(&format!("{job} {flags}")));
        let mut earlier = 0;
        for victim in 0..2 {
            let mut found = None;
            wait_until("an attempt has both processes", || {
                let leader = children(run.0.id()).into_iter().find(|&leader| leader != earlier);
                found = leader.and_then(|leader| Some([leader, *children(leader).first()?]));
                found.is_some()
            });
            earlier = found.unwrap()[0];
            // SAFETY: it takes no pointers, and the process is one that this test has started.
            unsafe { libc::kill(found.unwrap()[victim] as i32, libc::SIGKILL) };
        }
        if restarts == 2 {
            assert_contains(&run.succeeds(), &["restart 2 of 2"]);
            assert!(scratch.read_parts("out") == scratch.undisturbed(job));
        } else {
            assert_contains(&run.end().1, &["restarts are used up"]);
        }
    }
}

#[test]
fn copies_end_with_process_0_and_do_not_take_the_blame_for_it() {
    let scratch = Scratch::new();
    let run = Running::start(&mut scratch.command(&format!("{LONG} --peer-timeout 1000s")));
    wait_until("a copy has started", || !children(run.0.id()).is_empty());
    let copies = children(run.0.id());
    drop(run);
    wait_until("the copies end", || copies.iter().all(|&copy| has_ended(copy)));

    scratch.remove(&["out"]);
    let run = Running::start(&mut scratch.command(&format!("{LONG} --peer-timeout 2s")));
    wait_until("it writes", || scratch.path("out").exists());
    let copies = children(run.0.id());
    run.signal(libc::SIGSTOP);
    wait_until("the copies end", || copies.iter().all(|&copy| has_ended(copy)));
    run.signal(libc::SIGCONT);
    let message = run.end().1;
    assert!(message.contains("process 0") && !message.contains("has ended before"), "{message}");
}

#[test]
fn a_second_run_into_one_output_is_refused_at_the_start() {
    for output in ["out/", "out.csv"] {
        let scratch = Scratch::new();
        let job = format!("uniform --rows 9000000000000 --seed 1 --batch-rows 1 --workers 1 -o {output}");
        let _first = Running::start(&mut scratch.command(&job));
        wait_until("it writes", || match output {
            "out/" => scratch.path("out").exists() && !scratch.list("out").is_empty(),
            _ => scratch.list("").iter().any(|name| !scratch.bytes(name).is_empty()),
        });
        assert_contains(&stderr(&scratch.command(&job).output().unwrap()), &["another run is writing it"]);
    }
}
