//! Lays a plan out as timely operators.

use std::ops::Range;
use std::sync::Arc;

use sortilege_operators::step::CollectiveStep;
use sortilege_operators::step::{Kernel, RowStep, Sharding};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{ProbeHandle, Scope};

use super::chunk::{Chunk, Chunks};
use super::cohorts::Setting;
use super::delivery::Delivery;
use super::funnel::{deal, gather};
use super::ledger::Ledger;
use super::offload::offload;
use super::reduce::reduce;
use super::rounds::rounds;
use super::route::route;
use super::scatter::by_ranges;
use super::splits::SplitQueue;
use super::stage::{Allowance, Upstream, stage};
use crate::cascade::{Cascade, Shared};
use crate::cluster::Peers;
use crate::plan::generator;
use crate::plan::{Node, needs_order};
use crate::state::Holder;
use crate::state::SavedPopulation;
use crate::{Meters, RunOptions};

/// A stage starts no task while this many of its chunks are on their way. Running further ahead
/// gains nothing, and would fill the whole budget whenever the sink is the slower side.
const RUN_AHEAD: usize = 8;

/// What all workers build their dataflow from.
pub(super) struct Graph {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) resident: bool,
    pub(super) splits: Arc<SplitQueue>,
    pub(super) deliveries: Vec<Arc<Delivery>>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) options: RunOptions,
    pub(super) meters: Option<Arc<Meters>>,
    pub(super) peers: Option<Arc<Peers>>,
    pub(super) shared: Shared,
    /// What an earlier attempt saved of collective steps.
    pub(super) populations: Vec<Arc<SavedPopulation>>,
}

/// Nodes that run where their rows are, and how the rows go on from there.
struct Section {
    nodes: Range<usize>,
    boundary: Boundary,
}

/// What follows a section. All but a sink stand for the next node.
enum Boundary {
    Sink,
    Shared(Sharding),
    Device(Arc<dyn RowStep>),
    Collective(Arc<dyn CollectiveStep>),
}

impl Graph {
    /// Returns a probe that an epoch passes when it has reached all sinks.
    pub(super) fn build(&self, scope: Scope<u64>, holders: &[Holder]) -> ProbeHandle<u64> {
        let sections = self.sections(scope.peers());
        let control = &self.options.control;
        let size = self.options.batch_size();
        let stages = sections.len()
            + sections.iter().filter(|section| !matches!(section.boundary, Boundary::Sink)).count();
        let allowance = Allowance {
            // Half the budget is for chunks; the rest is for decoding and for sinks.
            bytes: self.options.memory / (2 * self.options.workers * stages),
            // A process whose stripe waits for its turn at a step should get through it.
            chunks: if self.peers.is_some() && needs_order(&self.nodes) && generator(&self.nodes).is_none() {
                usize::MAX
            } else {
                RUN_AHEAD
            },
            resident: self.resident,
            meters: self.meters.clone(),
            turn_rows: size.rows,
            is_paced: self.deliveries.iter().any(|delivery| delivery.tap.pace.is_some()),
        };
        let stage = |upstream, nodes: Range<usize>, ahead: Option<usize>, reduces| {
            let holders = holders[nodes.clone()].to_vec();
            let slots = holders.iter().map(|holder| holder.slot.clone()).collect();
            let mut cascade =
                Cascade::new(&self.nodes[nodes], slots, size, control.clone(), self.shared.clone());
            cascade.ahead = ahead.map(|node| self.nodes[node].clone());
            cascade.reduces = reduces;
            stage(scope, upstream, cascade, allowance.clone(), holders, self.ledger.clone())
        };
        let probe = ProbeHandle::new();
        let mut upstream = Upstream::Source(self.splits.clone());
        for Section { nodes, boundary } in sections {
            let next = nodes.end;
            let chunks = match boundary {
                Boundary::Sink => {
                    let chunks = stage(upstream, nodes, None, false);
                    self.deliver(&chunks, next, &probe);
                    chunks
                }
                Boundary::Device(step) => offload(
                    stage(upstream, nodes, Some(next), false),
                    self.nodes[next].clone(),
                    step,
                    control.clone(),
                ),
                Boundary::Collective(step) => {
                    let node = self.nodes[next].clone();
                    let saved = self.populations.iter().find(|saved| saved.step == node.state_index).cloned();
                    let setting = Setting {
                        node,
                        step,
                        options: self.options.clone(),
                        ledger: self.ledger.clone(),
                        control: control.clone(),
                        saved,
                    };
                    rounds(
                        stage(upstream, nodes, Some(next), false),
                        setting,
                        allowance.bytes,
                        self.meters.clone(),
                    )
                }
                Boundary::Shared(Sharding::Routed { .. }) => route(
                    stage(upstream, nodes, Some(next), false),
                    holders[next].clone(),
                    size,
                    self.ledger.clone(),
                    control.clone(),
                ),
                Boundary::Shared(Sharding::Reduced) => {
                    let processes = scope.peers() / self.options.workers;
                    reduce(
                        stage(upstream, nodes.start..next + 1, None, true),
                        holders[next].clone(),
                        processes,
                        size,
                        &self.ledger,
                        control,
                    )
                }
                Boundary::Shared(Sharding::Ranged)
                    if let Kernel::Serial(step) = &self.nodes[next].kernel
                        && self.peers.is_some()
                        && self.options.checkpoint.is_none() =>
                {
                    let results = by_ranges(
                        stage(upstream, nodes, Some(next), false),
                        self.nodes[next].clone(),
                        step.clone(),
                        &self.peers,
                        control.clone(),
                        |range| stage(Upstream::Chunks(range), next..next + 1, None, false),
                    );
                    deal(results, &self.peers)
                }
                Boundary::Shared(_) => {
                    let gathered = gather(stage(upstream, nodes, Some(next), false), &self.peers);
                    deal(stage(Upstream::Chunks(gathered), next..next + 1, None, false), &self.peers)
                }
            };
            upstream = Upstream::Chunks(chunks);
        }
        probe
    }

    /// A lone worker has all rows in order, and runs every node in place but those on a device and collective ones.
    fn sections(&self, workers: usize) -> Vec<Section> {
        let mut sections = Vec::new();
        let mut start = 0;
        for end in 0..=self.nodes.len() {
            if self.deliveries.iter().any(|delivery| delivery.tap.after == end) {
                sections.push(Section { nodes: start..end, boundary: Boundary::Sink });
                start = end;
            }
            let boundary = self.nodes.get(end).and_then(|node| match &node.kernel {
                Kernel::Row(step) if node.declared.offloaded => Some(Boundary::Device(step.clone())),
                Kernel::Collective(step) => Some(Boundary::Collective(step.clone())),
                _ => node.sharding().filter(|_| workers > 1).map(Boundary::Shared),
            });
            if let Some(boundary) = boundary {
                sections.push(Section { nodes: start..end, boundary });
                start = end + 1;
            }
        }
        sections
    }

    fn deliver(&self, chunks: &Chunks, after: usize, probe: &ProbeHandle<u64>) {
        for delivery in self.deliveries.iter().filter(|delivery| delivery.tap.after == after) {
            let delivery = delivery.clone();
            let control = self.options.control.clone();
            let delivered = chunks.clone().unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                Pipeline,
                "Sink",
                |_, _| {
                    move |input, _| {
                        input.for_each(|_, chunks: &mut Vec<Chunk>| {
                            let delivered =
                                chunks.drain(..).try_for_each(|chunk| delivery.deliver(chunk, &control));
                            delivered.unwrap_or_else(|error| control.fail(error));
                        });
                    }
                },
            );
            delivered.probe_with(probe);
        }
    }
}
