//! Labels, `allow`, the long layout and `explode`.

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;
use sortilege::columns::nested;
use sortilege::kernels::Bounds;

use crate::support::*;

const MODES: [&str; 3] = ["walk", "bus", "car"];

/// 300 people's three utilities in lists, and in the long layout with the modes in another order.
fn people() -> (RecordBatch, RecordBatch) {
    let mut noise = Noise(11);
    let utilities: Vec<_> = (0..900).map(|_| noise.uniform() * 3.0).collect();
    let labels = strings(MODES.repeat(300));
    let labels = nested::wrap(
        &DataType::new_list(DataType::Utf8, true),
        labels,
        &Bounds::Fixed { rows: 300, width: 3 },
        None,
    );
    let column = |mode: usize| floats(utilities.iter().skip(mode).step_by(3).copied());
    let x = lists(utilities.chunks(3).map(<[_]>::to_vec));
    let wide = table([
        ("id", integers(0..300)),
        ("x", x),
        ("modes", labels.unwrap()),
        ("walk", column(0)),
        ("bus", column(1)),
        ("car", column(2)),
    ]);
    (
        wide,
        table([
            ("id", integers((0..900).map(|row| row / 3))),
            ("x", floats(utilities.clone())),
            ("mode", strings(MODES.repeat(300))),
        ]),
    )
}

#[test]
fn list_wide_and_long_layouts_draw_the_same_labels() {
    let (wide, long) = people();
    for method in ["cdf", "gumbel"] {
        let step = |layout| {
            format!(
                "op = 'sample', {layout}, method = '{method}', top_k = 2, logsumexp = 'lse', logprob = 'lp'"
            )
        };
        let keyed = |layout| try_run(pipeline(&[&step(layout)]).key("id"), &wide).unwrap();
        let listed = keyed("logits = 'x', labels = 'modes'");
        let grouped = same_from_the_command_line(
            &pipeline_text("", &[&step("logits = 'x', labels = 'mode', group = 'id'")]),
            &long,
        );
        assert_eq!(&grouped["mode"], &grouped["sample"]);
        for other in [keyed("logits = ['walk', 'bus', 'car'], labels = true"), grouped] {
            ["id", "sample", "lse", "lp"]
                .into_iter()
                .for_each(|name| assert_eq!(&other[name], &listed[name]));
        }
    }
    let gumbel = |logits| {
        run(&[&format!("op = 'sample', logits = {logits}, labels = true, method = 'gumbel'")], &wide)["sample"].clone()
    };
    assert_eq!(&gumbel("['walk', 'bus', 'car']"), &gumbel("['car', 'walk', 'bus']"));
}

#[test]
fn a_group_keeps_each_drawn_row_once_and_may_not_come_back() {
    let input = table([
        ("g", integers([Some(5), Some(5), Some(5), None, Some(2)])),
        ("w", floats([1.0, 0.0, 1.0, 1.0, 1.0])),
    ]);
    let step = "op = 'sample', weights = 'w', group = 'g', draws = 50, counts = 'n'";
    let result = same_from_the_command_line(&pipeline_text("on_error = 'null'", &[step]), &input);
    let counts = numbers(&result["n"]);
    assert_eq!(
        (texts(&result["sample"]).join(","), counts[0] + counts[1], counts[3]),
        ("0,2,,0".into(), 50.0, 50.0)
    );
    assert_contains(&texts(&result["error"])[2], &["the key is null"]);
    assert_contains(
        &failure(&[step], &table([("g", integers([1, 2, 1])), ("w", floats([1.0; 3]))])),
        &["row 2", "came before"],
    );
}

#[test]
fn allow_masks_classes_before_anything_else() {
    let allow = list_of(&lists([vec![Some(0.0), Some(1.0), None], vec![Some(1.0)]]), DataType::Boolean);
    let input = table([("x", lists([[NAN, 1.0, 9.0]; 2])), ("ok", allow)]);
    let step =
        "op = 'sample', logits = 'x', allow = 'ok', top_k = 1, epsilon = 0.9, draws = 9, logsumexp = 'lse'";
    let result = run(&[step], &input.slice(0, 1));
    assert_eq!((numbers(&result["sample"]), numbers(&result["lse"])), (vec![1.0; 9], vec![1.0]));
    assert_contains(&failure(&[step], &input), &["column `ok`, row 1", "1 elements, but must have 3"]);
}

#[test]
fn a_bad_group_without_draws_keeps_a_row_of_nulls() {
    let input = table([
        ("id", integers([1, 1, 2, 3])),
        ("x", floats([NAN, 0.0, 0.0, NAN])),
        ("n", integers([0, 0, 1, 0])),
    ]);
    let step = "op = 'sample', logits = 'x', group = 'id', draws = 'n', replacement = false, \
        logprob = 'lp', raw_logprob = 'raw', entropy = 'h', logsumexp = 'lse'";
    let result = same_from_the_command_line(&pipeline_text("on_error = 'null'", &[step]), &input);
    assert_eq!(texts(&result["id"]), ["1", "2", "3"]);
    for name in ["lp", "raw", "h", "lse"] {
        assert_eq!(texts(&result[name]), ["", "0.0", ""], "{name}");
    }
}

#[test]
fn explode_gives_a_row_for_each_element() {
    let x = nested::with_nulls(
        lists([vec![1.0, 2.0], vec![], vec![], vec![3.0]]),
        Some(vec![true, true, false, true].into()),
    )
    .unwrap();
    let input = table([("id", integers(0..4)), ("x", x.clone()), ("y", x), ("z", lists([[0.0; 2]; 4]))]);
    let result = reproducibly(
        &pipeline_text("", &["op = 'explode', input = ['x', 'y'], index = 'at'", "op = 'uniform'"]),
        &input,
    );
    assert_eq!(
        ["id", "y", "at"].map(|name| texts(&result[name]).join(",")),
        ["0,0,2,3", "1.0,2.0,,3.0", "0,1,,0"]
    );
    assert_ne!(numbers(&result["uniform"])[0], numbers(&result["uniform"])[1]);
    assert_contains(&failure(&["op = 'explode', input = ['x', 'z']"], &input), &["column `z`, row 1"]);
}
