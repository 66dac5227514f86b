//! `uniform`.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, PrimitiveArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Float16Type, Float32Type, Float64Type, UInt16Type,
};
use arrow::error::ArrowError;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use super::generator::{Generator, Random, RandomStep};
use super::per;
use crate::Fault;
use crate::columns::{Limits, MAX_ROW_VALUES, NumberSetting, doubles, nested};
use crate::kernels::Bounds;
use crate::kernels::uniform::{Float, extremes, uniform};
use crate::step::Names;
use crate::step::{
    Batch, Binder, Kernel, Number, Problem, RowStatus, SettingError, SettingKind, SettingValue, StepError,
    settings,
};

settings! {
    /// Draw uniform values in [low, high)
    ///
    /// ```sh
    /// sortilege uniform --rows 10 --low -1 --high 1 --shape 2,3 --dtype float32
    /// ```
    Uniform as "uniform" {
        /// The lower bound (default 0)
        low: Number,
        /// The upper bound, which is never drawn (default 1)
        high: Number,
        /// float64 (default), float32, float16, or bfloat16 (stored as uint16)
        dtype: String,
        /// The sizes of each row's tensor, or a column that holds them (default: a scalar)
        shape: Shape,
        /// count, step and value: flat position i x (step + 1) gets the value, for i < count
        diag: Diag,
        /// keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
        generator: String,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

/// The shape of each row's tensor.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a list of sizes that are not negative, or a column name")]
pub enum Shape {
    /// The same for all rows.
    Sizes(Vec<u32>),
    /// A column of lists of sizes. Each row's values then come as one flat list.
    Column(String),
}

impl SettingValue for Shape {
    const KIND: SettingKind = SettingKind::List;
}

impl<const N: usize> From<[u32; N]> for Shape {
    fn from(sizes: [u32; N]) -> Self {
        Self::Sizes(sizes.into())
    }
}

impl From<&str> for Shape {
    fn from(column: &str) -> Self {
        Self::Column(column.into())
    }
}

/// Values to set after the fill.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Diag {
    /// How many.
    pub count: u32,
    /// How many positions lie between two of them.
    pub step: u32,
    /// What they are set to.
    pub value: f64,
}

impl SettingValue for Diag {
    const KIND: SettingKind = SettingKind::Table;
}

impl Diag {
    fn check(self, size: usize) -> Result<(), Fault> {
        let needed =
            self.count.checked_sub(1).map_or(0, |last| u64::from(last) * (u64::from(self.step) + 1) + 1);
        if needed <= size as u64 { Ok(()) } else { Err(Fault::DiagTooLong { needed, size }) }
    }
}

/// The number of values in a tensor of this shape.
fn size_of_shape(sizes: impl IntoIterator<Item = Option<f64>>) -> Result<usize, Fault> {
    let limits = Limits::count(0.0);
    let mut product = 1.0;
    for size in sizes {
        let size = size.ok_or_else(|| Fault::NullSetting { setting: "shape".into() })?;
        if !(limits.accepts)(size) {
            return Err(limits.fault("shape", size));
        }
        product *= size;
    }
    if product <= MAX_ROW_VALUES as f64 { Ok(product as usize) } else { Err(Fault::ShapeTooLarge) }
}

enum Size {
    Fixed(usize),
    Column(String),
}

impl Uniform {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        type Bind = fn(&Uniform, &mut Binder) -> Result<Kernel, SettingError>;
        let types: [(_, Bind); 4] = [
            ("float64", Self::typed::<f64, Float64Type>),
            ("float32", Self::typed::<f32, Float32Type>),
            ("float16", Self::typed::<f16, Float16Type>),
            ("bfloat16", Self::typed::<bf16, UInt16Type>),
        ];
        per::declare(binder, &self.per, &self.seed)?;
        Binder::choice("dtype", &self.dtype, &types)?(self, binder)
    }

    fn typed<F: Float, A: ArrowPrimitiveType<Native = F::Stored>>(
        &self,
        binder: &mut Binder,
    ) -> Result<Kernel, SettingError> {
        let invalid = |setting| move |fault: Fault| Problem::Invalid(fault.to_string()).at(setting);
        let low = NumberSetting::bind(binder, "low", &self.low, Limits::finite(0.0))?;
        let high = NumberSetting::bind(binder, "high", &self.high, Limits::finite(1.0))?;
        if let Some((low, high)) = low.constant().zip(high.constant()) {
            extremes::<F>(low, high).ok_or(Fault::EmptyInterval { low, high }).map_err(invalid("high"))?;
        }
        let output = binder.output_name(&self.output);
        let (size, field) = match self.shape.clone().unwrap_or(Shape::Sizes(Vec::new())) {
            Shape::Sizes(sizes) => {
                let size =
                    size_of_shape(sizes.iter().map(|&size| Some(size.into()))).map_err(invalid("shape"))?;
                self.diag.map_or(Ok(()), |diag| diag.check(size)).map_err(invalid("diag"))?;
                let sizes: Vec<_> = sizes.iter().map(|&size| size as usize).collect();
                (Size::Fixed(size), nested::tensor_field(&output, A::DATA_TYPE, &sizes))
            }
            Shape::Column(name) => {
                let integers = |column: &DataType| {
                    nested::item(column).map_or(column, |item| item.data_type()).is_integer()
                };
                binder.read_typed("shape", &name, "lists of integers", integers)?;
                (Size::Column(name), Field::new(&output, DataType::new_list(A::DATA_TYPE, true), true))
            }
        };
        let step = Step::<F, A> {
            low,
            high,
            size,
            diag: self.diag,
            column: field.data_type().clone(),
            types: PhantomData,
        };
        binder.add("output", field)?;
        Generator::bind(binder, &self.generator, &self.stream, &output)?.kernel(binder, None, step)
    }
}

struct Step<F, A> {
    low: NumberSetting,
    high: NumberSetting,
    size: Size,
    diag: Option<Diag>,
    column: DataType,
    types: PhantomData<fn() -> (F, A)>,
}

impl<F, A> Step<F, A> {
    fn bounds(&self, batch: &Batch, status: &mut RowStatus) -> Result<Bounds, ArrowError> {
        let name = match &self.size {
            Size::Fixed(width) => return Ok(Bounds::Fixed { rows: batch.rows(), width: *width }),
            Size::Column(name) => name,
        };
        let column = batch.column(name)?;
        let (sizes, shapes) = nested::elements(column);
        let sizes = doubles(&sizes)?;
        Ok(Bounds::from_lengths((0..batch.rows()).map(|row| {
            let null = column.is_null(row).then_some(None);
            let shape = null
                .into_iter()
                .chain(shapes.range(row).map(|at| sizes.is_valid(at).then(|| sizes.value(at))));
            let size = size_of_shape(shape)
                .and_then(|size| self.diag.map_or(Ok(()), |diag| diag.check(size)).map(|()| size));
            size.unwrap_or_else(|fault| {
                status.report(row, name, fault);
                0
            })
        })))
    }
}

impl<F: Float, A: ArrowPrimitiveType<Native = F::Stored>> RandomStep for Step<F, A> {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let draws = random.draws(self.bounds(batch, status)?, !F::DOUBLE);
        let low = self.low.read(batch, status)?;
        let high = self.high.read(batch, status)?;
        if let Some(varying) = [&self.high, &self.low].into_iter().find(|bound| bound.constant().is_none()) {
            for row in (0..batch.rows()).filter(|&row| extremes::<F>(low.get(row), high.get(row)).is_none()) {
                status.report(
                    row,
                    varying.place(),
                    Fault::EmptyInterval { low: low.get(row), high: high.get(row) },
                );
            }
        }
        let mut values = uniform::<F>(low.per_row(), high.per_row(), &draws.of(batch));
        if let Some(Diag { count, step, value }) = self.diag {
            for row in 0..batch.rows() {
                let diagonal = values[draws.bounds.range(row)]
                    .iter_mut()
                    .step_by(step as usize + 1)
                    .take(count as usize);
                diagonal.for_each(|element| *element = F::nearest(value).stored());
            }
        }
        let values = Arc::new(PrimitiveArray::<A>::new(values.into(), None));
        Ok(vec![nested::wrap(&self.column, values, &draws.bounds, status.nulls())?])
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.bounds(batch, &mut RowStatus::new(batch.rows()))
            .map_or(0, |bounds| bounds.total() * size_of::<F>())
    }
}
