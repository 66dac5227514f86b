//! Arithmetic on decimals, which stays exact as long as no float takes part.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Decimal128Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};

use super::{Compiled, Expression};
use crate::columns::{decimals, doubles};

/// With more digits after the point, too few would be left before it, so floats are used instead.
const MAX_SCALE: i8 = 18;

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    if let ("round", [value, digits]) = (name, arguments) {
        let digits = doubles(digits.literal.as_ref()?).ok()?.iter().next()??;
        return rounded(value, (0.0..=38.0).contains(&digits).then_some(digits as i8)?, half_away).map(Ok);
    }
    let exact = match (name, arguments) {
        ("round", [a]) => rounded(a, 0, half_away)?,
        ("floor", [a]) => rounded(a, 0, i128::div_euclid)?,
        ("ceil" | "ceiling", [a]) => rounded(a, 0, |a, unit| -(-a).div_euclid(unit))?,
        ("trunc", [a]) => rounded(a, 0, |a, unit| a / unit)?,
        ("-", [_]) => aligned(arguments, |a, _| Some(-a))?,
        ("abs", [_]) => aligned(arguments, |a, _| Some(a.abs()))?,
        ("+", [_, _]) => aligned(arguments, |a, b| Some(a.saturating_add(b)))?,
        ("-", [_, _]) => aligned(arguments, |a, b| Some(a.saturating_sub(b)))?,
        ("%", [_, _]) => aligned(arguments, i128::checked_rem)?,
        ("*", [_, _]) => {
            let (scales, factors) = as_decimals(arguments, is_decimal)?;
            let scale = Some(scales.iter().sum()).filter(|&scale| scale <= MAX_SCALE)?;
            compute(scale, factors, |a, b| Some(a.saturating_mul(b)))
        }
        _ => return None,
    };
    Some(Ok(exact))
}

pub(super) fn is_decimal(data_type: &DataType) -> bool {
    decimals::scale(data_type).is_some()
}

/// The arguments in one decimal type, if one of them `calls_for_it` and the others can be exact.
pub(super) fn unified(
    arguments: &[Expression],
    calls_for_it: fn(&DataType) -> bool,
) -> Option<(DataType, Vec<Expression>)> {
    let (scales, exact) = as_decimals(arguments, calls_for_it)?;
    let common = decimals::widest(scales.into_iter().max()?);
    let converted =
        exact.into_iter().map(|argument| argument.converted(&common, true).ok()).collect::<Option<_>>()?;
    Some((common, converted))
}

/// Each argument as a decimal with its own scale.
fn as_decimals(
    arguments: &[Expression],
    calls_for_it: fn(&DataType) -> bool,
) -> Option<(Vec<i8>, Vec<Expression>)> {
    arguments.iter().find(|argument| calls_for_it(&argument.data_type))?;
    arguments.iter().map(as_decimal).collect()
}

fn as_decimal(argument: &Expression) -> Option<(i8, Expression)> {
    // A number that is written as 0.1 means that, and not the float nearest to it.
    if let Some(written) = argument.literal.as_ref().and_then(|value| value.as_primitive_opt::<Float64Type>())
    {
        let text = written.value(0).to_string();
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let scale = i8::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)?;
        let units = text.replace('.', "").parse::<i64>().ok()?;
        let value = Decimal128Array::from(vec![i128::from(units)]).with_data_type(decimals::widest(scale));
        return Some((scale, Expression::constant(Arc::new(value))));
    }
    let whole = argument.data_type.is_integer() || argument.data_type.is_null();
    let scale =
        if whole { 0 } else { decimals::scale(&argument.data_type).filter(|&scale| scale <= MAX_SCALE)? };
    Some((scale, argument.clone().converted(&decimals::widest(scale), true).ok()?))
}

/// A function of one or two arguments that have the result's scale.
fn aligned(arguments: &[Expression], function: fn(i128, i128) -> Option<i128>) -> Option<Expression> {
    let (common, arguments) = unified(arguments, is_decimal)?;
    Some(compute(decimals::scale(&common)?, arguments, function))
}

/// A decimal with at most `digits` after the point. `divide` rounds a quotient.
pub(super) fn rounded(value: &Expression, digits: i8, divide: fn(i128, i128) -> i128) -> Option<Expression> {
    let (scales, value) = as_decimals(std::slice::from_ref(value), is_decimal)?;
    let digits = digits.min(scales[0]);
    let unit = decimals::unit(scales[0] - digits);
    Some(compute(digits, value, move |a, _| Some(divide(a, unit))))
}

pub(super) fn half_away(value: i128, unit: i128) -> i128 {
    (value + value.signum() * (unit / 2)) / unit
}

fn compute(
    scale: i8,
    arguments: Vec<Expression>,
    function: impl Fn(i128, i128) -> Option<i128> + Send + Sync + 'static,
) -> Expression {
    Expression::of(decimals::widest(scale), arguments, move |values, scope| {
        let [a, b] = [0, values.len() - 1].map(|at| values[at].as_primitive::<Decimal128Type>());
        let results = (0..a.len()).map(|row| {
            let result =
                (a.is_valid(row) && b.is_valid(row)).then(|| function(a.value(row), b.value(row)))??;
            if !decimals::fits(result) {
                scope.failures.push((row, "the result has more than 38 digits".into()));
                return None;
            }
            Some(result)
        });
        Ok(Arc::new(results.collect::<Decimal128Array>().with_data_type(decimals::widest(scale))))
    })
}
