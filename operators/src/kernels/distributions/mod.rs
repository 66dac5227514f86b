//! Draws from named distributions.
//!
//! A draw is the quantile of its uniform number, but where `gamma` serves it by rejection. All is
//! worked out with operations that round alike everywhere and with `libm`, so the bits are the same
//! on every platform. A parameter that is one number takes the same path as a column of them.

mod binomial;
mod digit_table;
mod elementary;
mod family;
mod gamma;
mod incomplete_beta;
mod log_gamma;
pub(crate) mod normal;
mod sampler;
mod tails;
mod truncation;
pub(crate) mod vectors;

pub(crate) use elementary::logistic;
pub(crate) use family::{Family, Parameters};
pub(crate) use sampler::{Sampler, Variates};
pub(crate) use truncation::Truncation;
