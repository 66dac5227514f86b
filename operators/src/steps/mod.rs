//! The built-in steps, one to a file.

mod aggregate;
mod as_of;
mod children;
mod cross;
mod derive;
mod divergence;
mod drawing;
mod events;
mod explode;
mod generator;
mod limit;
mod lookup;
mod matching;
mod multinomial;
mod parameter;
mod per;
mod poisson;
mod race;
mod random;
mod regroup;
mod repeat;
mod reservoir;
mod running;
mod sample;
mod scan;
mod softmax;
mod sort;
mod state;
mod take;
mod uniform;
mod verify;

pub use aggregate::{Aggregate, Span, Totals, Window};
pub use cross::Cross;
pub use derive::{Derive, Filter};
pub use divergence::Divergence;
pub use events::Events;
pub use explode::Explode;
pub use limit::Limit;
pub use lookup::Lookup;
pub use multinomial::Multinomial;
pub use parameter::Parameter;
pub use poisson::Poisson;
pub use random::Random;
pub use regroup::Regroup;
pub use repeat::{Repeat, Steps};
pub use running::{Cummax, Cummin, Cumsum};
pub use sample::{Labels, Sample, Score};
pub use scan::Scan;
pub use softmax::{Softmax, SoftmaxCdf};
pub use sort::{Shuffle, Sort};
pub use take::Take;
pub use uniform::{Diag, Shape, Uniform};
pub use verify::Verify;

use crate::step::{Settings, StepInfo, Unknown};

/// Every built-in step.
pub const REGISTRY: &[StepInfo] = &[
    Sample::INFO,
    Score::INFO,
    Softmax::INFO,
    SoftmaxCdf::INFO,
    Multinomial::INFO,
    Verify::INFO,
    Divergence::INFO,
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
    Repeat::INFO,
    Totals::INFO,
    Scan::INFO,
    Cross::INFO,
    Sort::INFO,
    Limit::INFO,
    Take::INFO,
    Shuffle::INFO,
];

/// The built-in step with this name.
pub fn find(op: &str) -> Result<&'static StepInfo, Unknown> {
    let found = REGISTRY.iter().find(|step| step.op == op);
    found.ok_or_else(|| Unknown::new("op", op, REGISTRY.iter().map(|step| step.op)))
}
