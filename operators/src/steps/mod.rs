//! The built-in steps, one to a file.

mod drawing;
mod multinomial;
mod sample;
mod softmax;

pub use multinomial::Multinomial;
pub use sample::Sample;
pub use softmax::{Softmax, SoftmaxCdf};

use crate::step::{Settings, StepInfo, Unknown};

/// Every built-in step.
pub const REGISTRY: &[StepInfo] = &[Sample::INFO, Softmax::INFO, SoftmaxCdf::INFO, Multinomial::INFO];

/// The built-in step with this name.
pub fn find(op: &str) -> Result<&'static StepInfo, Unknown> {
    let found = REGISTRY.iter().find(|step| step.op == op);
    found.ok_or_else(|| Unknown::new("op", op, REGISTRY.iter().map(|step| step.op)))
}
