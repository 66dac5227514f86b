//! Lays a plan out as timely operators.

use std::ops::Range;
use std::sync::Arc;

use sortilege_operators::step::{Kernel, RowStep, ScanStep};
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::chunk::{Chunk, Chunks};
use super::delivery::Delivery;
use super::funnel::{deal, gather};
use super::offload::offload;
use super::scan::scan;
use super::splits::SplitQueue;
use super::stage::{Allowance, Upstream, stage};
use crate::cascade::Cascade;
use crate::cluster::Peers;
use crate::key_check::KeyCheck;
use crate::plan::Node;
use crate::state::Slot;
use crate::{Meters, RunOptions};

/// A stage starts no task while this many of its chunks are on their way. Running further ahead
/// gains nothing, and would fill the whole budget whenever the sink is the slower side.
const RUN_AHEAD: usize = 8;

/// What all workers build their dataflow from.
#[derive(Clone)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) resident: bool,
    pub(super) splits: Arc<SplitQueue>,
    pub(super) deliveries: Vec<Arc<Delivery>>,
    pub(super) options: RunOptions,
    pub(super) meters: Option<Arc<Meters>>,
    pub(super) peers: Option<Arc<Peers>>,
    pub(super) keys: Option<Arc<KeyCheck>>,
}

/// One part of the dataflow.
enum Part {
    /// Nodes that run where their rows are.
    Stage(Range<usize>),
    /// A scan, whose rows meet those of other workers.
    Scan(usize, Arc<dyn ScanStep>),
    /// A node that takes all rows on one worker.
    Serial(usize),
    /// A node that runs on a device.
    Offload(usize, Arc<dyn RowStep>),
}

impl Graph {
    pub(super) fn build(&self, scope: Scope<u64>, slots: &[Slot]) {
        let (parts, control) = (self.parts(scope.peers()), &self.options.control);
        // Half the budget is for chunks; the rest is for decoding and for sinks.
        let bytes = self.options.memory / (2 * self.options.workers * parts.len());
        // A process whose stripe waits for its turn at a step with state should get through it.
        let waits = self.peers.is_some() && self.nodes.iter().any(|node| node.has_state());
        let allowance = Allowance {
            bytes,
            chunks: if waits { usize::MAX } else { RUN_AHEAD },
            resident: self.resident,
            meters: self.meters.clone(),
        };
        let stage = |upstream, nodes: Range<usize>| {
            let ahead = self
                .nodes
                .get(nodes.end)
                .filter(|node| matches!(node.kernel, Kernel::Scan(_)) || node.declared.offloaded)
                .cloned();
            stage(
                scope,
                upstream,
                Cascade::new(
                    &self.nodes[nodes.clone()],
                    slots[nodes].to_vec(),
                    ahead,
                    self.options.batch_size(),
                    control.clone(),
                    self.keys.clone(),
                ),
                allowance.clone(),
            )
        };
        let (mut upstream, mut delivered) = (Upstream::Source(self.splits.clone()), None);
        for part in parts {
            let (chunks, after) = match (part, upstream) {
                (Part::Scan(index, step), Upstream::Chunks(chunks)) => (
                    scan(chunks, self.nodes[index].clone(), step, slots[index].clone(), control.clone()),
                    index + 1,
                ),
                (Part::Offload(index, step), Upstream::Chunks(chunks)) => {
                    (offload(chunks, self.nodes[index].clone(), step, control.clone()), index + 1)
                }
                (Part::Serial(index), Upstream::Chunks(chunks)) => (
                    deal(stage(Upstream::Chunks(gather(chunks, &self.peers)), index..index + 1), &self.peers),
                    index + 1,
                ),
                (Part::Stage(nodes), upstream) => (stage(upstream, nodes.clone()), nodes.end),
                (_, Upstream::Source(_)) => unreachable!("the first part is a stage"),
            };
            if delivered.replace(after) != Some(after) {
                self.deliver(&chunks, after);
            }
            upstream = Upstream::Chunks(chunks);
        }
    }

    /// A stage ends at a sink, and one comes before each other part. A lone worker has all rows in
    /// order, and runs every node in place but those on a device.
    fn parts(&self, workers: usize) -> Vec<Part> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for end in 0..=self.nodes.len() {
            let exchanged = self.nodes.get(end).and_then(|node| match &node.kernel {
                Kernel::Row(step) if node.declared.offloaded => Some(Part::Offload(end, step.clone())),
                Kernel::Scan(step) if workers > 1 => Some(Part::Scan(end, step.clone())),
                Kernel::Serial(_) if workers > 1 => Some(Part::Serial(end)),
                _ => None,
            });
            let tapped = self.deliveries.iter().any(|delivery| delivery.tap.after == end);
            if exchanged.is_some() || (tapped && (end > start || end == 0)) {
                parts.push(Part::Stage(start..end));
                start = end + usize::from(exchanged.is_some());
                parts.extend(exchanged);
            }
        }
        parts
    }

    fn deliver(&self, chunks: &Chunks, after: usize) {
        for delivery in self.deliveries.iter().filter(|delivery| delivery.tap.after == after) {
            let (delivery, control) = (delivery.clone(), self.options.control.clone());
            chunks.clone().sink(Pipeline, "Sink", move |(input, _)| {
                input.for_each(|_, chunks: &mut Vec<Chunk>| {
                    let delivered = chunks.drain(..).try_for_each(|chunk| delivery.deliver(chunk));
                    delivered.unwrap_or_else(|error| control.fail(error));
                });
            });
        }
    }
}
