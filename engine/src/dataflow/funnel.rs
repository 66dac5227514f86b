//! The timely operators around a step that must see all rows in order.

use std::sync::Arc;

use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks};
use super::credit::Lease;
use super::epoch::Share;
use super::position::InOrder;
use super::wire::Wire;
use crate::cluster::{Peers, Ticket};

type Sent = Wire<(Chunk, Option<Ticket>)>;

/// Brings all chunks to the first worker, in order.
pub(super) fn gather<'scope>(chunks: Chunks<'scope>, peers: &Option<Arc<Peers>>) -> Chunks<'scope> {
    let mut order = InOrder::new(Share::ALL);
    send(
        chunks,
        peers,
        |_| 0,
        move |chunk| {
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
    // Small chunks often alternate with large ones, so each kind takes its own turns.
    let mut pieces = 0;
    let turn = move |chunk: &mut Chunk| {
        pieces += 1;
        chunk.position.order.piece = pieces;
        let turn = if chunk.rows() > 256 { &mut large } else { &mut dealt };
        *turn = (*turn + 1) % workers;
        share.owner(chunk.position.stripe()) as usize * workers + *turn
    };
    send(chunks, peers, turn, |chunk| vec![chunk])
}

/// Sends each chunk to a worker, where `arrive` takes it. In another process too it holds its credit.
fn send<'scope>(
    chunks: Chunks<'scope>,
    peers: &Option<Arc<Peers>>,
    mut worker: impl FnMut(&mut Chunk) -> usize + 'static,
    mut arrive: impl FnMut(Chunk) -> Vec<Chunk> + 'static,
) -> Chunks<'scope> {
    let lender = peers.clone();
    let borrower = peers.clone();
    let all = chunks.scope().peers();
    let mut address = move |mut chunk: Chunk| {
        let to = worker(&mut chunk);
        let remote = lender.as_ref().filter(|peers| to / (all / peers.count()) != peers.own());
        let ticket = remote.and_then(|peers| Some(peers.lend(chunk.lease.take()?)));
        Wire::new(to, (chunk, ticket))
    };
    let sent = chunks.unary(Pipeline, "Send", |_, _| {
        move |input, output| {
            input.for_each(|time, chunks: &mut Vec<Chunk>| {
                output
                    .session(&time)
                    .give_container(&mut chunks.drain(..).map(&mut address).collect::<Vec<_>>());
            });
        }
    });
    sent.unary(Exchange::new(Sent::route), "Receive", |_, _| {
        move |input, output| {
            input.for_each(|time, sent: &mut Vec<Sent>| {
                for Wire { message: (mut chunk, ticket), .. } in sent.drain(..) {
                    let loan = borrower.as_ref().zip(ticket).and_then(|(peers, ticket)| peers.borrow(ticket));
                    chunk.lease = chunk.lease.or(loan.map(|_loan| Arc::new(Lease::Borrowed { _loan })));
                    for chunk in arrive(chunk) {
                        output
                            .session(&time.delayed(&chunk.position.epoch, 0))
                            .give_container(&mut vec![chunk]);
                    }
                }
            });
        }
    })
}
