//! A chunk's place in the order of the output, and the buffer that restores that order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sortilege_operators::step::Order;

use super::epoch::Share;

/// A stripe, a split's number in it, and then the chunk's index among those made from its parent, at each stage.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) epoch: u64,
    /// That of its first row, but for the count of rows.
    pub(super) order: Order,
    path: Vec<u64>,
    /// How many trailing indices are the last of their parent. It tells which position is next.
    closes: usize,
}

impl Position {
    pub(super) fn of_split(stripe: u64, number: u64, last: bool) -> Self {
        Self { path: vec![stripe, number], closes: last.into(), ..Self::default() }
    }

    pub(super) fn at(self, epoch: u64, order: Order) -> Self {
        Self { epoch, order, ..self }
    }

    pub(super) fn stripe(&self) -> u64 {
        self.path[0]
    }

    pub(super) fn child(&self, index: u64, last: bool) -> Self {
        Self {
            path: [&self.path[..], &[index]].concat(),
            closes: if last { self.closes + 1 } else { 0 },
            ..*self
        }
    }
}

/// Takes items in any order, and gives them back in the order of their positions.
pub(super) struct InOrder<T> {
    /// The next position is this, followed by zeros.
    next: Vec<u64>,
    /// From one stripe to the next.
    stride: u64,
    waiting: BTreeMap<Vec<u64>, (usize, T)>,
}

impl<T> InOrder<T> {
    /// For the stripes of one share.
    pub(super) fn new(share: Share) -> Self {
        Self { next: vec![share.process], stride: share.processes, waiting: BTreeMap::new() }
    }

    pub(super) fn push(&mut self, position: Position, item: T) {
        self.waiting.insert(position.path, (position.closes, item));
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let first = self.waiting.first_entry()?;
        if first.key().strip_prefix(&self.next[..])?.iter().any(|&index| index != 0) {
            return None;
        }
        let (mut path, (closes, item)) = first.remove_entry();
        path.truncate(path.len() - closes);
        let step = if path.len() == 1 { self.stride } else { 1 };
        *path.last_mut()? += step;
        self.next = path;
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_positions_come_back_in_order_from_any_arrival() {
        let mut positions = Vec::new();
        for split in 0..3 {
            for part in 0..=split {
                let parent = Position::of_split(1 + 3 * split, part, part == split);
                positions.extend((0..2).map(|index| parent.child(index, index == 1)));
            }
        }
        for stride in [1, 5, 7, 11] {
            let mut order = InOrder::new(Share { process: 1, processes: 3 });
            let mut popped = Vec::new();
            for arrival in 1..=positions.len() {
                let index = arrival * stride % positions.len();
                order.push(positions[index].clone(), index);
                popped.extend(std::iter::from_fn(|| order.pop()));
            }
            assert_eq!(popped, (0..positions.len()).collect::<Vec<_>>());
        }
    }
}
