//! Brings chunks to a sink: in order, encoded in parallel, and written one piece at a time.
//!
//! There is no writer thread. The worker that completes a piece encodes it, and the one that
//! brings the next piece due writes all that are ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::{Mutex, MutexGuard};
use sortilege_operators::columns::memory;
use sortilege_operators::step::BatchSize;

use super::chunk::{Chunk, Content};
use super::credit::Lease;
use super::position::InOrder;
use super::round::Share;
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
    gathering: Mutex<Gathering>,
    writing: Mutex<Writing>,
    /// With their stripes.
    parts: Arc<Mutex<Vec<(u64, Part)>>>,
}

struct Gathering {
    order: InOrder<Chunk>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    pieces: u64,
    total_rows: u64,
}

struct Piece {
    number: u64,
    stripe: u64,
    batches: Vec<RecordBatch>,
    /// What follows the batches.
    then: Content,
    lease: Option<Arc<Lease>>,
}

#[derive(Default)]
struct Writing {
    ready: BTreeMap<u64, Write>,
    next: u64,
}

impl Delivery {
    pub(super) fn new(
        tap: Tap,
        writer: Arc<dyn Writer>,
        piece_bytes: usize,
        share: Share,
        keys: Option<Arc<KeyCheck>>,
    ) -> Self {
        let size = writer.piece_size().unwrap_or(BatchSize { rows: 0, bytes: 0 });
        let piece_size = BatchSize { bytes: size.bytes.min(piece_bytes), ..size };
        let gathering = Gathering {
            order: InOrder::new(share),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            pieces: 0,
            total_rows: 0,
        };
        Self {
            tap,
            writer,
            piece_size,
            keys,
            gathering: gathering.into(),
            writing: Mutex::default(),
            parts: Arc::default(),
        }
    }

    /// The rows and the parts.
    pub(super) fn written(&self) -> (u64, Vec<(u64, Part)>) {
        (self.gathering.lock().total_rows, self.parts.lock().clone())
    }

    pub(super) fn deliver(&self, chunk: Chunk) -> Result<()> {
        self.gathering.lock().order.push(chunk.position.clone(), chunk);
        while let Some(Piece { number, stripe, batches, then, lease }) = self.next_piece()? {
            let encoded = (!batches.is_empty()).then(|| self.writer.clone().encode(batches)).transpose()?;
            let writer = self.writer.clone();
            let parts = self.parts.clone();
            let keys = self.keys.clone();
            let write = move || {
                let _held_until_written = lease;
                encoded.map_or(Ok(()), |write| write())?;
                match then {
                    Content::Rows(_) | Content::Nothing => return Ok(()),
                    Content::Failed(error) => return Err(error),
                    Content::End => {
                        // A stream must not get its end marker if the run is about to fail.
                        keys.iter().try_for_each(|keys| keys.verdict())?;
                        writer.finish()?;
                    }
                    Content::Cut => {}
                }
                let cut = writer.cut()?;
                parts.lock().extend(cut.into_iter().map(|part| (stripe, part)));
                Ok(())
            };
            self.write(number, Box::new(write))?;
        }
        Ok(())
    }

    fn next_piece(&self) -> Result<Option<Piece>> {
        let gathering = &mut *self.gathering.lock();
        while let Some(Chunk { position, content, lease }) = gathering.order.pop() {
            let then = match content {
                Content::Nothing => continue,
                Content::Rows(batch) => {
                    let batch = self.tap.project(&batch)?;
                    // The lease already covers this batch, and is about to cover the others.
                    let earlier_bytes = gathering.bytes;
                    gathering.rows += batch.num_rows();
                    gathering.total_rows += batch.num_rows() as u64;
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
            (gathering.rows, gathering.bytes) = (0, 0);
            gathering.pieces += 1;
            let batches = std::mem::take(&mut gathering.batches);
            return Ok(Some(Piece {
                number: gathering.pieces - 1,
                stripe: position.stripe(),
                batches,
                then,
                lease,
            }));
        }
        Ok(None)
    }

    /// `next` moves on only after a write has succeeded, so no other can start before that.
    fn write(&self, number: u64, write: Write) -> Result<()> {
        let mut writing = self.writing.lock();
        writing.ready.insert(number, write);
        let mut due = writing.next;
        while let Some(write) = writing.ready.remove(&due) {
            MutexGuard::unlocked(&mut writing, write)?;
            due += 1;
            writing.next = due;
        }
        Ok(())
    }
}
