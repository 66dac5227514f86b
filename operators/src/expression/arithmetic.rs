//! Operators and functions of numbers. Integers are computed in int64 and the rest in float64,
//! with the same bits on every platform.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::fused::Kernel;
use super::operands::{append_pairs, expand, map_pairs, nulls};
use super::row::{Operator, RowForm, for_nan};
use super::{Compiled, Expression, unified};
use crate::kernels::distributions::{logistic, normal};
use crate::kernels::exp::exp_each;
use crate::kernels::log::ln_each;
use crate::simd::vectorized;

pub(super) const NAMES: &str = "abs sign floor ceil ceiling trunc round exp ln log log10 log2 sqrt pow power sin cos tan atan tanh pi isnan isinf isfinite log1p expm1 logistic normal_cdf normal_quantile";

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let (common, arguments) =
        unified(arguments).filter(|(common, _)| common.is_numeric() || common.is_null())?;
    let zero = Expression::constant(Arc::new(Int64Array::from(vec![0])));
    let whole = common == DataType::Int64;
    Some(match (name, &arguments[..]) {
        ("+", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(sum(a, b)))),
        ("-", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(difference(a, b)))),
        ("*", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(a.overflowing_mul(b)))),
        ("//", [a, b]) if whole => Ok(integers(a, b, |a, b| (b != 0).then(|| a.overflowing_div(b)))),
        ("%", [a, b]) if whole => Ok(integers(a, b, |a, b| (b != 0).then(|| (a.wrapping_rem(b), false)))),
        ("-", [a]) if whole => Ok(integers(a, &zero, |a, _| Some(a.overflowing_neg()))),
        ("abs", [a]) if whole => Ok(integers(a, &zero, |a, _| Some(a.overflowing_abs()))),
        ("sign", [a]) if whole => Ok(integers(a, &zero, |a, _| Some((a.signum(), false)))),
        ("round" | "trunc", [a]) if whole => Ok(a.clone()),
        ("+", [a, b]) => operation(Operator::Add, a, b, |a, b| a + b),
        ("-", [a, b]) => operation(Operator::Subtract, a, b, |a, b| a - b),
        ("*", [a, b]) => operation(Operator::Multiply, a, b, |a, b| a * b),
        ("/" | "//", [a, b]) => operation(Operator::Divide, a, b, |a, b| a / b),
        ("%", [a, b]) => floats(a, b, libm::fmod),
        ("pow" | "power", [a, b]) if matches!(b.row, Some(RowForm::Constant(bits)) if bits == if whole { 2 } else { 2f64.to_bits() }) => {
            unary(a.clone(), |a| a * a)
        }

        ("pow" | "power", [a, b]) => floats(a, b, |a, b| if b == 2.0 { a * a } else { libm::pow(a, b) }),
        ("log", [base, a]) => floats(base, a, |base, a| libm::log10(a) / libm::log10(base)),
        ("round", [a, digits]) => floats(a, digits, |a, digits| {
            let scale = libm::pow(10.0, digits.abs().trunc());
            let rounded =
                if digits < 0.0 { (a / scale).round() * scale } else { (a * scale).round() / scale };
            if rounded.is_finite() { rounded } else { a }
        }),
        ("-", [a]) => unary(a.clone(), |a| -a),
        ("abs", [a]) => unary(a.clone(), f64::abs),
        ("sign", [a]) => unary(a.clone(), |a| f64::from(i8::from(a > 0.0) - i8::from(a < 0.0))),
        ("floor", [a]) => unary(a.clone(), f64::floor),
        ("ceil" | "ceiling", [a]) => unary(a.clone(), f64::ceil),
        ("trunc", [a]) => unary(a.clone(), f64::trunc),
        ("round", [a]) => unary(a.clone(), f64::round),
        ("sqrt", [a]) => unary(a.clone(), f64::sqrt),
        ("log" | "log10", [a]) => unary(a.clone(), libm::log10),
        ("log2", [a]) => unary(a.clone(), libm::log2),
        ("sin", [a]) => unary(a.clone(), libm::sin),
        ("cos", [a]) => unary(a.clone(), libm::cos),
        ("tan", [a]) => unary(a.clone(), libm::tan),
        ("atan", [a]) => unary(a.clone(), libm::atan),
        ("tanh", [a]) => unary(a.clone(), libm::tanh),
        ("log1p", [a]) => unary(a.clone(), libm::log1p),
        ("expm1", [a]) => unary(a.clone(), libm::expm1),
        ("logistic", [a]) => unary(a.clone(), logistic),
        ("normal_cdf", [a]) => unary(a.clone(), normal::cdf),
        ("normal_quantile", [a]) => in_place(a.clone(), normal::quantile_each),
        ("exp", [a]) => in_place(a.clone(), exp_each),
        ("ln", [a]) => in_place(a.clone(), ln_each),
        ("isnan", [a]) => test(a, f64::is_nan),
        ("isinf", [a]) => test(a, f64::is_infinite),
        ("isfinite", [a]) => test(a, f64::is_finite),
        ("pi", []) => Ok(Expression::new(DataType::Float64, |scope| {
            Ok(Arc::new(Float64Array::from_value(std::f64::consts::PI, scope.batch.rows())))
        })),
        _ => return None,
    })
}

/// As `overflowing_add`, which reads a flag that vectors do not have.
#[inline(always)]
fn sum(a: i64, b: i64) -> (i64, bool) {
    let sum = a.wrapping_add(b);
    (sum, (a ^ sum) & (b ^ sum) < 0)
}

#[inline(always)]
fn difference(a: i64, b: i64) -> (i64, bool) {
    let difference = a.wrapping_sub(b);
    (difference, (a ^ b) & (a ^ difference) < 0)
}

/// `function` gives null, or a value and whether it overflowed.
fn integers(
    a: &Expression,
    b: &Expression,
    function: impl Fn(i64, i64) -> Option<(i64, bool)> + Copy + Send + Sync + 'static,
) -> Expression {
    let row = RowForm::of([&a.row, &b.row], move |[a, b]| {
        function(a as i64, b as i64).filter(|&(_, overflow)| !overflow).map(|(result, _)| result as u64)
    });
    let result =
        Expression::of_operands(DataType::Int64, vec![a.clone(), b.clone()], move |values, scope| {
            let rows = scope.batch.rows();
            let [a, b] = [0, 1].map(|at| values[at].as_primitive::<Int64Type>());
            // The least integer stands for anything unusual. Where it is a true result, the slow way finds it again.
            let results = map_pairs(a.values(), b.values(), |a, b| {
                if let Some((result, false)) = function(a, b) { result } else { i64::MIN }
            });
            if vectorized!(_ => results.iter().fold(0, |any, &result| any | -i64::from(result == i64::MIN)))
                == 0
            {
                return Ok(Arc::new(Int64Array::new(results.into(), nulls(values, rows))));
            }
            let [a, b] = [expand(values[0].clone(), rows)?, expand(values[1].clone(), rows)?]
                .map(|values| values.as_primitive::<Int64Type>().clone());
            let checked = a.iter().zip(&b).enumerate().map(|(row, (a, b))| {
                let (result, overflow) = function(a?, b?)?;
                scope.failures.extend(overflow.then(|| (row, "the result overflows int64".into())));
                (!overflow).then_some(result)
            });
            Ok(Arc::new(checked.collect::<Int64Array>()))
        });
    Expression { row, ..result }
}

fn float(a: &Expression) -> Compiled {
    a.clone().converted(&DataType::Float64, true)
}

fn floats(
    a: &Expression,
    b: &Expression,
    function: impl Fn(f64, f64) -> f64 + Copy + Send + Sync + 'static,
) -> Compiled {
    let operands = vec![float(a)?, float(b)?];
    let row = RowForm::of([&operands[0].row, &operands[1].row], move |[a, b]| {
        Some(row_value(function(f64::from_bits(a), f64::from_bits(b))).to_bits())
    });
    let kernel: Kernel =
        Arc::new(move |operands, results| append_pairs(operands, |a, b| one_nan(function(a, b)), results));
    Ok(Expression { row, ..Expression::of_floats(DataType::Float64, kernel, operands) })
}

/// As [`floats`], for a function that is an `operator`.
fn operation(
    operator: Operator,
    a: &Expression,
    b: &Expression,
    function: impl Fn(f64, f64) -> f64 + Copy + Send + Sync + 'static,
) -> Compiled {
    let [a, b] = [float(a)?, float(b)?];
    Ok(Expression { row: RowForm::operation(operator, [&a.row, &b.row]), ..floats(&a, &b, function)? })
}

/// Of equal values the first stays.
#[inline(always)]
pub(super) fn lesser(a: f64, b: f64) -> f64 {
    if b < a { b } else { a }
}

#[inline(always)]
pub(super) fn greater(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

/// As [`lesser`], with NaN above every number, as in DuckDB.
#[inline(always)]
pub(super) fn least(a: f64, b: f64) -> f64 {
    let lesser = lesser(a, b);
    if a.is_nan() && !b.is_nan() { b } else { lesser }
}

#[inline(always)]
pub(super) fn greatest(a: f64, b: f64) -> f64 {
    let greater = greater(a, b);
    if b.is_nan() && !a.is_nan() { b } else { greater }
}

/// The sign of a NaN that an operation makes differs between processors.
#[inline(always)]
pub(super) fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// As [`one_nan`], for a [`RowForm`].
#[inline(always)]
pub(super) fn row_value(value: f64) -> f64 {
    if value.is_nan() { for_nan(|| f64::NAN) } else { value }
}

pub(super) fn unary(a: Expression, function: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static) -> Compiled {
    let a = float(&a)?;
    let row = RowForm::of([&a.row], move |[a]| Some(row_value(function(f64::from_bits(a))).to_bits()));
    let kernel: Kernel = Arc::new(move |[values, _], results| {
        vectorized!(_ => results.extend(values.iter().map(|&value| one_nan(function(value)))));
    });
    Ok(Expression { row, ..Expression::of_floats(DataType::Float64, kernel, vec![a]) })
}

fn in_place(a: Expression, function: impl Fn(&mut [f64]) + Copy + Send + Sync + 'static) -> Compiled {
    let a = float(&a)?;
    let row = RowForm::of([&a.row], move |[a]| {
        let mut value = [f64::from_bits(a)];
        function(&mut value);
        Some(value[0].to_bits())
    });
    let kernel: Kernel = Arc::new(move |[values, _], results| {
        let first = results.len();
        results.extend_from_slice(values);
        function(&mut results[first..]);
    });
    Ok(Expression { row, ..Expression::of_floats(DataType::Float64, kernel, vec![a]) })
}

fn test(a: &Expression, function: fn(f64) -> bool) -> Compiled {
    Ok(Expression::of(DataType::Boolean, vec![float(a)?], move |values, _| {
        Ok(Arc::new(BooleanArray::from_unary(values[0].as_primitive::<Float64Type>(), function)))
    }))
}
