//! The numbers recorded from libstdc++, Paddle and rocRAND, through the command line.

use sortilege::arrow::datatypes::DataType;
use sortilege::kernels::poisson::{RocrandMethod, RocrandTable};

use crate::support::*;

fn sizes(value: &serde_json::Value) -> Vec<usize> {
    json_numbers(value).into_iter().map(|size| size as usize).collect()
}

#[test]
fn mt19937_gives_the_uniforms_and_draws_of_migraphx() {
    for case in recorded("mt19937-multinomial") {
        let scratch = Scratch::new();
        let seed = &case["seed"];
        let draws = case["draws"][0].as_array().unwrap().len();
        scratch.write("in.arrow", &[table([("x", json_rows(&case["logits"]))])]);
        let uniforms = scratch
            .reproducibly(&format!("uniform in.arrow --shape {draws} --generator mt19937 --seed {seed}"));
        assert_eq!(numbers(&uniforms["uniform"]), json_numbers(&case["uniforms"]));
        scratch.ok("softmax_cdf in.arrow --logits x --normalize false -o cdf.arrow");
        for step in ["multinomial cdf.arrow --cdf softmax_cdf", "sample in.arrow --logits x"] {
            let result = scratch.reproducibly(&format!(
                "{step} --draws {draws} --generator mt19937 --seed {seed} --output y"
            ));
            assert_eq!(numbers(&result["y"]), json_numbers(&case["draws"]));
        }
    }
}

#[test]
fn mt19937_64_gives_the_uniforms_of_paddle() {
    for case in recorded("paddle-uniform") {
        let mut shape = sizes(&case["shape"]);
        let (rows, diag) = match case.get("diag") {
            Some(diag) => {
                (1, format!("--diag count={},step={},value={}", diag["count"], diag["step"], diag["value"]))
            }
            None => (shape.remove(0), String::new()),
        };
        let shape: Vec<_> = shape.iter().map(usize::to_string).collect();
        let shape = if shape.is_empty() { String::new() } else { format!("--shape {}", shape.join(",")) };
        let low = &case["low"];
        let high = &case["high"];
        let seed = &case["seed"];
        let dtype = case["dtype"].as_str().unwrap();
        let settings =
            format!("--rows {rows} {shape} {diag} --low {low} --high {high} --dtype {dtype} --seed {seed}");
        let result = Scratch::new().reproducibly(&format!("uniform --generator mt19937_64 {settings}"));
        assert_eq!(numbers(&result["uniform"]), json_numbers(&case["values"]));
    }
}

#[test]
fn running_extremes_are_those_of_paddle() {
    let bits = |values: Vec<f64>| {
        values.into_iter().map(|x| if x.is_nan() { 1 } else { x.to_bits() }).collect::<Vec<_>>()
    };
    for case in recorded("paddle-cummax") {
        let scratch = Scratch::new();
        let op = case["op"].as_str().unwrap();
        let dtype = case["dtype"].as_str().unwrap();
        let dtype: DataType = dtype.replace("float", "Float").replace("int", "Int").parse().unwrap();
        let values = typed(&floats(json_numbers(&case["input"])), dtype);
        scratch.write("in.arrow", &[tensors(values, &sizes(&case["shape"])[1..])]);
        let result = scratch
            .reproducibly(&format!("{op} in.arrow --input x --axis {} --index at --seed 0", case["axis"]));
        assert_eq!(bits(numbers(&result[op])), bits(json_numbers(&case["values"])));
        assert_eq!(numbers(&result["at"]), json_numbers(&case["indices"]));
    }
}

#[test]
fn poisson_counts_are_those_of_rocrand() {
    let scratch = Scratch::new();
    for case in recorded("rocrand-poisson") {
        let rate = &case["rate"];
        let seed = &case["seed"];
        for (recorded, settings) in [
            ("philox_alias", "--rows 32 --generator rocrand_philox"),
            ("philox_cdf", "--rows 32 --generator rocrand_philox --method cdf"),
            ("mrg32k3a_alias", "--rows 16 --draws 2 --generator mrg32k3a"),
        ] {
            let result = scratch.reproducibly(&format!("poisson --rate {rate} --seed {seed} {settings}"));
            assert_eq!(numbers(&result["poisson"]), json_numbers(&case[recorded]), "{recorded} at {rate}");
        }
        let words = |generator| {
            let result =
                scratch.reproducibly(&format!("uniform --rows 8 --generator {generator} --seed {seed}"));
            numbers(&result["uniform"])
                .into_iter()
                .map(|uniform| uniform * 4_294_967_296.0)
                .collect::<Vec<_>>()
        };
        assert_eq!(words("rocrand_philox"), json_numbers(&case["philox_words"]));
        let scaled = json_numbers(&case["mrg32k3a_words"])
            .into_iter()
            .map(|v| ((v - 1.0) * 1.000000048661607).trunc());
        assert_eq!(words("mrg32k3a"), scaled.collect::<Vec<_>>());

        let counts = RocrandTable::new(rate.as_f64().unwrap(), RocrandMethod::Cdf).counts();
        assert_eq!(
            (counts.start, counts.count()),
            (case["table_offset"].as_i64().unwrap(), sizes(&case["table_size"])[0])
        );
    }
}

#[test]
fn a_sequential_generator_states_what_it_needs() {
    let scratch = Scratch::new();
    for (call, part) in [
        ("uniform --generator mt19937", "explicit `seed`"),
        ("uniform --generator mt19937 --seed 4294967296", "below 2^32"),
        ("uniform --generator mt19937 --seed 1 --key row", "`key`"),
        ("poisson --generator mrg32k3a --seed 1 --rate row", "one rate"),
        ("poisson --generator mrg32k3a --seed 1 --rate 2e9", "1e9"),
        ("poisson --generator mt19937 --seed 1 --rate 1", "rocrand_philox"),
    ] {
        assert_contains(&scratch.fails(&format!("{call} --rows 1"), 2), &[part]);
    }
    let steps = ["op = 'uniform', generator = 'mt19937'", "op = 'poisson', rate = 0, generator = 'mrg32k3a'"];
    assert_contains(&failure(&steps, &table([("x", integers([1]))])), &["one step at most"]);
    assert_eq!(numbers(&run_rows(&steps[1..], 3)["poisson"]), [0.0; 3]);
}
