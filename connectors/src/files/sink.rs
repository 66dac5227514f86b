//! Writes any format to a file, a directory of parts or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use sortilege_engine::{Error, Result, Sink, Staging, Writer};

use super::parts::Parts;
use super::target::{self, Direct, EXISTS, Staged, Target, Upload};
use super::writer::FileWriter;
use crate::ipc::{IpcFileEncoding, IpcStreamEncoding};
use crate::parquet::ParquetEncoding;
use crate::tensors::NpyEncoding;
use crate::text::TextEncoding;
use crate::{Format, store};

/// A sink that writes a file, a directory of parts (a path that ends in `/`), or `-`.
#[derive(Debug, Clone)]
pub struct FileSink {
    /// Where to write.
    pub path: PathBuf,
    /// By default the extension's; Parquet for parts, and an Arrow IPC stream for a pipe.
    pub format: Option<Format>,
    /// Whether an existing output may be replaced.
    pub overwrite: bool,
    /// Whether delimited text that a spreadsheet would run as a formula gets an apostrophe before it.
    pub escape_formulas: bool,
}

impl FileSink {
    /// A sink that keeps an existing output.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: None, overwrite: false, escape_formulas: true }
    }

    fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// How messages call the output.
    pub fn name(&self) -> String {
        if self.is_stdout() { "standard output".into() } else { self.path.display().to_string() }
    }

    fn target(&self, staging: &Staging) -> Result<(Format, Box<dyn Target>)> {
        let path = &self.path;
        let name = self.name();
        let store = store::of(&self.path)?;
        let named = self.format.map_or_else(|| Format::of_path(path), Ok);
        let failed = |cause| Error::write(&name, cause);
        if let Ok(format @ (Format::Npz | Format::Safetensors)) = named {
            return Err(Error::invalid(name, format!(".{} is for input only", format.extension())));
        }
        if self.format.is_none()
            && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        {
            return Err(Error::invalid(
                name,
                "the output has one JSON object on each line, so name it .jsonl",
            ));
        }
        let implied = staging.refuse_parts(&name).is_err() && path.extension().is_none() && !path.exists();
        if !self.is_stdout()
            && (implied || path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/"))
        {
            let format = named.unwrap_or(Format::Parquet);
            return Ok((format, Box::new(Parts::open(store, path, format, self.overwrite, staging)?)));
        }
        staging.refuse_parts(&name)?;
        if self.is_stdout() || (path.exists() && !path.is_file()) {
            let file = match self.is_stdout() {
                true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
                false => File::options().write(true).open(path),
            };
            let file = file.map_err(failed)?;
            let format = named.unwrap_or(Format::ArrowStream);
            if file.is_terminal() && !format.is_text() {
                return Err(Error::invalid(name, "it is a terminal, and the format is binary; redirect it"));
            }
            return Ok((format, Box::new(Direct(file))));
        }
        if !self.overwrite && (path.exists() || store.object(path).map_err(failed)?.is_some()) {
            return Err(Error::invalid(name, EXISTS));
        }
        let format = named.map_err(|unknown| Error::pipeline(format!("the extension of {name}"), unknown))?;
        if store::is_remote(path) {
            let file = store.create(path).map_err(failed)?;
            let path = path.clone();
            return Ok((format, Box::new(Upload { store, path, overwrite: self.overwrite, file })));
        }
        if !target::parent(path).is_dir() {
            return Err(Error::invalid(name, "its directory does not exist"));
        }
        Ok((format, Box::new(Staged::new(path, self.overwrite).map_err(failed)?)))
    }
}

impl Sink for FileSink {
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>> {
        self.open_staged(schema, &Staging::default())
    }

    fn open_staged(&self, schema: &SchemaRef, staging: &Staging) -> Result<Arc<dyn Writer>> {
        let (format, target) = self.target(staging)?;
        let name = self.name();
        match format {
            Format::Arrow => FileWriter::open(name, target, IpcFileEncoding::new(schema)),
            Format::ArrowStream => FileWriter::open(name, target, IpcStreamEncoding::new(schema)),
            Format::Parquet => FileWriter::open(name, target, ParquetEncoding::new(schema)),
            Format::Csv => FileWriter::open(
                name,
                target,
                Ok(TextEncoding::new(schema, Some(',')).escape_formulas(self.escape_formulas)),
            ),
            Format::Tsv => FileWriter::open(
                name,
                target,
                Ok(TextEncoding::new(schema, Some('\t')).escape_formulas(self.escape_formulas)),
            ),
            Format::JsonLines => FileWriter::open(name, target, Ok(TextEncoding::new(schema, None))),
            Format::Npy => FileWriter::open(name, target, NpyEncoding::new(schema)),
            Format::Npz | Format::Safetensors => unreachable!("it has no target"),
        }
    }
}
