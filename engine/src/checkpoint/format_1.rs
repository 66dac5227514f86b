//! Reads checkpoints of format 1. Steps read their own states of that format.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::error::ArrowError;
use serde::Deserialize;
use serde_bytes::ByteBuf;
use sortilege_operators::columns::Stored;
use sortilege_operators::step::Kernel;

use crate::plan::Plan;
use crate::sink::Part;
use crate::state::{Piece, Saved};

#[derive(Deserialize)]
pub(super) struct Progress {
    seed: u64,
    staging: String,
    rows_read: u64,
    bookmark: Vec<u8>,
    bad_rows: u64,
    outputs: Vec<(u64, Written)>,
    /// Each with the number of its step among those that have state.
    states: Vec<(usize, OldPiece)>,
    finished: bool,
}

#[derive(Deserialize)]
struct Written {
    published: u64,
    /// Each part's name and size.
    staged: Vec<(String, u64)>,
}

#[derive(Deserialize)]
enum OldPiece {
    Scan(Stored),
    Serial(ByteBuf),
}

impl Progress {
    /// Scans knew nothing of replications then, so their states are taken to be those of the current one.
    pub(super) fn migrate(self, plan: &Plan, input_rows: Option<u64>) -> Result<super::Progress, ArrowError> {
        let current =
            input_rows.and_then(|rows| self.rows_read.checked_sub(1)?.checked_div(rows)).unwrap_or(0);
        let stateful: Vec<_> = plan.nodes.iter().filter(|node| node.has_state()).collect();
        let mut states = Vec::new();
        for (step, piece) in self.states {
            let node = stateful.get(step);
            let piece = match (piece, node.map(|node| &node.kernel)) {
                (OldPiece::Serial(bytes), _) => Piece::SerialOfFormat1(bytes),
                // After an aggregate, the replication has become the last of the scan's keys.
                (OldPiece::Scan(Stored(rows)), Some(Kernel::Scan(scan)))
                    if scan.by().len() == rows.num_columns() =>
                {
                    let mut columns = rows.columns().to_vec();
                    columns.insert(
                        columns.len() - 1,
                        Arc::new(Int64Array::from_value(current as i64, rows.num_rows())),
                    );
                    Piece::Scan { replication: 0, rows: Stored::columns(columns, rows.num_rows())? }
                }
                (OldPiece::Scan(rows), _) => Piece::Scan {
                    replication: if node.is_some_and(|node| node.restarts()) { current } else { 0 },
                    rows,
                },
            };
            states.push(Saved { step, piece });
        }
        let Self { seed, staging, rows_read, bookmark, bad_rows, outputs, finished, .. } = self;
        let outputs = outputs.into_iter().map(|(rows, Written { published, staged })| {
            let staged =
                staged.into_iter().map(|(name, bytes)| Part { name, bytes, checksum: None }).collect();
            (rows, crate::Written { published, staged })
        });
        let outputs = outputs.collect();
        Ok(super::Progress {
            seed,
            staging,
            rows_read,
            bookmark,
            bad_rows,
            outputs,
            states,
            keys: Default::default(),
            turns: 0,
            populations: Vec::new(),
            finished,
        })
    }
}
