//! Work that is saved between replications changes nothing, nor do other steps on the same stream.

use sortilege::arrow::array::RecordBatch;

use crate::support::*;

/// With missing classes and bad rows.
fn people() -> RecordBatch {
    let mut noise = Noise(3);
    let rows = 0..200i64;
    let mut utilities = |odd: i64, value: Option<f64>| {
        floats(rows.clone().map(|row| if row % odd == 1 { value } else { Some(noise.uniform()) }))
    };
    table([
        ("walk", utilities(3, None)),
        ("bus", utilities(50, Some(NAN))),
        ("car", utilities(7, Some(-INF))),
        ("open", integers(rows.clone().map(|row| row % 5))),
        ("event", strings(rows.map(|row| ["hail", "flood"][row as usize % 2]))),
    ])
}

#[test]
fn kept_results_equal_those_worked_out_anew() {
    let steps = [
        "op = 'derive', columns = { better = 'bus + 0.5', has_bus = 'open <> 2' }",
        "op = 'lookup', table = 'perils', match = 'event', carry = 'mu'",
        "op = 'sample', logits = ['walk', 'better', 'mu'], allow = ['open', 'has_bus', 'open'], logsumexp = 'lse', raw_logprob = 'raw'",
        "op = 'derive', columns = { drawn = 'sample + car', turn = 'replication' }",
        "op = 'sample', logits = ['drawn', 'car'], logsumexp = 'second_lse', output = 'second'",
        "op = 'sample', logits = ['walk', 'bus', 'car'], method = 'gumbel', stream = 'mode', output = 'base'",
        "op = 'sample', logits = ['walk', 'better', 'car'], method = 'gumbel', stream = 'mode', output = 'scenario', temperature = 0.5",
        "op = 'sample', weights = ['walk', 'open'], method = 'gumbel', labels = true, output = 'named'",
    ];
    let top = format!(
        "on_error = 'null'\nsource.replications = 6\ntable.perils = {{ path = '{EXAMPLES}/catastrophe/events.csv', label = 'event' }}"
    );
    // After a filter that reads the replication, the plan can count on nothing.
    let [kept, anew] = ["open <> 0", "open > 0 * replication"].map(|condition| {
        let first = format!("op = 'filter', where = '{condition}'");
        let steps = [&[first.as_str()], &steps[..], &["op = 'filter', where = 'open > 0'"]].concat();
        same_from_the_command_line(&pipeline_text(&top, &steps), &people())
    });
    assert_eq!(kept.columns(), anew.columns());
    assert!((6..600).contains(&kept["sample"].null_count()));
}

#[test]
fn steps_of_one_stream_draw_as_each_does_alone() {
    let steps = [
        "logits = ['walk', 'car'], stream = 'a'",
        "logits = ['car', 'walk'], stream = 'a'",
        "logits = ['car', 'walk'], stream = 'b'",
        "logits = ['car', 'walk'], stream = 'b', labels = true",
        "logits = ['walk', 'car'], stream = 'b', labels = true",
        "logits = ['walk', 'car', 'open'], stream = 'b'",
        "logits = ['walk', 'open'], stream = 'b'",
    ];
    let steps: Vec<_> = (0..)
        .zip(steps)
        .map(|(at, step)| format!("op = 'sample', method = 'gumbel', output = 'c{at}', {step}"))
        .collect();
    let all = pipeline_text("on_error = 'null'", &steps.iter().map(String::as_str).collect::<Vec<_>>());
    let together = reproducibly(&all, &people());
    for (at, step) in steps.iter().enumerate() {
        // With a log-probability, the draw is made as it is defined.
        let alone = pipeline_text("on_error = 'null'", &[&format!("{step}, logprob = 'lp'")]);
        let alone = try_run(alone.parse().unwrap(), &people()).unwrap();
        let name = format!("c{at}");
        assert_eq!(&together[&name], &alone[&name], "{step}");
    }
}
