//! Writes a directory of parts, whose name order is row order.
//!
//! All processes write and sync their parts in one hidden directory. To commit, the leader writes
//! the manifest and then renames them. Each step of that can be taken again after a crash.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use sortilege_engine::{Error, Part, Result, Staging, Written, fresh_seed};

use super::manifest::{self, MANIFEST, Manifest, parse_part, part_name, sizes};
use super::paths::is_bookkeeping;
use super::target::{EXISTS, STAGING_PREFIX, Target};
use crate::Format;
use crate::store::Store;

const PART_BYTES: u64 = 256 << 20;
/// By this file the other processes know that they see the leader's directory.
const SHARED: &str = "_shared";

pub(super) struct Parts {
    store: Arc<dyn Store>,
    directory: PathBuf,
    staging: PathBuf,
    format: Format,
    overwrite: bool,
    /// Whether this run made the directory.
    made: bool,
    /// Whether the directory has this job's manifest, so that the hidden parts must stay.
    committed: AtomicBool,
    /// Tells this writer's parts from those of other processes, and of earlier attempts.
    prefix: u64,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    sealed: u64,
    /// Those since the last cut.
    fresh: Vec<Part>,
}

impl Parts {
    pub(super) fn open(
        store: Arc<dyn Store>,
        directory: &Path,
        format: Format,
        overwrite: bool,
        run: &Staging,
    ) -> Result<Self> {
        let failed = |cause| Error::write(directory.display(), cause);
        let refuse = |problem: &str| Err(Error::invalid(directory.display(), problem));
        let (prefix, made) = (fresh_seed()?, !directory.exists());
        let id = if run.id.is_empty() { format!("{prefix:x}") } else { run.id.clone() };
        let staging = directory.join(format!("{STAGING_PREFIX}{id}"));
        let manifest = Manifest::read(store.as_ref(), directory).map_err(failed)?;
        let committed = manifest
            .as_ref()
            .is_some_and(|manifest| Some(manifest.staging.as_os_str()) == staging.file_name());
        let sealed =
            run.resumed.as_ref().map_or(0, |written| written.published + written.staged.len() as u64);
        let (directory, own) = (directory.to_path_buf(), Own { sealed, fresh: Vec::new() }.into());
        let parts = Self {
            store,
            directory,
            staging,
            format,
            overwrite,
            made,
            committed: committed.into(),
            prefix,
            own,
        };
        let shared = parts.staging.join(SHARED);
        if run.follows {
            return match committed || parts.store.read(&shared).map_err(failed)?.is_some() {
                true => Ok(parts),
                false => refuse("process 0 has another directory; all must write to one that they share"),
            };
        }
        let foreign = manifest.is_some() && !committed;
        if !overwrite && (foreign || run.resumed.is_none() && parts.is_occupied().map_err(failed)?) {
            return refuse(EXISTS);
        }
        if let Some(problem) = run
            .resumed
            .as_ref()
            .map_or(Ok(None), |written| parts.recover(written, foreign))
            .map_err(failed)?
        {
            return refuse(&format!(
                "{problem}; restore that to resume, or use another checkpoint to start again"
            ));
        }
        if !committed {
            parts
                .store
                .make_directory(&parts.staging)
                .and_then(|()| parts.store.sync(&parts.directory))
                .map_err(failed)?;
            if run.clustered {
                parts.put(&shared, &[]).map_err(failed)?;
            }
        }
        Ok(parts)
    }

    /// Whether the directory holds anything but bookkeeping, or is finished.
    fn is_occupied(&self) -> io::Result<bool> {
        Ok(self
            .store
            .list(&self.directory)?
            .iter()
            .any(|entry| entry.name == MANIFEST || !is_bookkeeping(entry.name.as_ref())))
    }

    /// Removes the parts that came after a checkpoint, unless something is wrong with those before it.
    /// The visible parts are `foreign` if they belong to another job.
    fn recover(&self, written: &Written, foreign: bool) -> io::Result<Option<String>> {
        let (mut hidden, visible) =
            (sizes(self.store.as_ref(), &self.staging)?, sizes(self.store.as_ref(), &self.directory)?);
        for (number, part) in (written.published..).zip(&written.staged) {
            if Format::of_path(part.name.as_ref()).ok() != Some(self.format) {
                return Ok(Some("the format has changed since the checkpoint was written".into()));
            }
            let published = visible.get(OsStr::new(&part_name(number, self.format))).filter(|_| !foreign);
            if hidden.remove(OsStr::new(&part.name)).or(published.copied()) != Some(part.bytes) {
                return Ok(Some(format!(
                    "part {number}, which the checkpoint lists, is missing or has changed"
                )));
            }
        }
        hidden.keys().try_for_each(|name| self.store.remove(&self.staging.join(name))).map(|()| None)
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.store.create(path)?;
        file.write_all(bytes)?;
        self.store.seal(path, &file)
    }

    fn staged_name(&self, own: &Own) -> String {
        format!("{:014x}-{}.{}", self.prefix, own.sealed, self.format.extension())
    }

    fn write_manifest(&self, written: &Written) -> io::Result<()> {
        let manifest = Manifest {
            version: manifest::VERSION,
            staging: self.staging.file_name().unwrap_or_default().into(),
            parts: (0..written.published + written.staged.len() as u64)
                .map(|number| part_name(number, self.format))
                .collect(),
            staged: written.staged.iter().map(|part| part.name.clone()).collect(),
        };
        let unfinished = self.staging.join(MANIFEST);
        self.put(&unfinished, &serde_json::to_vec_pretty(&manifest)?)?;
        self.store.rename(&unfinished, &self.directory.join(MANIFEST), self.overwrite)?;
        self.committed.store(true, SeqCst);
        self.store.sync(&self.directory)
    }
}

impl Target for Parts {
    fn create(&self) -> io::Result<File> {
        self.store.create(&self.staging.join(self.staged_name(&self.own.lock())))
    }

    fn seal(&self, file: &File) -> io::Result<()> {
        let own = &mut *self.own.lock();
        let name = self.staged_name(own);
        self.store.seal(&self.staging.join(&name), file)?;
        own.fresh.push(Part { name, bytes: file.metadata()?.len() });
        own.sealed += 1;
        Ok(())
    }

    fn part_bytes(&self) -> Option<u64> {
        Some(PART_BYTES)
    }

    fn is_empty(&self) -> bool {
        self.own.lock().sealed == 0
    }

    fn cut(&self) -> io::Result<Vec<Part>> {
        let fresh = std::mem::take(&mut self.own.lock().fresh);
        if fresh.is_empty() { Ok(fresh) } else { self.store.sync(&self.staging).map(|()| fresh) }
    }

    fn publish(&self, written: &Written, finished: bool) -> io::Result<()> {
        if written.staged.iter().any(|part| Format::of_path(part.name.as_ref()).ok() != Some(self.format)) {
            return Err(io::Error::other("the processes were given different formats"));
        }
        match finished {
            false if written.staged.is_empty() => return Ok(()),
            false if self.overwrite => self.store.remove(&self.directory.join(MANIFEST))?,
            true if !self.committed.load(SeqCst) => self.write_manifest(written)?,
            _ => {}
        }
        let hidden = sizes(self.store.as_ref(), &self.staging)?;
        let is_hidden = |part: &Part| hidden.contains_key(OsStr::new(&part.name));
        if self.overwrite && written.published == 0 {
            for entry in self.store.list(&self.directory)? {
                if let Some((number, format)) = entry.name.to_str().and_then(parse_part)
                    && (format != self.format || written.staged.get(number as usize).is_none_or(is_hidden))
                {
                    self.store.remove(&self.directory.join(entry.name))?;
                }
            }
        }
        for (number, part) in (written.published..).zip(&written.staged).filter(|(_, part)| is_hidden(part)) {
            let visible = self.directory.join(part_name(number, self.format));
            self.store.rename(&self.staging.join(&part.name), &visible, self.overwrite)?;
        }
        self.store.sync(&self.directory)?;
        if finished { self.store.remove_directory(&self.staging) } else { Ok(()) }
    }

    fn discard(&self) {
        // What cannot be removed stays hidden. The directory stays if something else is in it.
        if !self.committed.load(SeqCst) && self.store.remove_directory(&self.staging).is_ok() && self.made {
            let _ = std::fs::remove_dir(&self.directory);
        }
    }
}
