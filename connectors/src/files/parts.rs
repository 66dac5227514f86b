//! Writes a directory of parts, whose name order is row order.
//!
//! All processes write and sync their parts in one hidden directory. To commit, the leader writes
//! the manifest and then renames them. Each step of that can be taken again after a crash.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Write};
use std::io::{BufRead, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use sortilege_engine::{Error, Part, Result, Staging, Written, fresh_seed};
use twox_hash::XxHash3_64;

use super::manifest::{self, MANIFEST, Manifest, parse_part, part_name, sizes};
use super::paths::is_bookkeeping;
use super::sealing::Sealing;
use super::target::{EXISTS, IN_USE, STAGING_PREFIX, Target, is_in_use};
use crate::Format;
use crate::store::{Entry, Store};

const PART_BYTES: u64 = 256 << 20;
/// By this file other processes, and a resume, know that they see the job's own directory.
const MARK: &str = "_job";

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
    sealing: Mutex<Sealing>,
    /// Whether a part has been sealed since the hidden directory was last synced.
    has_new_names: AtomicBool,
    warned: Once,
    /// Whether parts get checksums, for a checkpoint.
    checksummed: bool,
    /// The leader's lock on a local directory. The system lets go of it however the process ends.
    _lock: Option<File>,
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
        let prefix = fresh_seed()?;
        let made = !directory.exists();
        let id = if run.id.is_empty() { format!("{prefix:x}") } else { run.id.clone() };
        let staging = directory.join(format!("{STAGING_PREFIX}{id}"));
        let manifest = Manifest::read(store.as_ref(), directory).map_err(failed)?;
        let committed = manifest
            .as_ref()
            .is_some_and(|manifest| Some(manifest.staging.as_os_str()) == staging.file_name());
        let sealed =
            run.resumed.as_ref().map_or(0, |written| written.published + written.staged.len() as u64);
        let directory = directory.to_path_buf();
        let own = Own { sealed, fresh: Vec::new() }.into();
        let lock = (!run.follows && !crate::store::is_remote(&directory) && (!made || run.resumed.is_none()))
            .then(|| {
                store.make_directory(&directory)?;
                File::open(&directory)
            });
        let lock = lock.transpose().map_err(failed)?;
        if lock.as_ref().is_some_and(is_in_use) {
            return refuse(IN_USE);
        }
        let parts = Self {
            checksummed: run.checkpointed,
            _lock: lock,
            store,
            directory,
            staging,
            format,
            overwrite,
            made,
            committed: committed.into(),
            prefix,
            own,
            sealing: Mutex::default(),
            has_new_names: false.into(),
            warned: Once::new(),
        };
        let marked =
            || Ok(committed || parts.store.read(&parts.staging.join(MARK)).map_err(failed)?.is_some());
        if run.follows {
            return if marked()? {
                Ok(parts)
            } else {
                refuse("process 0 has another directory; all must write to one that they share")
            };
        }
        let foreign = manifest.is_some() && !committed;
        if !overwrite && (foreign || run.resumed.is_none() && parts.is_occupied().map_err(failed)?) {
            return refuse(EXISTS);
        }
        if let Some(written) = &run.resumed {
            let problem = match marked()? {
                true => parts.recover(written).map_err(failed)?,
                false => Some("what the checkpoint's job wrote is missing here".into()),
            };
            if let Some(problem) = problem {
                return refuse(&format!(
                    "{problem}; restore that to resume, or use another checkpoint to start again"
                ));
            }
        } else if !committed {
            parts
                .store
                .make_directory(&parts.staging)
                .and_then(|()| parts.store.sync(&parts.directory))
                .map_err(failed)?;
            if run.clustered || run.checkpointed {
                parts
                    .put(&parts.staging.join(MARK), &[])
                    .and_then(|()| parts.store.sync(&parts.staging))
                    .map_err(failed)?;
            }
        }
        Ok(parts)
    }

    /// Whether the directory is finished, or holds anything but bookkeeping such as a checkpoint.
    fn is_occupied(&self) -> io::Result<bool> {
        let is_empty = |name: &OsStr| {
            self.store
                .list(&self.directory.join(name))
                .is_ok_and(|inner| inner.iter().all(|entry| is_bookkeeping(entry.name.as_ref())))
        };
        let counts = |entry: &Entry| {
            !is_bookkeeping(entry.name.as_ref()) && (entry.bytes.is_some() || !is_empty(&entry.name))
        };
        Ok(self.store.list(&self.directory)?.iter().any(|entry| entry.name == MANIFEST || counts(entry)))
    }

    /// The parts that are still hidden, by number; or what is wrong with one.
    fn hidden<'a>(&self, written: &'a Written) -> io::Result<Result<Vec<(u64, &'a Part)>, String>> {
        let staged = sizes(self.store.as_ref(), &self.staging)?;
        let visible = sizes(self.store.as_ref(), &self.directory)?;
        // Under another job's manifest, no visible part is ours.
        let ours = self.committed.load(SeqCst) || !visible.contains_key(OsStr::new(MANIFEST));
        let mut hidden = Vec::new();
        for (number, part) in (written.published..).zip(&written.staged) {
            if Format::of_path(part.name.as_ref()).ok() != Some(self.format) {
                return Ok(Err(format!("the format has changed since part {number} was written")));
            }
            let published = visible.get(OsStr::new(&part_name(number, self.format))).filter(|_| ours);
            match staged.get(OsStr::new(&part.name)) {
                Some(&bytes) if bytes == part.bytes => hidden.push((number, part)),
                None if published == Some(&part.bytes) => {}
                _ => return Ok(Err(format!("part {number} is missing or has changed"))),
            }
        }
        Ok(Ok(hidden))
    }

    /// Removes the parts that came after a checkpoint, unless something is wrong with those before it.
    fn recover(&self, written: &Written) -> io::Result<Option<String>> {
        let kept: HashSet<_> = match self.hidden(written)? {
            Ok(hidden) => {
                for (number, part) in &hidden {
                    if part.checksum.is_some()
                        && part.checksum
                            != self
                                .store
                                .read(&self.staging.join(&part.name))?
                                .as_deref()
                                .map(XxHash3_64::oneshot)
                    {
                        return Ok(Some(format!("part {number} is damaged: its checksum does not match")));
                    }
                }
                hidden.into_iter().map(|(_, part)| part.name.as_str()).chain([MARK]).map(OsStr::new).collect()
            }
            Err(problem) => return Ok(Some(problem)),
        };
        let mut later = self
            .store
            .list(&self.staging)?
            .into_iter()
            .filter(|entry| !kept.contains(entry.name.as_os_str()));
        later.try_for_each(|entry| self.store.remove(&self.staging.join(entry.name))).map(|()| None)
    }

    /// The names of visible parts that an earlier job left.
    fn earlier_parts(&self, written: &Written, hidden: &[(u64, &Part)]) -> io::Result<Vec<OsString>> {
        let is_ours = |number| {
            number < written.published + written.staged.len() as u64
                && hidden.binary_search_by_key(&number, |&(own, _)| own).is_err()
        };
        let names = self.store.list(&self.directory)?.into_iter().map(|entry| entry.name);
        Ok(names
            .filter(|name| {
                name.to_str()
                    .and_then(parse_part)
                    .is_some_and(|(number, format)| format != self.format || !is_ours(number))
            })
            .collect())
    }

    fn reveal(&self, hidden: &[(u64, &Part)]) -> io::Result<()> {
        for &(number, part) in hidden {
            self.store.rename(
                &self.staging.join(&part.name),
                &self.directory.join(part_name(number, self.format)),
                self.overwrite,
            )?;
        }
        self.store.sync(&self.directory)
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

fn checksum(mut file: &File) -> io::Result<u64> {
    let mut hasher = XxHash3_64::new();
    file.rewind()?;
    let mut reader = io::BufReader::with_capacity(1 << 18, file);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.write(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(hasher.finish())
}

impl Target for Parts {
    fn create(&self) -> io::Result<File> {
        self.store.create(&self.staging.join(self.staged_name(&self.own.lock())))
    }

    fn seal(&self, file: &File) -> io::Result<()> {
        let own = &mut *self.own.lock();
        let name = self.staged_name(own);
        let path = self.staging.join(&name);
        own.fresh.push(Part {
            name,
            bytes: file.metadata()?.len(),
            checksum: self.checksummed.then(|| checksum(file)).transpose()?,
        });
        own.sealed += 1;
        self.has_new_names.store(true, SeqCst);
        let store = self.store.clone();
        let file = file.try_clone()?;
        self.sealing.lock().start(move || store.seal(&path, &file))
    }

    fn part_bytes(&self) -> Option<u64> {
        Some(PART_BYTES)
    }

    fn is_empty(&self) -> bool {
        self.own.lock().sealed == 0
    }

    fn cut(&self) -> Vec<Part> {
        std::mem::take(&mut self.own.lock().fresh)
    }

    fn sync(&self) -> io::Result<()> {
        let has_new_names = self.has_new_names.swap(false, SeqCst);
        self.sealing.lock().finish()?;
        if has_new_names { self.store.sync(&self.staging) } else { Ok(()) }
    }

    /// An earlier output stays whole until this one is, as this one may fail.
    fn publish(&self, written: &Written) -> io::Result<bool> {
        if written.staged.is_empty() {
            return Ok(true);
        }
        let hidden = self.hidden(written)?.map_err(io::Error::other)?;
        if written.published == 0 && !self.earlier_parts(written, &hidden)?.is_empty() {
            self.warned.call_once(|| {
                tracing::warn!(
                    "{} holds an earlier output, so no part appears before the input ends",
                    self.directory.display()
                )
            });
            return Ok(false);
        }
        self.reveal(&hidden).map(|()| true)
    }

    fn commit(&self, written: &Written) -> io::Result<()> {
        let hidden = self.hidden(written)?.map_err(io::Error::other)?;
        if !self.committed.load(SeqCst) {
            self.write_manifest(written)?;
        }
        if self.overwrite {
            self.earlier_parts(written, &hidden)?
                .into_iter()
                .try_for_each(|name| self.store.remove(&self.directory.join(name)))?;
        }
        self.reveal(&hidden)?;
        self.store.remove_directory(&self.staging)
    }

    fn discard(&self) {
        // What cannot be removed stays hidden. The directory stays if something else is in it.
        if !self.committed.load(SeqCst) && self.store.remove_directory(&self.staging).is_ok() && self.made {
            let _ = std::fs::remove_dir(&self.directory);
        }
    }
}
