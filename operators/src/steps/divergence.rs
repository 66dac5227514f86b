//! `divergence`.

use arrow::array::{ArrayRef, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

use super::explode::report_other_lengths;
use crate::columns::{Limits, NumberSetting, VectorInput, along_last_axis};
use crate::kernels::Row;
use crate::kernels::categorical::{Comparer, Divergence as Kind};
use crate::step::{
    Batch, Binder, Kernel, Names, Number, Problem, RowStatus, RowStep, SettingError, StepError, settings,
};

settings! {
    /// Measure how far the distribution of some logits lies from that of others, in nats
    ///
    /// ```sh
    /// sortilege divergence people.csv --logits walk,bike --reference bus,car --kind js
    /// ```
    Divergence as "divergence" {
        /// A list or tensor column, or several scalar columns
        logits: Names,
        /// Other logits for the same classes
        reference: Names,
        /// The floats that uint16 or uint8 values stand for, as in `sample`
        encoding: String,
        /// Divides both sets of logits (default 1)
        temperature: Number,
        /// kl (default) for KL(logits, reference), or js for Jensen-Shannon
        kind: String,
        /// The new column
        output: String,
    }
}

impl Divergence {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let mut input = |setting, names| {
            let names: &Names = Binder::required(setting, names)?;
            let encoding = VectorInput::encoding_for(binder, names, &self.encoding);
            VectorInput::bind(binder, setting, names, &encoding)
        };
        let inputs = [input("logits", &self.logits)?, input("reference", &self.reference)?];
        if !inputs[1].leading_axes().is_empty() && inputs[1].leading_axes() != inputs[0].leading_axes() {
            return Err(Problem::Invalid("it must be laid out as the logits".into()).at("reference"));
        }
        let temperature =
            NumberSetting::bind(binder, "temperature", &self.temperature, Limits::not_negative(1.0))?;
        let kind = Binder::choice(
            "kind",
            &self.kind,
            &[("kl", Kind::KullbackLeibler), ("js", Kind::JensenShannon)],
        )?;
        let is_single = inputs.iter().all(|input| input.float_type() == DataType::Float32);
        let float = if is_single { DataType::Float32 } else { DataType::Float64 };
        binder.add("output", Field::new(binder.output_name(&self.output), float.clone(), true))?;
        Ok(along_last_axis(binder, &inputs[0].clone(), Step { inputs, temperature, kind, float }))
    }
}

struct Step {
    /// The logits and the reference.
    inputs: [VectorInput; 2],
    temperature: NumberSetting,
    kind: Kind,
    float: DataType,
}

impl RowStep for Step {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        const FILL: f64 = f64::NEG_INFINITY;
        let logits = self.inputs[0].read(batch, status)?;
        let reference = self.inputs[1].read(batch, status)?;
        report_other_lengths(
            &reference.bounds,
            &logits.bounds,
            &self.inputs[1].names().as_slice()[0],
            status,
        );
        let temperatures = self.temperature.read(batch, status)?;
        let mut comparer = Comparer::default();
        let mut rooms = [Vec::new(), Vec::new()];
        let mut results = vec![0.0; batch.rows()];
        for (row, result) in results.iter_mut().enumerate() {
            if !status.is_good(row) {
                continue;
            }
            let temperature = temperatures.get(row);
            let quick = (self.float == DataType::Float32).then(|| {
                comparer.in_float32(
                    self.kind,
                    [&logits.row(row, FILL), &reference.row(row, FILL)],
                    temperature,
                )
            });
            *result = quick.flatten().unwrap_or_else(|| {
                let [own, other] = [&logits, &reference].map(|vectors| vectors.row::<f64>(row, FILL));
                let [own_room, other_room] = &mut rooms;
                let exact =
                    comparer.exact(self.kind, [own.whole(own_room), other.whole(other_room)], temperature);
                exact.unwrap_or_else(|(side, fault)| {
                    self.inputs[side].report(vec![(row, fault)], status);
                    0.0
                })
            });
        }
        Ok(vec![cast(&Float64Array::new(results.into(), status.nulls()), &self.float)?])
    }
}
