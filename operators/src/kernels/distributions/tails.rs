//! A probability with its complement, so that both ends of a distribution keep all their digits.

/// The probability of values up to some point, and that of values above it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tails {
    pub(super) below: f64,
    pub(super) above: f64,
}

impl Tails {
    /// Below and above all values.
    pub(super) const START: Self = Self { below: 0.0, above: 1.0 };
    pub(super) const END: Self = Self { below: 1.0, above: 0.0 };

    pub(super) fn from_below(below: f64) -> Self {
        Self { below, above: 1.0 - below }
    }

    /// From the logarithm of `below`.
    pub(super) fn from_log(log: f64) -> Self {
        Self { below: libm::exp(log), above: -libm::expm1(log) }
    }

    /// Those of the mirrored distribution.
    pub(super) fn flipped(self) -> Self {
        Self { below: self.above, above: self.below }
    }

    /// Whether its point is not below that of `target`.
    pub(super) fn reaches(self, target: Self) -> bool {
        if target.below <= 0.5 { self.below >= target.below } else { self.above <= target.above }
    }
}

/// The least whole number from 0 to `greatest` whose tails reach `target`. Steps from `guess` double
/// until they pass it.
pub(super) fn search(target: Tails, guess: f64, greatest: u64, tails: impl Fn(f64) -> Tails) -> f64 {
    let mut low = 0;
    let mut high = greatest;
    let mut probe = (guess as u64).min(greatest.saturating_sub(1));
    let mut step = 1u64;
    while low < high {
        if tails(probe as f64).reaches(target) {
            high = probe;
            probe = probe.saturating_sub(step);
        } else {
            low = probe + 1;
            probe = probe.saturating_add(step);
        }
        step = step.saturating_mul(2);
        if !(low..high).contains(&probe) {
            probe = low.midpoint(high);
        }
    }
    low as f64
}
