//! Cuts batches anew, so that no run of rows with equal keys is divided.
//!
//! Only the first and the last run of a batch can reach into another one. Those go to the first
//! shard, which joins them, and all other rows stay where they are. The keys of all runs go to the
//! shards that remember them, so that a group which comes back is found.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{partition, take_arrays};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::columns::groups::comparable;
use crate::columns::order::sort_keys;
use crate::columns::{KeptGroups, Stored, plain_integers, run_starts};
use crate::kernels::Bounds;
use crate::step::{
    BadRow, Batch, BatchSize, Binder, Join, Kernel, Operator, Parcel, Router, RowStatus, Serial, SerialStep,
    SettingError, Shard, Sharding, StepError, StoredBatch, saved,
};

/// The runs of rows that are equal in these columns, and the first row of each.
pub(super) fn group_bounds(keys: &[ArrayRef]) -> Result<(Bounds, Vec<u32>), ArrowError> {
    let firsts = match keys {
        [key] if let Some(integers) = plain_integers(key) => run_starts(integers),
        _ => {
            let runs = partition(&keys.iter().map(comparable).collect::<Result<Vec<_>, _>>()?)?.ranges();
            runs.iter().map(|run| run.start as u32).collect()
        }
    };
    let ends = firsts.iter().skip(1).map(|&first| first as usize).chain([keys[0].len()]);
    Ok((Bounds::from_lengths(ends.zip(&firsts).map(|(end, &first)| end - first as usize)), firsts))
}

/// The step that the engine puts before one which declares `whole_groups`.
#[derive(Debug, Clone)]
pub struct Regroup(pub Vec<String>);

impl Operator for Regroup {
    fn op(&self) -> &str {
        "group"
    }

    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        binder.declared.reads.extend(self.0.iter().cloned());
        Ok(Kernel::Serial(Arc::new(self.clone())))
    }
}

impl SerialStep for Regroup {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(State {
            step: self,
            shard: Shard::WHOLE,
            replication: 0,
            seen: KeptGroups::default(),
            held: Vec::new(),
            ready: VecDeque::new(),
        })
    }

    fn sharding(&self) -> Sharding {
        Sharding::Routed { keyed: true }
    }
}

struct State {
    step: Arc<Regroup>,
    shard: Shard,
    /// The replication that `seen` belongs to.
    replication: u64,
    seen: KeptGroups,
    /// The rows of the latest group, which may go on.
    held: Vec<Batch>,
    ready: VecDeque<Batch>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Runs {
        replication: u64,
        /// Those of the runs that belong to this shard.
        keys: Stored,
        /// For the first shard.
        edges: Option<Box<Edges>>,
    },
    End,
}

/// A batch's first run, and its last if that is another one.
#[derive(Serialize, Deserialize)]
struct Edges {
    head: Batch,
    tail: Option<Batch>,
}

#[derive(Default, Serialize, Deserialize)]
struct Answer {
    /// The first two of the request's keys that have come before. The head's may rightly have.
    returning: Vec<usize>,
    /// Whether the head goes on with the group before it.
    continues: bool,
    /// The group that has ended, which comes before the batch's own.
    released: Option<Batch>,
}

impl State {
    fn release(&mut self) -> Result<Option<Batch>, ArrowError> {
        match std::mem::take(&mut self.held) {
            held if held.len() > 1 => Batch::concat(&held).map(Some),
            mut held => Ok(held.pop()),
        }
    }

    fn first_key(&self, batch: &Batch) -> Result<Vec<u8>, ArrowError> {
        let keys: Vec<_> = batch.columns_named(&self.step.0)?.iter().map(|key| key.slice(0, 1)).collect();
        Ok(sort_keys(&keys, &[])?.row(0).data().to_vec())
    }

    fn returning(&mut self, keys: &[ArrayRef], count: usize) -> Result<Vec<usize>, ArrowError> {
        let mut fresh = self.seen.count() as u32;
        // A null key is the next step's bad row, as often as it comes.
        let has_key =
            |run| keys.iter().all(|key| key.logical_nulls().is_none_or(|nulls| nulls.is_valid(run)));
        let groups = self.seen.assign(keys, count)?.into_iter().enumerate();
        let known = groups.filter(|&(_, group)| {
            let is_new = group == fresh;
            fresh += u32::from(is_new);
            !is_new
        });
        Ok(known.map(|(run, _)| run).filter(|&run| has_key(run)).take(2).collect())
    }

    fn stitch(&mut self, Edges { head, tail }: Edges, answer: &mut Answer) -> Result<(), ArrowError> {
        if let Some(held) = self.held.first().filter(|held| held.replication == head.replication) {
            answer.continues = self.first_key(held)? == self.first_key(&head)?;
        }
        if answer.continues {
            self.held.push(head.clone());
        }
        if !answer.continues || tail.is_some() {
            answer.released = self.release()?;
            self.held.push(tail.unwrap_or(head));
        }
        Ok(())
    }

    /// Does what several workers would, as the only one.
    fn serve(&mut self, batch: Option<&Batch>, status: &mut RowStatus) -> Result<(), StepError> {
        let (requests, join) =
            self.ask(batch, status, 1, BatchSize { rows: usize::MAX, bytes: usize::MAX })?;
        let answers = requests.into_iter().map(|request| self.answer(request)).collect::<Result<_, _>>()?;
        let mut batches = Vec::new();
        let joined = join(answers, status, &mut batches);
        self.ready.extend(batches);
        joined
    }

    fn restore(&mut self, replication: u64, seen: &[ArrayRef], held: Vec<Batch>) -> Result<(), StepError> {
        let own = self.shard.own_rows(seen, seen.first().map_or(0, |key| key.len()))?;
        if let count @ 1.. = own.len() {
            self.seen.assign(&take_arrays(seen, &UInt32Array::from(own), None)?, count)?;
        }
        self.replication = replication;
        self.held.extend(held.into_iter().filter(|_| self.shard.index == 0));
        Ok(())
    }
}

impl Router for State {
    fn assign(&mut self, shard: Shard) {
        self.shard = shard;
    }

    fn ask(
        &self,
        batch: Option<&Batch>,
        _: &mut RowStatus,
        shards: usize,
        _: BatchSize,
    ) -> Result<(Vec<Parcel>, Join), StepError> {
        let Some(batch) = batch.cloned() else {
            let join: Join = Box::new(|answers, _, out| {
                answers
                    .into_iter()
                    .try_for_each(|answer| answer.open::<Answer>().map(|answer| out.extend(answer.released)))
            });
            return Ok(((0..shards).map(|_| Parcel::new(Request::End)).collect(), join));
        };
        let keys = batch.columns_named(&self.step.0)?;
        let (runs, firsts) = group_bounds(&keys)?;
        let keys = take_arrays(&keys, &UInt32Array::from(firsts), None)?;
        let routes = Shard::routes(&keys, runs.rows(), shards)?;
        let last = runs.rows() - 1;
        let tail = (last > 0).then(|| batch.slice(runs.range(last)));
        let mut edges = Some(Box::new(Edges { head: batch.slice(runs.range(0)), tail }));
        let mut requests = Vec::new();
        for own in &routes {
            let keys =
                Stored::columns(take_arrays(&keys, &UInt32Array::from(own.clone()), None)?, own.len())?;
            requests.push(Parcel::new(Request::Runs {
                replication: batch.replication,
                keys,
                edges: edges.take(),
            }));
        }
        let column = self.step.0[0].clone();
        let join: Join = Box::new(move |answers, _, out| {
            let mut answers = answers.into_iter().map(Parcel::open).collect::<Result<Vec<Answer>, _>>()?;
            let first = usize::from(answers[0].continues);
            let returning = answers
                .iter()
                .zip(&routes)
                .flat_map(|(answer, own)| answer.returning.iter().map(|&at| own[at] as usize));
            let returning = returning.filter(|&run| run >= first).min();
            let end = returning.unwrap_or(last);
            out.extend(answers[0].released.take());
            out.extend((first < end).then(|| batch.slice(runs.span(&(first..end)))));
            match returning {
                Some(run) => {
                    Err(StepError::Fatal(BadRow { row: runs.start(run), column, fault: Fault::GroupReturns }))
                }
                None => Ok(()),
            }
        });
        Ok((requests, join))
    }

    fn answer(&mut self, request: Parcel) -> Result<Parcel, StepError> {
        let mut answer = Answer::default();
        match request.open()? {
            Request::End => {
                self.seen = KeptGroups::default();
                answer.released = self.release()?;
            }
            Request::Runs { replication, keys: Stored(keys), edges } => {
                if std::mem::replace(&mut self.replication, replication) != replication {
                    self.seen = KeptGroups::default();
                }
                answer.returning = self.returning(keys.columns(), keys.num_rows())?;
                edges.map_or(Ok(()), |edges| self.stitch(*edges, &mut answer))?;
            }
        }
        Ok(Parcel::new(answer))
    }
}

impl Serial for State {
    fn push(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<(), StepError> {
        self.serve(Some(batch), status)
    }

    fn close(&mut self) -> Result<(), StepError> {
        self.serve(None, &mut RowStatus::new(0))
    }

    fn pull(&mut self, _: BatchSize) -> Result<Option<Batch>, StepError> {
        Ok(self.ready.pop_front())
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&(self.replication, &self.seen, &self.held))
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let (replication, Stored(seen), held) = saved::decode(saved)?;
        self.restore(replication, seen.columns(), held)
    }

    fn load_format_1(&mut self, saved: &[u8]) -> Result<(), StepError> {
        let (Stored(seen), _, held): (_, Option<u32>, Vec<StoredBatch>) = saved::decode(saved)?;
        let held: Vec<_> = held.into_iter().map(Batch::from).collect();
        self.restore(held.first().map_or(0, |batch| batch.replication), seen.columns(), held)
    }

    fn router(&mut self) -> Option<&mut dyn Router> {
        Some(self)
    }
}
