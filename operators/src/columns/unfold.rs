//! Runs a step for vectors along the last axis of a tensor, as NumPy users expect.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;

use super::{VectorInput, nested};
use crate::kernels::Bounds;
use crate::random::{RowNumbers, child};
use crate::step::{Batch, Binder, Kernel, RowStatus, RowStep, StepError};

/// The kernel of a step whose declared columns describe one vector of `input`. If a row holds
/// several vectors, each is a child of the row, and the columns gain the leading axes.
pub(crate) fn along_last_axis(
    binder: &mut Binder,
    input: &VectorInput,
    step: impl RowStep + 'static,
) -> Kernel {
    let leading = input.leading_axes().to_vec();
    if leading.is_empty() {
        return Kernel::Row(Arc::new(step));
    }
    for field in &mut binder.declared.adds {
        *field = Arc::new(match fixed_shape(field) {
            Some(shape) => {
                let leaf = nested::leaf_type(field.data_type()).clone();
                nested::tensor_field(field.name(), leaf, &[&leading[..], &shape].concat())
            }
            None => {
                nested::tensor_field(field.name(), field.data_type().clone(), &[leading.iter().product()])
            }
        });
    }
    let reads = binder.declared.reads.clone();
    let adds = binder.declared.adds.clone();
    Kernel::Row(Arc::new(Unfolded { step, leading, reads, adds }))
}

fn fixed_shape(field: &Field) -> Option<Vec<usize>> {
    nested::shape(field).into_iter().collect()
}

struct Unfolded<S> {
    step: S,
    leading: Vec<usize>,
    reads: Vec<String>,
    adds: Vec<FieldRef>,
}

impl<S> Unfolded<S> {
    fn vectors_per_row(&self) -> usize {
        self.leading.iter().product()
    }

    /// One row for each vector. Columns that lack the leading axes are repeated.
    fn unfold(&self, batch: &Batch) -> Result<Batch, ArrowError> {
        let each = self.vectors_per_row();
        let mut unfolded = Vec::new();
        for (field, column) in batch.columns().filter(|(field, _)| self.reads.contains(field.name())) {
            if let Some(shape) =
                fixed_shape(&field).as_deref().and_then(|all| all.strip_prefix(&self.leading[..]))
            {
                let field =
                    nested::tensor_field(field.name(), nested::leaf_type(field.data_type()).clone(), shape);
                let bounds = Bounds::Fixed { rows: batch.rows() * each, width: shape.iter().product() };
                let nulls = column.nulls().map(|nulls| nulls.expand(each));
                let column = nested::wrap(field.data_type(), nested::flatten(&column)?, &bounds, nulls)?;
                unfolded.push((Arc::new(field), column));
            }
        }
        let parents: Vec<_> = (0..batch.rows() * each).map(|at| (at / each) as u32).collect();
        let repeated = |name: &String| {
            self.reads.contains(name) && unfolded.iter().all(|(field, _)| field.name() != name)
        };
        let ids = (0..parents.len()).map(|at| child(batch.ids.get(at / each), (at % each) as u64));
        let vectors =
            batch.clone().retain(repeated)?.take_as(parents.clone(), RowNumbers::Listed(ids.collect()))?;
        let columns = vectors.columns().chain(unfolded);
        vectors.with_columns(columns)
    }
}

impl<S: RowStep> RowStep for Unfolded<S> {
    fn compute(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<ArrayRef>, StepError> {
        let vectors = self.unfold(batch)?;
        let each = self.vectors_per_row();
        let mut inner = RowStatus::new(vectors.rows());
        let columns = self.step.compute(&vectors, &mut inner)?;
        let good: Vec<_> =
            (0..batch.rows()).map(|row| (0..each).any(|at| inner.is_good(row * each + at))).collect();
        status.adopt(inner, |vector| vector / each);
        status.skip(Some(&good.into()).filter(|_| each > 0));
        let rows = Bounds::Fixed { rows: batch.rows(), width: each };
        let folded = self.adds.iter().zip(columns).map(|(field, column)| {
            let values = if matches!(column.data_type(), DataType::FixedSizeList(..)) {
                nested::flatten(&column)?
            } else {
                column
            };
            Ok(nested::wrap(field.data_type(), values, &rows, status.nulls())?)
        });
        folded.collect()
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.unfold(batch).map_or(0, |vectors| self.step.output_bytes(&vectors))
    }
}
