//! A guide table (Chen and Asau, 1974), for many draws from one distribution.

use std::ops::Range;

use fearless_simd::{i32x8, prelude::*};

use super::cdf::{first_above, target};
use crate::kernels::real::padded;
use crate::kernels::{Draws, Real};
use crate::simd::vectorized;

/// Marks a bucket in which the class changes.
const MIXED: u32 = 1 << 31;
/// Draws are made in runs whose digits stay in the first-level cache.
const RUN: usize = 4096;
const FILL: usize = 16;
/// One for each value of a digit.
const MOST_BUCKETS: usize = 1 << 16;
/// What a leading digit of 1 is worth.
const DIGIT_UNIT: f64 = 1.0 / 65536.0;

/// The class at each of 2^k evenly spaced uniform numbers. Most draws fall between two equal
/// classes, and are settled by their leading digit; all get the answer of a binary search.
#[derive(Debug, Default, Clone)]
pub struct Guide {
    classes: Vec<u32>,
    shift: u32,
}

/// Working memory that calls of [`Guide::draw`] can share.
#[derive(Debug, Default)]
pub struct GuideScratch {
    digits: Vec<u16>,
    seconds: Vec<u16>,
    open: Vec<usize>,
}

impl Guide {
    /// Rebuilds the table for a CDF whose last entry is positive, sized for about `draws` draws.
    pub fn build<T: Real>(&mut self, cdf: &[T], draws: usize) {
        let bits = (cdf.len() * 256).min(draws).clamp(2, MOST_BUCKETS).ilog2();
        let buckets = 1usize << bits;
        let last = cdf[cdf.len() - 1].into();
        let edge = |bucket: usize| target(bucket as f64 * (1.0 / buckets as f64), last);
        self.shift = 16 - bits;
        self.classes.resize(MOST_BUCKETS + 1 + FILL, 0);
        let per_unit = buckets as f64 / last;
        let mut filled = 0;
        for (class, &entry) in cdf.iter().enumerate() {
            // A class is passed at the first edge that reaches its entry: guess it, then check.
            let entry = entry.into();
            let mut passed = ((entry * per_unit) as u32 as usize).min(buckets) + 1;
            while passed <= buckets && edge(passed) < entry {
                passed += 1;
            }
            while passed > 0 && edge(passed - 1) >= entry {
                passed -= 1;
            }
            // Filling too far is quicker than counting, and the next class overwrites it.
            loop {
                self.classes[filled..][..FILL].fill(class as u32);
                filled += FILL;
                if filled >= passed {
                    break;
                }
            }
            filled = passed;
            if passed > 0 {
                self.classes[passed - 1] |= MIXED;
            }
        }
    }

    /// Searches among the classes of a digit's bucket.
    #[inline(always)]
    fn search<T: Real>(&self, cdf: &[T], digit: u16, target: f64) -> usize {
        let bucket = usize::from(digit >> self.shift);
        let [low, high] = [bucket, bucket + 1].map(|at| (self.classes[at] & !MIXED) as usize);
        low + first_above(&cdf[low..high], target)
    }

    /// Writes the class of each of `slots`. `cdf` is the one that the table was built for.
    /// `meanwhile` is told how far the lookups are, so that it can wait for memory alongside them.
    pub fn draw<T: Real>(
        &self,
        cdf: &[T],
        draws: &Draws,
        slots: Range<usize>,
        out: &mut [i32],
        scratch: &mut GuideScratch,
        meanwhile: impl Fn(usize),
    ) {
        let last = cdf[cdf.len() - 1].into();
        let GuideScratch { digits, seconds, open } = scratch;
        digits.resize(RUN, 0);
        for (first, out) in slots.step_by(RUN).zip(out.chunks_mut(RUN)) {
            let digits = &mut digits[..out.len()];
            draws.digits(0, first, digits);
            open.clear();
            vectorized!(simd => {
                look_up(&self.classes, self.shift, digits, out, |index| meanwhile(first + index));
                negatives(simd, out, |index| open.push(first + index));
            });
            // Searches from the least number that has some leading digits, and says whether the rest matter.
            let mut is_open = |slot: usize, leading: u32, unit: f64| {
                let least = f64::from(leading) * unit;
                let class = self.search(cdf, digits[slot - first], target(least, last));
                out[slot - first] = class as i32;
                cdf[class].into() <= target(least + unit, last)
            };
            // The rest of the leading digit settles most draws in a bucket that holds several classes.
            if self.shift > 0 {
                open.retain(|&slot| is_open(slot, digits[slot - first].into(), DIGIT_UNIT));
            }
            // The second digit settles nearly all others, for a quarter of the cost of a whole number.
            seconds.resize(open.len(), 0);
            draws.digits_at(1, open, seconds);
            let mut seconds = seconds.iter();
            open.retain(|&slot| {
                let leading =
                    u32::from(digits[slot - first]) << 16 | seconds.next().map_or(0, |&second| second.into());
                is_open(slot, leading, DIGIT_UNIT * DIGIT_UNIT)
            });
            for (slot, uniform) in open.iter().zip(draws.uniforms_at(open)) {
                out[slot - first] = self.search(cdf, digits[slot - first], target(uniform, last)) as i32;
            }
        }
    }
}

/// Writes the entry of each digit's bucket.
#[inline(always)]
fn look_up(classes: &[u32], shift: u32, digits: &[u16], out: &mut [i32], meanwhile: impl Fn(usize)) {
    let classes = &classes[..MOST_BUCKETS];
    let entry = |digit: u16| classes[usize::from(digit >> shift)] as i32;
    let (eights, rest) = digits.as_chunks::<8>();
    let (out_eights, out_rest) = out.as_chunks_mut::<8>();
    for (at, (out, digits)) in out_eights.iter_mut().zip(eights).enumerate() {
        meanwhile(8 * at);
        out.iter_mut().zip(digits).for_each(|(out, &digit)| *out = entry(digit));
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &digit)| *out = entry(digit));
}

/// Visits the index of each negative value, in order.
#[inline(always)]
pub(crate) fn negatives<S: Simd>(simd: S, values: &[i32], mut visit: impl FnMut(usize)) {
    let (words, rest) = values.as_chunks::<64>();
    for (word, values) in words.iter().chain([&padded(rest, 0)]).enumerate() {
        let mut bits = 0;
        for (at, chunk) in values.as_chunks::<8>().0.iter().enumerate() {
            bits |= i32x8::from_slice(simd, chunk).simd_lt(0).to_bitmask() << (8 * at);
        }
        while bits != 0 {
            visit(64 * word + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

/// Draws from one CDF after another, by the cheaper of a guide table and binary searches.
#[derive(Default)]
pub(super) struct Search {
    guide: Guide,
    scratch: GuideScratch,
    /// Uniform numbers made ahead for the slots in `ready`, as one row seldom fills a vector.
    uniforms: Vec<f64>,
    ready: Range<usize>,
}

impl Search {
    /// Fills the slots of `row` in `out`, which holds every row's.
    #[inline(always)]
    pub(super) fn draw<T: Real>(&mut self, cdf: &[T], draws: &Draws, row: usize, out: &mut [i32]) {
        let slots = draws.bounds.range(row);
        if slots.len() >= 128.max(cdf.len() / 4) {
            self.guide.build(cdf, slots.len());
            return self.guide.draw(cdf, draws, slots.clone(), &mut out[slots], &mut self.scratch, |_| {});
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::{Bounds, Uniforms};
    use crate::random::{RowNumbers, Stream};

    /// Some classes are so light that two digits do not tell them apart, and some have no weight.
    #[test]
    fn a_guide_gives_what_a_binary_search_gives() {
        let stream = Stream::new(1, "s", 0);
        let noise = stream.uniforms((0..20_000usize).map(|row| (row as u64, 1)));
        let weights = noise.iter().map(|&uniform| if uniform < 0.1 { 0.0 } else { uniform.powi(12) });
        let add = |sum: &mut f64, weight: f64| {
            *sum += weight;
            Some(*sum)
        };
        let cdf: Vec<_> = weights.scan(0.0, add).collect();
        let last = cdf[cdf.len() - 1];
        let edges = cdf.iter().map(|entry| entry / last);
        let edges: Vec<_> =
            edges.flat_map(|edge| [edge.next_down().max(0.0), edge, edge.next_up().min(1.0)]).collect();
        let bounds = Bounds::Fixed { rows: edges.len(), width: 1 };
        for uniforms in [Uniforms::Given(&edges), Uniforms::Keyed(stream, &RowNumbers::From(5))] {
            let draws = Draws { bounds: &bounds, uniforms };
            let search = |uniform| cdf.partition_point(|&entry| entry <= target(uniform, last)) as i32;
            let expected: Vec<_> = draws.uniforms(0..edges.len()).into_iter().map(search).collect();
            for buckets in [256, MOST_BUCKETS] {
                let mut guide = Guide::default();
                let mut classes = vec![0; edges.len()];
                guide.build(&cdf, buckets);
                guide.draw(&cdf, &draws, 0..edges.len(), &mut classes, &mut GuideScratch::default(), |_| {});
                assert!(classes == expected, "{buckets} buckets");
            }
        }
    }
}
