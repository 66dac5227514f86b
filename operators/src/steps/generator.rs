//! The `generator` setting, which decides what kind of kernel a random step is.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::buffer::ScalarBuffer;

use super::per;
use crate::columns::{VectorInput, along_last_axis};
use crate::kernels::{Bounds, Draws, Uniforms};
use crate::random::{Sequence, SequentialKind};
use crate::step::saved::{self, SavedScan};
use crate::step::{
    Batch, Binder, Kernel, Problem, RowStatus, RowStep, Scan, ScanStep, SettingError, StepError, StreamName,
    Streams,
};

/// The uniform numbers of one batch.
pub(super) struct BatchDraws {
    pub(super) bounds: Bounds,
    numbers: Numbers,
}

enum Numbers {
    Keyed(Streams),
    Given(ScalarBuffer<f64>),
}

impl BatchDraws {
    pub(super) fn given(bounds: Bounds, uniforms: ScalarBuffer<f64>) -> Self {
        Self { bounds, numbers: Numbers::Given(uniforms) }
    }

    /// Those of the keyed generator.
    pub(super) fn streams(&self) -> Option<&Streams> {
        if let Numbers::Keyed(streams) = &self.numbers { Some(streams) } else { None }
    }

    pub(super) fn of<'a>(&'a self, batch: &'a Batch) -> Draws<'a> {
        let uniforms = match &self.numbers {
            Numbers::Keyed(streams) => streams.uniforms(&batch.ids),
            Numbers::Given(given) => Uniforms::Given(given),
        };
        Draws { bounds: &self.bounds, uniforms }
    }
}

/// A generator while it serves a batch.
pub(super) enum Random<'a> {
    Keyed(Streams),
    Sequential(&'a mut Sequence),
}

impl Random<'_> {
    /// A uniform number for each slot of `bounds`, in float32 precision if `single`.
    pub(super) fn draws(self, bounds: Bounds, single: bool) -> BatchDraws {
        let numbers = match self {
            Self::Keyed(streams) => Numbers::Keyed(streams),
            Self::Sequential(sequence) => Numbers::Given(sequence.uniforms(bounds.total(), single).into()),
        };
        BatchDraws { bounds, numbers }
    }
}

/// A step that appends columns, given a generator. It skips the rows that have no identity before
/// it reads their settings, which may be null.
pub(super) trait RandomStep: Send + Sync + 'static {
    fn draw(&self, batch: &Batch, random: Random, status: &mut RowStatus)
    -> Result<Vec<ArrayRef>, StepError>;

    /// As [`RowStep::output_bytes`].
    fn output_bytes(&self, batch: &Batch) -> usize;
}

#[derive(Debug, Clone)]
pub(super) enum Generator {
    Keyed(StreamName),
    Sequential(SequentialKind, u32),
}

impl Generator {
    /// Binds the settings of the same names.
    pub(super) fn bind(
        binder: &mut Binder,
        generator: &Option<String>,
        stream: &Option<String>,
        output: &str,
    ) -> Result<Self, SettingError> {
        let kinds = [
            ("keyed", None),
            ("mt19937", Some(SequentialKind::Mt19937)),
            ("mt19937_64", Some(SequentialKind::Mt19937_64)),
            ("rocrand_philox", Some(SequentialKind::RocrandPhilox)),
            ("mrg32k3a", Some(SequentialKind::Mrg32k3a)),
        ];
        let Some(kind) = Binder::choice("generator", generator, &kinds)? else {
            return Ok(Self::Keyed(binder.stream(stream, output)));
        };
        let refuse =
            |problem: &str| Problem::Invalid(format!("a sequential generator {problem}")).at("generator");
        let context = binder.context;
        if context.keyed || stream.is_some() {
            return Err(refuse("has no streams or row identities, so it takes neither `stream` nor `key`"));
        }
        let seed = u32::try_from(context.seed).ok().filter(|_| context.explicit_seed);
        binder.declared.sequential = true;
        Ok(Self::Sequential(kind, seed.ok_or_else(|| refuse("needs an explicit `seed` below 2^32"))?))
    }

    /// The step's kernel. It runs along the last axis of `input`, if it reads one.
    pub(super) fn kernel(
        self,
        binder: &mut Binder,
        input: Option<&VectorInput>,
        step: impl RandomStep,
    ) -> Result<Kernel, SettingError> {
        let kernel = match (self, input) {
            (Self::Keyed(stream), Some(input)) => along_last_axis(binder, input, Keyed { step, stream }),
            (Self::Keyed(stream), None) => Kernel::Row(Arc::new(Keyed { step, stream })),
            (_, Some(input)) if !input.leading_axes().is_empty() => {
                return Err(Problem::Invalid(
                    "a sequential generator takes one vector a row, not a tensor".into(),
                )
                .at("generator"));
            }
            (Self::Sequential(kind, seed), _) => Kernel::Scan(Arc::new(Sequential { step, kind, seed })),
        };
        per::apply(binder, kernel)
    }
}

struct Keyed<S> {
    step: S,
    stream: StreamName,
}

impl<S: RandomStep> RowStep for Keyed<S> {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        self.step.draw(batch, Random::Keyed(self.stream.read(batch, status)?), status)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.step.output_bytes(batch)
    }
}

struct Sequential<S> {
    step: S,
    kind: SequentialKind,
    seed: u32,
}

impl<S: RandomStep> ScanStep for Sequential<S> {
    fn start(self: Arc<Self>) -> Box<dyn Scan> {
        let sequence = Sequence::new(self.kind, self.seed);
        Box::new((self, sequence))
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.step.output_bytes(batch)
    }
}

impl<S: RandomStep> Scan for (Arc<Sequential<S>>, Sequence) {
    fn advance(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        self.0.step.draw(batch, Random::Sequential(&mut self.1), status)
    }

    fn save(&self) -> Result<SavedScan, StepError> {
        Ok(SavedScan {
            keys: Vec::new(),
            states: LargeBinaryArray::from_iter_values([saved::encode(&self.1)?]),
        })
    }

    fn load(&mut self, saved: &SavedScan) -> Result<(), StepError> {
        saved.states.iter().flatten().try_for_each(|state| saved::decode(state).map(|state| self.1 = state))
    }
}
