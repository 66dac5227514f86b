//! Comparisons, three-valued logic and conditionals.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Datum, new_null_array};
use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{boolean, cmp, nullif::nullif, zip::zip};
use arrow::datatypes::{ArrowPrimitiveType, Int64Type};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use fearless_simd::{f64x8, i64x8, prelude::*};

use super::arithmetic::{greatest, least};
use super::labels::{label_type, select_labels};
use super::operands::{expand, map_pairs, select};
use super::row::{Operator, RowForm};
use super::{Compiled, Evaluated, Expression, Scope, call as compile, unified};
use crate::bits::test_pairs;
use crate::columns::groups::comparable;
use crate::columns::nested::rows_that_are;
use crate::simd::vectorized;

pub(super) const NAMES: &str = "coalesce ifnull nullif if least greatest and or not in between case";

type Comparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let pair = |name, a: &Expression, b: &Expression| compile(name, vec![a.clone(), b.clone()]);
    Some(Ok(match (name, arguments) {
        ("=", [_, _]) => comparison(arguments, cmp::eq, Relation::Equal, false)?,
        ("<>", [_, _]) => comparison(arguments, cmp::neq, Relation::Equal, true)?,
        ("<", [_, _]) => comparison(arguments, cmp::lt, Relation::Less, false)?,
        (">=", [_, _]) => comparison(arguments, cmp::gt_eq, Relation::Less, true)?,
        (">", [_, _]) => comparison(arguments, cmp::gt, Relation::Greater, false)?,
        ("<=", [_, _]) => comparison(arguments, cmp::lt_eq, Relation::Greater, true)?,
        ("is distinct from", [_, _]) => comparison(arguments, cmp::distinct, Relation::Equal, true)?,
        ("is null", [_]) => Expression::of(DataType::Boolean, arguments.into(), |values, _| {
            Ok(Arc::new(boolean::is_null(&values[0])?))
        }),
        ("not", [a]) => {
            let a = truth(a)?;
            let row = RowForm::of([&a.row], |[a]| Some(a ^ 1));
            Expression {
                row,
                ..Expression::of(DataType::Boolean, vec![a], |values, _| {
                    Ok(Arc::new(boolean::not(values[0].as_boolean())?))
                })
            }
        }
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
            let (_, arguments) = orderable(arguments)?;
            arguments.into_iter().reduce(|best, next| match name {
                "least" => extreme(best, next, cmp::lt, Operator::Least, least, i64::min),
                _ => extreme(best, next, cmp::gt, Operator::Greatest, greatest, i64::max),
            })?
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

#[derive(Clone, Copy)]
enum Relation {
    Equal,
    Less,
    Greater,
}

impl Relation {
    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
            Self::Greater => a > b,
        }
    }

    /// NaN is above all other values, and equal to itself.
    #[inline(always)]
    fn rows<S: Simd, T: Copy + Default, V: SimdBase<S, Element = T>>(
        self,
        simd: S,
        [a, b]: [&[T]; 2],
    ) -> BooleanBuffer {
        let operands = if let Self::Greater = self { [b, a] } else { [a, b] };
        match self {
            Self::Equal => test_pairs(
                simd,
                operands,
                #[inline(always)]
                |a: V, b| a.simd_eq(b) | !(a.simd_eq(a) | b.simd_eq(b)),
            ),
            Self::Less | Self::Greater => test_pairs(
                simd,
                operands,
                #[inline(always)]
                |a: V, b| a.simd_lt(b) | (a.simd_eq(a) & !b.simd_eq(b)),
            ),
        }
    }
}

/// Both operands' values, if they are of this type and have no nulls.
fn plain<T: ArrowPrimitiveType>(operands: &[ArrayRef]) -> Option<[&[T::Native]; 2]> {
    let values = |at: usize| {
        operands[at].as_primitive_opt::<T>().filter(|all| all.null_count() == 0).map(|all| &all.values()[..])
    };
    Some([values(0)?, values(1)?])
}

/// As in DuckDB, NaN equals itself and is above every number. `compare` is `relation`, or its opposite
/// if `negated`; numbers without nulls take that, which is quicker.
fn comparison(
    arguments: &[Expression],
    compare: Comparison,
    relation: Relation,
    negated: bool,
) -> Option<Expression> {
    let operands = compared(arguments)?;
    let is_float = operands[0].data_type == DataType::Float64;
    let row = RowForm::of([&operands[0].row, &operands[1].row], move |bits| match bits.map(f64::from_bits) {
        _ if !is_float => Some(u64::from(relation.holds(bits[0] as i64, bits[1] as i64) != negated)),
        [a, b] => (!a.is_nan() && !b.is_nan()).then_some(u64::from(relation.holds(a, b) != negated)),
    });
    let result = Expression::of_operands(DataType::Boolean, operands, move |values, scope| {
        let truths = match (plain::<Float64Type>(values), plain::<Int64Type>(values)) {
            (Some(floats), _) => vectorized!(simd => relation.rows::<_, _, f64x8<_>>(simd, floats)),
            (_, Some(integers)) => vectorized!(simd => relation.rows::<_, _, i64x8<_>>(simd, integers)),
            _ => {
                let [a, b] = [0, 1].map(|at| comparable(&expand(values[at].clone(), scope.batch.rows())?));
                return Ok(Arc::new(compare(&a?, &b?)?));
            }
        };
        Ok(Arc::new(BooleanArray::from(if negated { !&truths } else { truths })))
    });
    Some(Expression { row, ..result })
}

/// `best`, or `next` where that `beats` it or `best` is null. Numbers without nulls take `floats` or `integers`.
fn extreme(
    best: Expression,
    next: Expression,
    beats: Comparison,
    operator: Operator,
    floats: impl Fn(f64, f64) -> f64 + Copy + Send + Sync + 'static,
    integers: impl Fn(i64, i64) -> i64 + Copy + Send + Sync + 'static,
) -> Expression {
    let is_float = best.data_type == DataType::Float64;
    let operands = [&best.row, &next.row];
    let row = match is_float {
        true => RowForm::operation(operator, operands),
        false => RowForm::of(operands, move |[a, b]| Some(integers(a as i64, b as i64) as u64)),
    };
    let result = Expression::of_operands(best.data_type.clone(), vec![best, next], move |values, scope| {
        Ok(match (plain::<Float64Type>(values), plain::<Int64Type>(values)) {
            (Some([a, b]), _) => Arc::new(Float64Array::from(map_pairs(a, b, floats))),
            (_, Some([a, b])) => Arc::new(Int64Array::from(map_pairs(a, b, integers))),
            _ => {
                let best = expand(values[0].clone(), scope.batch.rows())?;
                let next = expand(values[1].clone(), scope.batch.rows())?;
                let better = beats(&comparable(&next)?, &comparable(&best)?)?;
                zip(&boolean::or_kleene(&boolean::is_null(&best)?, &better)?, &next, &best)?
            }
        })
    });
    Expression { row, ..result }
}

/// The expression as a boolean, if its type has a truth value.
pub(crate) fn truth(a: &Expression) -> Option<Expression> {
    let truthy = a.data_type.is_numeric() || matches!(a.data_type, DataType::Boolean | DataType::Null);
    a.clone().converted(&DataType::Boolean, true).ok().filter(|_| truthy)
}

/// Evaluates a branch, which can fail only on the rows that take it.
fn only_where(branch: &Expression, rows: &BooleanBuffer, scope: &mut Scope) -> Evaluated {
    expand(operand_where(branch, rows, scope)?, rows.len())
}

/// As [`only_where`], giving an operand.
fn operand_where(branch: &Expression, rows: &BooleanBuffer, scope: &mut Scope) -> Evaluated {
    let mut inner = Scope::new(scope.batch);
    let values = branch.operand(&mut inner)?;
    scope.failures.extend(inner.failures.into_iter().filter(|(row, _)| rows.value(*row)));
    Ok(values)
}

/// OR if `decisive` is true, and AND if it is false.
fn connective(a: Expression, b: Expression, decisive: bool) -> Expression {
    let row = RowForm::of([&a.row, &b.row], move |[a, b]| Some(if decisive { a | b } else { a & b }));
    let result = Expression::new(DataType::Boolean, move |scope| {
        let a = a.on(scope)?;
        let b = only_where(&b, &!&rows_that_are(decisive, &a), scope)?;
        Ok(Arc::new(if decisive { boolean::or_kleene } else { boolean::and_kleene }(
            a.as_boolean(),
            b.as_boolean(),
        )?))
    });
    Expression { row, ..result }
}

/// The result of the first condition that holds. There may be one more result, for when none does.
fn first_of(conditions: Vec<Expression>, results: &[Expression]) -> Option<Expression> {
    let is_label = results.iter().all(|result| result.is_label || result.data_type.is_null())
        && results.iter().any(|result| result.is_label);
    let (common, mut results) = match is_label {
        true => (
            label_type(),
            results
                .iter()
                .map(|result| result.clone().converted(&label_type(), true).ok())
                .collect::<Option<_>>()?,
        ),
        false => unified(results)?,
    };
    let otherwise = results
        .split_off(conditions.len())
        .pop()
        .unwrap_or_else(|| Expression::constant(new_null_array(&common, 1)));
    let branches: Vec<_> = conditions.into_iter().zip(results).collect();
    let row = branches.iter().rev().fold(otherwise.row.clone(), |no, (condition, yes)| {
        RowForm::of([&condition.row, &yes.row, &no], |[condition, yes, no]| {
            Some(if condition != 0 { yes } else { no })
        })
    });
    let choice = match &branches[..] {
        [(condition, yes)] if yes.is_uniform && otherwise.is_uniform && common.is_numeric() => Some(
            Arc::new([condition, yes, &otherwise].map(|part| Expression { literal: None, ..part.clone() })),
        ),
        _ => None,
    };
    let result = Expression::new(common, move |scope| {
        let mut open = BooleanBuffer::new_set(scope.batch.rows());
        let mut chosen = Vec::new();
        for (condition, result) in &branches {
            let taken = &open & &rows_that_are(true, &only_where(condition, &open, scope)?);
            open = &open & &!&taken;
            chosen.push((operand_where(result, &taken, scope)?, taken));
        }
        let choose = if is_label { select_labels } else { select };
        chosen
            .into_iter()
            .try_fold(operand_where(&otherwise, &open, scope)?, |no, (yes, taken)| choose(&taken, yes, no))
    });
    Some(Expression { row, is_label, choice, ..result })
}

/// Arithmetic on a choice between two values that are the same in all rows is a choice between its two
/// results, which takes one pass less.
pub(super) fn within_choice(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let mut varying = arguments.iter().filter(|argument| !argument.is_uniform);
    let [condition, yes, no] = varying.next()?.choice.as_deref()?;
    let is_plain = |argument: &Expression| matches!(argument.data_type, DataType::Int64 | DataType::Float64);
    (["+", "-", "*", "/"].contains(&name) && varying.next().is_none() && arguments.iter().all(is_plain))
        .then_some(())?;
    let result = |branch: &Expression| {
        let own = arguments.iter().map(|argument| if argument.is_uniform { argument } else { branch });
        compile(name, own.cloned().collect()).ok()
    };
    first_of(vec![condition.clone()], &[result(yes)?, result(no)?]).map(Ok)
}
