//! Running the command line in a scratch directory.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use sortilege::arrow::array::{RecordBatch, RecordBatchReader};
use sortilege::arrow::compute::concat_batches;
use sortilege::arrow::ipc::reader::{FileReader, StreamReader};
use sortilege::arrow::ipc::writer::{FileWriter, StreamWriter};
use tempfile::TempDir;

use super::processes::command;

pub struct Scratch(TempDir);

pub fn whole(reader: impl RecordBatchReader) -> RecordBatch {
    concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The names in a directory, hidden ones included.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = self.path(directory).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Writes with Arrow's own writers, in the format that the extension names.
    pub fn write(&self, name: &str, batches: &[RecordBatch]) {
        let file = File::create(self.path(name)).unwrap();
        let schema = batches[0].schema();
        macro_rules! write_all {
            ($writer:expr) => {{
                let mut writer = $writer.unwrap();
                for batch in batches {
                    writer.write(batch).unwrap();
                    writer.flush().unwrap();
                }
                writer.finish().unwrap();
            }};
        }
        match name.rsplit_once('.').unwrap().1 {
            "parquet" => write_all!(ArrowWriter::try_new(file, schema, None)),
            "arrows" => write_all!(StreamWriter::try_new(file, &schema)),
            _ => write_all!(FileWriter::try_new(file, &schema)),
        }
    }

    /// Reads with Arrow's own readers.
    pub fn read(&self, name: &str) -> RecordBatch {
        let file = File::open(self.path(name)).unwrap();
        match name.rsplit_once('.').unwrap().1 {
            "parquet" => whole(ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap()),
            "arrows" => whole(StreamReader::try_new(file, None).unwrap()),
            _ => whole(FileReader::try_new(file, None).unwrap()),
        }
    }

    /// The visible files of a directory, in the order of their names.
    pub fn read_parts(&self, directory: &str) -> RecordBatch {
        let names = self.list(directory).into_iter().filter(|name| !name.starts_with(['_', '.']));
        let parts: Vec<_> = names.map(|name| self.read(&format!("{directory}/{name}"))).collect();
        concat_batches(&parts[0].schema(), &parts).unwrap()
    }

    /// What a command writes to standard output with one worker.
    #[track_caller]
    pub fn undisturbed(&self, arguments: &str) -> RecordBatch {
        whole(
            StreamReader::try_new(&self.ok(&format!("{arguments} -o - --workers 1")).stdout[..], None)
                .unwrap(),
        )
    }

    pub fn remove(&self, directories: &[&str]) {
        directories.iter().for_each(|name| drop(fs::remove_dir_all(self.path(name))));
    }

    /// `sortilege` with arguments that are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(env!("CARGO_BIN_EXE_sortilege"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        output
    }

    /// The one-line message of a call that must exit with `status` and leave nothing behind.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32) -> String {
        let before = self.list("");
        let output = self.command(arguments).output().unwrap();
        let message = stderr(&output);
        assert_eq!((output.status.code(), message.lines().count()), (Some(status), 1), "{message}");
        assert_eq!(self.list(""), before);
        message
    }

    /// Runs a command over several worker counts, batch sizes, budgets and instruction sets,
    /// demands the same bits from each, and returns them. `SORTILEGE_TEST_OTHER_BUILD` may give one
    /// more command to compare with, such as an emulator and a build for it.
    #[track_caller]
    pub fn reproducibly(&self, arguments: &str) -> RecordBatch {
        let shapes = [
            (1, 65536, "256MiB"),
            (2, 1, "256MiB"),
            (3, 7, "1MiB"),
            (5, 100, "256MiB"),
            (2, 65536, "1MiB"),
            (1, 13, "2MiB"),
        ];
        let mut first = None;
        for ((workers, rows, memory), simd) in
            shapes.into_iter().zip(sortilege::simd::available().into_iter().rev().cycle())
        {
            let shape = format!("--workers {workers} --batch-rows {rows} --memory {memory}");
            let output = self
                .command(&format!("{arguments} -o - {shape}"))
                .env("SORTILEGE_SIMD", simd)
                .output()
                .unwrap();
            assert!(output.status.success(), "{shape} on {simd}: {}", stderr(&output));
            let result = whole(StreamReader::try_new(&output.stdout[..], None).unwrap());
            assert!(*first.get_or_insert(result.clone()) == result, "{shape} on {simd} gives another output");
        }
        if let Ok(other) = std::env::var("SORTILEGE_TEST_OTHER_BUILD") {
            let call = format!("{other} {arguments} -o -");
            let output =
                command("env").current_dir(self.0.path()).args(call.split_whitespace()).output().unwrap();
            assert!(output.status.success(), "{call}: {}", stderr(&output));
            let result = whole(StreamReader::try_new(&output.stdout[..], None).unwrap());
            assert!(first == Some(result), "{call} gives another output");
        }
        first.unwrap()
    }
}

fn pieces(input: &RecordBatch) -> [RecordBatch; 3] {
    let cut = input.num_rows() / 3;
    [input.slice(0, cut), input.slice(cut, 0), input.slice(cut, input.num_rows() - cut)]
}

/// As [`Scratch::reproducibly`], for a pipeline's text.
#[track_caller]
pub fn same_from_the_command_line(pipeline: &str, input: &RecordBatch) -> RecordBatch {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &pieces(input));
    scratch.put("job.toml", pipeline);
    scratch.reproducibly("run job.toml -i in.arrow")
}

/// The same for a pipeline that must also give that output when it is prepared and fed in pieces.
#[track_caller]
pub fn reproducibly(pipeline: &str, input: &RecordBatch) -> RecordBatch {
    let result = same_from_the_command_line(pipeline, input);
    let pieces = pieces(input);
    if !pipeline.contains("replications") {
        let mut prepared = pipeline.parse::<sortilege::Pipeline>().unwrap().prepare(&input.schema()).unwrap();
        let answers = pieces.map(|piece| prepared.process(&piece).unwrap());
        assert!(
            concat_batches(prepared.schema(), &answers).unwrap() == result,
            "`prepare` gives another output"
        );
    }
    result
}
