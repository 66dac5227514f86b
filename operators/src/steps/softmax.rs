//! `softmax` and `softmax_cdf`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};

use crate::columns::{Limits, NumberSetting, Stretch, VectorInput, along_last_axis, for_each_run, nested};
use crate::kernels::categorical::{self, Blocks, Softmax as Wanted};
use crate::kernels::{Real, Rows};
use crate::offload::{Offload, Results, Work};
use crate::step::{
    Batch, Binder, Kernel, Names, Number, RowStatus, RowStep, SettingError, StepError, settings,
};

settings! {
    /// Turn logits into probabilities
    ///
    /// ```sh
    /// sortilege softmax people.csv --logits walk,bike,bus,car
    /// ```
    Softmax as "softmax" {
        /// A list or tensor column, or several scalar columns
        logits: Names,
        /// The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz,
        /// float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
        encoding: String,
        /// Divides the logits; 0 takes the first maximum (default 1)
        temperature: Number,
        /// The new column
        output: String,
    }
}

settings! {
    /// Turn logits into a running sum of probabilities
    ///
    /// ```sh
    /// sortilege softmax_cdf logits.parquet --logits logits -o cdf.arrow
    /// ```
    SoftmaxCdf as "softmax_cdf" {
        /// A list or tensor column, or several scalar columns
        logits: Names,
        /// The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz,
        /// float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
        encoding: String,
        /// Divides the logits; 0 takes the first maximum (default 1)
        temperature: Number,
        /// Scale each row to end in exactly 1 (default true)
        normalize: bool,
        /// float64 (default), or float32, which cannot hold rare classes
        dtype: String,
        /// The new column
        output: String,
    }
}

impl Softmax {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        self.kernel_for(binder, Wanted::Probabilities, None)
    }

    fn kernel_for(
        &self,
        binder: &mut Binder,
        wanted: Wanted,
        dtype: Option<DataType>,
    ) -> Result<Kernel, SettingError> {
        let logits =
            VectorInput::bind(binder, "logits", Binder::required("logits", &self.logits)?, &self.encoding)?;
        let temperature =
            NumberSetting::bind(binder, "temperature", &self.temperature, Limits::not_negative(1.0))?;
        let field =
            logits.parallel_field(&binder.output_name(&self.output), &dtype.unwrap_or(logits.float_type()));
        let output = field.data_type().clone();
        let device = binder.offload(wanted != Wanted::Probabilities);
        let step = Step { logits: logits.clone(), temperature, wanted, output, device };
        let name = field.name().clone();
        binder.add("output", field)?;
        binder.lineage.cdfs.extend((wanted != Wanted::Probabilities).then_some(name));
        Ok(along_last_axis(binder, &logits, step))
    }
}

impl SoftmaxCdf {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let Self { logits, encoding, temperature, normalize, dtype, output } = self.clone();
        let dtype = Binder::choice(
            "dtype",
            &dtype,
            &[("float64", DataType::Float64), ("float32", DataType::Float32)],
        )?;
        let wanted = if normalize.unwrap_or(true) { Wanted::NormalizedCdf } else { Wanted::Cdf };
        Softmax { logits, encoding, temperature, output }.kernel_for(binder, wanted, Some(dtype))
    }
}

struct Step {
    logits: VectorInput,
    temperature: NumberSetting,
    wanted: Wanted,
    output: DataType,
    device: Option<Arc<dyn Offload>>,
}

impl Step {
    fn compute_as<Out>(&self, batch: &Batch, status: &mut RowStatus) -> Result<ArrayRef, StepError>
    where
        Out: ArrowPrimitiveType<Native: Real>,
    {
        let logits = self.logits.read(batch, status)?;
        let temperature = self.temperature.read(batch, status)?;
        let mut out = Vec::with_capacity(logits.bounds.total());
        let mut faults = Vec::new();
        let temperature = temperature.per_row();
        let fill = f64::NEG_INFINITY;
        if let Some(device) = &self.device {
            out.resize(logits.bounds.total(), Out::Native::default());
            let work =
                Work::Cdf { normalize: self.wanted == Wanted::NormalizedCdf, single: !Out::Native::DOUBLE };
            let results = &mut Results { classes: &mut [], floats: bytemuck::cast_slice_mut(&mut out) };
            let bad = logits.offload(device.as_ref(), (work, fill), (temperature, None), results)?;
            if !bad.is_empty() {
                for_each_run!(logits, fill, rows => for row in rows.only(&bad) {
                    categorical::softmax(&row, temperature, self.wanted, &mut Vec::<Out::Native>::new(), &mut faults);
                });
            }
        } else {
            for_each_run!(logits, fill, rows => categorical::softmax(&rows, temperature, self.wanted, &mut out, &mut faults));
        }
        self.logits.report(faults, status);
        let values = Arc::new(PrimitiveArray::<Out>::new(out.into(), None));
        Ok(nested::wrap(&self.output, values, &logits.bounds, status.nulls())?)
    }

    /// The float32 results of long rows of float32 come from the float32 pass.
    fn compute_singles(&self, batch: &Batch, status: &mut RowStatus) -> Result<ArrayRef, StepError> {
        let logits = self.logits.read(batch, status)?;
        let temperatures = self.temperature.read(batch, status)?;
        let mut out = Vec::with_capacity(logits.bounds.total());
        let mut faults = Vec::new();
        let mut blocks = Blocks::default();
        let mut exactly = |rows: &Rows<f32>, out: &mut Vec<f32>| {
            categorical::softmax(rows, temperatures.per_row(), self.wanted, out, &mut faults);
        };
        logits.stretches(f64::NEG_INFINITY, |stretch| match stretch {
            Stretch::Short(rows) => exactly(&rows, &mut out),
            Stretch::Long(number, row)
                if blocks.softmax(row, temperatures.get(number), self.wanted, &mut out) => {}
            Stretch::Long(number, row) => {
                exactly(&Rows::new(row.whole(&mut Vec::new()), &logits.bounds, number..number + 1), &mut out)
            }
        });
        self.logits.report(faults, status);
        Ok(nested::wrap(&self.output, Arc::new(Float32Array::from(out)), &logits.bounds, status.nulls())?)
    }
}

impl RowStep for Step {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        Ok(vec![match nested::leaf_type(&self.output) {
            DataType::Float32 if self.logits.float_type() == DataType::Float32 && self.device.is_none() => {
                self.compute_singles(batch, status)?
            }
            DataType::Float32 => self.compute_as::<Float32Type>(batch, status)?,
            _ => self.compute_as::<Float64Type>(batch, status)?,
        }])
    }
}
