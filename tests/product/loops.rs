//! `repeat`, `totals`, `scan`, `cross` and parameters.

use sortilege::steps::{Random, Repeat, Steps};
use sortilege::{Pipeline, RunOptions};

use crate::support::*;

const WALK: &str = "op = 'repeat', index = 'pass', state = { x = '0.0' }, next = { x = 'x + z' }, \
    step = [{ op = 'random', distribution = 'normal', output = 'z' }]";

#[test]
fn all_state_is_replaced_at_once() {
    let fibonacci = "op = 'repeat', times = 'n', index = 'made', state = { a = '0', b = '1', kept = 'n * 2' }, \
        next = { a = 'b', b = 'a + b' }, until = 'a > 100'";
    let result = reproducibly(&pipeline_text("", &[fibonacci]), &table([("n", integers([0, 1, 10, 50]))]));
    assert_eq!(numbers(&result["a"]), [0.0, 1.0, 55.0, 144.0]);
    assert_eq!(numbers(&result["made"]), [0.0, 1.0, 10.0, 12.0]);
    assert_eq!(numbers(&result["kept"]), [0.0, 2.0, 20.0, 100.0]);
}

#[test]
fn a_pass_draws_the_same_whatever_ends_the_loop() {
    let each = run_rows(&[&format!("{WALK}, times = 9, emit = 'each'")], 3000);
    assert_eq!(names(&each), ["row", "pass", "z", "x"]);
    let draws = numbers(&each["z"]);
    let paths: Vec<_> = draws.chunks(9).map(running_sum).collect();
    assert_eq!(numbers(&each["x"]), paths.concat());
    assert_uncorrelated(&draws[1..], &draws[..draws.len() - 1]);
    assert_uncorrelated(&draws[9..], &draws[..draws.len() - 9]);

    let short = run_rows(&[&format!("{WALK}, times = 4")], 3000);
    assert_eq!(numbers(&short["x"]), paths.iter().map(|path| path[3]).collect::<Vec<_>>());
    let stopped = run_rows(&[&format!("{WALK}, times = 9, until = 'x > 1'")], 3000);
    let first_above = |path: &Vec<f64>| *path.iter().find(|&&x| x > 1.0).unwrap_or(&path[8]);
    assert_eq!(numbers(&stopped["x"]), paths.iter().map(first_above).collect::<Vec<_>>());
}

#[test]
fn the_rust_builder_states_the_same_loop() {
    let pass = Steps::new().then(Random::new().distribution("normal").output("z"));
    let walk = Repeat::new().times(5).index("pass").state([("x", "0.0")]).step(pass).next([("x", "x + z")]);
    let built = Pipeline::new().seed(1).rows(20).step(walk).collect(&RunOptions::default()).unwrap();
    assert_eq!(built.columns(), run_rows(&[&format!("{WALK}, times = 5")], 20).columns());
}

#[test]
fn loops_nest_and_each_pass_of_each_draws_anew() {
    let outer = format!(
        "op = 'repeat', times = 3, state = {{ sum = '0.0' }}, next = {{ sum = 'sum + x' }}, step = [{{ {WALK}, times = 4 }}]"
    );
    let sums = numbers(&run_rows(&[&outer], 40_000)["sum"]);
    assert_close(&[covariance(&sums, &sums)], &[12.0], 0.03);
}

#[test]
fn state_may_be_lists_and_text() {
    let step = "op = 'repeat', times = 3, index = 'i', state = { seen = '[n]', word = \"'a'\" }, \
        next = { seen = 'list_append(seen * 2, i)', word = \"word || 'b'\" }";
    let result = reproducibly(&pipeline_text("", &[step]), &table([("n", integers([1, 2, 3]))]));
    assert_eq!(number_rows(&result["seen"])[2], [24.0, 0.0, 2.0, 2.0]);
    assert_eq!(texts(&result["word"]), ["abbb"; 3]);
}

#[test]
fn a_shared_shock_is_new_in_each_pass() {
    let shared = WALK.replace("output", "per = [], output");
    let draws = numbers(&run_rows(&[&format!("{shared}, times = 2, emit = 'each'")], 3)["z"]);
    assert!(draws[0] != draws[1] && draws == draws[..2].repeat(3));
}

#[test]
fn totals_give_each_row_its_groups_results_within_its_replication() {
    let input = table([("g", strings(["a", "b", "a", "b", "a"])), ("v", floats([1.0, 2.0, 3.0, 4.0, 8.0]))]);
    let step =
        "op = 'totals', by = 'g', columns = { total = 'sum(v)', middle = 'median(v)', end = 'last(v)' }";
    let result = same_from_the_command_line(&pipeline_text("source.replications = 2", &[step]), &input);
    assert_eq!(numbers(&result["total"]), [12.0, 6.0, 12.0, 6.0, 12.0].repeat(2));
    assert_eq!(numbers(&result["middle"]), [3.0; 10]);
    assert_eq!(numbers(&result["end"]), [8.0, 4.0, 8.0, 4.0, 8.0].repeat(2));
}

#[test]
fn agents_see_each_other_in_every_pass_and_those_that_stopped_still_count() {
    let rows = 500;
    let input = table([("n", integers(0..rows))]);
    let step = "op = 'repeat', times = 'n % 7', state = { x = 'n' }, next = { x = '(x + total) % 1009' }, \
        step = [{ op = 'totals', by = 'side', columns = { total = 'sum(x)' } }]";
    let steps = ["op = 'derive', columns = { side = 'n % 3' }", step];
    let mut expected: Vec<_> = (0..rows).collect();
    for pass in 0..6 {
        let totals = [0, 1, 2].map(|side| expected.iter().skip(side).step_by(3).sum::<i64>());
        for (n, x) in expected.iter_mut().enumerate().filter(|(n, _)| n % 7 > pass) {
            *x = (*x + totals[n % 3]) % 1009;
        }
    }
    assert_eq!(&same_from_the_command_line(&pipeline_text("", &steps), &input)["x"], &integers(expected));
}

#[test]
fn a_scan_follows_a_plain_loop_for_each_key() {
    let mut noise = Noise(4);
    let keys: Vec<_> = (0..900).map(|_| noise.below(5)).collect();
    let values: Vec<_> = keys.iter().map(|_| noise.uniform() - 0.5).collect();
    let input = table([("k", integers(keys.iter().map(|&key| key as i64))), ("v", floats(values.clone()))]);
    let numeric = "op = 'scan', by = 'k', state = { level = 'v', before = '0.0' }, \
        next = { level = 'greatest(0.5 * level + v, 0)', before = 'level' }";
    let text = "op = 'scan', by = 'k', state = { trend = \"'new'\" }, \
        next = { trend = \"if(v > 0.3, 'up', trend)\" }";
    let result = reproducibly(&pipeline_text("", &[numeric, text]), &input);
    let [levels, befores] = ["level", "before"].map(|name| numbers(&result[name]));
    let trends = texts(&result["trend"]);
    let mut states = [None; 5];
    for (row, (&key, &value)) in keys.iter().zip(&values).enumerate() {
        let (level, trend) = states[key].unwrap_or((value, "new"));
        let after = (f64::max(0.5 * level + value, 0.0), if value > 0.3 { "up" } else { trend });
        assert_eq!((levels[row], trends[row].as_str(), befores[row]), (after.0, after.1, level));
        states[key] = Some(after);
    }
}

/// Each operator has the state on either side, and a variable reads the others as they were.
#[test]
fn a_scan_without_keys_follows_a_plain_loop_through_every_operator() {
    let mut noise = Noise(5);
    let values: Vec<_> = (0..700).map(|_| noise.uniform() + 0.5).collect();
    let step = "op = 'scan', state = { a = '1.0', stock = '3', same = '7', b = '2.0' }, next = { \
        a = 'least(v / a, 3) + (v - b) * (a - v) / 8', \
        stock = 'if(stock < 2, stock + 5, stock) - (v > 1)', \
        b = 'greatest(v / 2, least(1.5, greatest(b / v, a / 4)))' }";
    let result = reproducibly(&pipeline_text("", &[step]), &table([("v", floats(values.clone()))]));
    let found = ["a", "stock", "same", "b"].map(|name| numbers(&result[name]));
    let mut state = [1.0, 3.0, 7.0, 2.0];
    for (row, v) in values.into_iter().enumerate() {
        let [a, stock, same, b] = state;
        state = [
            f64::min(v / a, 3.0) + (v - b) * (a - v) / 8.0,
            if stock < 2.0 { stock + 5.0 } else { stock } - f64::from(v > 1.0),
            same,
            f64::max(v / 2.0, f64::max(b / v, a / 4.0).min(1.5)),
        ];
        assert_eq!(found.each_ref().map(|column| column[row]), state, "row {row}");
    }
}

/// Programs of one or two operations have loops of their own.
#[test]
fn the_shortest_scans_follow_a_plain_loop_for_every_pair_of_operators() {
    type Operation = (&'static str, fn(f64, f64) -> f64);
    let operations: [Operation; 11] = [
        ("@", |state, _| state),
        ("(@ + v)", |state, v| state + v),
        ("(@ - v)", |state, v| state - v),
        ("(v - @)", |state, v| v - state),
        ("(@ * v)", |state, v| state * v),
        ("(@ / v)", |state, v| state / v),
        ("(v / @)", |state, v| v / state),
        ("least(@, v)", f64::min),
        ("least(v, @)", f64::min),
        ("greatest(@, v)", f64::max),
        ("greatest(v, @)", f64::max),
    ];
    let mut noise = Noise(6);
    let [firsts, seconds] = [(); 2].map(|()| (0..300).map(|_| noise.uniform() + 0.5).collect::<Vec<_>>());
    let input = table([("v", floats(firsts.clone())), ("w", floats(seconds.clone()))]);
    for (inner, first) in operations {
        for (outer, second) in operations {
            let next = outer.replace('v', "w").replace('@', &inner.replace('@', "s"));
            let step = format!("op = 'scan', state = {{ s = '2.0' }}, next = {{ s = '{next}' }}");
            let mut state = 2.0;
            let expected = firsts.iter().zip(&seconds).map(|(&v, &w)| {
                state = second(first(state, v), w);
                state
            });
            assert_eq!(numbers(&run(&[&step], &input)["s"]), expected.collect::<Vec<_>>(), "{next}");
        }
    }
}

/// Rows stop at different passes, and with `breaking` one whole group goes bad on the way.
#[test]
fn totals_in_a_loop_count_truths_and_leave_out_nulls_and_bad_rows() {
    let rows = 600;
    let input = table([("n", integers(0..rows)), ("side", integers((0..rows).map(|n| n % 3)))]);
    for breaking in [9, 2] {
        let step = format!(
            "op = 'repeat', times = 'n % 7', index = 'pass', state = {{ x = 'n' }}, \
            next = {{ x = '(x + odd + known + if(side = 1 and pass = {breaking}, n + 9223372036854775807, 0)) % 1009' }}, \
            step = [{{ op = 'totals', by = 'side', \
            columns = {{ odd = 'sum((x + pass) % 2 = 1)', known = 'count(nullif(x % 5, 0))' }} }}]"
        );
        let mut expected: Vec<_> = (0..rows).map(Some).collect();
        for pass in 0..6 {
            let change = |side| {
                let own = expected.iter().skip(side).step_by(3).flatten();
                own.map(|x| (x + pass) % 2 + i64::from(x % 5 != 0)).sum::<i64>()
            };
            let changes = [0, 1, 2].map(change);
            for (n, x) in (0..).zip(&mut expected).filter(|(n, _)| n % 7 > pass) {
                *x = x
                    .filter(|_| n % 3 != 1 || pass != breaking)
                    .map(|x| (x + changes[n as usize % 3]) % 1009);
            }
        }
        let result = same_from_the_command_line(&pipeline_text("on_error = 'null'", &[&step]), &input);
        assert_eq!(&result["x"], &integers(expected));
    }
}

#[test]
fn an_inner_loop_reads_its_own_index_and_the_outer_one() {
    let step = "op = 'repeat', times = 4, index = 'i', state = { x = '0' }, next = { x = 'x + y' }, step = [\
        { op = 'repeat', times = 'i', index = 'j', state = { y = 'i' }, next = { y = 'y + 10 * i + 100 * j' } }]";
    // The passes add 0, 1 + 10, 2 + 40 + 100 and 3 + 90 + 300.
    assert_eq!(numbers(&run_rows(&[step], 2)["x"]), [546.0; 2]);
}

#[test]
fn the_children_of_cross_follow_their_labels() {
    let scratch = Scratch::new();
    let steps = ["op = 'cross', table = 'cases'", "op = 'uniform'", "op = 'filter', where = \"name = 'b'\""];
    scratch.put(
        "job.toml",
        pipeline_text("source.rows = 9\ntable.cases = { path = 'cases.csv', label = 'name' }", &steps),
    );
    let [first, second] = ["name,x\na,1\nb,2\n", "name,x\nb,2\nc,3\na,1\n"].map(|cases| {
        scratch.put("cases.csv", cases);
        scratch.reproducibly("run job.toml")
    });
    assert_eq!(names(&first), ["row", "name", "x", "uniform"]);
    assert!(first.num_rows() == 9 && first.columns() == second.columns());
}

#[test]
fn lists_work_element_by_element() {
    let input = table([("a", lists([vec![1.0, 4.0], vec![9.0]])), ("n", integers([2, 3]))]);
    let step = "op = 'derive', columns = { b = 'if(a > n, sqrt(a), -a) * n', dot = 'list_dot_product(a, b)', \
        spread = 'list_max(a) - list_min(a)', mean = 'list_avg(a)', total = 'list_sum(a)' }";
    let result = reproducibly(&pipeline_text("", &[step]), &input);
    assert_eq!(number_rows(&result["b"]), [vec![-2.0, 4.0], vec![9.0]]);
    let found = ["dot", "spread", "mean", "total"].map(|name| numbers(&result[name]));
    assert_eq!(found, [[14.0, 81.0], [3.0, 0.0], [2.5, 9.0], [5.0, 9.0]]);
    assert_contains(&failure(&["op = 'derive', columns = { c = 'a + [1, 2]' }"], &input), &["row 1"]);
}

#[test]
fn parameters_are_set_stored_and_checked() {
    let scratch = Scratch::new();
    let steps = ["op = 'derive', columns = { y = '$scale * row' }"];
    scratch.put("job.toml", pipeline_text("source.rows = 3\nparams.scale = 2", &steps));
    assert_eq!(numbers(&scratch.undisturbed("run job.toml")["y"]), [0.0, 2.0, 4.0]);
    let changed = scratch.undisturbed("run job.toml --set scale=0.25");
    assert_eq!(numbers(&changed["y"]), [0.0, 0.25, 0.5]);
    assert_contains(&changed.schema().metadata()["sortilege.pipeline"], &["0.25"]);
    assert_contains(&scratch.fails("run job.toml --set scael=1", 2), &["scael", "scale"]);
    scratch.ok("run job.toml -o out/ --checkpoint saved");
    assert_contains(
        &scratch.fails("run job.toml -o out/ --checkpoint saved --set scale=3", 2),
        &["pipeline"],
    );
}

#[test]
fn mistakes_are_caught_before_the_run_with_their_line() {
    let scratch = Scratch::new();
    for (rest, line, words) in [
        ("next = { x = \"'text'\" }", 6, &["`x`"][..]),
        ("next = { y = 'x + 1' }", 6, &["`y`", "x"]),
        ("until = 'x > $limit'", 6, &["limit"]),
        ("[[step.step]]\nop = 'filter'\nwhere = 'x > 0'", 7, &["`filter` cannot be inside a loop"]),
        ("[[step.step]]\nop = 'cumsum'\ninput = 'x'", 7, &["`cumsum` cannot be inside a loop"]),
        ("[[step.step]]\nop = 'poisson'\nrate = 'z'", 8, &["`z`"]),
    ] {
        scratch.put(
            "job.toml",
            format!("source.rows = 3\n[[step]]\nop = 'repeat'\ntimes = 2\nstate.x = '1.5'\n{rest}"),
        );
        let message = scratch.fails("run job.toml --seed 1", 2);
        assert_contains(&message, &[&format!("job.toml:{line}")]);
        assert_contains(&message, words);
    }
}

#[test]
fn a_bad_row_names_its_pass() {
    let step = "op = 'repeat', times = 9, state = { rate = 'n' }, next = { rate = 'rate - 1' }, \
        step = [{ op = 'poisson', rate = 'rate' }]";
    let input = table([("n", integers([20, 3, 20]))]);
    assert_contains(&failure(&[step], &input), &["row 1", "pass 4"]);
    let result = reproducibly(&pipeline_text("on_error = 'null'", &[step]), &input);
    assert_eq!(&result["rate"], &integers([Some(11), None, Some(11)]));
}

#[test]
fn a_long_loop_stops_when_it_is_interrupted() {
    let scratch = Scratch::new();
    for inner in ["", ", step = [{ op = 'totals', columns = { n = 'count()' } }]"] {
        let step =
            format!("op = 'repeat', times = 1e12, state = {{ x = '0' }}, next = {{ x = 'x + 1' }}{inner}");
        scratch.put("job.toml", pipeline_text("source.rows = 10", &[&step]));
        let run = Running::start(&mut scratch.command("run job.toml -o out.arrow"));
        wait_until("the output is begun", || scratch.list("").len() > 1);
        run.signal(libc::SIGINT);
        assert_eq!(run.end().0, Some(1));
        assert_eq!(scratch.list(""), ["job.toml"]);
    }
}
