//! A guide table (Chen and Asau, 1974), for many draws from one distribution.

use std::ops::Range;

use super::cdf::{first_above, target};
use crate::kernels::{Draws, Real};

/// Marks a bucket in which the class changes.
const MIXED: u32 = 1 << 31;
/// Draws are made in runs whose digits stay in the first-level cache.
const RUN: usize = 4096;

/// The class at each of 2^k evenly spaced uniform numbers. Most draws fall between two equal
/// classes, and are settled by their leading digit; all get the answer of a binary search.
#[derive(Debug, Default, Clone)]
pub struct Guide {
    classes: Vec<u32>,
    shift: u32,
}

impl Guide {
    /// Rebuilds the table for a CDF whose last entry is positive, sized for about `draws` draws.
    pub fn build<T: Real>(&mut self, cdf: &[T], draws: usize) {
        let bits = (cdf.len() * 256).min(draws).clamp(2, 1 << 16).ilog2();
        let buckets = 1usize << bits;
        let last = cdf[cdf.len() - 1].into();
        let edge = |bucket: usize| target(bucket as f64 * (1.0 / buckets as f64), last);
        self.shift = 16 - bits;
        self.classes.clear();
        self.classes.resize(buckets + 2, 0);
        // Each class is passed at the first edge that reaches its entry: guess it, then check.
        let per_unit = buckets as f64 / last;
        for &entry in cdf {
            let entry = entry.into();
            let mut bucket = ((entry * per_unit) as u32 as usize).min(buckets) + 1;
            while bucket <= buckets && edge(bucket) < entry {
                bucket += 1;
            }
            while bucket > 0 && edge(bucket - 1) >= entry {
                bucket -= 1;
            }
            self.classes[bucket] += 1;
        }
        let mut class = self.classes[0];
        for bucket in 0..=buckets {
            let passed = self.classes[bucket + 1];
            self.classes[bucket] = class | if passed > 0 { MIXED } else { 0 };
            class += passed;
        }
    }

    /// Writes the class of each of `slots`. `cdf` is the one that the table was built for.
    pub fn draw<T: Real>(&self, cdf: &[T], draws: &Draws, slots: Range<usize>, out: &mut [i32]) {
        let last = cdf[cdf.len() - 1].into();
        let mut digits = [0; RUN];
        let mut mixed = [0u16; RUN];
        for (first, out) in slots.step_by(RUN).zip(out.chunks_mut(RUN)) {
            let digits = &mut digits[..out.len()];
            draws.digits(0, first, digits);
            let mut count = 0;
            for (index, (out, &digit)) in out.iter_mut().zip(&*digits).enumerate() {
                let class = self.classes[usize::from(digit) >> self.shift];
                *out = class as i32;
                mixed[count % RUN] = index as u16;
                count += (class / MIXED) as usize;
            }
            let open: Vec<_> = mixed[..count].iter().map(|&index| first + usize::from(index)).collect();
            for (slot, uniform) in open.iter().zip(draws.uniforms_at(&open)) {
                let bucket = usize::from(digits[slot - first]) >> self.shift;
                let [low, high] = [bucket, bucket + 1].map(|at| (self.classes[at] & !MIXED) as usize);
                out[slot - first] = (low + first_above(&cdf[low..high], target(uniform, last))) as i32;
            }
        }
    }
}

/// Draws from one CDF after another, by the cheaper of a guide table and binary searches.
#[derive(Default)]
pub(super) struct Search {
    guide: Guide,
    /// Uniform numbers made ahead for the slots in `ready`, as one row seldom fills a vector.
    uniforms: Vec<f64>,
    ready: Range<usize>,
}

impl Search {
    /// Fills the slots of `row` in `out`, which holds every row's.
    #[inline]
    pub(super) fn draw<T: Real>(&mut self, cdf: &[T], draws: &Draws, row: usize, out: &mut [i32]) {
        let slots = draws.bounds.range(row);
        if slots.len() >= 256.max(cdf.len() / 4) {
            self.guide.build(cdf, slots.len());
            return self.guide.draw(cdf, draws, slots.clone(), &mut out[slots]);
        }
        let last = cdf[cdf.len() - 1].into();
        for (&uniform, out) in self.uniforms(draws, slots.clone()).iter().zip(&mut out[slots]) {
            *out = first_above(cdf, target(uniform, last)) as i32;
        }
    }

    /// The uniform numbers of `slots`.
    #[inline]
    pub(super) fn uniforms(&mut self, draws: &Draws, slots: Range<usize>) -> &[f64] {
        if slots.start < self.ready.start || slots.end > self.ready.end {
            // Look further ahead only while rows come one after another.
            let ahead = if slots.start <= self.ready.end { 256 } else { 8 };
            self.ready = slots.start..(slots.start + ahead).clamp(slots.end, draws.bounds.total());
            self.uniforms = draws.uniforms(self.ready.clone());
        }
        &self.uniforms[slots.start - self.ready.start..][..slots.len()]
    }
}
