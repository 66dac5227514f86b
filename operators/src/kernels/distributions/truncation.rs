//! A distribution between two bounds. A draw's probability is mapped into the share that lies there.

use super::family::{Family, Parameters};

/// With less probability between the bounds, that of a draw could underflow.
const LEAST_MASS: f64 = 1e-290;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Truncation {
    lower: f64,
    upper: f64,
    /// The probabilities below, between and above the bounds.
    below: f64,
    mass: f64,
    above: f64,
}

impl Truncation {
    pub(crate) const NONE: Self =
        Self { lower: f64::NEG_INFINITY, upper: f64::INFINITY, below: 0.0, mass: 1.0, above: 0.0 };

    /// Both bounds are included. `None` if the distribution has next to nothing between them.
    pub(crate) fn new(family: Family, parameters: Parameters, [lower, upper]: [f64; 2]) -> Option<Self> {
        let [lower, upper] =
            if family.is_discrete() { [lower.ceil(), upper.floor()] } else { [lower, upper] };
        let start =
            family.tails(parameters, if family.is_discrete() { lower - 1.0 } else { lower.next_down() });
        let end = family.tails(parameters, upper);
        let mass = if start.below < 0.5 { end.below - start.below } else { start.above - end.above };
        // Bounds within rounding of each other leave one value, if it is in the distribution's range.
        let is_point = !family.is_discrete() && start.below.min(end.above) > LEAST_MASS;
        (lower <= upper && (mass >= LEAST_MASS || is_point)).then_some(Self {
            lower,
            upper,
            below: start.below,
            mass: mass.max(0.0),
            above: end.above,
        })
    }

    /// Turns a probability and its complement into those of the whole distribution.
    #[inline(always)]
    pub(super) fn widen(&self, below: &mut f64, above: &mut f64) {
        *below = (self.below + *below * self.mass).max(f64::MIN_POSITIVE);
        *above = (self.above + *above * self.mass).max(f64::MIN_POSITIVE);
    }

    /// Rounding may have put a quantile just outside.
    #[inline(always)]
    pub(super) fn confine(&self, value: f64) -> f64 {
        value.max(self.lower).min(self.upper)
    }
}
