//! Functions that make or sum up lists.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt64Array, new_empty_array};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};

use super::arithmetic::{greatest, least, one_nan};
use super::operands::{expand, nulls};
use super::{Compiled, Expression, unified, working_type};
use crate::columns::{nested, row_major};
use crate::kernels::Bounds;

pub(super) const NAMES: &str =
    "list_value list_extract list_slice list_append list_sum list_min list_max list_avg list_dot_product";

pub(super) fn item_type(list: &Expression) -> Option<&DataType> {
    nested::item(&list.data_type).map(|item| item.data_type())
}

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    Some(Ok(match (name, arguments) {
        ("length" | "len", [list]) if item_type(list).is_some() => {
            Expression::of(DataType::Int64, arguments.into(), |values, _| {
                let (_, bounds) = nested::elements(&values[0]);
                Ok(Arc::new(Int64Array::new(
                    (0..bounds.rows()).map(|row| bounds.range(row).len() as i64).collect(),
                    values[0].nulls().cloned(),
                )))
            })
        }
        ("list_value", _) => list(arguments)?,
        ("list_extract", [list, position]) if working_type(&position.data_type) == DataType::Int64 => {
            element(
                item_type(list)?.clone(),
                vec![list.clone(), position.clone().converted(&DataType::Int64, true).ok()?],
            )
        }
        ("list_slice", [list, first, last]) => slice(list, [first, last])?,
        ("list_append", [list, last]) => append(list, last)?,
        ("list_sum" | "list_min" | "list_max" | "list_avg", [list]) => summary(name, list)?,
        ("list_dot_product", [a, b]) if item_type(a).and(item_type(b)).is_some() => {
            return Some(
                super::call("*", arguments.into())
                    .and_then(|products| super::call("list_sum", vec![products])),
            );
        }
        _ => return None,
    }))
}

fn list(arguments: &[Expression]) -> Option<Expression> {
    let (common, arguments) = unified(arguments)?;
    let data_type = DataType::new_fixed_size_list(common.clone(), arguments.len() as i32, true);
    Some(Expression::of(data_type.clone(), arguments, move |values, scope| {
        let rows = scope.batch.rows();
        let width = values.len();
        let elements = match common.is_primitive() {
            _ if width == 0 => new_empty_array(&common),
            true => row_major(values)?,
            false => {
                let places: Vec<_> = (0..rows * width).map(|at| (at % width, at / width)).collect();
                interleave(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?
            }
        };
        nested::wrap(&data_type, elements, &Bounds::Fixed { rows, width }, None)
    }))
}

/// As in DuckDB, positions count from 1 or from -1 at the end, and give null if out of range.
fn element(data_type: DataType, arguments: Vec<Expression>) -> Expression {
    Expression::of_operands(data_type, arguments, |values, scope| {
        let (elements, bounds) = nested::elements(&values[0]);
        let positions = expand(values[1].clone(), scope.batch.rows())?;
        let positions = positions.as_primitive::<Int64Type>().iter().enumerate().map(|(row, position)| {
            let row = row.min(bounds.rows() - 1);
            let position = position.filter(|_| values[0].is_valid(row))?;
            let skipped = (position.unsigned_abs() as usize).checked_sub(1)?;
            Some(if position > 0 {
                bounds.range(row).nth(skipped)
            } else {
                bounds.range(row).nth_back(skipped)
            }? as u64)
        });
        take(&elements, &positions.collect::<UInt64Array>(), None)
    })
}

/// Positions count as in [`element`], both ends are included, and what is out of range is left out.
fn slice(list: &Expression, ends: [&Expression; 2]) -> Option<Expression> {
    let data_type = DataType::new_list(item_type(list)?.clone(), true);
    let mut arguments = vec![list.clone()];
    for end in ends {
        (working_type(&end.data_type) == DataType::Int64).then_some(())?;
        arguments.push(end.clone().converted(&DataType::Int64, true).ok()?);
    }
    Some(Expression::of(data_type.clone(), arguments, move |values, scope| {
        let (elements, bounds) = nested::elements(&values[0]);
        let kept = |row: usize| {
            let own = bounds.range(row);
            let [first, last] = [1, 2].map(|at| match values[at].as_primitive::<Int64Type>().value(row) {
                from_end @ ..0 => (own.len() + 1).saturating_sub(from_end.unsigned_abs() as usize),
                position => position as usize,
            });
            own.take(last).skip(first.saturating_sub(1))
        };
        let places = UInt64Array::from_iter_values((0..bounds.rows()).flat_map(kept).map(|at| at as u64));
        let lengths = Bounds::from_lengths((0..bounds.rows()).map(|row| kept(row).len()));
        nested::wrap(&data_type, take(&elements, &places, None)?, &lengths, nulls(values, scope.batch.rows()))
    }))
}

/// A null list counts as empty.
fn append(list: &Expression, last: &Expression) -> Option<Expression> {
    let (common, _) = unified(&[Expression::placeholder(0, item_type(list)?.clone()), last.clone()])?;
    let data_type = DataType::new_list(common.clone(), true);
    let arguments =
        vec![list.clone().converted(&data_type, true).ok()?, last.clone().converted(&common, true).ok()?];
    Some(Expression::of(data_type.clone(), arguments, move |values, _| {
        let (elements, bounds) = nested::elements(&values[0]);
        let own = |row| if values[0].is_valid(row) { bounds.range(row) } else { 0..0 };
        let places =
            (0..bounds.rows()).flat_map(|row| own(row).chain([bounds.total() + row])).map(|at| at as u64);
        let longer = take(&concat(&[&elements, &values[1]])?, &UInt64Array::from_iter_values(places), None)?;
        nested::wrap(
            &data_type,
            longer,
            &Bounds::from_lengths((0..bounds.rows()).map(|row| own(row).len() + 1)),
            None,
        )
    }))
}

/// Nulls are skipped, and a list without numbers gives null. Sums are taken in order.
fn summary(name: &str, list: &Expression) -> Option<Expression> {
    let whole = match working_type(item_type(list)?) {
        DataType::Int64 | DataType::Boolean => name != "list_avg",
        DataType::Float64 | DataType::Null => false,
        _ => return None,
    };
    let data_type = if whole { DataType::Int64 } else { DataType::Float64 };
    let list = list.clone().converted(&DataType::new_list(data_type.clone(), true), true).ok()?;
    let name = name.to_string();
    Some(Expression::of(data_type, vec![list], move |values, scope| {
        let list = &values[0];
        if !whole {
            let fold = |join: fn(f64, f64) -> f64| fold::<Float64Type, _>(list, |value| value, join);
            return Ok(Arc::new(match name.as_str() {
                "list_min" => fold(least).map(|found| Some(found?.0)).collect::<Float64Array>(),
                "list_max" => fold(greatest).map(|found| Some(found?.0)).collect(),
                "list_sum" => self::fold::<Float64Type, _>(list, |value| value, |a, b| a + b)
                    .map(|found| Some(one_nan(found?.0)))
                    .collect(),
                _ => fold(|a, b| a + b)
                    .map(|found| found.map(|(sum, count)| one_nan(sum / count as f64)))
                    .collect(),
            }));
        }
        let join: fn(i128, i128) -> i128 = match name.as_str() {
            "list_min" => i128::min,
            "list_max" => i128::max,
            _ => i128::wrapping_add,
        };
        let results = fold::<Int64Type, _>(list, i128::from, join).enumerate().map(|(row, found)| {
            i64::try_from(found?.0)
                .inspect_err(|_| scope.failures.push((row, "the result overflows int64".into())))
                .ok()
        });
        Ok(Arc::new(results.collect::<Int64Array>()))
    }))
}

/// For each list, its values joined in order, and their number.
fn fold<T: ArrowPrimitiveType, R>(
    list: &ArrayRef,
    widen: impl Fn(T::Native) -> R,
    join: impl Fn(R, R) -> R,
) -> impl Iterator<Item = Option<(R, usize)>> {
    let (elements, bounds) = nested::elements(list);
    let elements = elements.as_primitive::<T>().clone();
    (0..bounds.rows()).map(move |row| {
        let valid =
            bounds.range(row).filter(|&at| elements.is_valid(at)).map(|at| (widen(elements.value(at)), 1));
        valid.reduce(|(a, count), (b, _)| (join(a, b), count + 1)).filter(|_| list.is_valid(row))
    })
}
