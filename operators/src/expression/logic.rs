//! Comparisons, three-valued logic and conditionals.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Datum, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{boolean, cmp, nullif::nullif, zip::zip};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;

use super::{Compiled, Evaluated, Expression, Scope, call as compile, unified};
use crate::columns::groups::comparable;
use crate::columns::nested::rows_that_are;
use crate::simd::vectorized;

pub(super) const NAMES: &str = "coalesce ifnull nullif if least greatest and or not in between case";

type Comparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let pair = |name, a: &Expression, b: &Expression| compile(name, vec![a.clone(), b.clone()]);
    Some(Ok(match (name, arguments) {
        ("=", [_, _]) => comparison(arguments, cmp::eq, |a, b| a == b)?,
        ("<>", [_, _]) => comparison(arguments, cmp::neq, |a, b| a != b)?,
        ("<", [_, _]) => comparison(arguments, cmp::lt, |a, b| a < b)?,
        ("<=", [_, _]) => comparison(arguments, cmp::lt_eq, |a, b| a <= b)?,
        (">", [_, _]) => comparison(arguments, cmp::gt, |a, b| a > b)?,
        (">=", [_, _]) => comparison(arguments, cmp::gt_eq, |a, b| a >= b)?,
        ("is distinct from", [_, _]) => comparison(arguments, cmp::distinct, |a, b| a != b)?,
        ("is null", [_]) => Expression::of(DataType::Boolean, arguments.into(), |values, _| {
            Ok(Arc::new(boolean::is_null(&values[0])?))
        }),
        ("not", [a]) => Expression::of(DataType::Boolean, vec![truth(a)?], |values, _| {
            Ok(Arc::new(boolean::not(values[0].as_boolean())?))
        }),
        ("and" | "or", [a, b]) => connective(truth(a)?, truth(b)?, name == "or"),
        ("between", [a, low, high]) => connective(pair(">=", a, low).ok()?, pair("<=", a, high).ok()?, false),
        ("in", [_, _, ..]) => Expression::of(DataType::Boolean, compared(arguments)?, |values, _| {
            let sought = comparable(&values[0])?;
            let none = BooleanArray::from(vec![false; sought.len()]);
            let found = values[1..].iter().try_fold(none, |found, value| {
                boolean::or_kleene(&found, &cmp::eq(&sought, &comparable(value)?)?)
            });
            Ok(Arc::new(found?))
        }),
        ("if", [_, _, _]) | ("case", _) => {
            let (pairs, otherwise) = arguments.as_chunks::<2>();
            let conditions = pairs.iter().map(|[condition, _]| truth(condition)).collect::<Option<_>>()?;
            first_of(
                conditions,
                &pairs.iter().map(|[_, result]| result).chain(otherwise).cloned().collect::<Vec<_>>(),
            )?
        }
        ("case of", [operand, rest @ ..]) => {
            let tested =
                rest.iter().enumerate().map(|(at, argument)| match at % 2 == 0 && at + 1 < rest.len() {
                    true => pair("=", operand, argument),
                    false => Ok(argument.clone()),
                });
            return Some(tested.collect::<Result<_, _>>().and_then(|arguments| compile("case", arguments)));
        }
        ("coalesce", [_, ..]) | ("ifnull", [_, _]) => {
            let (common, arguments) = unified(arguments)?;
            Expression::new(common, move |scope| {
                arguments[1..].iter().try_fold(arguments[0].on(scope)?, |so_far, next| {
                    let missing = boolean::is_null(&so_far)?;
                    zip(&missing, &only_where(next, missing.values(), scope)?, &so_far)
                })
            })
        }
        ("nullif", [a, b]) => {
            let (common, arguments) = orderable(&[a.clone(), b.clone()])?;
            Expression::of(common, arguments, |values, _| {
                nullif(&values[0], &cmp::eq(&comparable(&values[0])?, &comparable(&values[1])?)?)
            })
        }
        ("least" | "greatest", [_, ..]) => {
            let ((common, arguments), beats) =
                (orderable(arguments)?, if name == "least" { cmp::lt } else { cmp::gt });
            Expression::of(common, arguments, move |values, _| {
                values[1..].iter().try_fold(values[0].clone(), |best, next| {
                    let better = beats(&comparable(next)?, &comparable(&best)?)?;
                    zip(&boolean::or_kleene(&boolean::is_null(&best)?, &better)?, next, &best)
                })
            })
        }
        _ => return None,
    }))
}

fn orderable(arguments: &[Expression]) -> Option<(DataType, Vec<Expression>)> {
    unified(arguments).filter(|(common, _)| !common.is_nested())
}

/// The two sides of a comparison. Long ids in uint64 do not fit int64, so they are compared as decimals.
fn compared(arguments: &[Expression]) -> Option<Vec<Expression>> {
    let exact = super::exact::unified(arguments, |data_type| *data_type == DataType::UInt64);
    Some(exact.or_else(|| orderable(arguments))?.1)
}

/// As in DuckDB, NaN equals itself and is above every number. Floats with no NaN or null among
/// them take `plain`, which is quicker.
fn comparison(
    arguments: &[Expression],
    compare: Comparison,
    plain: impl Fn(f64, f64) -> bool + Send + Sync + 'static,
) -> Option<Expression> {
    Some(Expression::of(DataType::Boolean, compared(arguments)?, move |values, _| {
        let floats =
            |at: usize| values[at].as_primitive_opt::<Float64Type>().filter(|all| all.null_count() == 0);
        if let Some(truths) =
            floats(0).zip(floats(1)).and_then(|(a, b)| compare_all(a.values(), b.values(), &plain))
        {
            return Ok(Arc::new(BooleanArray::from(truths)));
        }
        Ok(Arc::new(compare(&comparable(&values[0])?, &comparable(&values[1])?)?))
    }))
}

/// `None` if a value is NaN.
fn compare_all(a: &[f64], b: &[f64], compare: impl Fn(f64, f64) -> bool) -> Option<BooleanBuffer> {
    let (mut words, mut ordered) = (Vec::with_capacity(a.len().div_ceil(64)), true);
    vectorized!(_ => for (a, b) in a.chunks(64).zip(b.chunks(64)) {
        let (mut word, mut nan) = (0u64, false);
        for (bit, (&a, &b)) in a.iter().zip(b).enumerate() {
            word |= u64::from(compare(a, b)) << bit;
            nan |= a.is_nan() | b.is_nan();
        }
        ordered &= !nan;
        words.push(word.to_le());
    });
    ordered.then(|| BooleanBuffer::new(words.into(), 0, a.len()))
}

/// The expression as a boolean, if its type has a truth value.
pub(crate) fn truth(a: &Expression) -> Option<Expression> {
    let truthy = a.data_type.is_numeric() || matches!(a.data_type, DataType::Boolean | DataType::Null);
    a.clone().converted(&DataType::Boolean, true).ok().filter(|_| truthy)
}

/// Evaluates a branch, which can fail only on the rows that take it.
fn only_where(branch: &Expression, rows: &BooleanBuffer, scope: &mut Scope) -> Evaluated {
    let mut inner = Scope { batch: scope.batch, failures: Vec::new() };
    let values = branch.on(&mut inner)?;
    scope.failures.extend(inner.failures.into_iter().filter(|(row, _)| rows.value(*row)));
    Ok(values)
}

/// OR if `decisive` is true, and AND if it is false.
fn connective(a: Expression, b: Expression, decisive: bool) -> Expression {
    Expression::new(DataType::Boolean, move |scope| {
        let a = a.on(scope)?;
        let b = only_where(&b, &!&rows_that_are(decisive, &a), scope)?;
        Ok(Arc::new(if decisive { boolean::or_kleene } else { boolean::and_kleene }(
            a.as_boolean(),
            b.as_boolean(),
        )?))
    })
}

/// The result of the first condition that holds. There may be one more result, for when none does.
fn first_of(conditions: Vec<Expression>, results: &[Expression]) -> Option<Expression> {
    let (common, results) = unified(results)?;
    Some(Expression::new(common.clone(), move |scope| {
        let (mut open, mut values) =
            (BooleanBuffer::new_set(scope.batch.rows()), new_null_array(&common, scope.batch.rows()));
        for (at, result) in results.iter().enumerate() {
            let taken = match conditions.get(at) {
                Some(condition) => &open & &rows_that_are(true, &only_where(condition, &open, scope)?),
                None => open.clone(),
            };
            open = &open & &!&taken;
            values = zip(&BooleanArray::from(taken.clone()), &only_where(result, &taken, scope)?, &values)?;
        }
        Ok(values)
    }))
}
