//! The command `plot`.

use crate::support::*;

#[test]
fn every_kind_is_drawn_with_its_labels_as_text() {
    let scratch = Scratch::new();
    let rows = (0..600).map(|row| format!("2027-01-{:02},{},<b>{}\n", 1 + row % 20, row % 30 * 10, row % 2));
    scratch.put("in.csv", format!("day,cost,case\n{}", rows.collect::<String>()));
    for (kind, ends) in [
        ("--x cost --kind histogram", ["rows", "cost"]),
        ("--x cost --kind exceedance", ["share of rows above", "cost"]),
        ("--x day --y cost --kind line", ["cost", "2027-01-"]),
        ("--x day --y cost --kind fan", ["median", "2027-01-"]),
    ] {
        let text = String::from_utf8(scratch.ok(&format!("plot in.csv {kind} --by case")).stdout).unwrap();
        assert_contains(&text, &[ends[0], ends[1], "case = <b>0", "case = <b>1"]);
        assert!(text.chars().filter(|dots| ('\u{2801}'..='\u{28FF}').contains(dots)).count() > 50);
        scratch.ok(&format!("plot in.csv {kind} --by case -o out.svg --overwrite"));
        let svg = String::from_utf8(scratch.bytes("out.svg")).unwrap();
        assert_contains(&svg, &[ends[0], ends[1], "<polyline", "&lt;b&gt;1"]);
    }
    assert_contains(&scratch.fails("plot in.csv --x cots", 2), &["did you mean `cost`"]);
    assert_contains(&scratch.fails("plot in.csv --x day --by cost", 2), &["at most 12"]);
    assert_contains(&scratch.fails("plot in.csv --x cost -o out.svg", 2), &["--overwrite"]);
}

#[test]
fn one_value_is_enough_and_none_is_refused() {
    let scratch = Scratch::new();
    scratch.put("in.csv", "x,y\n1e18,\n");
    for kind in ["histogram", "exceedance", "line --y x", "fan --y x"] {
        scratch.ok(&format!("plot in.csv --x x --kind {kind}"));
        scratch.ok(&format!("plot in.csv --x x --kind {kind} -o out.svg --overwrite"));
    }
    scratch.put("none.csv", "x\nNaN\ninf\n");
    assert_contains(&scratch.fails("plot none.csv --x x", 2), &["no row has finite values"]);
}
