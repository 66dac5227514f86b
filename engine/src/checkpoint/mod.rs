//! A job's progress, and the directory that keeps it.
//!
//! The file is a magic number, a format version, the content in postcard's encoding, and an XXH3-64
//! hash of all that. It is replaced by renaming, so a crash leaves the old one or the new.

mod format_1;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::key_check::KeySample;
use crate::plan::Identity;
use crate::plan::Plan;
use crate::spill::SpillFile;
use crate::state::Saved;
use crate::state::SavedPopulation;
use crate::{Error, Result, Written};

const MAGIC: &[u8; 8] = b"SORTCKPT";
const VERSION: u32 = 2;
const FILE: &str = "_checkpoint";

/// A turn to generate rows counts as this many rows of input.
pub(crate) const TURN_ROWS: u64 = 1 << 14;

/// Where a job stands between two epochs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) seed: u64,
    /// As [`Staging::id`](crate::Staging::id).
    pub(crate) staging: String,
    /// The input rows that are done, counted through all replications.
    pub(crate) rows_read: u64,
    /// The turns that a step which generates rows has had since the input ended.
    pub(crate) turns: u64,
    /// Where a live source stands.
    pub(crate) bookmark: Vec<u8>,
    pub(crate) bad_rows: u64,
    /// For each sink, its rows and its parts.
    pub(crate) outputs: Vec<(u64, Written)>,
    pub(crate) states: Vec<Saved>,
    /// Loops that were under way in a later epoch. They hold for any run of the job.
    pub(crate) populations: Vec<SavedPopulation>,
    pub(crate) keys: KeySample,
    /// Whether only publishing is left, or not even that.
    pub(crate) finished: bool,
}

impl Progress {
    /// The rows that are done, with turns counted as rows.
    pub(crate) fn work(&self) -> u64 {
        self.rows_read.saturating_add(self.turns.saturating_mul(TURN_ROWS))
    }

    pub(crate) fn new(seed: u64, sinks: usize) -> Result<Self> {
        Ok(Self {
            seed,
            staging: format!("{:014x}", crate::fresh_seed()?),
            rows_read: 0,
            turns: 0,
            populations: Vec::new(),
            bookmark: Vec::new(),
            bad_rows: 0,
            outputs: vec![Default::default(); sinks],
            states: Vec::new(),
            keys: KeySample::default(),
            finished: false,
        })
    }
}

/// A directory that this run alone uses.
pub(crate) struct Checkpoint {
    directory: PathBuf,
    identity: Identity,
    /// The system lets go of it however the process ends.
    _lock: File,
}

impl Checkpoint {
    pub(crate) fn open(directory: &Path, identity: Identity) -> Result<Self> {
        let name = name(directory);
        let lock = fs::create_dir_all(directory)
            .and_then(|()| File::options().create(true).append(true).open(directory.join("_lock")))
            .map_err(|cause| Error::write(&name, cause))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { directory: directory.into(), identity, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::invalid(name, "another run is using it")),
            Err(TryLockError::Error(cause)) => Err(Error::write(name, cause)),
        }
    }

    /// What an earlier run of this job left, if any. `input_rows` are those of one replication.
    pub(crate) fn load(&self, plan: &Plan, input_rows: Option<u64>) -> Result<Option<Progress>> {
        let name = name(&self.directory);
        let bytes = match fs::read(self.directory.join(FILE)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|cause| Error::read(&name, cause))?,
        };
        let (mut identity, progress) =
            decode(&bytes, plan, input_rows).map_err(|problem| Error::read(&name, problem))?;
        let refuse = |problem: String| {
            Error::invalid(
                &name,
                format!("{problem}; restore that to resume, or use another directory to start again"),
            )
        };
        let was_layout_1 = identity.upgrade_layout();
        if let Some(changed) = self.identity.difference(&identity) {
            return Err(refuse(format!("{changed} has changed since it was written")));
        }
        match plan.job().seed {
            Some(seed) if seed != progress.seed => {
                Err(refuse(format!("it was written with seed {}, not {seed}", progress.seed)))
            }
            _ => {
                if was_layout_1
                    && !progress.finished
                    && plan.job().steps.iter().any(|step| step.operator.op() == "random")
                {
                    tracing::warn!(
                        "{name} is of random layout 1; the remaining draws of `random` follow layout 2"
                    );
                }
                Ok(Some(progress))
            }
        }
    }

    /// For a job that was refused before it began, so that a corrected one can use the directory.
    pub(crate) fn forget(&self) {
        // If it stays, the next run says what is in its way.
        let _ = fs::remove_file(self.directory.join(FILE));
    }

    /// For a job that has finished, or not begun.
    pub(crate) fn remove_spills(&self) -> Result<()> {
        SpillFile::remove_all(&self.directory).map_err(|cause| Error::write(name(&self.directory), cause))
    }

    pub(crate) fn store(&self, progress: &Progress) -> Result<()> {
        let store = || {
            let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
            let bytes = postcard::to_extend(&(&self.identity, progress), header).map_err(io::Error::other)?;
            let unfinished = self.directory.join("_checkpoint.new");
            let mut file = File::create(&unfinished)?;
            file.write_all(&bytes)?;
            file.write_all(&XxHash3_64::oneshot(&bytes).to_le_bytes())?;
            file.sync_all()?;
            fs::rename(unfinished, self.directory.join(FILE))?;
            File::open(&self.directory)?.sync_all()
        };
        store().map_err(|cause| Error::write(name(&self.directory), cause))
    }
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("it is damaged: {cause}")
}

fn name(directory: &Path) -> String {
    format!("checkpoint {}", directory.display())
}

fn decode(bytes: &[u8], plan: &Plan, input_rows: Option<u64>) -> Result<(Identity, Progress), String> {
    let intact = bytes
        .split_last_chunk()
        .filter(|(rest, hash)| XxHash3_64::oneshot(rest) == u64::from_le_bytes(**hash));
    let (version, content) = intact
        .and_then(|(rest, _)| rest.strip_prefix(MAGIC)?.split_first_chunk())
        .ok_or("it is damaged: its checksum does not match")?;
    match u32::from_le_bytes(*version) {
        1 => {
            let (identity, old): (_, format_1::Progress) = postcard::from_bytes(content).map_err(damaged)?;
            Ok((identity, old.migrate(plan, input_rows).map_err(damaged)?))
        }
        VERSION => postcard::from_bytes(content).map_err(damaged),
        later => Err(format!("a later version of Sortilege wrote it, in format {later}")),
    }
}
