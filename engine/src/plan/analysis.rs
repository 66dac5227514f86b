//! What follows from the plan as a whole: which columns, rows and work are needed, and where.

use std::collections::HashSet;
use std::sync::Arc;

use sortilege_operators::step::{Generation, Kernel, REPLICATION};

use super::{ERROR_COLUMN, Node, Tap};
use crate::OnError;
use crate::key_check::KeyUse;

/// Drops the nodes that no sink follows, tells the others which columns to keep, and returns the
/// columns that the first one needs.
pub(super) fn prune(nodes: &mut Vec<Node>, taps: &[Tap]) -> HashSet<String> {
    nodes.truncate(taps.iter().map(|tap| tap.after).max().unwrap_or(0));
    nodes.last_mut().into_iter().for_each(|node| node.is_last = true);
    let mut needed = HashSet::new();
    for position in (0..=nodes.len()).rev() {
        let tapped = taps.iter().filter(|tap| tap.after == position);
        needed.extend(tapped.flat_map(|tap| tap.schema.fields()).map(|field| field.name().clone()));
        needed.extend(
            taps.iter()
                .filter(|tap| tap.after == position)
                .filter_map(|tap| Some(tap.pace.as_ref()?.time.clone())),
        );
        if let Some(node) = position.checked_sub(1).map(|before| &mut nodes[before]) {
            if node.on_error == OnError::Null {
                needed.insert(ERROR_COLUMN.into());
            }
            node.keeps = Arc::new(needed.clone());
            needed.retain(|name| node.declared.adds.iter().all(|added| added.name() != name));
            needed.extend(node.declared.reads.iter().cloned());
        }
    }
    needed
}

/// A `limit` may stop the steps before it only if no sink takes their rows.
pub(super) fn find_cutoffs(nodes: &mut [Node], taps: &[Tap]) {
    for node in nodes {
        node.cuts_off = node.declared.stops_early && taps.iter().all(|tap| tap.after > node.index);
    }
}

/// The node that gets turns to generate rows once the input has ended. No node before it may hold rows back.
pub(crate) fn generator(nodes: &[Arc<Node>]) -> Option<&Arc<Node>> {
    nodes.iter().find(|node| node.holds_rows()).filter(|node| node.declared.generates)
}

/// Where an epoch may end. A collective step must have whole replications within one.
pub(crate) fn epoch_ends(nodes: &[Arc<Node>]) -> EpochEnds {
    match nodes.iter().rposition(|node| matches!(node.kernel, Kernel::Collective(_))) {
        None => EpochEnds::Anywhere,
        // Such a node may give the last rows of a replication only when the next one begins.
        Some(last) if nodes[..last].iter().any(|node| matches!(node.kernel, Kernel::Serial(_))) => {
            EpochEnds::WithTheInput
        }
        Some(_) => EpochEnds::BetweenReplications,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EpochEnds {
    Anywhere,
    BetweenReplications,
    WithTheInput,
}

/// Marks the pure nodes that read nothing which depends on a draw or on the replication.
pub(super) fn find_invariants(nodes: &mut [Node]) {
    let mut varying = HashSet::from([REPLICATION.to_string(), ERROR_COLUMN.to_string()]);
    for node in nodes {
        let steady = node.declared.pure && !node.declared.reads.iter().any(|name| varying.contains(name));
        match node.kernel {
            Kernel::Row(_) if steady => node.invariant = true,
            Kernel::Expand(_) if steady => {}
            Kernel::Row(_) | Kernel::Scan(_) => {
                varying.extend(node.declared.adds.iter().map(|field| field.name().clone()))
            }
            // From here on, the rows themselves may differ.
            Kernel::Expand(_) | Kernel::Serial(_) | Kernel::Collective(_) => return,
        }
    }
}

/// Keys are checked as late as rows still have them, so that a filter may first remove the repeats.
pub(super) fn place_key_check(nodes: &mut [Node], key: &[String]) -> Option<KeyUse> {
    let uses_key =
        |node: &Node| node.declared.draws_by_identity() && node.lineage.generation != Generation::Results;
    let drawing = nodes.iter().position(uses_key).filter(|_| !key.is_empty())?;
    let checked = nodes[..=drawing].iter().rposition(|node| node.lineage.generation == Generation::Source)?;
    let mut cutoffs =
        nodes[checked..].iter().filter(|node| node.cuts_off && !node.lineage.follows_whole_input);
    let waits_for_cutoff = cutoffs.clone().next().is_some();
    // How far the input is read would then be a matter of chance.
    if cutoffs.any(|node| node.lineage.generation == Generation::Results) {
        return None;
    }
    nodes[checked].checks_keys = true;
    Some(KeyUse { step: nodes[drawing].label.clone(), columns: key.join(", "), waits_for_cutoff })
}
