//! The threads of this process, each of which runs the dataflow.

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
use crate::state::{Holder, Saved};
use crate::{Error, Result, catch_panic};

/// How long a run waits for workers to end, which may be stuck writing to a full pipe.
const GRACE: Duration = Duration::from_millis(500);

pub(super) struct Workers {
    /// The epochs that have passed the probe, in turn.
    pub(super) passed: Receiver<u64>,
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
    pub(super) fn start(graph: Arc<Graph>, saved: Vec<Saved>) -> Result<Self> {
        let threads = graph.options.workers;
        let control = graph.options.control.clone();
        let peers = graph.peers.clone();
        let (announce, passed) = crossbeam_channel::unbounded();
        let (alive, ended) = crossbeam_channel::bounded(0);
        // The copies go when all are loaded.
        let (loads, unloaded) = crossbeam_channel::unbounded();
        std::iter::repeat_n(Arc::new(saved), threads).for_each(|saved| drop(loads.send(saved)));
        let serve = move |worker: &mut Worker| {
            let served =
                catch_panic(|| work(worker, &graph, unloaded.try_recv().unwrap_or_default(), &announce));
            served
                .unwrap_or_else(|panic| Err(Error::Worker(panic)))
                .unwrap_or_else(|error| graph.options.control.fail(error));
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
        Ok(Self { passed, ended })
    }
}

fn work(worker: &mut Worker, graph: &Graph, saved: Arc<Vec<Saved>>, announce: &Sender<u64>) -> Result<()> {
    let holder = |node| Holder::new(node, worker.index(), worker.peers(), &graph.options);
    let holders: Vec<_> = graph.nodes.iter().map(holder).collect();
    holders.iter().try_for_each(|holder| holder.load(&saved))?;
    drop(saved);
    let probe = worker.dataflow(|scope| graph.build(scope, &holders));
    let announces = worker.index().is_multiple_of(graph.options.workers);
    let mut epoch = 0;
    loop {
        let running = worker.step_or_park(Some(POLL));
        graph.options.control.check()?;
        while announces
            && !probe.less_equal(&epoch)
            && graph.ledger.last_epoch().is_none_or(|last| epoch <= last)
        {
            // It fails only if the run has ended.
            let _ = announce.send(epoch);
            epoch += 1;
        }
        if !running {
            return Ok(());
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let _ = self.ended.recv_timeout(GRACE);
    }
}
