//! Lays a plan out as timely operators.

use std::ops::Range;
use std::sync::Arc;

use sortilege_operators::step::{Kernel, ScanStep};
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::RunOptions;
use super::chunk::{Chunk, Chunks};
use super::delivery::Delivery;
use super::funnel::{deal, gather};
use super::scan::scan;
use super::splits::SplitQueue;
use super::stage::{Upstream, stage};
use crate::cascade::Cascade;
use crate::plan::Node;

/// What all workers build their dataflow from.
pub(super) struct Graph {
    pub(super) nodes: Vec<Arc<Node>>,
    pub(super) splits: Arc<SplitQueue>,
    pub(super) deliveries: Vec<Arc<Delivery>>,
    pub(super) options: RunOptions,
}

/// One part of the dataflow.
enum Part {
    /// Nodes that run where their rows are.
    Stage(Range<usize>),
    /// A scan, whose rows meet those of other workers.
    Scan(usize, Arc<dyn ScanStep>),
    /// A node that takes all rows on one worker.
    Serial(usize),
}

impl Graph {
    pub(super) fn build(&self, scope: Scope<u64>) {
        let (parts, control) = (self.parts(), &self.options.control);
        // Half the budget is for chunks; the rest is for decoding and for sinks.
        let credit = self.options.memory / (2 * self.options.workers * parts.len());
        let stage = |upstream, nodes: Range<usize>| {
            let ahead =
                self.nodes.get(nodes.end).filter(|node| matches!(node.kernel, Kernel::Scan(_))).cloned();
            stage(
                scope,
                upstream,
                Cascade::new(&self.nodes[nodes], ahead, self.options.batch_size(), control.clone()),
                credit,
            )
        };
        let (mut upstream, mut delivered) = (Upstream::Source(self.splits.clone()), None);
        for part in parts {
            let (chunks, after) = match (part, upstream) {
                (Part::Scan(index, step), Upstream::Chunks(chunks)) => {
                    (scan(chunks, self.nodes[index].clone(), step, control.clone()), index + 1)
                }
                (Part::Serial(index), Upstream::Chunks(chunks)) => {
                    (deal(stage(Upstream::Chunks(gather(chunks)), index..index + 1)), index + 1)
                }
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
    /// order, and runs every node in place.
    fn parts(&self) -> Vec<Part> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for end in 0..=self.nodes.len() {
            let exchanged =
                match self.nodes.get(end).filter(|_| self.options.workers > 1).map(|node| &node.kernel) {
                    Some(Kernel::Scan(step)) => Some(Part::Scan(end, step.clone())),
                    Some(Kernel::Serial(_)) => Some(Part::Serial(end)),
                    _ => None,
                };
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
