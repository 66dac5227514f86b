//! The built-in steps, one to a file.

mod children;
mod drawing;
mod events;
mod generator;
mod multinomial;
mod poisson;
mod running;
mod sample;
mod softmax;
mod uniform;

pub use events::Events;
pub use multinomial::Multinomial;
pub use poisson::Poisson;
pub use running::{Cummax, Cummin, Cumsum};
pub use sample::Sample;
pub use softmax::{Softmax, SoftmaxCdf};
pub use uniform::{Diag, Shape, Uniform};

use crate::step::{Settings, StepInfo, Unknown};

/// Every built-in step.
pub const REGISTRY: &[StepInfo] = &[
    Sample::INFO,
    Softmax::INFO,
    SoftmaxCdf::INFO,
    Multinomial::INFO,
    Poisson::INFO,
    Events::INFO,
    Uniform::INFO,
    Cummax::INFO,
    Cummin::INFO,
    Cumsum::INFO,
];

/// The built-in step with this name.
pub fn find(op: &str) -> Result<&'static StepInfo, Unknown> {
    let found = REGISTRY.iter().find(|step| step.op == op);
    found.ok_or_else(|| Unknown::new("op", op, REGISTRY.iter().map(|step| step.op)))
}
