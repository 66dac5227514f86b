//! Functions of strings and times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray, new_empty_array};
use arrow::compute::kernels::{comparison, numeric};
use arrow::compute::{DatePart, cast, date_part};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};

use super::{Compiled, Expression, working_type};
use crate::columns::keys::ticks_per_second;

pub(super) const NAMES: &str = "concat lower upper trim length len like ilike starts_with ends_with contains year month day hour minute second dayofweek  epoch";

pub(super) fn call(name: &str, arguments: &[Expression]) -> Option<Compiled> {
    let types: Vec<_> = arguments.iter().map(|argument| working_type(&argument.data_type)).collect();
    let texts = || {
        arguments
            .iter()
            .map(|argument| argument.clone().converted(&DataType::Utf8, true).ok())
            .collect::<Option<Vec<_>>>()
    };
    Some(Ok(match (name, &types[..]) {
        ("||" | "concat", [_, ..]) if !types.iter().any(DataType::is_nested) => {
            concatenation(texts()?, name == "concat")
        }
        ("lower", [DataType::Utf8]) => each_text(texts()?, str::to_lowercase),
        ("upper", [DataType::Utf8]) => each_text(texts()?, str::to_uppercase),
        ("trim", [DataType::Utf8]) => each_text(texts()?, |text| text.trim_matches(' ').into()),
        ("length" | "len", [DataType::Utf8]) => Expression::of(DataType::Int64, texts()?, |values, _| {
            Ok(Arc::new(
                values[0]
                    .as_string::<i32>()
                    .iter()
                    .map(|text| Some(text?.chars().count() as i64))
                    .collect::<Int64Array>(),
            ))
        }),
        ("like" | "ilike" | "starts_with" | "ends_with" | "contains", [DataType::Utf8, DataType::Utf8]) => {
            let test = match name {
                "like" => comparison::like,
                "ilike" => comparison::ilike,
                "starts_with" => comparison::starts_with,
                "ends_with" => comparison::ends_with,
                _ => comparison::contains,
            };
            Expression::of(DataType::Boolean, texts()?, move |values, _| {
                Ok(Arc::new(test(&values[0], &values[1])?))
            })
        }
        ("+" | "-", [a, b]) if a.is_temporal() && b.is_temporal() => time_arithmetic(arguments, name == "+")?,
        ("epoch", [time]) if time.is_temporal() => epoch(&arguments[0])?,
        (_, [DataType::Timestamp(..) | DataType::Date32 | DataType::Date64]) => {
            let part = match name {
                "year" => DatePart::Year,
                "month" => DatePart::Month,
                "day" => DatePart::Day,
                "hour" => DatePart::Hour,
                "minute" => DatePart::Minute,
                "second" => DatePart::Second,
                "dayofweek" | "dow" => DatePart::DayOfWeekSunday0,
                _ => return None,
            };
            Expression::of(DataType::Int64, arguments.into(), move |values, _| {
                cast(&date_part(&values[0], part)?, &DataType::Int64)
            })
        }
        _ => return None,
    }))
}

fn each_text(arguments: Vec<Expression>, function: fn(&str) -> String) -> Expression {
    Expression::of(DataType::Utf8, arguments, move |values, _| {
        Ok(Arc::new(
            values[0].as_string::<i32>().iter().map(|text| text.map(function)).collect::<StringArray>(),
        ))
    })
}

fn concatenation(arguments: Vec<Expression>, skip_nulls: bool) -> Expression {
    Expression::of(DataType::Utf8, arguments, move |values, scope| {
        let joined = |row| {
            let parts =
                values.iter().map(|texts| texts.is_valid(row).then(|| texts.as_string::<i32>().value(row)));
            parts.filter(|part| part.is_some() || !skip_nulls).collect::<Option<String>>()
        };
        Ok(Arc::new((0..scope.batch.rows()).map(joined).collect::<StringArray>()))
    })
}

/// The unit of a timestamp or duration; dates count as timestamps.
fn unit(data_type: &DataType) -> Option<TimeUnit> {
    match data_type {
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => Some(*unit),
        DataType::Date32 | DataType::Date64 => Some(TimeUnit::Microsecond),
        _ => None,
    }
}

fn in_unit(time: &Expression, unit: TimeUnit) -> Option<Expression> {
    let data_type = match &time.data_type {
        DataType::Duration(_) => DataType::Duration(unit),
        DataType::Timestamp(_, zone) => DataType::Timestamp(unit, zone.clone()),
        _ => DataType::Timestamp(unit, None),
    };
    time.clone().converted(&data_type, true).ok()
}

fn time_arithmetic(arguments: &[Expression], add: bool) -> Option<Expression> {
    let finest = unit(&arguments[0].data_type)?.max(unit(&arguments[1].data_type)?);
    let arguments = vec![in_unit(&arguments[0], finest)?, in_unit(&arguments[1], finest)?];
    let operation = if add { numeric::add } else { numeric::sub };
    let empty: Vec<ArrayRef> =
        arguments.iter().map(|argument| new_empty_array(&argument.data_type)).collect();
    let data_type = operation(&empty[0], &empty[1]).ok()?.data_type().clone();
    Some(Expression::of(data_type, arguments, move |values, _| operation(&values[0], &values[1])))
}

fn epoch(time: &Expression) -> Option<Expression> {
    let unit = unit(&time.data_type)?;
    Some(Expression::of(DataType::Float64, vec![in_unit(time, unit)?], move |values, _| {
        let ticks = cast(&values[0], &DataType::Int64)?;
        Ok(Arc::new(
            ticks
                .as_primitive::<Int64Type>()
                .unary::<_, Float64Type>(|ticks| ticks as f64 / ticks_per_second(unit) as f64),
        ))
    }))
}
