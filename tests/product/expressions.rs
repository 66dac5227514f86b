//! `derive` and `filter`.

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::{DataType, TimeUnit};

use crate::support::*;

fn input() -> RecordBatch {
    table([
        ("row", typed(&integers([Some(7), Some(-7), None]), DataType::Int8)),
        ("value", floats([2.5, -0.0, NAN])),
        ("user", strings(["Ann", "it's", ""])),
        ("at", typed(&integers([0, 86_400 * 400, 3600]), DataType::Timestamp(TimeUnit::Second, None))),
    ])
}

fn derive(expression: &str) -> String {
    format!("op = 'derive', columns = {{ y = {expression:?} }}")
}

#[test]
fn expressions_give_what_duckdb_gives() {
    for (expression, expected) in [
        ("row / 2", "3.5,-3.5,"),
        ("row // 2 + row % 2 * 1_000", "1003,-1003,"),
        ("row % 0", ",,"),
        ("1 + 2 * 3 ** 2 - 2 ^ 3", "11.0,11.0,11.0"),
        ("1 / value", "0.4,-inf,NaN"),
        ("value = 0 or value > 1e300", "false,true,true"),
        ("row > 0 and value > 0", "true,false,"),
        ("row is not null and not row between 0 and 9", "false,true,false"),
        ("row is true", "true,true,false"),
        ("row is not true", "false,false,true"),
        ("(row - 7) is false", "true,false,false"),
        ("(row > 0) is not false", "true,false,true"),
        ("row in (7, null)", "true,,"),
        ("case when row > 0 then 'up' when row < 0 then 'down' end", "up,down,"),
        ("case row when 7 then 1.5 else 2 end", "1.5,2.0,2.0"),
        ("coalesce(row, 0) + greatest(row, 1) + least(row, 1, null)", "15,-13,2"),
        ("nullif(row, 7)", ",-7,"),
        ("if(row < 0, row * 2, 9223372036854775807 - row)", "9223372036854775800,-14,"),
        ("round(value) + floor(1.5) + ceil(1.5) + abs(-2) + log(100) + sqrt(4) + ln(exp(0))", "12.0,9.0,NaN"),
        ("cast(row * 0.5 as integer)", "4,-4,"),
        ("try_cast(\"user\" as double)", ",,"),
        ("upper(user) || ':' || row", "ANN:7,IT'S:-7,"),
        ("user ilike 'a%' or user = 'it''s'", "true,true,false"),
        ("[row, 1][-1] + len([1, 2])", "3,3,3"),
        ("year(at) + epoch(at + interval '90 minutes') / 1800", "1973.0,21174.0,1975.0"),
        ("at >= '1970-01-01 01:00:00' and at < timestamp '1971-01-01'", "false,false,true"),
        ("ROW + 1", "8,-6,"),
    ] {
        assert_eq!(texts(&run(&[&derive(expression)], &input())["y"]).join(","), expected, "{expression}");
    }
}

#[test]
fn wrong_expressions_are_named() {
    for (expression, part) in [
        ("row +", "cannot parse"),
        ("1 2", "cannot parse"),
        ("vlaue", "did you mean `value`?"),
        ("sqr(4)", "did you mean `sqrt`?"),
        ("user + 1", "`+` does not take (Utf8, Int64)"),
        ("-row ** 2", "add parentheses"),
        ("sum(row) over ()", "not supported"),
        ("9223372036854775807 - row", "column `y`, row 1 of the input: the result overflows"),
        ("cast(user as int)", "`Ann` does not fit"),
        (&"1+".repeat(5000), "cannot parse"),
        (&format!("{}1", "1+".repeat(5000)), "nested at most"),
        (&"(".repeat(9000), "nested at most"),
        (&format!("true{}", " between true and true".repeat(60)), "too complex"),
    ] {
        assert_contains(&failure(&[&derive(expression)], &input()), &[part]);
    }
}

#[test]
fn a_filter_changes_no_draw_and_a_column_may_use_an_earlier_one() {
    let all = numbers(&run_rows(&["op = 'uniform'"], 100)["uniform"]);
    let steps = [
        "op = 'derive', columns = { z = 'row % 3', a = 'z = 0' }",
        "op = 'filter', where = 'a'",
        "op = 'uniform'",
    ];
    assert_eq!(numbers(&run_rows(&steps, 100)["uniform"]), all.into_iter().step_by(3).collect::<Vec<_>>());
    let result = Scratch::new()
        .reproducibly("derive --rows 2 --columns a=pow(row,2) --columns b='x' --columns c=a+1 --seed 1");
    assert_eq!((texts(&result["b"]).concat(), numbers(&result["c"])), ("xx".into(), vec![1.0, 2.0]));
}
