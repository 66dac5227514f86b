//! `sample`.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

use super::drawing::{ClassColumns, DrawSettings, DrawSource, index_type};
use super::generator::{Random, RandomStep};
use crate::columns::{Limits, NumberSetting, VectorInput, for_each_run};
use crate::kernels::categorical::{self, Scale};
use crate::step::{
    Batch, Binder, Kernel, Names, Number, Problem, RowStatus, SettingError, StepError, settings,
};

settings! {
    /// Draw classes from logits or weights
    Sample as "sample" {
        /// A list or tensor column, or several scalar columns
        logits: Names,
        /// As `logits`, but proportional to the probabilities
        weights: Names,
        /// The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz,
        /// float8_e4m3fn or float8_e5m2
        encoding: String,
        /// Divides the logits; 0 takes the first maximum (default 1)
        temperature: Number,
        /// Give a list of this many draws, instead of one
        draws: Number,
        /// A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
        uniforms: String,
        /// int32 (default) or int64
        dtype: String,
        /// A new column for how often each class was drawn
        counts: String,
        /// keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
        generator: String,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

impl Sample {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let (setting, names, scale) = match (&self.logits, &self.weights) {
            (Some(logits), None) => ("logits", logits, Scale::Logits),
            (None, Some(weights)) => ("weights", weights, Scale::Weights),
            (Some(_), Some(_)) => return Err(Problem::Conflict("logits").at("weights")),
            (None, None) => return Err(Problem::Invalid("give `logits` or `weights`".into()).at("logits")),
        };
        let input = VectorInput::bind(binder, setting, names, &self.encoding)?;
        let temperature =
            NumberSetting::bind(binder, "temperature", &self.temperature, Limits::not_negative(1.0))?;
        let output = binder.output_name(&self.output);
        let Self { draws, uniforms, generator, stream, .. } = self;
        let (source, generator) =
            DrawSettings { draws, uniforms, generator, stream }.bind(binder, Some(&input), &output)?;
        let classes = Field::new(output, source.column_type(index_type(&self.dtype, DataType::Int32)?), true);
        let columns = ClassColumns::bind(binder, &input, classes, &self.counts)?;
        generator.kernel(
            binder,
            Some(&input),
            Step { input: input.clone(), scale, temperature, source, columns },
        )
    }
}

struct Step {
    input: VectorInput,
    scale: Scale,
    temperature: NumberSetting,
    source: DrawSource,
    columns: ClassColumns,
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let vectors = self.input.read(batch, status)?;
        let draws = self.source.read(batch, random, status)?;
        let temperature = self.temperature.read(batch, status)?;
        let (mut drawn, mut faults) = (vec![0; draws.bounds.total()], Vec::new());
        for_each_run!(vectors, self.scale.unavailable(), rows => {
            categorical::sample(&rows, self.scale, temperature.per_row(), &draws.of(batch), &mut drawn, &mut faults);
        });
        self.input.report(faults, status);
        Ok(self.columns.build(drawn, &draws.bounds, &vectors.bounds, status)?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.source.output_bytes(batch)
    }
}
