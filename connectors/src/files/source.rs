//! Files and pipes of any format, read as one input.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use sortilege_engine::{Error, Fingerprint, Result, Source, Split, Splits, rows_by_part};
use sortilege_operators::step::BatchSize;

use super::manifest::parse_part;
use super::{partitions, paths};
use crate::codec::{InputFile, guard, unify};
use crate::ipc::{IpcFile, IpcPipe};
use crate::parquet::ParquetFile;
use crate::tensors::Tensors;
use crate::text::{TextPipe, open_text};
use crate::{Failure, Format, ReadOptions, store};

/// Opens files, glob patterns, directories or `-` (standard input) as one source, and checks that
/// their columns agree. Without `format`, each file's extension names its format.
pub fn open_files(paths: &[PathBuf], format: Option<Format>) -> Result<Arc<dyn Source>> {
    open_with(paths, &ReadOptions { format, stream: Some(false), ..ReadOptions::default() })
}

pub(crate) fn open_with(paths: &[PathBuf], options: &ReadOptions) -> Result<Arc<dyn Source>> {
    let mut files = Vec::new();
    let mut fingerprinted = Vec::new();
    let mut schema = None::<Schema>;
    let found = paths::expand(paths, options.format)?;
    for ((path, _), partitions) in found.iter().zip(partitions::of(&found)) {
        let object = store::of(path)?.object(path).map_err(|cause| Error::read(path.display(), cause))?;
        let stored = (path != Path::new("-") && (object.is_some() || path.is_file()))
            .then(|| InputFile::at(path, object));
        // Parts that Sortilege wrote have no comments, though earlier releases did not quote a `#`.
        let is_part = path.file_name().and_then(|name| parse_part(name.to_str()?)).is_some();
        let text = if is_part { options.text.without_comments() } else { options.text };
        let (name, source) = open(path, stored.clone(), &ReadOptions { text, ..options.clone() })?;
        fingerprinted.push(stored.map(|stored| (stored, partitions.folders.clone())));
        let source = partitions.add_to(source);
        let own = source.schema();
        schema = Some(guard(&name, || {
            schema.map_or_else(|| unify::first(&own), |so_far| unify::merge(&so_far, &own))
        })?);
        files.push(source);
    }
    let schema = schema.ok_or_else(|| Error::invalid("source", "it needs a `path` or `rows`"))?;
    Ok(Arc::new(Files { schema: Arc::new(schema), files, inputs: fingerprinted.into_iter().collect() }))
}

/// What is not `stored` is a pipe.
fn open(
    path: &Path,
    stored: Option<InputFile>,
    options: &ReadOptions,
) -> Result<(Arc<str>, Arc<dyn Source>)> {
    let stdin = path == Path::new("-");
    let name: Arc<str> = if stdin { "standard input".into() } else { path.display().to_string().into() };
    if stdin && std::io::stdin().is_terminal() {
        return Err(Error::invalid(name, "it is a terminal; pipe data in, or name a file"));
    }
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("gz" | "zst" | "bz2" | "xz" | "zip") if options.format.is_none_or(Format::is_text) => {
            return Err(Error::invalid(
                name,
                "it is compressed; unpack it, or pipe it in with --input-format",
            ));
        }
        Some("xlsx" | "xls" | "ods") => {
            return Err(Error::invalid(name, "it is a workbook; save the sheet as CSV"));
        }
        _ => {}
    }
    let format = match options.format.map_or_else(|| Format::of_path(path), Ok) {
        Err(_) if stored.is_none() => Format::ArrowStream,
        named => named.map_err(|unknown| Error::pipeline(format!("the extension of {name}"), unknown))?,
    };
    if !options.types.is_empty() && !format.is_text() {
        return Err(Error::invalid(name, "`types` is for text, and this format states its own"));
    }
    let source = guard(&name, || {
        if let Some(file) = stored {
            return open_file(file, format, options);
        }
        let pipe: Box<dyn Read + Send> =
            if stdin { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        match format {
            Format::ArrowStream => Ok(Arc::new(IpcPipe::open(name.clone(), pipe)?)),
            _ if format.is_text() && options.stream != Some(false) => {
                match TextPipe::open(name.clone(), pipe, format, options)? {
                    Ok(stream) => Ok(Arc::new(stream)),
                    Err(whole) => open_file(whole, format, options),
                }
            }
            _ => open_file(InputFile::spool(name.clone(), pipe)?, format, options),
        }
    })?;
    Ok((name, source))
}

fn open_file(file: InputFile, format: Format, options: &ReadOptions) -> Result<Arc<dyn Source>, Failure> {
    if file.open()?.length == 0 {
        return Err("it is empty".into());
    }
    Ok(match format {
        Format::Arrow | Format::ArrowStream => Arc::new(IpcFile::open(file)?),
        Format::Parquet => Arc::new(ParquetFile::open(file)?),
        Format::Csv | Format::Tsv | Format::JsonLines => Arc::new(open_text(file, format, options, true)?),
        Format::Npy | Format::Npz | Format::Safetensors => Arc::new(Tensors::open(file, format)?),
    })
}

struct Files {
    schema: SchemaRef,
    files: Vec<Arc<dyn Source>>,
    /// With the folders that give each its partition; `None` if one is a pipe.
    inputs: Option<Vec<(InputFile, String)>>,
}

impl Source for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |rows, file| rows.checked_add(file.rows()?))
    }

    fn is_live(&self) -> bool {
        self.files.iter().any(|file| file.is_live())
    }

    fn is_endless(&self) -> bool {
        self.files.iter().any(|file| file.is_endless())
    }

    fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        let each = |(file, folders): &(InputFile, String)| {
            file.fingerprint().map(|(name, mark)| (format!("{folders}{name}"), mark))
        };
        self.inputs.as_ref().map(|inputs| inputs.iter().map(each).collect()).transpose()
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let wanted = wanted.clone();
        let files = self.files.clone().into_iter();
        Ok(Box::new(
            files.flat_map(move |file| converted(file.as_ref(), &wanted, |own| file.splits(own, size))),
        ))
    }

    fn can_skip_rows(&self) -> bool {
        self.files.iter().all(|file| file.can_skip_rows())
    }

    fn splits_at(&self, wanted: &SchemaRef, rows: &[u64]) -> Result<Splits> {
        let rows = rows_by_part(self.files.iter().map(|file| file.rows().unwrap_or(0)), rows);
        let files = self.files.iter().zip(rows).filter(|(_, rows)| !rows.is_empty());
        let splits =
            files.flat_map(|(file, rows)| converted(file.as_ref(), wanted, |own| file.splits_at(own, &rows)));
        Ok(Box::new(splits.collect::<Vec<_>>().into_iter()))
    }
}

/// The splits that `open` gives of one file, with its columns in the order and types of `wanted`.
fn converted(
    file: &dyn Source,
    wanted: &SchemaRef,
    open: impl FnOnce(&SchemaRef) -> Result<Splits>,
) -> Splits {
    let wanted = wanted.clone();
    let own = file.schema();
    let fields = wanted.fields().iter().filter_map(|field| Some(own.fields().find(field.name())?.1.clone()));
    let splits = Split::or_failure(open(&Arc::new(Schema::new(fields.collect::<Vec<_>>()))));
    Split::map_batches(splits, move |origin, batch| guard(origin, || unify::convert(&batch, &wanted)))
}
