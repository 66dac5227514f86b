//! Operators and functions of numbers. Integers are computed in int64 and the rest in float64,
//! with the same bits on every platform.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::{Compiled, Expression, unified};
use crate::kernels::distributions::{logistic, normal};
use crate::kernels::exp::exp_each;
use crate::kernels::log::ln_each;

pub(super) const NAMES: &str = "abs sign floor ceil ceiling trunc round exp ln log log10 log2 sqrt pow power sin cos tan atan tanh pi isnan isinf isfinite log1p expm1 logistic normal_cdf normal_quantile";

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let (common, arguments) =
        unified(arguments).filter(|(common, _)| common.is_numeric() || common.is_null())?;
    let zero =
        Expression::new(DataType::Int64, |scope| Ok(Arc::new(Int64Array::from_value(0, scope.batch.rows()))));
    let whole = common == DataType::Int64;
    Some(match (name, &arguments[..]) {
        ("+", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(a.overflowing_add(b)))),
        ("-", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(a.overflowing_sub(b)))),
        ("*", [a, b]) if whole => Ok(integers(a, b, |a, b| Some(a.overflowing_mul(b)))),
        ("//", [a, b]) if whole => Ok(integers(a, b, |a, b| (b != 0).then(|| a.overflowing_div(b)))),
        ("%", [a, b]) if whole => Ok(integers(a, b, |a, b| (b != 0).then(|| (a.wrapping_rem(b), false)))),
        ("-", [a]) if whole => Ok(integers(a, &zero, |a, _| Some(a.overflowing_neg()))),
        ("abs", [a]) if whole => Ok(integers(a, &zero, |a, _| Some(a.overflowing_abs()))),
        ("sign", [a]) if whole => Ok(integers(a, &zero, |a, _| Some((a.signum(), false)))),
        ("round" | "trunc", [a]) if whole => Ok(a.clone()),
        ("+", [a, b]) => floats(a, b, |a, b| a + b),
        ("-", [a, b]) => floats(a, b, |a, b| a - b),
        ("*", [a, b]) => floats(a, b, |a, b| a * b),
        ("/" | "//", [a, b]) => floats(a, b, |a, b| a / b),
        ("%", [a, b]) => floats(a, b, libm::fmod),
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

/// `function` gives null, or a value and whether it overflowed.
fn integers(
    a: &Expression,
    b: &Expression,
    function: impl Fn(i64, i64) -> Option<(i64, bool)> + Send + Sync + 'static,
) -> Expression {
    Expression::of(DataType::Int64, vec![a.clone(), b.clone()], move |values, scope| {
        let (a, b) = (values[0].as_primitive::<Int64Type>(), values[1].as_primitive::<Int64Type>());
        let mut plain = true;
        let results = a.values().iter().zip(b.values()).map(|(&a, &b)| {
            let (result, odd) = function(a, b).unwrap_or((0, true));
            plain &= !odd;
            result
        });
        let results = Int64Array::new(results.collect(), NullBuffer::union(a.nulls(), b.nulls()));
        if plain {
            return Ok(Arc::new(results));
        }
        let checked = a.iter().zip(b).enumerate().map(|(row, (a, b))| {
            let (result, overflow) = function(a?, b?)?;
            scope.failures.extend(overflow.then(|| (row, "the result overflows int64".into())));
            (!overflow).then_some(result)
        });
        Ok(Arc::new(checked.collect::<Int64Array>()))
    })
}

fn float(a: &Expression) -> Compiled {
    a.clone().converted(&DataType::Float64, true)
}

fn floats(
    a: &Expression,
    b: &Expression,
    function: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
) -> Compiled {
    Ok(Expression::of(DataType::Float64, vec![float(a)?, float(b)?], move |values, _| {
        let (a, b) = (values[0].as_primitive::<Float64Type>(), values[1].as_primitive::<Float64Type>());
        Ok(Arc::new(binary::<_, _, _, Float64Type>(a, b, |a, b| one_nan(function(a, b)))?))
    }))
}

/// The sign of a NaN that an operation makes differs between processors.
#[inline(always)]
fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

pub(super) fn unary(a: Expression, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Compiled {
    in_place(a, move |values| values.iter_mut().for_each(|value| *value = one_nan(function(*value))))
}

fn in_place(a: Expression, function: impl Fn(&mut [f64]) + Send + Sync + 'static) -> Compiled {
    Ok(Expression::of(DataType::Float64, vec![float(&a)?], move |values, _| {
        let mut results = values[0].as_primitive::<Float64Type>().values().to_vec();
        function(&mut results);
        Ok(Arc::new(Float64Array::new(results.into(), values[0].nulls().cloned())))
    }))
}

fn test(a: &Expression, function: fn(f64) -> bool) -> Compiled {
    Ok(Expression::of(DataType::Boolean, vec![float(a)?], move |values, _| {
        Ok(Arc::new(BooleanArray::from_unary(values[0].as_primitive::<Float64Type>(), function)))
    }))
}
