//! Draws from categorical distributions.
//!
//! `weights` and `cdf` define a draw, in float64. `narrow`, `wide` and `race` estimate it
//! in float32 and keep the answer only when their error bound proves it equal, so tuning them can
//! never change a draw. `blocks` is the float32 pass that long rows' statistics come from.

mod blocks;
mod cdf;
mod choose;
mod choose_long;
mod cut;
mod distribution;
mod divergence;
mod guide;
mod gumbel;
mod lanes;
mod long_softmax;
mod multinomial;
mod narrow;
mod noise_bounds;
mod normalizers;
mod race;
mod remaining;
mod sample;
mod shortlist;
mod softmax;
mod tiles;
mod truncate;
mod weights;
mod wide;

pub use blocks::{Blocks, Summary};
pub(crate) use cdf::{first_above, target};
pub(crate) use choose::row_cdf;
pub use choose::{Choices, Chooser, Pick};
pub use distribution::{Distribution, Filters};
pub use divergence::{Comparer, Divergence};
pub(crate) use guide::negatives;
pub use guide::{Guide, GuideScratch};
pub use gumbel::Gumbel;
pub use multinomial::{multinomial, search_unchecked};
pub use normalizers::Normalizers;
pub use sample::sample;
pub use softmax::{Softmax, softmax};
pub use truncate::{Survivors, Truncation};
pub use weights::Scale;

/// The most by which one rounding changes a float32, relative to it.
const ROUNDING: f32 = f32::EPSILON / 2.0;

/// The factor from logits to base-2 exponents, or NaN where estimates are not to be trusted.
#[inline(always)]
fn exponent_factor(temperature: f64) -> f32 {
    match (1e-6..=1e6).contains(&temperature) {
        true => (std::f64::consts::LOG2_E / temperature) as f32,
        false => f32::NAN,
    }
}
