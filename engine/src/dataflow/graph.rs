//! Lays a plan out as timely operators.

use std::ops::Range;
use std::sync::Arc;

use sortilege_operators::step::Kernel;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::RunOptions;
use super::chunk::{Chunk, Chunks};
use super::delivery::Delivery;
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

impl Graph {
    pub(super) fn build(&self, scope: Scope<u64>) {
        let (stages, control) = (self.stages(), &self.options.control);
        // Half the budget is for chunks; the rest is for decoding and for sinks.
        let credit = self.options.memory / (2 * self.options.workers * stages.len());
        let mut upstream = Upstream::Source(self.splits.clone());
        for nodes in stages {
            let exchanged = self.exchanged(nodes.end);
            let cascade = Cascade::new(
                &self.nodes[nodes.clone()],
                exchanged.cloned(),
                self.options.batch_size(),
                control.clone(),
            );
            let mut chunks = stage(scope, upstream, cascade, credit);
            if !nodes.is_empty() || nodes.start == 0 {
                self.deliver(&chunks, nodes.end);
            }
            if let Some(node) = exchanged
                && let Kernel::Scan(step) = &node.kernel
            {
                chunks = scan(chunks, node.clone(), step.clone(), control.clone());
                self.deliver(&chunks, nodes.end + 1);
            }
            upstream = Upstream::Chunks(chunks);
        }
    }

    /// The node at `index`, if its rows must meet those of other workers.
    /// A lone worker has all rows in order, and runs every step in place.
    fn exchanged(&self, index: usize) -> Option<&Arc<Node>> {
        self.nodes
            .get(index)
            .filter(|node| self.options.workers > 1 && matches!(node.kernel, Kernel::Scan(_)))
    }

    /// The nodes of each stage. A stage ends at a sink, or before an exchanged node.
    fn stages(&self) -> Vec<Range<usize>> {
        let mut stages = Vec::new();
        let mut start = 0;
        for end in 0..=self.nodes.len() {
            let tapped = self.deliveries.iter().any(|delivery| delivery.tap.after == end);
            if self.exchanged(end).is_some() {
                stages.push(start..end);
                start = end + 1;
            } else if tapped && (end > start || end == 0) {
                stages.push(start..end);
                start = end;
            }
        }
        stages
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
