//! `sortilege inspect`.

use crate::support::*;

fn inspect(scratch: &Scratch, path: &str) -> String {
    String::from_utf8(scratch.ok(&format!("inspect {path}")).stdout).unwrap()
}

#[test]
fn an_output_shows_its_seed_pipeline_and_distribution() {
    let scratch = Scratch::new();
    for path in ["counts.parquet", "counts.arrow", "parts/"] {
        scratch.ok(&format!("poisson --rows 200000 --rate 2 --seed 77 -o {path}"));
        let text = inspect(&scratch, path);
        assert_contains(
            &text,
            &[
                "rows: 200,000",
                "seed: 77",
                "op = \"poisson\"",
                "poisson: Int64",
                "min: 0; mean: 99999.5; max: 199999",
            ],
        );
        let counts = numbers(&scratch.read("counts.parquet")["poisson"]);
        let zeros = counts.iter().filter(|&&count| count == 0.0).count();
        assert_contains(
            &text,
            &[
                &format!("# {},{:03}\n", zeros / 1000, zeros % 1000),
                "  180224 |######################################## 16,384",
            ],
        );
    }
}

#[test]
fn every_kind_of_column_is_summed_up() {
    let scratch = Scratch::new();
    let rows = [
        r#"{"name": "a\u001b[2J", "x": [1.5, null, -Infinity], "day": "2024-03-01", "big": 9007199254740993, "none": null, "wide": -1.7e308}"#,
        r#"{"name": "b", "x": null, "day": "2024-03-03", "big": 9007199254740993, "wide": 1.7e308}"#,
        r#"{"name": "b", "x": [2.5], "day": null, "wide": -5e-324}"#,
    ];
    scratch.put("in.jsonl", rows.join("\n"));
    let text = inspect(&scratch, "in.jsonl");
    let expected = [
        "distinct: 2",
        "b |######################################## 2",
        "null: 1; elements: 4, of which null: 1; NaN or infinite: 1\n  min: 1.5; mean: 2; max: 2.5",
        "min: 2024-03-01; mean: 2024-03-02; max: 2024-03-03",
        "min: 9007199254740993",
        "none: Null\n  null: 3",
        "min: -1.7e308; mean: 0; max: 1.7e308",
    ];
    assert_contains(&text, &expected);
    assert!(!text.contains('\u{1b}') && !text.contains("seed"));
}
