//! CSV, TSV and JSON Lines.

use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;
use sortilege::{Pipeline, Result, RunOptions};

use crate::support::*;

fn read(name: &str, text: impl AsRef<[u8]>) -> Result<RecordBatch> {
    let scratch = Scratch::new();
    scratch.put(name, text);
    Pipeline::new().seed(0).read([scratch.path(name)]).collect(&RunOptions::default())
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let clean = read("a.csv", "id,day,w\n007,2024-02-13,1234.5\n008,2024-03-01,\n").unwrap();
    assert_eq!(
        clean.columns().iter().map(|column| texts(column).join("|")).collect::<Vec<_>>(),
        ["007|008", "2024-02-13|2024-03-01", "1234.5|"]
    );
    for text in [
        "\u{feff}id,day,w\r\n007,2024-02-13,1234.5\r\n008,2024-03-01,NA",
        "id, day, w\n007, 2024-02-13, 1234.5\n008, 2024-03-01,\n",
        "id;day;w\n007;13.02.2024;1.234,5\n;;\n008;01.03.2024;\n\n",
        "sep=|\nid|day|w\n007|02/13/2024|1234.5\n008|3/1/2024|\n",
        "Losses by day,,\n,,\nid, day ,w,\n007,13 Feb 2024,\"1,234.5\",\n008,1 March 2024,,\n",
        "Losses\nExported:\ttoday\n\nid\tday\tw\n007\t2024/02/13\t 1234.5 \n008\t2024/03/01\tnull\n",
    ] {
        assert_eq!(read("a.CSV", text).unwrap(), clean, "{text}");
    }
}

#[test]
fn later_json_values_are_checked_in_a_column_of_floats() {
    let read = |value: &str| read("a.jsonl", format!("{{\"a\":0.5}}\n{{\"a\": {value}}}\n"));
    assert_eq!(numbers(&read("-2E3").unwrap()["a"]), [0.5, -2000.0]);
    assert_eq!(texts(&read("true").unwrap()["a"]), ["0.5", "true"]);
    for (value, cause) in [("1e999", "out of range"), ("[1]", "mixes lists"), ("01", "invalid number")] {
        assert_contains(&read(value).unwrap_err().to_string(), &["line 2", cause]);
    }
}

#[test]
fn joined_json_files_may_keep_their_byte_order_marks() {
    let text = "\u{feff}{\"a\":\"x\"}\n\u{feff}\n\u{feff}{\"a\":\"\u{feff}y\"}\n";
    assert_eq!(texts(&read("a.jsonl", text).unwrap()["a"]), ["x", "\u{feff}y"]);
}

#[test]
fn a_type_that_changes_late_is_never_misread() {
    for (last, data_type, value) in [("2.5", DataType::Float64, "2.5"), ("\"x\"", DataType::Utf8, "x")] {
        let csv = format!("a\n{}{last}\n", "1\n".repeat(400_000));
        let json = format!("{}{{\"a\":{last}}}\n", "{\"a\":1}\n".repeat(100_000));
        for result in [read("a.csv", csv).unwrap(), read("a.jsonl", json).unwrap()] {
            assert_eq!(
                (result["a"].data_type(), texts(&result["a"]).last().unwrap().as_str()),
                (&data_type, value)
            );
        }
    }
    assert_eq!(texts(&read("a.csv", "a\n123456789012345678901\n").unwrap()["a"]), ["123456789012345678901"]);
}

/// Blocks with and without quotes are split in different ways, and records cross their ends.
#[test]
fn a_long_file_has_the_same_rows_and_lines_whatever_its_blocks_hold() {
    let name = |row: usize| match row {
        70_000 => "é\n".repeat(400_000),
        100_000..140_000 => format!("a,\n{row}"),
        _ => format!("é{row}"),
    };
    for end in ["\n", "\r\n"] {
        let mut text = format!("row,name{end}");
        for (row, name) in (0..220_000).map(|row| (row, name(row))) {
            let quote = if name.contains('\n') { "\"" } else { "" };
            text += &format!("{row},{quote}{name}{quote}{end}");
        }
        let result = read("a.csv", &text).unwrap();
        assert_eq!(&result["row"], &integers((0..220_000).map(Some)));
        assert!(texts(&result["name"]).into_iter().eq((0..220_000).map(name)));
        let line = format!("line {} has 3 cells", text.lines().count() + 1);
        assert_contains(&read("a.csv", text + "1,2,3").unwrap_err().to_string(), &[&line]);
    }
}

/// Workers share the pass that finds the types, and each of these lies in the middle of a share.
#[test]
fn types_and_lines_do_not_depend_on_the_workers() {
    let scratch = Scratch::new();
    let rows = 100_000;
    let wide = "x".repeat(60);
    let odd = [(41_000, "2.5"), (63_000, "\"ten\"")];
    let cell = |row: usize, (at, odd): (usize, &str)| if row == at { odd.into() } else { row.to_string() };
    let csv = (0..rows).map(|row| format!("{},{},{wide}\n", cell(row, odd[0]), cell(row, odd[1])));
    let json = (0..rows).map(|row| {
        format!("{{\"a\":{},\"b\":{},\"c\":\"{wide}\"}}\n\n", cell(row, odd[0]), cell(row, odd[1]))
    });
    let files = [
        ("in.csv", format!("a,b,c\n{}", csv.collect::<String>()), 63_002),
        ("in.jsonl", json.collect(), 126_001),
    ];
    for (name, text, line) in files {
        for workers in [1, 2, 5] {
            scratch.put(name, &text);
            let result =
                Pipeline::new().read([scratch.path(name)]).collect(&RunOptions::with_workers(workers));
            let expected = (0..rows).map(|row| cell(row, odd[0]).parse().ok());
            assert_eq!(&result.unwrap()["a"], &floats(expected));
            let call = format!("cumsum {name} --input b --workers {workers}");
            assert_contains(&scratch.fails(&call, 2), &[&format!("line {line} has")]);
            scratch.put(name, format!("{text}1,2,3,4\n"));
            assert_contains(&scratch.fails(&call, 1), &[&format!("line {} ", text.lines().count() + 1)]);
        }
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    let scratch = Scratch::new();
    for (text, call, status, part) in [
        (
            "x;y\n1,234;a\n",
            "cumsum --input x",
            2,
            "line 2 has `1,234`, whose comma may mark decimals or thousands",
        ),
        ("x,y\n01/02/2024,a\n", "cummax --input x", 2, "whose day may come first or second"),
        ("x,y\n1,a\nten,b\n", "filter --where x>1", 2, "line 3 has `ten`"),
        ("x,y\r\n1,a\r\n2,b,b\r\n3,c\r\n", "uniform", 1, "line 3 has 3 cells"),
        ("Title\r\n\r\nx,y\r\n1,\"a\r\nb\"\r\n\r\n2,b,b\r\n", "uniform", 1, "line 7 has 3 cells"),
        ("x,y\n1,a\n\n\nten,b\n", "filter --where x>1", 2, "line 5 has `ten`"),
        ("x,y\n1,\"a\n2,b\n", "uniform", 1, "line 2 has a quote that is not closed"),
        ("1.5,2\n3,4\n", "uniform", 1, "must name the columns"),
        ("x,x\n1,2\n", "uniform", 1, "two columns named `x`"),
    ] {
        scratch.put("in.csv", text);
        assert_contains(&scratch.fails(&format!("{call} in.csv --seed 1"), status), &[part]);
    }
    assert_contains(&read("a.csv", b"x\ncaf\xe9\n").unwrap_err().to_string(), &["line 2 is not UTF-8"]);
    assert_contains(
        &read("a.jsonl", "{\"a\":1}\n{\"a\":").unwrap_err().to_string(),
        &["line 2 is not one JSON object"],
    );
    scratch.put("in.csv", "Walk Time,BUS\n0,1\n");
    assert_eq!(
        texts(&scratch.reproducibly("sample in.csv --weights walk_time,bus --labels --seed 1")["sample"]),
        ["bus"]
    );
}

#[test]
fn the_end_of_a_markdown_block_is_not_taken_for_a_row() {
    let error = read("a.csv", "```csv\noffer,weight\ntea,1\ncake,2\n```\n").unwrap_err();
    assert_contains(&error.to_string(), &["line 5 closes a Markdown code block"]);
}

#[test]
fn a_row_of_totals_is_not_taken_for_data() {
    let long = format!("offer,weight\n{}TOTAL:,200000\n", "a,1\n".repeat(200_000));
    for (text, line) in [("offer;note;weight\n1;;0,3\n2;x;0,7\n;;\nGrand Total;;1\n\n", 5), (&long, 200_002)]
    {
        assert_contains(&read("a.csv", text).unwrap_err().to_string(), &[&format!("line {line} is a total")]);
    }
    for data in ["Shell,3\nBP,2\nTotal,4\n", "Shell,3\nTotal,3\n", "Shell,3\nBP,2\nTotal,5\nEni,1\n"] {
        assert_eq!(read("a.csv", format!("firm,weight\n{data}")).unwrap().num_rows(), data.lines().count());
    }
    let scratch = Scratch::new();
    scratch.put("in.csv", "firm,weight\nShell,3\nBP,2\nTotal,5\n");
    let result = scratch.reproducibly("cumsum in.csv --input weight --types firm=string --seed 1");
    assert_eq!(texts(&result["cumsum"]), ["3", "5", "10"]);
}

#[test]
fn what_is_written_reads_back_and_text_stays_text() {
    let scratch = Scratch::new();
    let input = table([
        ("=name", strings(["=1+1", "a,\"b\"\n", "'-x NaN"])),
        ("x", floats([Some(-0.1), Some(-INF), None])),
        ("list", lists([vec![Some(1.5), None], vec![Some(-INF)], vec![]])),
    ]);
    scratch.write("in.arrow", std::slice::from_ref(&input));
    for name in ["out.csv", "out.tsv", "out.jsonl"] {
        scratch.ok(&format!("filter in.arrow --where true --batch-rows 2 -o {name}"));
        assert_eq!(read(name, scratch.bytes(name)).unwrap().columns(), input.columns(), "{name}");
    }
    assert!(scratch.bytes("out.csv").starts_with(b"'=name,x,list\n'=1+1,-0.1,\"[1.5,null]\"\n"));
    scratch.write("in.arrow", &[table([("a", integers([None, Some(1)])), ("b", integers([None, None]))])]);
    scratch.ok("filter in.arrow --where true -o nulls.csv");
    assert_eq!(texts(&read("a.csv", scratch.bytes("nulls.csv")).unwrap()["a"]), ["", "1"]);
}
