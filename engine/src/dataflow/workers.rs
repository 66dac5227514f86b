//! The threads of this process, which build a dataflow for each round.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use timely::communication::Hooks;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::{AllocatorBuilder, ProcessBuilder};
use timely::worker::Worker;

use super::graph::Graph;
use crate::cluster::Peers;
use crate::control::{POLL, spawn};
use crate::state::{Saved, Shard};
use crate::{Error, Result, catch_panic};

/// How long a run waits for workers to end, which may be stuck writing to a full pipe.
const GRACE: Duration = Duration::from_millis(500);

/// A round's graph, and whether to save the states after it.
type Order = (Arc<Graph>, bool);

pub(super) struct Workers {
    orders: Vec<Sender<Order>>,
    states: Receiver<Vec<Saved>>,
    ended: Receiver<()>,
}

fn allocators(
    threads: usize,
    peers: Option<&Arc<Peers>>,
) -> Result<(Vec<AllocatorBuilder>, Box<dyn Any + Send>), String> {
    let Some(peers) = peers else { return timely::CommunicationConfig::Process(threads).try_build() };
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
    let (builders, guard) = (peers.data())
        .and_then(|sockets| initialize_networking_from_sockets(local, sockets, peers.own(), threads, hooks))
        .map_err(|cause| cause.to_string())?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
}

impl Workers {
    /// Each worker takes its share of `saved`.
    pub(super) fn start(graph: &Graph, saved: Vec<Saved>) -> Result<Self> {
        let (threads, control, peers) =
            (graph.options.workers, graph.options.control.clone(), graph.peers.clone());
        let (orders, inboxes): (Vec<_>, Vec<Receiver<Order>>) =
            (0..threads).map(|_| crossbeam_channel::bounded(1)).unzip();
        let ((report, states), (alive, ended)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        // The copies go when all are loaded.
        let (loads, unloaded) = crossbeam_channel::unbounded();
        std::iter::repeat_n(Arc::new(saved), threads).for_each(|saved| drop(loads.send(saved)));
        let (nodes, failing) = (graph.nodes.clone(), control.clone());
        let serve = move |worker: &mut Worker| {
            let served = catch_panic(|| {
                let shard = Shard::new(&nodes, worker.index(), worker.peers());
                unloaded.try_recv().map_or(Ok(()), |saved| shard.load(&saved))?;
                for (graph, save) in &inboxes[worker.index() % threads] {
                    worker.dataflow(|scope| graph.build(scope, &shard.slots));
                    while worker.step_or_park(Some(POLL)) {
                        failing.check()?;
                    }
                    let states = if save && !graph.splits.position().1 { shard.save()? } else { Vec::new() };
                    drop(report.send(states));
                }
                Ok(())
            });
            served
                .unwrap_or_else(|panic| Err(Error::Worker(panic)))
                .unwrap_or_else(|error| failing.fail(error));
            // timely would otherwise wait for the dataflow to end.
            worker.installed_dataflows().into_iter().for_each(|id| worker.drop_dataflow(id));
        };
        spawn(move || {
            let _alive = alive;
            let workers = allocators(threads, peers.as_ref()).and_then(|(builders, guard)| {
                timely::execute::execute_from(builders, guard, Default::default(), serve)
            });
            let joined = workers.and_then(|workers| workers.join().into_iter().collect());
            joined.unwrap_or_else(|cause| control.fail(Error::Worker(cause)));
        })?;
        Ok(Self { orders, states, ended })
    }

    /// Waits until the round is through, and returns any saved states.
    pub(super) fn run(&self, graph: Graph, save: bool) -> Result<Vec<Saved>> {
        let (graph, mut states) = (Arc::new(graph), Vec::new());
        // A worker that has gone has failed the run.
        self.orders.iter().for_each(|orders| drop(orders.send((graph.clone(), save))));
        for _ in &self.orders {
            states.extend(graph.options.control.receive(&self.states, || graph.splits.wake_if_due())?);
        }
        Ok(states)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.orders.clear();
        let _ = self.ended.recv_timeout(GRACE);
    }
}
