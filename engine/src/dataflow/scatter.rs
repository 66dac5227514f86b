//! The timely operators around a step whose rows are divided into ranges, one for each process.
//!
//! Every process gets a piece of every chunk, and so can restore the order of the input. Only the process
//! that has a chunk's stripe passes its position on. The results of each range follow the input as a new
//! stripe of the range's own process, so they need not move again.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use sortilege_operators::random::RowNumbers;
use sortilege_operators::step::{Batch, SerialStep, StepError};
use timely::dataflow::operators::vec::Map;

use super::chunk::{Chunk, Chunks, Content};
use super::epoch::Share;
use super::funnel::send;
use super::position::{InOrder, Position};
use crate::Control;
use crate::cluster::Peers;
use crate::plan::Node;

/// Brings each range to the first worker of its process, and there through the step's `stage`.
pub(super) fn by_ranges<'scope>(
    chunks: Chunks<'scope>,
    node: Arc<Node>,
    step: Arc<dyn SerialStep>,
    peers: &Option<Arc<Peers>>,
    control: Control,
    stage: impl FnOnce(Chunks<'scope>) -> Chunks<'scope>,
) -> Chunks<'scope> {
    let share = Share::of(peers.as_deref());
    let workers = chunks.scope().peers() / share.processes as usize;
    // Each piece says how many of its chunk's rows are in earlier ranges, so that results get their numbers.
    let address = move |Chunk { position, content, lease }| {
        let mut before = 0;
        let piece = |(process, content): (usize, Content)| {
            let chunk = Chunk { position: position.clone(), content, lease: lease.clone() };
            let rows = chunk.rows() as u64;
            before += rows;
            (process * workers, chunk, before - rows)
        };
        let owner = Share { process: share.owner(position.stripe()), ..share };
        divide(content, &node, step.as_ref(), owner).into_iter().enumerate().map(piece).collect()
    };
    let earlier_rows = Rc::new(Cell::new(0));
    let counted = earlier_rows.clone();
    let mut order = InOrder::new(Share::ALL);
    let arrive = move |chunk: Chunk, before: u64| {
        counted.set(counted.get() + before);
        order.push(chunk.position.clone(), chunk);
        std::iter::from_fn(|| order.pop()).flat_map(|piece| move_end(piece, share)).collect()
    };
    stage(send(chunks, peers, address, arrive)).flat_map(move |mut chunk: Chunk| {
        let is_own = share.owner(chunk.position.stripe()) == share.process;
        match &mut chunk.content {
            Content::Rows(rows) => {
                rows.origin_rows = RowNumbers::From(earlier_rows.get() + rows.origin_rows.get(0))
            }
            Content::Failed(error) if !is_own => control.fail(error.clone()),
            end @ Content::End if share.process + 1 < share.processes => *end = Content::Cut,
            _ => {}
        }
        is_own.then_some(chunk)
    })
}

/// What each process gets of a chunk, whose stripe is the `owner`'s.
fn divide(content: Content, node: &Node, step: &dyn SerialStep, owner: Share) -> Vec<Content> {
    let count = owner.processes as usize;
    let pieces = |batch: &Batch| -> Result<Vec<_>, StepError> {
        let piece = |rows: Vec<u32>| {
            Ok(if rows.is_empty() { Content::Nothing } else { Content::Rows(batch.take(rows)?) })
        };
        step.ranges(batch, count)?.into_iter().map(piece).collect()
    };
    let for_the_owner = |content| {
        let mut all = vec![Content::Nothing; count];
        all[owner.process as usize] = content;
        all
    };
    match content {
        Content::Rows(batch) => node
            .timed(|| pieces(&batch))
            .unwrap_or_else(|cause| for_the_owner(Content::Failed(node.failure(&batch, cause)))),
        Content::End => vec![Content::End; count],
        other => for_the_owner(other),
    }
}

/// Moves the end of the input, where the step gives its results, to the process's new stripe.
fn move_end(piece: Chunk, share: Share) -> Vec<Chunk> {
    if !matches!(piece.content, Content::End) {
        return vec![piece];
    }
    let end = piece.position.clone();
    let stripe = |stripe, content| Chunk {
        position: Position::of_split(stripe, 0, true).at(end.epoch, end.order),
        content,
        lease: None,
    };
    // The first range is process 0's, so the stripes before its next one stay empty.
    let next = end.stripe() + 1;
    let first = next.next_multiple_of(share.processes);
    let mut chunks = vec![Chunk { content: Content::Cut, ..piece }];
    chunks.extend((next..first).map(|empty| stripe(empty, Content::Cut)));
    chunks.push(stripe(first + share.process, Content::End));
    chunks
}
