//! A directory of parts, whose name order is row order.
//!
//! Parts are written and synced in a hidden directory. To commit, the manifest is written and then
//! the parts are renamed; a reader that finds a listed part still hidden takes it from there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::target::{STAGING_PREFIX, Staged, Target, sync_directory};
use crate::Format;

const MANIFEST: &str = "_manifest.json";
const VERSION: u32 = 1;
const PART_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    staging: PathBuf,
    parts: Vec<String>,
}

fn is_part(name: &str) -> bool {
    let number = name.strip_prefix("part-").and_then(|rest| rest.split_once('.'));
    number.is_some_and(|(digits, extension)| {
        digits.len() == 8
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && extension.parse::<Format>().is_ok()
    })
}

/// The parts of a directory that has our manifest.
pub(super) fn listed(directory: &Path) -> io::Result<Option<Vec<PathBuf>>> {
    let manifest = match fs::read(directory.join(MANIFEST)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice::<Manifest>(&bytes?),
    };
    // Other tools use the name too.
    let Ok(manifest) = manifest else { return Ok(None) };
    if manifest.version > VERSION {
        return Err(io::Error::other("a later version of Sortilege wrote it"));
    }
    let staging = directory.join(manifest.staging.file_name().unwrap_or_default());
    let find = |part: &String| {
        let found = [staging.join(part), directory.join(part)]
            .into_iter()
            .find(|path| is_part(part) && path.exists());
        found.ok_or_else(|| io::Error::other(format!("{part}, which {MANIFEST} lists, is missing")))
    };
    manifest.parts.iter().map(find).collect::<io::Result<_>>().map(Some)
}

/// Whether the directory holds anything but what an unfinished run leaves.
pub(super) fn is_occupied(directory: &Path) -> bool {
    let visible = |entry: fs::DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
    directory.read_dir().is_ok_and(|entries| entries.flatten().any(visible))
}

pub(super) struct Parts {
    directory: PathBuf,
    format: Format,
    overwrite: bool,
    /// Whether this run made the directory.
    made: bool,
    staging: Mutex<Option<(TempDir, Vec<String>)>>,
}

impl Parts {
    pub(super) fn new(directory: &Path, format: Format, overwrite: bool) -> io::Result<Self> {
        let made = !directory.exists();
        fs::create_dir_all(directory)?;
        let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(directory)?;
        Ok(Self {
            directory: directory.into(),
            format,
            overwrite,
            made,
            staging: Mutex::new(Some((staging, Vec::new()))),
        })
    }
}

impl Target for Parts {
    fn create(&self) -> io::Result<File> {
        let mut staging = self.staging.lock();
        let (directory, parts) = staging.as_mut().ok_or(ErrorKind::NotFound)?;
        let name = format!("part-{:08}.{}", parts.len(), self.format.extension());
        let file = File::create_new(directory.path().join(&name));
        parts.push(name);
        file
    }

    fn part_bytes(&self) -> Option<u64> {
        Some(PART_BYTES)
    }

    fn commit(&self) -> io::Result<()> {
        let (staging, parts) = self.staging.lock().take().ok_or(ErrorKind::NotFound)?;
        sync_directory(staging.path())?;
        let manifest = Manifest {
            version: VERSION,
            staging: staging.path().file_name().unwrap_or_default().into(),
            parts,
        };
        let staged = Staged::new(&self.directory.join(MANIFEST), self.overwrite)?;
        let mut file = staged.create()?;
        serde_json::to_writer_pretty(&mut file, &manifest)?;
        file.sync_all()?;
        staged.commit()?;
        let staging = staging.keep();
        for entry in self.directory.read_dir()? {
            let entry = entry?;
            if self.overwrite && entry.file_name().to_str().is_some_and(is_part) {
                fs::remove_file(entry.path())?;
            }
        }
        for part in &manifest.parts {
            fs::rename(staging.join(part), self.directory.join(part))?;
        }
        fs::remove_dir(staging)?;
        sync_directory(&self.directory)
    }

    fn discard(&self) {
        self.staging.lock().take();
        if self.made {
            // It fails, as it should, if something else has been put there.
            let _ = fs::remove_dir(&self.directory);
        }
    }
}
