//! The timely operators around a step that must see all rows in order.

use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks};
use super::position::InOrder;

/// Brings all chunks to the first worker, in order.
pub(super) fn gather(chunks: Chunks) -> Chunks {
    let mut order = InOrder::default();
    chunks.unary(Exchange::new(|_: &Chunk| 0), "Gather", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                chunks.drain(..).for_each(|chunk| order.push(chunk.position.clone(), chunk));
                output
                    .session(&time)
                    .give_container(&mut std::iter::from_fn(|| order.pop()).collect::<Vec<_>>());
            });
        }
    })
}

/// Shares one worker's chunks out among all. Each worker gets its share in order.
pub(super) fn deal(chunks: Chunks) -> Chunks {
    let (mut dealt, mut large) = (0u64, 0u64);
    // Small chunks often alternate with large ones, so each kind takes its own turns.
    let turn = move |chunk: &Chunk| {
        let count = if chunk.rows() > 256 { &mut large } else { &mut dealt };
        *count += 1;
        *count
    };
    chunks.unary(Exchange::new(turn), "Deal", |_, _| {
        move |input, output| input.for_each(|time, chunks| output.session(&time).give_container(chunks))
    })
}
