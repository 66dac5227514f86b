//! Applies any function of single values to lists, element by element.

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::lists::item_type;
use super::operands::{nulls, repeat_each};
use super::{Compiled, Expression, Scope};
use crate::columns::nested;
use crate::kernels::Bounds;

/// A function of single values, applied to each element of the lists among `arguments`. The other
/// arguments stand for every element of their row.
pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let first = arguments
        .iter()
        .find(|argument| item_type(argument).is_some())
        .filter(|_| !name.starts_with("list_") && !["||", "concat"].contains(&name))?;
    let mut passed = Vec::new();
    let inner = arguments.iter().map(|argument| match item_type(argument) {
        None if argument.constant.is_some() => argument.clone(),
        item => {
            passed.push(argument.clone());
            Expression::placeholder(passed.len() - 1, item.unwrap_or(&argument.data_type).clone())
        }
    });
    let function = super::call(name, inner.collect()).ok()?;
    let are_fixed = passed.iter().filter(|argument| item_type(argument).is_some()).all(|list| {
        match (&list.data_type, &first.data_type) {
            (DataType::FixedSizeList(_, a), DataType::FixedSizeList(_, b)) => a == b,
            _ => false,
        }
    });
    let data_type = match first.data_type {
        DataType::FixedSizeList(_, width) if are_fixed => {
            DataType::new_fixed_size_list(function.data_type.clone(), width, true)
        }
        _ => DataType::new_list(function.data_type.clone(), true),
    };
    if let Some(fused) = of_floats(&function, arguments, &data_type) {
        return Some(Ok(fused));
    }
    Some(Ok(Expression::of(data_type.clone(), passed, move |values, scope| {
        let Aligned { bounds, missing, elements } = Aligned::new(values, scope)?;
        let columns = values
            .iter()
            .zip(elements)
            .map(|(values, own)| own.map_or_else(|| repeat_each(values, &bounds), Ok));
        let elements = scope.batch_of(columns.collect::<Result<_, _>>()?, bounds.total())?;
        let mut inner = Scope::new(&elements);
        let results = function.on(&mut inner)?;
        let failures = inner.failures.into_iter().map(|(at, reason)| (bounds.row_at(at), reason));
        scope
            .failures
            .extend(failures.filter(|&(row, _)| missing.as_ref().is_none_or(|nulls| nulls.is_valid(row))));
        nested::wrap(&data_type, results, &bounds, missing)
    })))
}

/// The call on the lists themselves, if `function` is float arithmetic and they hold float64.
fn of_floats(function: &Expression, arguments: &[Expression], data_type: &DataType) -> Option<Expression> {
    let call = function.float_call.as_ref()?;
    let operand = |(operand, argument): (&Expression, &Expression)| match item_type(argument) {
        Some(item) => (*item == DataType::Float64).then(|| argument.clone()),
        None if argument.constant.is_some() => Some(operand.clone()),
        None => argument.clone().converted(&DataType::Float64, true).ok(),
    };
    let operands = call.operands.iter().zip(arguments).map(operand).collect::<Option<_>>()?;
    Some(Expression::of_floats(data_type.clone(), call.kernel.clone(), operands))
}

/// Arguments whose lists have been laid out as the first is.
pub(super) struct Aligned {
    pub(super) bounds: Bounds,
    /// Null for a row in which a list is null, or has another length.
    pub(super) missing: Option<NullBuffer>,
    /// Those of each argument that is a list.
    pub(super) elements: Vec<Option<ArrayRef>>,
}

impl Aligned {
    /// There must be a list among `values`. A row whose lists differ in length fails.
    pub(super) fn new(values: &[ArrayRef], scope: &mut Scope) -> Result<Self, ArrowError> {
        let lists: Vec<_> = values.iter().map(|values| nested::unwrap(values)).collect();
        let only_lists: Vec<_> =
            values.iter().filter(|values| nested::item(values.data_type()).is_some()).cloned().collect();
        let mut missing = nulls(&only_lists, scope.batch.rows());
        let (_, bounds) = lists
            .iter()
            .flatten()
            .next()
            .ok_or_else(|| ArrowError::SchemaError("no argument is a list".into()))?;
        let mut align = |(elements, own): &(ArrayRef, Bounds)| {
            if own == bounds {
                return Ok(elements.clone());
            }
            let lengths = |row: usize| [bounds.range(row).len(), own.range(row).len()];
            let fits = |row: usize| lengths(row)[0] == lengths(row)[1];
            for row in (0..own.rows())
                .filter(|&row| !fits(row) && missing.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
            {
                let [first, other] = lengths(row);
                scope.failures.push((row, format!("its lists have {first} and {other} elements")));
            }
            missing = NullBuffer::union(missing.as_ref(), Some(&(0..own.rows()).map(fits).collect()));
            let places = (0..own.rows()).flat_map(|row| {
                (0..bounds.range(row).len()).map(move |at| own.range(row).nth(at).map(|at| at as u64))
            });
            take(elements, &places.collect::<UInt64Array>(), None)
        };
        let elements =
            lists.iter().map(|list| list.as_ref().map(&mut align).transpose()).collect::<Result<_, _>>()?;
        Ok(Self { bounds: bounds.clone(), missing, elements })
    }
}
