//! Brings chunks to a sink: in order, encoded in parallel, and written one piece at a time.
//!
//! There is no writer thread. The worker that completes a piece encodes it, and the one that
//! brings the next piece due writes all that are ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Condvar;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use sortilege_operators::columns::memory;
use sortilege_operators::step::BatchSize;

use super::chunk::{Chunk, Content};
use super::credit::Lease;
use super::epoch::Share;
use super::pace::{Pacer, clock_times};
use super::position::InOrder;
use super::position::Position;
use crate::Control;
use crate::Error;
use crate::control::POLL;
use crate::key_check::KeyCheck;
use crate::plan::Tap;
use crate::{Part, Result, Write, Writer};

/// What each column of a gathered batch costs besides its values.
const COLUMN_BYTES: usize = 512;

pub(super) struct Delivery {
    pub(super) tap: Tap,
    writer: Arc<dyn Writer>,
    piece_size: BatchSize,
    keys: Option<Arc<KeyCheck>>,
    /// A sink before the last step stops at a failure and leaves it to a later one, which may have an
    /// earlier failure to report.
    reports_failures: bool,
    pacer: Mutex<Pacer>,
    gathering: Mutex<Gathering>,
    writing: Mutex<Writing>,
    epochs: Mutex<BTreeMap<u64, Tally>>,
    written: Condvar,
}

/// What a sink has been given of one epoch.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) rows: u64,
    /// With their stripes.
    pub(crate) parts: Vec<(u64, Part)>,
    unwritten_pieces: usize,
}

struct Gathering {
    order: InOrder<Chunk>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    pieces: u64,
}

struct Piece {
    number: u64,
    position: Position,
    batches: Vec<RecordBatch>,
    /// For a paced sink, whose pieces have one batch, when each row is due.
    times: Option<Vec<f64>>,
    /// What follows the batches.
    then: Content,
    lease: Option<Arc<Lease>>,
}

/// A piece whose batches have become a write.
struct Encoded {
    write: Option<Write>,
    piece: Piece,
}

#[derive(Default)]
struct Writing {
    ready: BTreeMap<u64, Encoded>,
    next: u64,
}

impl Delivery {
    pub(super) fn new(
        tap: Tap,
        writer: Arc<dyn Writer>,
        piece_bytes: usize,
        share: Share,
        keys: Option<Arc<KeyCheck>>,
        reports_failures: bool,
    ) -> Self {
        let size =
            writer.piece_size().filter(|_| tap.pace.is_none()).unwrap_or(BatchSize { rows: 0, bytes: 0 });
        let piece_size = BatchSize { bytes: size.bytes.min(piece_bytes), ..size };
        let gathering =
            Gathering { order: InOrder::new(share), batches: Vec::new(), rows: 0, bytes: 0, pieces: 0 };
        Self {
            tap,
            writer,
            piece_size,
            keys,
            gathering: gathering.into(),
            writing: Mutex::default(),
            reports_failures,
            pacer: Mutex::default(),
            epochs: Mutex::default(),
            written: Condvar::new(),
        }
    }

    /// Waits until all of an epoch is written and durable. The frontier must have passed it.
    pub(super) fn settle(&self, epoch: u64, control: &Control) -> Result<Tally> {
        let mut epochs = self.epochs.lock();
        while epochs.get(&epoch).is_some_and(|tally| tally.unwritten_pieces > 0) {
            control.check()?;
            self.written.wait_for(&mut epochs, POLL);
        }
        let tally = epochs.remove(&epoch).unwrap_or_default();
        drop(epochs);
        self.writer.sync().map(|()| tally)
    }

    pub(super) fn deliver(&self, chunk: Chunk, control: &Control) -> Result<()> {
        self.gathering.lock().order.push(chunk.position.clone(), chunk);
        while let Some(mut piece) = self.next_piece()? {
            let batches = if piece.times.is_none() { std::mem::take(&mut piece.batches) } else { Vec::new() };
            let write = (!batches.is_empty()).then(|| self.writer.clone().encode(batches)).transpose()?;
            self.write_in_turn(Encoded { write, piece }, control)?;
        }
        Ok(())
    }

    fn next_piece(&self) -> Result<Option<Piece>> {
        let gathering = &mut *self.gathering.lock();
        while let Some(Chunk { position, content, lease }) = gathering.order.pop() {
            let mut times = None;
            let then = match content {
                Content::Nothing | Content::Turn(_) => continue,
                Content::Rows(batch) => {
                    let due = self.tap.pace.as_ref().map(|pace| clock_times(pace, &batch));
                    times = due.transpose().map_err(|cause| Error::step("sink", cause))?;
                    let batch = self.tap.project(&batch)?;
                    // The lease already covers this batch, and is about to cover the others.
                    let earlier_bytes = gathering.bytes;
                    gathering.rows += batch.num_rows();

                    gathering.bytes += memory::expanded_bytes(&batch) + COLUMN_BYTES * batch.num_columns();
                    gathering.batches.push(batch);
                    if gathering.rows < self.piece_size.rows && gathering.bytes < self.piece_size.bytes {
                        continue;
                    }
                    lease.iter().for_each(|lease| lease.grow(earlier_bytes));
                    Content::Nothing
                }
                last => last,
            };
            let mut epochs = self.epochs.lock();
            let tally = epochs.entry(position.epoch).or_default();
            tally.rows += std::mem::take(&mut gathering.rows) as u64;
            tally.unwritten_pieces += 1;
            gathering.bytes = 0;
            gathering.pieces += 1;
            let batches = std::mem::take(&mut gathering.batches);
            return Ok(Some(Piece { number: gathering.pieces - 1, position, batches, times, then, lease }));
        }
        Ok(None)
    }

    /// `next` moves on only after a write has succeeded, so no other can start before that.
    fn write_in_turn(&self, encoded: Encoded, control: &Control) -> Result<()> {
        let mut writing = self.writing.lock();
        writing.ready.insert(encoded.piece.number, encoded);
        let mut due = writing.next;
        while let Some(encoded) = writing.ready.remove(&due) {
            if !MutexGuard::unlocked(&mut writing, || self.write(encoded, control))? {
                break;
            }
            due += 1;
            writing.next = due;
        }
        Ok(())
    }

    /// Says whether later pieces may follow.
    fn write(&self, Encoded { write, piece }: Encoded, control: &Control) -> Result<bool> {
        let _held_until_written = piece.lease;
        write.map_or(Ok(()), |write| write())?;
        if let Some((rows, times)) = piece.batches.first().zip(piece.times) {
            self.pacer
                .lock()
                .release(rows, &times, control, |due| self.writer.clone().encode(vec![due])?())?;
        }
        let parts = match piece.then {
            Content::Rows(_) | Content::Nothing | Content::Turn(_) | Content::Deferred(_) => Vec::new(),
            Content::Failed(error) => return if self.reports_failures { Err(error) } else { Ok(false) },
            Content::Cut => self.writer.cut()?,
            Content::End => {
                // A stream must not get its end marker if the run is about to fail.
                self.keys.iter().try_for_each(|keys| keys.verdict())?;
                self.writer.finish()?;
                self.writer.cut()?
            }
        };
        let mut epochs = self.epochs.lock();
        let tally = epochs.entry(piece.position.epoch).or_default();
        tally.parts.extend(parts.into_iter().map(|part| (piece.position.stripe(), part)));
        tally.unwritten_pieces -= 1;
        self.written.notify_all();
        Ok(true)
    }
}
