//! Quick lower bounds on what truncation keeps, so that only a short list is weighed exactly.

use fearless_simd::{f32x8, prelude::*};

use super::Scale;
use crate::kernels::Row;
use crate::kernels::real::{Real, padded};
use crate::simd::{prefetch_ahead, vectorized};

/// Classes in index order, with their values.
#[derive(Debug, Default)]
pub(super) struct Shortlist {
    pub(super) classes: Vec<u32>,
    pub(super) values: Vec<f64>,
}

impl Shortlist {
    /// Lists the available classes whose value in float32 is at least `floor`, and any bad ones.
    pub(super) fn gather<T: Real>(&mut self, row: &dyn Row<T>, scale: Scale, floor: f32) {
        self.classes.clear();
        self.values.clear();
        row.read(0..row.len(), &mut |first, piece| self.extend(first, piece, scale, floor));
    }

    fn extend<T: Real>(&mut self, first: usize, piece: &[T], scale: Scale, floor: f32) {
        let (words, rest) = piece.as_chunks::<64>();
        let last = padded(rest, T::rounded(scale.unavailable()));
        vectorized!(simd => for (word, values) in words.iter().chain([&last]).enumerate() {
            let mut bits = 0;
            for (at, chunk) in values.as_chunks::<8>().0.iter().enumerate() {
                let values = T::singles8(simd, chunk);
                let below = values.simd_lt(floor);
                bits |= if scale == Scale::Logits { below } else { below & values.is_sign_positive() }.to_bitmask() << (8 * at);
            }
            bits = !bits;
            while bits != 0 {
                let at = bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if values[at].into() != scale.unavailable() {
                    self.classes.push((first + 64 * word + at) as u32);
                    self.values.push(values[at].into());
                }
            }
        });
    }

    /// Keeps the entries whose position and value pass a test.
    #[inline]
    pub(super) fn retain(&mut self, keep: impl Fn(usize, f64) -> bool) {
        let mut kept = 0;
        let values = &mut self.values[..];
        let classes = &mut self.classes[..values.len()];
        for at in 0..values.len() {
            let value = values[at];
            classes[kept] = classes[at];
            values[kept] = value;
            kept += usize::from(keep(at, value));
        }
        self.classes.truncate(kept);
        self.values.truncate(kept);
    }
}

/// A float32 that at least `k` values reach: the k-th largest of the maxima of many groups.
pub(super) fn top_k_floor<T: Real>(row: &dyn Row<T>, k: usize, maxima: &mut Vec<f32>) -> f32 {
    let groups = (4 * k).next_multiple_of(32);
    if row.len() < 2 * groups {
        return f32::NEG_INFINITY;
    }
    maxima.clear();
    maxima.resize(groups, f32::NEG_INFINITY);
    let stripes = maxima.as_chunks_mut::<8>().0.as_chunks_mut::<4>().0;
    let mut next = 0;
    row.read(0..row.len(), &mut |_, piece| {
        vectorized!(simd => for chunks in piece.as_chunks::<8>().0.as_chunks::<4>().0 {
            prefetch_ahead(chunks);
            for (max, chunk) in stripes[next].iter_mut().zip(chunks) {
                f32x8::from_slice(simd, max).max(T::singles8(simd, chunk)).store_slice(max);
            }
            next = if next + 1 < stripes.len() { next + 1 } else { 0 };
        })
    });
    *maxima.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1
}

/// A base-2 log-probability below which, to judge by a sample, classes hold less than `mass`.
/// `log_probability` gives that of a logit.
pub(super) fn tail_guess<T: Real>(
    logits: &dyn Row<T>,
    mass: f64,
    log_probability: impl Fn(f64) -> f64,
) -> f64 {
    const BINS: usize = 128;
    let stride = (logits.len() / 1024).max(8) | 1;
    let mut counts = [0u32; BINS];
    for logit in (0..logits.len()).step_by(stride).map(|class| logits.get(class)) {
        counts[((-2.0 * log_probability(logit.into())) as u32 as usize).min(BINS - 1)] += 1;
    }
    let mut tail = 0.0;
    let mut probability = libm::exp2(-(BINS as f64 - 0.5) / 2.0);
    for (bin, &count) in counts.iter().enumerate().rev() {
        // A sample may miss the few likely classes, so some are always assumed.
        tail += (f64::from(count) * stride as f64 + 8.0) * probability;
        if tail > 0.8 * mass {
            return -(bin as f64 + 1.0) / 2.0;
        }
        probability *= std::f64::consts::SQRT_2;
    }
    0.0
}
