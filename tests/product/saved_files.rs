//! Text files as people and their programs save them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;

use crate::support::*;

fn beside(name: &str, text: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.put(name, text);
    scratch
}

fn read(name: &str, text: &str, flags: &str) -> RecordBatch {
    beside(name, text).undisturbed(&format!("filter {name} --where true {flags}"))
}

/// Each row's cells, with bars between them.
fn rows(batch: &RecordBatch) -> Vec<String> {
    let columns: Vec<_> = batch.columns().iter().map(|column| texts(column)).collect();
    (0..batch.num_rows())
        .map(|row| columns.iter().map(|column| column[row].as_str()).collect::<Vec<_>>().join("|"))
        .collect()
}

#[test]
fn an_id_keeps_its_digits_and_its_draw_beside_longer_ones() {
    let draw =
        |name, text: &str| beside(name, text).undisturbed(&format!("uniform {name} --key id --seed 1"));
    let alone = numbers(&draw("a.csv", "id\n7\n")["uniform"])[0];
    for (other, data_type) in [
        ("9223372036854775817", DataType::UInt64),
        ("-9223372036854775817", DataType::Decimal128(38, 0)),
        ("123456789012345678901234567890", DataType::Decimal128(38, 0)),
        ("340282366920938463463374607431768211455", DataType::Decimal256(76, 0)),
    ] {
        for result in [
            draw("a.csv", &format!("id\n7\n{other}\n")),
            draw("a.jsonl", &format!("{{\"id\":7}}\n{{\"id\":{other}}}\n")),
        ] {
            assert_eq!(
                (result["id"].data_type(), texts(&result["id"])),
                (&data_type, vec!["7".into(), other.to_string()])
            );
            assert_eq!(numbers(&result["uniform"])[0], alone);
        }
    }
    assert_eq!(read("a.csv", "id\n7\n", "--types id=uint64")["id"].data_type(), &DataType::UInt64);
    let scratch = beside("1.csv", "id\n7\n");
    scratch.put("2.csv", "id\n9223372036854775817\n");
    assert_eq!(numbers(&scratch.undisturbed("uniform 1.csv 2.csv --key id --seed 1")["uniform"])[0], alone);
}

#[test]
fn one_column_is_no_evidence_about_another() {
    let mixed = "a\tb\n1,2\t1.250\n";
    assert_contains(
        &beside("a.tsv", mixed).fails("cumsum a.tsv --input b", 2),
        &["line 2", "two ways", "`decimal"],
    );
    assert_eq!(rows(&read("a.tsv", mixed, "--decimal ,")), ["1.2|1250.0"]);
    assert_eq!(rows(&read("a.tsv", mixed, "--types b=float64")), ["1.2|1.25"]);
    assert_contains(
        &beside("a.tsv", "a\tb\n1.5\t1,250\n").fails("cumsum a.tsv --input b", 2),
        &["decimals or thousands"],
    );
    let dates = "a,b\n13/01/2024,01/02/2024\n";
    assert_contains(
        &beside("a.csv", dates).fails("cummax a.csv --input b", 2),
        &["first or second", "`dates"],
    );
    assert_eq!(rows(&read("a.csv", dates, "--dates day-first")), ["2024-01-13|2024-02-01"]);
}

#[test]
fn a_quoted_comma_is_text_until_a_step_needs_a_number() {
    let text = "name,w\na,\"1,2\"\nb,\"0,5\"\n";
    assert_eq!(rows(&read("a.csv", text, "")), ["a|1,2", "b|0,5"]);
    let scratch = beside("a.csv", text);
    assert_eq!(numbers(&scratch.undisturbed("cumsum a.csv --input w")["cumsum"]), [1.2, 1.7]);
    assert_eq!(numbers(&scratch.undisturbed("derive a.csv --columns y=2*w")["y"]), [2.4, 1.0]);
    let drawn = scratch
        .undisturbed("sample --rows 1 --table a.csv --table-weight w --temperature 0 --carry w --seed 1");
    assert_eq!(numbers(&drawn["w"]), [1.2]);
}

#[test]
fn a_header_with_unnamed_columns_is_no_title() {
    let result = read("a.csv", "x,\na,1\nb,2\n", "");
    assert_eq!((names(&result), rows(&result)), (vec!["x", "column1"], vec!["a|1".into(), "b|2".into()]));
    assert_eq!(rows(&read("a.csv", "x,,\na,1,p\nb,2,q\n", "")), ["a|1|p", "b|2|q"]);
    assert_eq!(
        names(&read("a.csv", "Sales,,\nregion,2020,2021\nnorth,5,6\n", "")),
        ["region", "2020", "2021"]
    );
    assert_eq!(names(&read("a.csv", "# by day, in kg\nday,w\n1,5\n", "")), ["day", "w"]);
}

#[test]
fn lines_that_are_switched_off_are_never_data_in_silence() {
    let text = "name,w\na,1\n#b,5\n# a note\nc,2\n";
    for text in [text, "name,w\na,1\n#b,5\nc,2\n"] {
        assert_contains(&beside("a.csv", text).fails("uniform a.csv", 1), &["line 3", "`comment"]);
        assert_eq!(rows(&read("a.csv", text, "--comment #")), ["a|1", "c|2"]);
    }
    assert_eq!(rows(&read("a.csv", text, "--comment=")), ["a|1", "#b|5", "# a note|", "c|2"]);
    assert_eq!(rows(&read("a.csv", "colour,w\n#fff,1\n#000,2\n", "")), ["#fff|1", "#000|2"]);
    assert_eq!(
        rows(&read("a.csv", "# it's \"odd\r\nname,w\r\n\"#a\",1\r\n#b,5\r\nc,2\r\n# end", "--comment #")),
        ["#a|1", "c|2"]
    );
    assert_eq!(rows(&read("a.jsonl", "{\"a\":\"#\"}\n# {\"a\":2}\n", "--comment #")), ["#"]);
    let scratch = beside("a.csv", text);
    let top = "source = { path = 'a.csv', comment = '#' }\ntable.t = { path = 'a.csv', comment = '#', weight = 'w', label = 'name' }";
    scratch.put("job.toml", pipeline_text(top, &["op = 'sample', table = 't', temperature = 0"]));
    assert_eq!(texts(&scratch.undisturbed("run job.toml")["sample"]), ["c", "c"]);
    scratch.ok("filter a.csv --comment= --where true -o written.csv");
    assert_eq!(scratch.undisturbed("filter written.csv --where true").num_rows(), 4);
}

#[test]
fn rows_may_leave_out_their_last_cells() {
    for separator in [",", ";", "\t"] {
        let text = "x,y,z\n1\n2,b\n3,c,4,,\n5,d\n"
            .replace(",,\n", if separator == "," { ",,\n" } else { "\n" })
            .replace(',', separator);
        assert_eq!(rows(&read("a.csv", &text, "")), ["1||", "2|b|", "3|c|4", "5|d|"], "{text}");
    }
    assert_contains(&beside("a.csv", "x,y\n1,a\n2,b,c\n").fails("uniform a.csv", 1), &["line 3 has 3 cells"]);
    assert_contains(
        &beside("a.csv", "x,y\na,1\n\nSource: our survey\n").fails("uniform a.csv", 1),
        &["line 4", "note"],
    );
}

#[test]
fn json_arrays_are_read_and_broken_json_names_its_line() {
    for text in [
        "[{\"a\":1,\"b\":\"]\"},{\"a\":2}]",
        "\u{feff}[\r\n {\r\n  \"a\": 1,\r\n  \"b\": \"]\"\r\n },\r\n {\"a\": 2}\r\n]\r\n",
        "{\n\"a\":1,\n\"b\":\"]\"}\n{\"a\":2}",
    ] {
        for name in ["a.json", "a.jsonl"] {
            assert_eq!(rows(&read(name, text, "")), ["1|]", "2|"], "{text}");
        }
    }
    for text in ["[{\"a\":1},\n{\"a\":2},\n]", "{\"a\":1}\n{\"a\":2,}\n", "{\"a\":1}\n{\"a\":2},\n"] {
        assert_contains(&beside("a.jsonl", text).fails("uniform a.jsonl", 1), &["line 2", "trailing comma"]);
    }
    assert_contains(&beside("a.json", "[{\"a\":1},").fails("uniform a.json", 1), &["truncated"]);
    for text in ["{\"x\":[]}\n{\"x\":[\"1.5\",\"2\"]}\n", "[{\"x\":[1]},{\"x\":[1]},\n{\"x\":[\"1.5\"]}]"] {
        assert_contains(
            &beside("a.jsonl", text).fails("sample a.jsonl --logits x", 2),
            &["line 2", "in quotes"],
        );
    }
}

#[test]
fn what_is_nested_within_the_limit_reads_back() {
    for [open, close] in [["[", "]"], ["{\"a\":", "}"]] {
        let nested = |depth| format!("{{\"a\":{}1{}}}\n", open.repeat(depth), close.repeat(depth));
        let scratch = beside("a.jsonl", &nested(48));
        for name in ["b.arrow", "b.arrows", "b.parquet"] {
            scratch.ok(&format!("filter a.jsonl --where true -o {name}"));
            assert_eq!(
                scratch.ok(&format!("filter {name} --where true --format jsonl")).stdout,
                nested(48).as_bytes()
            );
        }
        assert_contains(
            &beside("a.jsonl", &nested(49)).fails("filter a.jsonl --where true -o b.arrow", 1),
            &["line 1", "48 deep"],
        );
    }
}

#[test]
fn formulas_may_be_left_as_they_are() {
    let scratch = beside("a.csv", "name\n-a\n");
    scratch.put("job.toml", "source.path = 'a.csv'\nsink = { path = 'b.csv', escape_formulas = false }");
    scratch.ok("run job.toml");
    assert_eq!(scratch.bytes("b.csv"), b"name\n-a\n");
    assert_eq!(scratch.ok("filter a.csv --where true --format csv").stdout, b"name\n'-a\n");
}

#[test]
fn a_reader_that_has_seen_enough_ends_the_run_quietly() {
    let scratch = Scratch::new();
    let mut run = Running::start(
        scratch.command("uniform --rows 1000000000000 --seed 1 -o - --format csv").stdout(Stdio::piped()),
    );
    assert_eq!(BufReader::new(run.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "row,uniform");
    assert_eq!(run.succeeds(), "");
}
