//! The value of a discrete distribution for each leading digit of a uniform number.
//!
//! A quantile function never falls. So if it has one value at both ends of a digit's interval, it has
//! that value throughout, and the draw needs no other digit.

use std::ops::Range;

const DIGITS: usize = 1 << 16;
/// Marks a digit within which the value changes.
const OPEN: u16 = u16::MAX;
/// With more values than this, too many digits would be open.
const MOST_VALUES: f64 = 4096.0;

pub(super) struct DigitTable {
    least: f64,
    /// Above `least`.
    offsets: Box<[u16; DIGITS]>,
}

impl DigitTable {
    /// `quantile` takes a uniform number from 0 to just below 1.
    pub(super) fn new(quantile: impl Fn(f64) -> f64) -> Option<Self> {
        let at_digit = |digit: usize| quantile((digit as f64 / DIGITS as f64).min(1f64.next_down()));
        let ends = [at_digit(0), at_digit(DIGITS)];
        if !(ends[1] - ends[0] < f64::from(OPEN) && at_digit(DIGITS - 1) - at_digit(1) < MOST_VALUES) {
            return None;
        }
        let mut table = Self { least: ends[0], offsets: vec![OPEN; DIGITS].try_into().ok()? };
        table.fill(0..DIGITS, ends, &at_digit);
        Some(table)
    }

    fn fill(&mut self, digits: Range<usize>, [first, last]: [f64; 2], at_digit: &impl Fn(usize) -> f64) {
        if first == last {
            self.offsets[digits].fill((first - self.least) as u16);
        } else if digits.len() > 1 {
            let middle = digits.start.midpoint(digits.end);
            let value = at_digit(middle);
            self.fill(digits.start..middle, [first, value], at_digit);
            self.fill(middle..digits.end, [value, last], at_digit);
        }
    }

    /// Appends the value for each digit, and returns the positions of the digits that leave it open.
    pub(super) fn extend(&self, digits: &mut [u16], out: &mut Vec<i64>) -> Vec<usize> {
        digits.iter_mut().for_each(|digit| *digit = self.offsets[usize::from(*digit)]);
        let least = self.least as i64;
        let mut open = Vec::new();
        crate::simd::vectorized!(_ => {
            out.extend(digits.iter().map(|&offset| least + i64::from(offset)));
            for (first, offsets) in (0..).step_by(64).zip(digits.chunks(64)) {
                if offsets.iter().fold(0, |greatest, &offset| offset.max(greatest)) == OPEN {
                    open.extend((first..).zip(offsets).filter(|(_, offset)| **offset == OPEN).map(|(at, _)| at));
                }
            }
        });
        open
    }
}
