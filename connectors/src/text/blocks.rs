//! A text file as blocks of whole records.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use sortilege_engine::{Result, Source, Split, Splits};
use sortilege_operators::step::BatchSize;

use crate::Failure;
use crate::codec::InputFile;

pub(super) const BLOCK_BYTES: u64 = 1 << 19;
/// Records that leave most columns out give far more cells than they have bytes.
pub(super) const BLOCK_CELLS: usize = 1 << 20;
/// The longest record. An unclosed quote would otherwise take in the rest of the file.
pub(super) const MAX_RECORD_BYTES: u64 = 1 << 28;

/// Turns a block into the wanted columns.
pub(super) type Decode = Arc<dyn Fn(&[u8], &SchemaRef) -> Result<RecordBatch, Failure> + Send + Sync>;

/// Checks further text, from a given line on, against the columns. It gives the bytes and the rows
/// of the whole records at its start, and fails only if the first does not fit.
pub(super) type Admit = Box<dyn Fn(&[u8], u64) -> Result<(usize, u64), Failure> + Send + Sync>;

#[derive(Default)]
pub(super) struct Blocks {
    /// Each block's start and number of rows.
    all: Vec<(u64, u64)>,
    /// Those of the last block.
    cells: usize,
}

impl Blocks {
    /// Counts a block that starts at this byte, and takes no more records.
    pub(super) fn note_whole(&mut self, start: u64, rows: u64) {
        self.all.push((start, rows));
        self.cells = BLOCK_CELLS;
    }

    /// The start and the length of a block, in a file whose last record ends at `end`.
    fn span(&self, index: usize, end: u64) -> (u64, u64) {
        let start = self.all[index].0;
        (start, self.all.get(index + 1).map_or(end, |next| next.0) - start)
    }

    /// The [`span`](Self::span) of each.
    pub(super) fn spans(&self, end: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..self.all.len()).map(move |index| self.span(index, end))
    }

    /// Counts a record that starts at this byte, and gives this many cells.
    pub(super) fn note(&mut self, start: u64, cells: usize) {
        match self.all.last_mut() {
            Some((first, rows)) if start - *first < BLOCK_BYTES && self.cells < BLOCK_CELLS => *rows += 1,
            _ => {
                self.all.push((start, 1));
                self.cells = 0;
            }
        }
        self.cells += cells;
    }
}

pub(crate) struct TextFile {
    pub(super) file: InputFile,
    pub(super) schema: SchemaRef,
    pub(super) blocks: Arc<Blocks>,
    /// Where the last record ends.
    pub(super) end: u64,
    pub(super) decode: Decode,
    pub(super) admit: Admit,
}

impl Source for TextFile {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.blocks.all.iter().map(|(_, rows)| rows).sum())
    }

    fn splits(&self, wanted: &SchemaRef, size: BatchSize) -> Result<Splits> {
        let file = self.file.clone();
        let blocks = self.blocks.clone();
        let decode = self.decode.clone();
        let wanted = wanted.clone();
        let end = self.end;
        let opened = file.guard(|| file.open())?;
        Ok(Split::chain((0..blocks.all.len()).map(move |index| {
            let (start, length) = blocks.span(index, end);
            let rows = blocks.all[index].1;
            let own = file.clone();
            let opened = opened.clone();
            let decode = decode.clone();
            let wanted = wanted.clone();
            let split = Split::decoded_whole(file.name.clone(), rows, size, move || {
                own.guard(|| {
                    let batch = decode(&opened.copy(start, length)?, &wanted)?;
                    Ok(Some(batch)
                        .filter(|batch| batch.num_rows() as u64 == rows)
                        .ok_or("it changed during the run")?)
                })
            });
            Ok(Box::new(std::iter::once(Ok(split))) as Splits)
        })))
    }
}
