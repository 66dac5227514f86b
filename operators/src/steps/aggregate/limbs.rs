//! Adds up many rows in few slots. Each value is cut into integers, its *limbs*, which are so short
//! that thousands of them add up in 64 bits. That is exact, and needs no test for each row.

use crate::kernels::exact_sum::Term;
use crate::simd::vectorized;

/// A limb is at most 2^49 in size, so that `MOST_ROWS` of them fit an int64.
const LIMB_BITS: i64 = 50;
pub(super) const MOST_ROWS: usize = 1 << 13;
/// The rows that are cut at a time.
const BLOCK: usize = 256;

/// The slots that some rows lie within.
pub(super) struct Reach {
    pub(super) first: u32,
    pub(super) count: usize,
    /// Whether each row has the slot of the one before, or the next. Rows that are sorted by key do.
    ascends: bool,
}

impl Reach {
    /// That of some rows, which have slots below `count`.
    pub(super) fn of(slots: &[u32], count: usize) -> Self {
        let goes_on = |slots: &[u32]| {
            slots.iter().zip(&slots[1..]).fold(0, |bits, (a, b)| bits | b.wrapping_sub(*a)) <= 1
        };
        match slots {
            [first, .., last]
                if count > 1
                    && goes_on(&slots[..slots.len().min(16)])
                    && vectorized!(_ => goes_on(slots)) =>
            {
                Self { first: *first, count: (last - first) as usize + 1, ascends: true }
            }
            _ => Self { first: 0, count, ascends: false },
        }
    }
}

/// A way to cut values into `N` limbs, of which the lowest comes first.
pub(super) trait Cut<const N: usize>: Copy {
    type Value: Copy;

    /// That of the lowest limb.
    fn exponent(self) -> i64;

    /// The limbs, and whether they are worth exactly the value.
    fn limbs(self, value: Self::Value) -> ([i64; N], bool);
}

#[derive(Clone, Copy)]
pub(super) struct Integers;

impl Cut<1> for Integers {
    type Value = i64;

    fn exponent(self) -> i64 {
        0
    }

    #[inline(always)]
    fn limbs(self, value: i64) -> ([i64; 1], bool) {
        ([value], value.wrapping_add(1 << (LIMB_BITS - 1)) as u64 >> LIMB_BITS == 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Floats {
    exponent: i64,
    /// Adding one of these rounds to a multiple of its limb's unit, and leaves the limb in the low bits.
    rounders: [f64; 2],
    limit: f64,
}

impl Floats {
    /// `None` if the units are too near the ends of the floats.
    pub(super) fn new(exponent: i64) -> Option<Self> {
        let scaled = |factor, bits: i64| libm::scalbn(factor, (exponent + bits) as i32);
        (-1022..=900).contains(&exponent).then(|| Self {
            exponent,
            rounders: [scaled(1.5, 52), scaled(1.5, 52 + LIMB_BITS)],
            limit: scaled(1.0, 2 * LIMB_BITS - 1),
        })
    }
}

impl Cut<2> for Floats {
    type Value = f64;

    fn exponent(self) -> i64 {
        self.exponent
    }

    #[inline(always)]
    fn limbs(self, value: f64) -> ([i64; 2], bool) {
        let [fine, coarse] = self.rounders;
        let limb = |rounded: f64, rounder: f64| rounded.to_bits().wrapping_sub(rounder.to_bits()) as i64;
        let high = value + coarse;
        let rest = value - (high - coarse);
        let low = rest + fine;
        ([limb(low, fine), limb(high, coarse)], (value.abs() < self.limit) & (low - fine == rest))
    }
}

/// The sum of each slot in `reach`, over at most [`MOST_ROWS`] rows; or `None` if a value cannot be cut.
pub(super) fn totals<const N: usize, C: Cut<N>>(
    cut: C,
    reach: &Reach,
    slots: &[u32],
    values: &[C::Value],
) -> Option<impl Iterator<Item = Term> + use<N, C>> {
    let mut sums = vec![[0i64; N]; reach.count];
    let mut limbs = [[0; BLOCK]; N];
    let mut so_far = [0i64; N];
    for (slots, values) in slots.chunks(BLOCK).zip(values.chunks(BLOCK)) {
        vectorized!(_ => cut_all(cut, values, &mut limbs)).then_some(())?;
        let rows = (0..BLOCK).zip(slots.iter().map(|&slot| (slot - reach.first) as usize));
        match &mut sums[..] {
            [only] => vectorized!(_ => for limb in 0..N {
                only[limb] += limbs[limb][..values.len()].iter().sum::<i64>();
            }),
            // Adding to one slot again and again would wait for memory each time.
            sums if reach.ascends => rows.for_each(|(row, slot)| {
                (0..N).for_each(|limb| so_far[limb] += limbs[limb][row]);
                sums[slot] = so_far;
            }),
            sums => rows.for_each(|(row, slot)| (0..N).for_each(|limb| sums[slot][limb] += limbs[limb][row])),
        }
    }
    let ascends = reach.ascends;
    let mut before = 0;
    Some(sums.into_iter().map(move |sums| {
        let sum = sums.into_iter().rfold(0, |high, limb| (high << LIMB_BITS) + i128::from(limb));
        (cut.exponent(), if ascends { sum - std::mem::replace(&mut before, sum) } else { sum })
    }))
}

/// Returns whether all limbs are worth exactly their values.
#[inline(always)]
fn cut_all<const N: usize, C: Cut<N>>(cut: C, values: &[C::Value], limbs: &mut [[i64; BLOCK]; N]) -> bool {
    // The compiler can count in vectors, but cannot stop early in them.
    let mut exact = 0;
    for row in 0..values.len().min(BLOCK) {
        let (own, is_exact) = cut.limbs(values[row]);
        (0..N).for_each(|limb| limbs[limb][row] = own[limb]);
        exact += usize::from(is_exact);
    }
    exact == values.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kernels::exact_sum;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn floats_add_up_exactly_or_are_refused(
            exponent in -1022..=900i64,
            parts in prop::collection::vec((any::<i32>(), 0..68i32, 0..3u32), 1..600),
            is_sorted: bool,
            misfit in prop::option::of(prop::sample::select(vec![0.5, 2f64.powi(99), f64::NAN, f64::INFINITY])),
        ) {
            let scaled = |amount, shift| libm::scalbn(amount, exponent as i32 + shift);
            let mut values: Vec<_> = parts.iter().map(|&(amount, shift, _)| scaled(amount.into(), shift)).collect();
            values[parts.len() / 2] = misfit.map_or(values[0], |misfit| scaled(misfit, 0));
            let mut slots: Vec<_> = parts.iter().map(|part| part.2).collect();
            if is_sorted {
                slots.sort_unstable();
            }
            let reach = Reach::of(&slots, 3);
            let found = totals(Floats::new(exponent).unwrap(), &reach, &slots, &values);
            prop_assert_eq!(found.is_some(), misfit.is_none());
            for (slot, total) in (reach.first..).zip(found.into_iter().flatten()) {
                let own: Vec<_> = values.iter().zip(&slots).filter(|row| *row.1 == slot).map(|row| *row.0).collect();
                prop_assert_eq!(exact_sum::round(&[total]), exact_sum::sum(&own));
            }
        }
    }

    #[test]
    fn the_largest_integers_do_not_overflow() {
        let sum = |value| {
            Some(totals(Integers, &Reach::of(&[], 1), &[0; MOST_ROWS], &[value; MOST_ROWS])?.next()?.1)
        };
        assert_eq!(sum(-1 << 49), Some(-1 << 62));
        assert_eq!(sum(1 << 49), None);
    }
}
