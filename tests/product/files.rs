//! Formats, patterns, pipes and part directories.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use sortilege::arrow::array::RecordBatch;
use sortilege::arrow::datatypes::DataType;
use sortilege::arrow::ipc::CompressionType;
use sortilege::arrow::ipc::writer::{FileWriter, IpcWriteOptions};

use crate::support::*;

const SAMPLE: &str = "sample --logits x --seed 1";

fn input() -> RecordBatch {
    let mut noise = Noise(5);
    table([
        ("id", integers(0..120)),
        ("x", list_of(&lists((0..120).map(|_| noise.logits(300))), DataType::Float32)),
    ])
}

fn expected() -> Vec<f64> {
    numbers(&run(&["op = 'sample', logits = 'x'"], &input())["sample"])
}

fn sampled(scratch: &Scratch, inputs: &str) -> Vec<f64> {
    numbers(&scratch.reproducibly(&format!("{SAMPLE} {inputs}"))["sample"])
}

#[test]
fn every_format_reads_and_writes_the_same_rows() {
    let scratch = Scratch::new();
    for extension in ["arrow", "feather", "arrows", "parquet"] {
        scratch.write(&format!("in.{extension}"), &[input().slice(0, 50), input().slice(50, 70)]);
        assert_eq!(sampled(&scratch, &format!("in.{extension}")), expected());
        scratch.ok(&format!("{SAMPLE} in.arrow --keep-input --batch-rows 9 -o out.{extension}"));
        let result = scratch.read(&format!("out.{extension}"));
        assert_eq!((numbers(&result["x"]), numbers(&result["sample"])), (numbers(&input()["x"]), expected()));
    }
}

#[test]
fn compressed_files_are_read() {
    let scratch = Scratch::new();
    for codec in ["snappy", "gzip(1)", "brotli(1)", "lz4_raw", "zstd(1)"] {
        let properties = WriterProperties::builder().set_compression(codec.parse().unwrap());
        let properties = properties.set_data_page_row_count_limit(2).set_write_batch_size(300).build();
        let file = File::create(scratch.path("in.parquet")).unwrap();
        let mut writer = ArrowWriter::try_new(file, input().schema(), Some(properties)).unwrap();
        writer.write(&input()).unwrap();
        writer.close().unwrap();
        assert_eq!(sampled(&scratch, "in.parquet"), expected());
    }
    for codec in [CompressionType::LZ4_FRAME, CompressionType::ZSTD] {
        let options = IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap();
        let file = File::create(scratch.path("in.arrow")).unwrap();
        let mut writer = FileWriter::try_new_with_options(file, &input().schema(), options).unwrap();
        (0..4).for_each(|part| writer.write(&input().slice(30 * part, 30)).unwrap());
        writer.finish().unwrap();
        assert_eq!(sampled(&scratch, "in.arrow"), expected());
    }
}

pub fn npy(dtype: &str, fortran: bool, shape: &str, data: impl Iterator<Item = u8>) -> Vec<u8> {
    let fortran = if fortran { "True" } else { "False" };
    let header = format!(
        "{:117}\n",
        format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}")
    );
    b"\x93NUMPY\x01\x00\x76\x00".iter().copied().chain(header.bytes()).chain(data).collect()
}

#[test]
fn npy_files_are_read_in_any_order_of_bytes_and_axes() {
    let scratch = Scratch::new();
    let values = numbers(&input()["x"]);
    let by_column = (0..values.len()).map(|at| values[at % 120 * 300 + at / 120]);
    scratch
        .put("c.npy", npy("<f4", false, "(120, 300)", values.iter().flat_map(|&x| (x as f32).to_le_bytes())));
    scratch.put("f.npy", npy(">f8", true, "(120, 300)", by_column.flat_map(f64::to_be_bytes)));
    for name in ["c.npy", "f.npy"] {
        assert_eq!(
            numbers(&scratch.reproducibly(&format!("sample {name} --logits values --seed 1"))["sample"]),
            expected()
        );
    }
    scratch.put("cube.npy", npy("|i1", true, "(2, 2, 3)", 0..12));
    let cube = scratch.reproducibly("softmax cube.npy --logits values --keep-input --seed 1");
    assert_eq!(numbers(&cube["values"]), [0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11].map(f64::from));
}

#[test]
fn files_are_numbered_in_natural_order_whatever_their_types() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("in[1]")).unwrap();
    let middle = input().slice(7, 13);
    let fixed = typed(&middle["x"], DataType::new_fixed_size_list(DataType::Float64, 300, true));
    scratch.write("in[1]/1.arrow", &[input().slice(0, 7)]);
    scratch.write("in[1]/2.parquet", &[table([("x", fixed), ("id", typed(&middle["id"], DataType::Int16))])]);
    scratch.write("in[1]/3.arrow", &[input().slice(0, 0)]);
    scratch.write("in[1]/10.arrows", &[input().slice(20, 100)]);
    scratch.put("in[1]/_SUCCESS", "");
    for inputs in ["in[1]", "in[1]/*", "-i in[1]/10.arrows -i in[1]/2.parquet in[1]/1.arrow"] {
        assert_eq!(sampled(&scratch, inputs), expected());
    }
    scratch.write("in[1]/4.arrow", &[input().project(&[1]).unwrap()]);
    assert_contains(&scratch.fails(&format!("{SAMPLE} in[1]"), 1), &["4.arrow", "lacks column `id`"]);
}

#[test]
fn standard_input_takes_a_stream_or_any_named_format() {
    let scratch = Scratch::new();
    for (name, flags) in [
        ("in.arrows", ""),
        ("in.arrows", "--memory 1MiB --workers 8"),
        ("in.parquet", "--input-format parquet"),
    ] {
        scratch.write(name, &[input()]);
        let mut command = scratch.command(&format!("{SAMPLE} - {flags} -o out.arrow --overwrite"));
        assert!(command.stdin(File::open(scratch.path(name)).unwrap()).output().unwrap().status.success());
        assert_eq!(numbers(&scratch.read("out.arrow")["sample"]), expected());
    }
}

#[test]
fn dictionaries_may_change_between_batches() {
    let scratch = Scratch::new();
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let names: Vec<_> = (0..300).map(|name| name.to_string()).collect();
    let batch = |names: &[String]| {
        table([("name", typed(&strings(names), dictionary.clone())), ("x", lists([[0.0]; 100]))])
    };
    scratch.write("in.arrows", &names.chunks(100).map(batch).collect::<Vec<_>>());
    for output in ["out.arrow", "out.arrows", "out.parquet"] {
        scratch.ok(&format!("{SAMPLE} in.arrows -o {output}"));
        scratch
            .ok(&format!("sample {output} --logits sample,sample --output again -o back.arrow --overwrite"));
        assert_eq!(texts(&scratch.read("back.arrow")["name"]), names);
    }
}

#[test]
fn a_part_directory_is_replaced_only_on_request_and_keeps_other_files() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[input()]);
    scratch.ok(&format!("{SAMPLE} in.arrow -o out/"));
    assert_eq!(scratch.list("out"), ["_manifest.json", "part-00000000.parquet"]);
    assert_eq!(numbers(&scratch.read("out/part-00000000.parquet")["sample"]), expected());
    assert_contains(&scratch.fails(&format!("{SAMPLE} in.arrow -o out/"), 2), &["--overwrite"]);

    scratch.put("out/notes.txt", "mine");
    scratch.ok("softmax in.arrow --logits x --keep-input -o out/ --format arrow --overwrite");
    assert_eq!(scratch.list("out"), ["_manifest.json", "notes.txt", "part-00000000.arrow"]);
    assert_eq!(sampled(&scratch, "out"), expected());
    fs::remove_file(scratch.path("out/part-00000000.arrow")).unwrap();
    assert_contains(&scratch.fails(&format!("{SAMPLE} out"), 1), &["part-00000000.arrow", "missing"]);
}

#[test]
fn overwriting_may_replace_the_input_and_keeps_its_permissions() {
    let scratch = Scratch::new();
    scratch.write("data.arrow", &[input()]);
    fs::set_permissions(scratch.path("data.arrow"), fs::Permissions::from_mode(0o600)).unwrap();
    scratch.ok(&format!("{SAMPLE} data.arrow -o data.arrow --overwrite"));
    assert_eq!(numbers(&scratch.read("data.arrow")["sample"]), expected());
    assert_eq!(scratch.path("data.arrow").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn no_rows_give_an_empty_file_with_the_schema() {
    let scratch = Scratch::new();
    scratch.write("in.parquet", &[input().slice(0, 0)]);
    scratch.ok(&format!("{SAMPLE} in.parquet -o out.parquet"));
    let result = scratch.read("out.parquet");
    assert_eq!((names(&result), result.num_rows()), (vec!["id", "sample"], 0));
}

#[test]
fn explain_and_the_preview_describe_the_job() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("job")).unwrap();
    scratch.write("job/in.arrow", &[input()]);
    scratch.put(
        "job/job.toml",
        pipeline_text(
            "source.path = 'in.arrow'\nsink.columns = ['y']",
            &["op = 'sample', logits = 'x', output = 'y', draws = 9"],
        ),
    );
    let explained = String::from_utf8(scratch.ok("explain job/job.toml").stdout).unwrap();
    assert_contains(&explained, &["reads x: List(Float32)", "stream: y", "writes y: List(Int32)"]);
    assert!(!explained.contains("reads id"));
    let output = scratch.ok("run job/job.toml");
    assert_contains(&String::from_utf8_lossy(&output.stdout), &["| y ", "... 9 in all]"]);
    assert_contains(&stderr(&output), &["120 rows in, 120 rows out"]);
}
