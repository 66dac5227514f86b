//! The weights that are left while drawing without replacement.

/// A binary tree of sums. A removal recomputes the sums above it, so no error builds up.
#[derive(Debug, Default)]
pub(super) struct SumTree {
    /// The root is at 1, and the leaves are the second half.
    sums: Vec<f64>,
}

impl SumTree {
    pub(super) fn build(&mut self, leaves: impl ExactSizeIterator<Item = f64>) {
        let width = leaves.len().next_power_of_two();
        self.sums.clear();
        self.sums.resize(width, 0.0);
        self.sums.extend(leaves);
        self.sums.resize(2 * width, 0.0);
        for level in (0..width.ilog2()).rev() {
            let (parents, children) = self.sums[1 << level..].split_at_mut(1 << level);
            parents
                .iter_mut()
                .zip(children.as_chunks::<2>().0)
                .for_each(|(sum, [left, right])| *sum = left + right);
        }
    }

    pub(super) fn total(&self) -> f64 {
        self.sums[1]
    }

    pub(super) fn leaves(&self) -> &[f64] {
        &self.sums[self.sums.len() / 2..]
    }

    pub(super) fn remove(&mut self, leaf: usize) {
        let mut node = self.sums.len() / 2 + leaf;
        self.sums[node] = 0.0;
        while node > 1 {
            node /= 2;
            self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1];
        }
    }

    /// The first leaf whose running sum is above `uniform` times the total, which is positive.
    /// It is never a leaf of weight zero.
    pub(super) fn search(&self, uniform: f64) -> usize {
        let mut node = 1;
        let mut target = uniform * self.total();
        while node < self.sums.len() / 2 {
            let left = self.sums[2 * node];
            let right = self.sums[2 * node + 1];
            let goes_right = (target >= left) & (right > 0.0);
            target -= left * f64::from(goes_right);
            node = 2 * node + usize::from(goes_right);
        }
        node - self.sums.len() / 2
    }
}
