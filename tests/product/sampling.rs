//! `sample` and `multinomial` draw what they should.

use sortilege::arrow::array::{Array, ArrayRef, RecordBatch};
use sortilege::arrow::datatypes::DataType;
use sortilege::columns::nested;
use sortilege::{OnError, Pipeline, RunOptions};

use crate::support::*;

const LARGEST_UNIFORM: f64 = 1.0 - f64::EPSILON / 2.0;

/// The classes that `sample` draws from one row at the given uniforms. The row is tried alone and
/// among copies, with one draw each and with all at once, as those take different paths.
fn drawn_at(setting: &str, row: ArrayRef, uniforms: &[f64]) -> Vec<f64> {
    let step = format!("op = 'sample', {setting} = 'x', uniforms = 'u'");
    let together =
        numbers(&run(&[&step], &table([("x", row.clone()), ("u", lists([uniforms.to_vec()]))]))["sample"]);
    let count = 20 * uniforms.len();
    if numbers(&row).len() < 10_000 {
        let copies = sortilege::arrow::compute::concat(&vec![row.as_ref(); count]).unwrap();
        let apart = run(&[&step], &table([("x", copies), ("u", floats(uniforms.repeat(20)))]));
        assert_eq!(numbers(&apart["sample"]), together.repeat(20));
    }
    together
}

#[test]
fn draws_match_a_float64_oracle() {
    let mut noise = Noise(2);
    for (rows, classes) in [(3000, 1), (3000, 2), (3000, 5), (1000, 33), (300, 512), (200, 513), (60, 20_000)]
    {
        let logits: Vec<_> = (0..rows).map(|_| noise.logits(classes)).collect();
        let uniforms: Vec<_> = (0..rows).map(|_| noise.uniform()).collect();
        let expected: Vec<_> =
            logits.iter().zip(&uniforms).map(|(row, &u)| inverse_cdf(&softmax(row, 0.7), u)).collect();
        let steps = [
            "op = 'sample', logits = 'x', uniforms = 'u', temperature = 0.7",
            "op = 'softmax_cdf', logits = 'x', temperature = 0.7",
            "op = 'multinomial', cdf = 'softmax_cdf', uniforms = 'u'",
        ];
        let result =
            run(&steps, &table([("x", list_of(&lists(logits), DataType::Float32)), ("u", floats(uniforms))]));
        assert_eq!(numbers(&result["sample"]), expected);
        assert_eq!(numbers(&result["multinomial"]), expected);
    }
}

#[test]
fn draws_fit_their_distribution_down_rows_and_along_draws() {
    let logits = Noise(3).logits(40);
    let down = run(&["op = 'sample', logits = 'x'"], &table([("x", lists(vec![logits.clone(); 100_000]))]));
    assert_fits(&numbers(&down["sample"]), &softmax(&logits, 1.0));

    let real = Pipeline::new().read([REAL_LOGITS]).collect(&RunOptions::default()).unwrap().slice(0, 1);
    let along = run(&["op = 'sample', logits = 'logits', draws = 2_000_000, counts = 'counts'"], &real);
    let draws = numbers(&along["sample"]);
    assert_fits(&draws, &softmax(&numbers(&real["logits"]), 1.0));
    let mut counts = vec![0.0; 50_257];
    draws.iter().for_each(|&class| counts[class as usize] += 1.0);
    assert_eq!(numbers(&along["counts"]), counts);
}

#[test]
fn multinomial_follows_the_recorded_rule() {
    for case in recorded("mt19937-multinomial") {
        let input = table([("cdf", json_rows(&case["cdf"])), ("u", json_rows(&case["uniforms"]))]);
        let result = run(&["op = 'multinomial', cdf = 'cdf', uniforms = 'u'"], &input);
        assert_eq!(numbers(&result["multinomial"]), json_numbers(&case["draws"]));
    }
}

#[test]
fn a_class_of_weight_zero_is_never_drawn() {
    assert_eq!(drawn_at("weights", lists([[0.0, 2.0]]), &[0.0]), [1.0]);
    assert_eq!(drawn_at("weights", lists([[2.0, 0.0]]), &[LARGEST_UNIFORM, 1.0]), [0.0, 0.0]);
    assert_eq!(drawn_at("logits", lists([[None, Some(0.0), None]]), &[0.0, 1.0]), [1.0, 1.0]);

    let logits: Vec<_> =
        (0..60).map(|class| if class % 4 == 1 { (class as f64).sin() } else { -INF }).collect();
    let cdf = numbers(
        &run(&["op = 'softmax_cdf', logits = 'x'"], &table([("x", lists([logits.clone()]))]))["softmax_cdf"],
    );
    assert!((1..60).all(|class| (cdf[class] == cdf[class - 1]) == (class % 4 != 1)));
    let edges: Vec<_> = cdf.iter().copied().filter(|&edge| edge < 1.0).collect();
    let from_cdf = table([("cdf", lists([cdf])), ("u", lists([edges.clone()]))]);
    let from_cdf =
        numbers(&run(&["op = 'multinomial', cdf = 'cdf', uniforms = 'u'"], &from_cdf)["multinomial"]);
    assert!(
        drawn_at("logits", lists([logits]), &edges).iter().chain(&from_cdf).all(|class| class % 4.0 == 1.0)
    );
}

#[test]
fn extreme_values_are_drawn_evenly() {
    let uniforms = [0.05, 0.25, 0.4, 0.6, 0.75, 0.95];
    for (setting, value) in
        [("logits", 2000.0), ("logits", -2000.0), ("logits", -1e308), ("weights", 1e308), ("weights", 5e-324)]
    {
        assert_eq!(drawn_at(setting, lists([[value; 6]]), &uniforms), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    }
}

#[test]
fn a_float32_sum_would_get_these_wrong() {
    let singles = |values: Vec<f64>| list_of(&lists([values]), DataType::Float32);
    let last_only = [vec![0.0; (1 << 24) + 2], vec![1.0]].concat();
    assert_eq!(drawn_at("weights", singles(last_only), &[0.0, 0.7]), [16_777_218.0; 2]);
    let two_then_one = singles([vec![2.0; 1 << 23], vec![1.0; 1 << 23]].concat());
    assert_eq!(
        drawn_at("weights", two_then_one, &[2.0 / 3.0 - 1e-9, 2.0 / 3.0 + 1e-9]),
        [8_388_607.0, 8_388_608.0]
    );

    for (logits, uniform, class) in [([-22.0, 0.0], 1e-10, 0.0), ([0.0, -22.0], 1.0 - 1e-10, 1.0)] {
        assert_eq!(drawn_at("logits", singles(logits.into()), &[uniform]), [class]);
        let steps =
            ["op = 'softmax_cdf', logits = 'x'", "op = 'multinomial', cdf = 'softmax_cdf', uniforms = 'u'"];
        let result = run(&steps, &table([("x", singles(logits.into())), ("u", floats([uniform]))]));
        assert_eq!(numbers(&result["multinomial"]), [class]);
    }
}

#[test]
fn many_equal_half_precision_logits_are_drawn_evenly() {
    for (classes, element, encoding) in
        [(1024, DataType::UInt16, ", encoding = 'bfloat16'"), (8192, DataType::Float16, "")]
    {
        let input = table([("x", list_of(&lists([vec![0.0; classes]]), element))]);
        let result = run(&[&format!("op = 'sample', logits = 'x', draws = 300_000{encoding}")], &input);
        assert_fits(&numbers(&result["sample"]), &vec![1.0 / classes as f64; classes]);
    }
}

#[test]
fn equal_values_draw_the_same_in_every_type_and_layout() {
    let rows = 500;
    let draws = |settings: &str, input: &RecordBatch| {
        numbers(&run(&[&format!("op = 'sample', {settings}")], input)["sample"])
    };
    let plain = lists(vec![[0.0, 1.0, 2.0, 3.0]; rows]);
    let expected = draws("logits = 'x'", &table([("x", plain.clone())]));
    for element in [DataType::Float16, DataType::Float32, DataType::Int8, DataType::UInt64] {
        for layout in
            [DataType::new_large_list(element.clone(), true), DataType::new_fixed_size_list(element, 4, true)]
        {
            assert_eq!(draws("logits = 'x'", &table([("x", typed(&plain, layout))])), expected);
        }
    }
    for (encoding, storage, codes) in [
        ("bfloat16", DataType::UInt16, [0, 0x3F80, 0x4000, 0x4040]),
        ("float8_e4m3fn", DataType::UInt8, [0, 0x38, 0x40, 0x44]),
        ("float8_e4m3fnuz", DataType::UInt8, [0, 0x40, 0x48, 0x4C]),
        ("float8_e5m2", DataType::UInt8, [0, 0x3C, 0x40, 0x42]),
    ] {
        let input = table([("x", list_of(&lists(vec![codes.map(f64::from); rows]), storage))]);
        assert_eq!(draws(&format!("logits = 'x', encoding = '{encoding}'"), &input), expected);
        assert_contains(&failure(&["op = 'sample', logits = 'x'"], &input), &["`encoding`"]);
    }
    let constant = |value: f64, data_type| typed(&floats(vec![value; rows]), data_type);
    let wide = table([
        ("a", constant(0.0, DataType::Float32)),
        ("b", constant(1.0, DataType::Int32)),
        ("c", constant(2.0, DataType::Float16)),
        ("d", constant(3.0, DataType::Float64)),
    ]);
    assert_eq!(draws("logits = ['a', 'b', 'c', 'd']", &wide), expected);
}

#[test]
fn a_tensor_is_sampled_along_its_last_axis() {
    let input = tensors(floats([0.0, -INF, -INF, 0.0, -INF, 0.0, 0.0, -INF]), &[2, 2]);
    let result = reproducibly(
        &pipeline_text("", &["op = 'sample', logits = 'x'", "op = 'softmax', logits = 'x'"]),
        &input,
    );
    assert_eq!(number_rows(&result["sample"]), [[0.0, 1.0], [1.0, 0.0]]);
    assert_eq!(nested::shape(result.schema_ref().field(2)), [Some(2), Some(2)]);
    assert_eq!(numbers(&result["softmax"]), [1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0]);
}

#[test]
fn temperature_zero_takes_the_first_maximum_and_weights_take_powers() {
    let input = table([("x", lists([[1.0, 7.5, 7.5]])), ("w", lists([[1.0, 2.0, 0.0]]))]);
    let steps = [
        "op = 'sample', logits = 'x', temperature = 0, draws = 50",
        "op = 'sample', weights = 'w', temperature = 0.5, draws = 50_000, output = 'squared'",
    ];
    let result = run(&steps, &input);
    assert_eq!(numbers(&result["sample"]), [1.0; 50]);
    assert_fits(&numbers(&result["squared"]), &[0.2, 0.8, 0.0]);
}

#[test]
fn bad_rows_fail_or_give_null_and_leave_the_good_rows_alone() {
    let job = pipeline(&["op = 'sample', logits = 'x'"]);
    let mut rows = vec![vec![0.0; 9]; 40];
    let clean = numbers(&try_run(job.clone(), &table([("x", lists(rows.clone()))])).unwrap()["sample"]);
    let bad = [
        (vec![NAN, 1.0], "class 0 is NaN"),
        (vec![-INF, -INF], "no class"),
        (vec![], "no class"),
        (vec![1.0, INF], "class 1 is inf"),
    ];
    for (row, reason) in bad {
        rows[11] = row;
        let input = table([("x", lists(rows.clone()))]);
        assert_contains(
            &try_run(job.clone(), &input).unwrap_err().to_string(),
            &["step 1 (sample)", "`x`", "row 11", reason],
        );
        let result = try_run(job.clone().on_error(OnError::Null), &input).unwrap();
        assert_contains(&texts(&result["error"])[11], &[reason]);
        assert_eq!((result["sample"].null_count(), result["error"].null_count()), (1, 39));
        assert!(
            numbers(&result["sample"]).iter().zip(&clean).all(|(got, clean)| got == clean || got.is_nan())
        );
    }
}

#[test]
fn bad_weights_cdfs_and_settings_are_named() {
    let input = table([
        ("x", lists([[2.0, -1.0]])),
        ("ok", lists([[1.0, 2.0]])),
        ("v", floats([-0.5])),
        ("none", floats([None])),
    ]);
    for (step, reason) in [
        ("op = 'sample', weights = 'x'", "the weight of class 1 is -1.0"),
        ("op = 'multinomial', cdf = 'x'", "entry 1 is -1.0"),
        ("op = 'sample', logits = 'ok', temperature = 'v'", "`temperature` is -0.5"),
        ("op = 'sample', logits = 'ok', temperature = 'none'", "`temperature` is null"),
        ("op = 'sample', logits = 'ok', uniforms = 'v'", "`uniforms` is -0.5"),
        ("op = 'sample', logits = 'ok', draws = 'v'", "`draws` is -0.5"),
    ] {
        assert_contains(&failure(&[step], &input), &["row 0", reason]);
    }
}

#[test]
fn a_null_row_gives_null_and_a_null_cdf_entry_is_never_drawn() {
    let nulls = Some(vec![true, false, true].into());
    let x =
        nested::with_nulls(lists([[Some(1.0), None], [Some(NAN), None], [None, Some(1.0)]]), nulls).unwrap();
    let result =
        run(&["op = 'sample', logits = 'x', draws = 2", "op = 'multinomial', cdf = 'x'"], &table([("x", x)]));
    assert_eq!(texts(&result["sample"]), ["[0, 0]", "", "[1, 1]"]);
    assert_eq!(texts(&result["multinomial"]), ["0", "", "1"]);
}
