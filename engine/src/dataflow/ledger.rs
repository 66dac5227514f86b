//! What the workers of one process record about each epoch, for the thread that commits it.
//!
//! An operator with state takes one epoch at a time. It saves its state when its input's frontier has
//! passed the epoch, and only then lets its own frontier pass. So once an epoch has passed the probe,
//! the ledger holds every state as it was at the epoch's end.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use timely::dataflow::operators::Capability;

use crate::Control;
use crate::state::SavedPopulation;
use crate::state::{Holder, Saved};

pub(super) struct Ledger {
    checkpointed: bool,
    control: Control,
    entries: Mutex<BTreeMap<u64, Entry>>,
    last_epoch: OnceLock<u64>,
    /// The latest of each collective step that no checkpoint has yet.
    pub(super) populations: Mutex<Vec<SavedPopulation>>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) end: EpochEnd,
    pub(super) states: Vec<Saved>,
    /// The longest that an operator took to save its state.
    pub(super) pause: Duration,
}

/// Where the input stands after an epoch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct EpochEnd {
    /// The rows that all processes have passed, through all replications.
    pub(crate) rows: u64,
    pub(crate) turns: u64,
    pub(crate) is_last: bool,
    /// Whether it was cut short because the run is stopping.
    pub(crate) is_stopped: bool,
}

impl Ledger {
    pub(super) fn new(checkpointed: bool, control: Control) -> Arc<Self> {
        Arc::new(Self {
            checkpointed,
            control,
            entries: Mutex::default(),
            last_epoch: OnceLock::new(),
            populations: Mutex::default(),
        })
    }

    pub(super) fn close(&self, epoch: u64, end: EpochEnd) {
        self.entries.lock().entry(epoch).or_default().end = end;
        if end.is_last {
            self.last_epoch.get_or_init(|| epoch);
        }
    }

    /// It is known before any frontier passes that epoch.
    pub(super) fn last_epoch(&self) -> Option<u64> {
        self.last_epoch.get().copied()
    }

    pub(super) fn take(&self, epoch: u64) -> Entry {
        self.entries.lock().remove(&epoch).unwrap_or_default()
    }

    /// Moves an operator on from an epoch that it is done with. After the last it has no capability.
    pub(super) fn advance(&self, capability: &mut Option<Capability<u64>>, holders: &[Holder]) {
        let Some(current) = capability.take().filter(|current| Some(*current.time()) != self.last_epoch())
        else {
            return;
        };
        let epoch = *current.time();
        let began = Instant::now();
        let saved =
            holders.iter().filter(|_| self.checkpointed).filter_map(|holder| holder.save().transpose());
        let states = saved.collect::<Result<Vec<_>, _>>().map_err(|error| self.control.fail(error));
        let mut entries = self.entries.lock();
        let entry = entries.entry(epoch).or_default();
        entry.states.extend(states.unwrap_or_default());
        entry.pause = entry.pause.max(began.elapsed());
        *capability = Some(current.delayed(&(epoch + 1)));
    }
}
