//! `cummax`, `cummin` and `cumsum`.

mod axes;
mod state;

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, Int64Array, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType, FieldRef, i256};
use arrow::error::ArrowError;

use self::axes::Axes;
use self::state::{Input, StreamState};
use super::drawing::index_type;
use crate::Fault;
use crate::columns::decimals;
use crate::columns::{groups, nested};
use crate::kernels::scan::{Extreme, Fold, Overflow, Scanned, Sum};
use crate::step::saved::SavedScan;
use crate::step::{
    BadRow, Batch, Binder, Kernel, Names, Problem, RowStatus, RowStep, Scan, ScanStep, SettingError,
    StepError, settings,
};

macro_rules! extreme {
    ($(#[doc = $help:literal])* $name:ident as $op:literal, $max:literal) => {
        settings! {
            $(#[doc = $help])*
            $name as $op {
                /// A column of numbers or times, or of tensors of them
                input: String,
                /// 0 (default) runs down the rows; other axes, negative ones too, run inside each
                axis: i64,
                /// On axis 0, keep a separate extreme for each value of these columns
                by: Names,
                /// A new column for the position of the extreme
                index: String,
                /// The type of `index`: int64 (default) or int32
                dtype: String,
                /// The new column
                output: String,
            }
        }

        impl $name {
            fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
                let mut layout = Layout::bind(binder, &self.input, self.axis, &self.by)?;
                let leaf = nested::leaf_type(layout.input.data_type()).clone();
                layout.add(binder, "output", &binder.output_name(&self.output), &leaf)?;
                let index_type = index_type(&self.dtype, DataType::Int64)?;
                if let Some(index) = &self.index {
                    layout.add(binder, "index", index, &index_type)?;
                }
                extreme_kernel::<$max>(layout, &leaf)
            }
        }
    };
}

extreme! {
    /// Keep a running maximum
    ///
    /// Ties go to the later position, NaN sticks, and a null leaves the maximum alone.
    ///
    /// ```sh
    /// sortilege cummax zones.csv --input utility --by person --index best
    /// ```
    Cummax as "cummax", true
}

extreme! {
    /// Keep a running minimum
    ///
    /// Ties go to the later position, NaN sticks, and a null leaves the minimum alone.
    ///
    /// ```sh
    /// sortilege cummin zones.csv --input utility --by person --index worst
    /// ```
    Cummin as "cummin", false
}

settings! {
    /// Keep a running sum
    ///
    /// It is added up in order: in int64 for integers and booleans, exactly for decimals, and else
    /// in float64.
    ///
    /// ```sh
    /// sortilege cumsum events.csv --input rate
    /// ```
    Cumsum as "cumsum" {
        /// A column of numbers, or of tensors of them
        input: String,
        /// 0 (default) runs down the rows; other axes, negative ones too, run inside each
        axis: i64,
        /// On axis 0, keep a separate sum for each value of these columns
        by: Names,
        /// Leave each value out of its own sum
        exclusive: bool,
        /// Sum from the end; only inside a row
        reverse: bool,
        /// The new column
        output: String,
    }
}

impl Cumsum {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let mut layout = Layout::bind(binder, &self.input, self.axis, &self.by)?;
        layout.exclusive = self.exclusive.unwrap_or(false);
        layout.reverse = self.reverse.unwrap_or(false);
        if layout.reverse && layout.axis == 0 {
            return Err(Problem::Invalid(
                "a stream has no end to start from; it needs another `axis` than 0".into(),
            )
            .at("reverse"));
        }
        let output = binder.output_name(&self.output);
        match nested::leaf_type(layout.input.data_type()) {
            leaf if leaf.is_integer() || *leaf == DataType::Boolean => {
                layout.add(binder, "output", &output, &DataType::Int64)?;
                Ok(layout.kernel::<Sum<i64>>())
            }
            leaf if let Some(scale) = decimals::scale(leaf) => {
                layout.add(binder, "output", &output, &decimals::widest(scale))?;
                Ok(layout.kernel::<Sum<i128>>())
            }
            leaf if leaf.is_numeric() || leaf.is_null() => {
                layout.add(binder, "output", &output, &DataType::Float64)?;
                Ok(layout.kernel::<Sum<f64>>())
            }
            _ => Err(Binder::wrong_type("input", &layout.input, "numbers or booleans")),
        }
    }
}

/// Types that are stored alike share one kernel.
fn extreme_kernel<const MAX: bool>(layout: Layout, leaf: &DataType) -> Result<Kernel, SettingError> {
    Ok(match (leaf, leaf.primitive_width()) {
        (DataType::Interval(_), _) | (_, None) => {
            return Err(Binder::wrong_type("input", &layout.input, "numbers or times"));
        }
        (DataType::Float16, _) => layout.kernel::<Extreme<half::f16, MAX>>(),
        (DataType::Float32, _) => layout.kernel::<Extreme<f32, MAX>>(),
        (DataType::Float64, _) => layout.kernel::<Extreme<f64, MAX>>(),
        (DataType::UInt8, _) => layout.kernel::<Extreme<u8, MAX>>(),
        (DataType::UInt16, _) => layout.kernel::<Extreme<u16, MAX>>(),
        (DataType::UInt32, _) => layout.kernel::<Extreme<u32, MAX>>(),
        (DataType::UInt64, _) => layout.kernel::<Extreme<u64, MAX>>(),
        (_, Some(1)) => layout.kernel::<Extreme<i8, MAX>>(),
        (_, Some(2)) => layout.kernel::<Extreme<i16, MAX>>(),
        (_, Some(4)) => layout.kernel::<Extreme<i32, MAX>>(),
        (_, Some(8)) => layout.kernel::<Extreme<i64, MAX>>(),
        (_, Some(16)) => layout.kernel::<Extreme<i128, MAX>>(),
        (_, Some(_)) => layout.kernel::<Extreme<i256, MAX>>(),
    })
}

/// All of a scan that does not depend on the type of its values.
struct Layout {
    input: FieldRef,
    axis: usize,
    by: Vec<String>,
    exclusive: bool,
    reverse: bool,
    /// Whether a row without an identity stands for an empty period, and so counts as null.
    placeholders: bool,
    /// The types of the running values' column and, if there is one, of the indices'.
    outputs: Vec<DataType>,
}

impl Layout {
    fn bind(
        binder: &mut Binder,
        input: &Option<String>,
        axis: Option<i64>,
        by: &Option<Names>,
    ) -> Result<Self, SettingError> {
        let input = binder.read("input", Binder::required("input", input)?)?.clone();
        if nested::is_permuted(&input) {
            return Err(Binder::wrong_type("input", &input, "row-major tensors"));
        }
        let axis = axis.unwrap_or(0);
        let rank = 1 + nested::shape(&input).len() as i64;
        if !(-rank..rank).contains(&axis) {
            return Err(Problem::Invalid(format!(
                "it is {axis}, but must be from {} to {}",
                -rank,
                rank - 1
            ))
            .at("axis"));
        }
        let axis = axis.rem_euclid(rank) as usize;
        let by = groups::bind(binder, "by", by)?;
        if axis > 0 && !by.is_empty() {
            return Err(Problem::Invalid("it applies only to axis 0".into()).at("by"));
        }
        if rank > 1 {
            binder.declared.consumes.push(input.name().clone());
        }
        let by = if axis == 0 { binder.within_replication(by) } else { by };
        let placeholders = axis == 0 && binder.lineage.placeholders;
        Ok(Self { input, axis, by, exclusive: false, reverse: false, placeholders, outputs: Vec::new() })
    }

    fn add(
        &mut self,
        binder: &mut Binder,
        setting: &str,
        name: &str,
        leaf: &DataType,
    ) -> Result<(), SettingError> {
        let field = nested::field_like(&self.input, name, leaf);
        self.outputs.push(field.data_type().clone());
        binder.add(setting, field)
    }

    fn kernel<F: Fold<Value: ArrowNativeType>>(self) -> Kernel {
        let step = Arc::new(Step::<F> { layout: self, fold: PhantomData });
        if step.layout.axis == 0 { Kernel::Scan(step) } else { Kernel::Row(step) }
    }

    fn fatal(&self, axes: &Axes, position: usize, fault: Fault) -> StepError {
        StepError::Fatal(BadRow { row: axes.row_of(position), column: self.input.name().clone(), fault })
    }

    fn column(&self, batch: &Batch) -> Result<ArrayRef, ArrowError> {
        nested::with_nulls(
            batch.column(self.input.name())?.clone(),
            batch.identified.clone().filter(|_| self.placeholders),
        )
    }

    /// The input's axes, and its values in the type of the result.
    fn read(&self, batch: &Batch) -> Result<(Axes, ArrayData), StepError> {
        let axes = Axes::of(&self.column(batch)?, &self.input)?;
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let leaf = nested::leaf_type(&self.outputs[0]);
        let values = cast_with_options(&axes.values, leaf, &strict).or_else(|cause| {
            let lost = cast(&axes.values, leaf)?;
            let position =
                (0..lost.len()).find(|&at| lost.is_null(at) && axes.values.is_valid(at)).ok_or(cause)?;
            Err(self.fatal(&axes, position, Fault::SumOverflow))
        })?;
        Ok((axes, values.into_data()))
    }

    fn build(
        &self,
        batch: &Batch,
        axes: &Axes,
        values: Buffer,
        indices: Option<Vec<i64>>,
        nulls: Option<NullBuffer>,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let leaf = nested::leaf_type(&self.outputs[0]).clone();
        let values = ArrayData::builder(leaf)
            .len(axes.values.len())
            .add_buffer(values)
            .nulls(axes.values.logical_nulls());
        let mut leaves = vec![make_array(values.build()?)];
        if let Some(indices) = indices {
            let leaf = nested::leaf_type(&self.outputs[1]);
            if *leaf == DataType::Int32
                && let Some(position) = indices.iter().position(|&index| index > i32::MAX.into())
            {
                return Err(self.fatal(axes, position, Fault::IndexOverflow));
            }
            leaves.push(cast(&Int64Array::new(indices.into(), axes.values.logical_nulls()), leaf)?);
        }
        let input = &self.column(batch)?;
        let columns = self
            .outputs
            .iter()
            .zip(leaves)
            .map(|(data_type, leaf)| nested::rebuild(input, data_type, leaf, nulls.clone()));
        Ok(columns.collect::<Result<_, _>>()?)
    }
}

struct Step<F> {
    layout: Layout,
    fold: PhantomData<fn() -> F>,
}

impl<F: Fold<Value: ArrowNativeType>> Step<F> {
    fn scan(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        scan: impl FnOnce(&mut Input<F::Value>, &mut Scanned<F>) -> Result<(), Overflow>,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let layout = &self.layout;
        let (axes, data) = layout.read(batch)?;
        let values = ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len());
        let mut out = Scanned::new(values.len(), layout.outputs.len() > 1, layout.exclusive);
        let mut input = Input { axes: &axes, values: &values, nulls: data.nulls(), faults: Vec::new() };
        scan(&mut input, &mut out)
            .map_err(|Overflow(position)| layout.fatal(&axes, position, Fault::SumOverflow))?;
        status.report_all(layout.input.name(), input.faults);
        layout.build(batch, &axes, Buffer::from_vec(out.values), out.indices, status.nulls())
    }
}

impl<F: Fold<Value: ArrowNativeType>> RowStep for Step<F> {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        self.scan(batch, status, |input, out| input.inside_rows(self.layout.axis, self.layout.reverse, out))
    }
}

impl<F: Fold<Value: ArrowNativeType>> ScanStep for Step<F> {
    fn by(&self) -> &[String] {
        &self.layout.by
    }

    fn reads_identities(&self) -> bool {
        self.layout.placeholders
    }

    fn start(self: Arc<Self>) -> Box<dyn Scan> {
        Box::new((self, StreamState::default()))
    }
}

impl<F: Fold<Value: ArrowNativeType>> Scan for (Arc<Step<F>>, StreamState<F::Value>) {
    fn advance(&mut self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let (step, state) = self;
        let keys = batch.columns_named(&step.layout.by)?;
        let groups = (!keys.is_empty()).then(|| state.groups.assign(&keys, batch.rows())).transpose()?;
        step.scan(batch, status, |input, out| state.advance(input, groups, out))
    }

    fn save(&self) -> Result<SavedScan, StepError> {
        self.1.save()
    }

    fn load(&mut self, saved: &SavedScan) -> Result<(), StepError> {
        let layout = &self.0.layout;
        self.1.load(
            saved,
            !nested::shape(&layout.input).is_empty(),
            decimals::scale(nested::leaf_type(&layout.outputs[0])),
        )
    }

    fn mark(&mut self) -> bool {
        self.1.mark();
        true
    }

    fn undo(&mut self) {
        self.1.undo::<F>();
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    use super::*;
    use crate::step::Context;

    #[test]
    fn an_index_that_outgrows_int32_is_an_error() {
        let batch = Batch::numbered(record_batch!(("x", Int32, [1, 0, 2])).unwrap(), "in".into(), 0);
        let schema = batch.data.schema();
        let context = Context::default();
        let mut binder = Binder::new("cummax", &schema, &context);
        let mut layout = Layout::bind(&mut binder, &Some("x".into()), None, &None).unwrap();
        layout.outputs = vec![DataType::Int32; 2];
        let step = Arc::new(Step::<Extreme<i32, true>> { layout, fold: PhantomData });
        let mut state = StreamState::default();
        state.scalars.push((Scanned::<Extreme<i32, true>>::START, i32::MAX.into()));
        let error = (step, state).advance(&batch, &mut RowStatus::new(3)).unwrap_err();
        assert!(matches!(error, StepError::Fatal(BadRow { row: 2, fault: Fault::IndexOverflow, .. })));
    }
}
