//! The stretch of time that a row's process runs through.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::columns::keys::ticks_per_second;
use crate::columns::{Limits, NumberSetting, Numbers};
use crate::expression::Expression;
use crate::simd::vectorized;
use crate::step::{Batch, Binder, Number, Problem, RowStatus, SettingError};
use crate::steps::aggregate::{float_tag, tagged_float};

/// Half-open. Its times are given as *tags*: integers that have the order of the times.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Interval {
    Numbers { start: f64, end: f64 },
    Ticks { start: i64, end: i64, per_second: f64 },
}

impl Interval {
    /// In the unit of the rate.
    #[inline]
    pub(super) fn length(self) -> f64 {
        match self {
            Self::Numbers { start, end } => end - start,
            Self::Ticks { start, end, per_second } => {
                (i128::from(end) - i128::from(start)) as f64 / per_second
            }
        }
    }

    /// The time when a share of it has passed.
    #[inline(always)]
    pub(super) fn at(self, share: f64) -> i64 {
        match self {
            Self::Numbers { start, end } => number_at([start, end], share, || end.next_down()),
            Self::Ticks { start, end, .. } => {
                let length = end.abs_diff(start);
                start.wrapping_add_unsigned(((share * length as f64) as u64).min(length.saturating_sub(1)))
            }
        }
    }

    /// Appends the time [`at`](Self::at) each share.
    #[inline(always)]
    pub(super) fn append_times(self, shares: &[f64], times: &mut Vec<i64>) {
        match self {
            Self::Numbers { start, end } => {
                let last = end.next_down();
                times.extend(shares.iter().map(move |&share| number_at([start, end], share, || last)));
            }
            Self::Ticks { .. } => times.extend(shares.iter().map(|&share| self.at(share))),
        }
    }

    pub(super) fn ends(self) -> [i64; 2] {
        match self {
            Self::Numbers { start, end } => [start, end].map(float_tag),
            Self::Ticks { start, end, .. } => [start, end],
        }
    }

    /// The period with this number, counted from the start. It may reach past the end.
    #[inline]
    pub(super) fn period(self, number: u64, length: f64) -> Self {
        let [from, to] = [number, number + 1].map(|number| number as f64 * length);
        match self {
            Self::Numbers { start, .. } => Self::Numbers { start: start + from, end: start + to },
            Self::Ticks { start, per_second, .. } => {
                let [from, to] =
                    [from, to].map(|seconds| start.saturating_add((seconds * per_second).round() as i64));
                Self::Ticks { start: from, end: to, per_second }
            }
        }
    }
}

/// The tag of a time between two numbers. One that rounds up to the end becomes the `last` before it.
#[inline(always)]
fn number_at([start, end]: [f64; 2], share: f64, last: impl Fn() -> f64) -> i64 {
    let time = start + share * (end - start);
    float_tag(if time >= end { last() } else { time })
}

/// The column of times with these tags.
pub(super) fn times(
    mut tags: Vec<i64>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    match data_type {
        DataType::Float64 => {
            vectorized!(_ => tags.iter_mut().for_each(|tag| *tag = tagged_float(*tag).to_bits() as i64));
            Ok(Arc::new(Float64Array::new(Buffer::from_vec(tags).into(), nulls)))
        }
        _ => cast(&Int64Array::new(tags.into(), nulls), data_type),
    }
}

/// The settings `start` and `end`. An end that never comes is `None`.
pub(super) enum IntervalSetting {
    Numbers(NumberSetting, Option<NumberSetting>),
    Timestamps(Instants, Option<Instants>, DataType),
}

/// A setting's text, and its expression.
pub(super) type Instants = (String, Box<Expression>);

/// Each row's start and end.
pub(super) enum Intervals {
    Numbers(Numbers, Numbers),
    Ticks { start: ScalarBuffer<i64>, end: Option<ScalarBuffer<i64>>, per_second: f64 },
}

impl Intervals {
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> Interval {
        match self {
            Self::Numbers(start, end) => Interval::Numbers { start: start.get(row), end: end.get(row) },
            Self::Ticks { start, end, per_second } => Interval::Ticks {
                start: start[row],
                end: end.as_ref().map_or(i64::MAX, |end| end[row]),
                per_second: *per_second,
            },
        }
    }
}

impl IntervalSetting {
    pub(super) fn bind(
        binder: &mut Binder,
        start: &Option<Number>,
        end: &Option<Number>,
    ) -> Result<Self, SettingError> {
        let is_endless = matches!(end, Some(Number::Column(text)) if text == "never" && binder.schema.index_of(text).is_err());
        let mut instants = |setting, bound: &Option<Number>| {
            let Some(Number::Column(text)) = bound else { return Ok(None) };
            let times = Expression::of_setting(binder, setting, text)?;
            Ok(match times.data_type.clone() {
                DataType::Timestamp(unit, zone) => Some(((text.clone(), times.into()), unit, zone)),
                DataType::Date32 | DataType::Date64 => {
                    Some(((text.clone(), times.into()), TimeUnit::Microsecond, None))
                }
                _ => None,
            })
        };
        match (instants("start", start)?, if is_endless { None } else { instants("end", end)? }) {
            (None, None) => {
                let start = NumberSetting::bind(binder, "start", start, Limits::finite(0.0))?;
                Ok(Self::Numbers(
                    start,
                    (!is_endless)
                        .then(|| NumberSetting::bind(binder, "end", end, Limits::finite(1.0)))
                        .transpose()?,
                ))
            }
            (Some((start, unit, zone)), None) if is_endless => {
                Ok(Self::Timestamps(start, None, DataType::Timestamp(unit, zone)))
            }
            (Some((start, unit, zone)), Some((end, end_unit, end_zone)))
                if zone.is_some() == end_zone.is_some() =>
            {
                Ok(Self::Timestamps(start, Some(end), DataType::Timestamp(unit.max(end_unit), zone)))
            }
            _ => Err(Problem::Invalid(
                "`start` and `end` must both be numbers, or both timestamps with a zone or without".into(),
            )
            .at("end")),
        }
    }

    pub(super) fn is_endless(&self) -> bool {
        matches!(self, Self::Numbers(_, None) | Self::Timestamps(_, None, _))
    }

    pub(super) fn time_type(&self) -> DataType {
        if let Self::Timestamps(.., data_type) = self { data_type.clone() } else { DataType::Float64 }
    }

    /// The length, if it is finite and the same for all rows.
    pub(super) fn constant_length(&self) -> Option<f64> {
        let Self::Numbers(start, Some(end)) = self else { return None };
        Some(end.constant()? - start.constant()?)
    }

    /// What to name when a row's interval is wrong, if it differs between rows.
    pub(super) fn place(&self) -> Option<&str> {
        match self {
            Self::Numbers(start, end) => end
                .iter()
                .chain([start])
                .find(|setting| setting.constant().is_none())
                .map(NumberSetting::place),
            Self::Timestamps(start, end, _) => Some(&end.as_ref().unwrap_or(start).0),
        }
    }

    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Intervals, ArrowError> {
        match self {
            Self::Numbers(start, end) => {
                let start = start.read(batch, status)?;
                Ok(Intervals::Numbers(
                    start,
                    end.as_ref().map_or(Ok(Numbers::Same(f64::INFINITY)), |end| end.read(batch, status))?,
                ))
            }
            Self::Timestamps(start, end, data_type) => {
                let mut ticks = |setting: &str, (text, times): &Instants| -> Result<_, ArrowError> {
                    let ticks =
                        cast(&cast(&times.evaluate(batch, text, status)?, data_type)?, &DataType::Int64)?;
                    for row in (0..ticks.len()).filter(|&row| ticks.is_null(row)) {
                        status.report(row, text, Fault::NullSetting { setting: setting.into() });
                    }
                    Ok(ticks.as_primitive::<Int64Type>().values().clone())
                };
                let per_second = if let DataType::Timestamp(unit, _) = data_type {
                    ticks_per_second(*unit) as f64
                } else {
                    1.0
                };
                Ok(Intervals::Ticks {
                    start: ticks("start", start)?,
                    end: end.as_ref().map(|end| ticks("end", end)).transpose()?,
                    per_second,
                })
            }
        }
    }
}
