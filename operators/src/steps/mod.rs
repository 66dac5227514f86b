//! The built-in steps, one to a file.

mod aggregate;
mod children;
mod derive;
mod drawing;
mod events;
mod explode;
mod generator;
mod limit;
mod lookup;
mod matching;
mod multinomial;
mod per;
mod poisson;
mod random;
mod regroup;
mod running;
mod sample;
mod softmax;
mod sort;
mod uniform;

pub use aggregate::{Aggregate, Span, Window};
pub use derive::{Derive, Filter};
pub use events::Events;
pub use explode::Explode;
pub use limit::Limit;
pub use lookup::Lookup;
pub use multinomial::Multinomial;
pub use poisson::Poisson;
pub use random::{Parameter, Random};
pub use regroup::Regroup;
pub use running::{Cummax, Cummin, Cumsum};
pub use sample::{Labels, Sample, Score};
pub use softmax::{Softmax, SoftmaxCdf};
pub use sort::Sort;
pub use uniform::{Diag, Shape, Uniform};

use crate::step::{Settings, StepInfo, Unknown};

/// Every built-in step.
pub const REGISTRY: &[StepInfo] = &[
    Sample::INFO,
    Score::INFO,
    Softmax::INFO,
    SoftmaxCdf::INFO,
    Multinomial::INFO,
    Poisson::INFO,
    Events::INFO,
    Uniform::INFO,
    Cummax::INFO,
    Cummin::INFO,
    Cumsum::INFO,
    Random::INFO,
    Derive::INFO,
    Filter::INFO,
    Explode::INFO,
    Lookup::INFO,
    Aggregate::INFO,
    Sort::INFO,
    Limit::INFO,
];

/// The built-in step with this name.
pub fn find(op: &str) -> Result<&'static StepInfo, Unknown> {
    let found = REGISTRY.iter().find(|step| step.op == op);
    found.ok_or_else(|| Unknown::new("op", op, REGISTRY.iter().map(|step| step.op)))
}
