//! The file formats, and their names.

use std::path::Path;
use std::str::FromStr;

use sortilege_operators::step::Unknown;

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Format {
    /// The Arrow IPC file format, also known as Feather 2.
    Arrow,
    /// The Arrow IPC stream format.
    ArrowStream,
    /// Apache Parquet.
    Parquet,
    /// A NumPy array, which is one column.
    Npy,
    /// An archive of NumPy arrays, for input only.
    Npz,
    /// Named tensors, for input only.
    Safetensors,
    /// Comma-separated values. In an input, another separator is recognized.
    Csv,
    /// Tab-separated values.
    Tsv,
    /// One JSON object on each line. An input may also be an array of objects.
    JsonLines,
}

/// A format's first name is the extension that it is written with.
const NAMES: &[(&str, Format)] = &[
    ("parquet", Format::Parquet),
    ("arrow", Format::Arrow),
    ("feather", Format::Arrow),
    ("ipc", Format::Arrow),
    ("arrows", Format::ArrowStream),
    ("npy", Format::Npy),
    ("npz", Format::Npz),
    ("safetensors", Format::Safetensors),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("jsonl", Format::JsonLines),
    ("ndjson", Format::JsonLines),
    ("json", Format::JsonLines),
];

impl Format {
    /// The format that a path's extension names.
    pub fn of_path(path: &Path) -> Result<Self, Unknown> {
        path.extension().unwrap_or_default().to_string_lossy().parse()
    }

    /// Whether people can read it.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::JsonLines)
    }

    /// The usual extension.
    pub fn extension(self) -> &'static str {
        NAMES.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }
}

impl FromStr for Format {
    type Err = Unknown;

    fn from_str(name: &str) -> Result<Self, Unknown> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, format)| *format)
            .ok_or_else(|| Unknown::new("format", name, NAMES.iter().map(|(name, _)| name)))
    }
}
