//! The file that marks a directory of parts as finished, and lists them.
//!
//! It is written before the parts are renamed. A reader that finds a listed part still hidden takes
//! it from there.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Format;
use crate::store::Store;

pub(super) const MANIFEST: &str = "_manifest.json";
pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) version: u32,
    /// The hidden directory.
    pub(super) staging: PathBuf,
    pub(super) parts: Vec<String>,
    /// The names that the last of the parts have while they are hidden, if not their own.
    #[serde(default)]
    pub(super) staged: Vec<String>,
}

pub(super) fn part_name(number: u64, format: Format) -> String {
    format!("part-{number:08}.{}", format.extension())
}

/// A part's number and format.
pub(super) fn parse_part(name: &str) -> Option<(u64, Format)> {
    let (digits, extension) = name.strip_prefix("part-")?.split_once('.')?;
    let plain = digits.len() >= 8 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().zip(extension.parse().ok()).filter(|_| plain)
}

/// The sizes of a directory's files.
pub(super) fn sizes(store: &dyn Store, directory: &Path) -> io::Result<HashMap<OsString, u64>> {
    Ok(store.list(directory)?.into_iter().filter_map(|entry| Some((entry.name, entry.bytes?))).collect())
}

impl Manifest {
    pub(super) fn read(store: &dyn Store, directory: &Path) -> io::Result<Option<Self>> {
        // Other tools use the name too.
        match store
            .read(&directory.join(MANIFEST))?
            .and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok())
        {
            Some(manifest) if manifest.version > VERSION => {
                Err(io::Error::other("a later version of Sortilege wrote it"))
            }
            manifest => Ok(manifest),
        }
    }
}

/// The path that gives a file its place in the order, and the one where it is now.
pub(super) type Located = (PathBuf, PathBuf);

/// The parts of a directory that has our manifest.
pub(super) fn listed(store: &dyn Store, directory: &Path) -> io::Result<Option<Vec<Located>>> {
    let Some(Manifest { staging, parts, staged, .. }) = Manifest::read(store, directory)? else {
        return Ok(None);
    };
    let staging = directory.join(staging.file_name().unwrap_or_default());
    let hidden = sizes(store, &staging)?;
    let visible = sizes(store, directory)?;
    let find = |(at, part): (usize, &String)| {
        let staged = (at + staged.len()).checked_sub(parts.len()).map_or(part, |at| &staged[at]);
        match (hidden.contains_key(OsStr::new(staged)), visible.contains_key(OsStr::new(part))) {
            (true, _) => Ok((directory.join(part), staging.join(staged))),
            (_, true) => Ok((directory.join(part), directory.join(part))),
            _ => Err(io::Error::other(format!("{part}, which {MANIFEST} lists, is missing"))),
        }
    };
    parts.iter().enumerate().map(find).collect::<io::Result<_>>().map(Some)
}
