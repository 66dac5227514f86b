//! The timely operators around a step that must see all rows in order.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks};
use super::credit::Lease;
use super::epoch::Share;
use super::position::InOrder;
use super::wire::Wire;
use crate::cluster::{Peers, Ticket};

type Sent<N> = Wire<(Chunk, Option<Ticket>, N)>;

/// Brings all chunks to the first worker, in order.
pub(super) fn gather<'scope>(chunks: Chunks<'scope>, peers: &Option<Arc<Peers>>) -> Chunks<'scope> {
    let mut order = InOrder::new(Share::ALL);
    send(
        chunks,
        peers,
        |chunk| vec![(0, chunk, ())],
        move |chunk, ()| {
            order.push(chunk.position.clone(), chunk);
            std::iter::from_fn(|| order.pop()).collect()
        },
    )
}

/// Shares one worker's chunks out among the workers of their stripes' processes. Each gets its
/// share in order.
pub(super) fn deal<'scope>(chunks: Chunks<'scope>, peers: &Option<Arc<Peers>>) -> Chunks<'scope> {
    let share = Share::of(peers.as_deref());
    let workers = chunks.scope().peers() / share.processes as usize;
    let mut dealt = 0;
    let mut large = 0;
    // If each process deals a range of the rows, those of a later one come later.
    let mut pieces = share.process << 48;
    let turn = move |mut chunk: Chunk| {
        pieces += 1;
        chunk.position.order.piece = pieces;
        // Small chunks often alternate with large ones, so each kind takes its own turns.
        let turn = if chunk.rows() > 256 { &mut large } else { &mut dealt };
        *turn = (*turn + 1) % workers;
        vec![(share.owner(chunk.position.stripe()) as usize * workers + *turn, chunk, ())]
    };
    send(chunks, peers, turn, |chunk, ()| vec![chunk])
}

/// Sends what `address` makes of each chunk to workers, each piece with a note, and there `arrive` takes it.
/// In another process too it holds its credit.
pub(super) fn send<'scope, N: Clone + Send + Sync + Serialize + DeserializeOwned + 'static>(
    chunks: Chunks<'scope>,
    peers: &Option<Arc<Peers>>,
    mut address: impl FnMut(Chunk) -> Vec<(usize, Chunk, N)> + 'static,
    mut arrive: impl FnMut(Chunk, N) -> Vec<Chunk> + 'static,
) -> Chunks<'scope> {
    let lender = peers.clone();
    let borrower = peers.clone();
    let all = chunks.scope().peers();
    let wrap = move |(to, mut chunk, note): (usize, Chunk, N)| {
        let remote = lender.as_ref().filter(|peers| to / (all / peers.count()) != peers.own());
        let ticket = remote.and_then(|peers| Some(peers.lend(chunk.lease.take()?)));
        Wire::new(to, (chunk, ticket, note))
    };
    let sent = chunks.unary(Pipeline, "Send", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                output.session(&time).give_container(
                    &mut chunks.drain(..).flat_map(&mut address).map(&wrap).collect::<Vec<_>>(),
                );
            });
        }
    });
    sent.unary(Exchange::new(Sent::<N>::route), "Receive", |_, _| {
        move |input, output| {
            input.for_each(|time, sent: &mut Vec<Sent<N>>| {
                for Wire { message: (mut chunk, ticket, note), .. } in sent.drain(..) {
                    let loan = borrower.as_ref().zip(ticket).and_then(|(peers, ticket)| peers.borrow(ticket));
                    chunk.lease = chunk.lease.or(loan.map(|_loan| Arc::new(Lease::Borrowed { _loan })));
                    for chunk in arrive(chunk, note) {
                        output
                            .session(&time.delayed(&chunk.position.epoch, 0))
                            .give_container(&mut vec![chunk]);
                    }
                }
            });
        }
    })
}
