//! The settings of a window, in whole ticks of its time column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::columns::{doubles, from_int64, is_time, keys, parse_duration};
use crate::step::{Binder, Problem, SettingError, SettingKind, SettingValue};

/// The most windows that one row may be in.
const MAX_OVERLAP: i64 = 1_000_000;
/// The most for which windows are sharded.
const SHARDED_OVERLAP: i64 = 64;
/// Lengths of float time are rounded to this many decimal places.
const MAX_PLACES: i32 = 12;

/// Half-open windows that start at every multiple of `slide`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// A column of numbers, dates or timestamps.
    pub time: String,
    /// The length of a window.
    pub size: Span,
    /// The distance between starts; by default `size`.
    pub slide: Option<Span>,
    /// How far past a window's end a row's time must be to close it; by default 0.
    pub lateness: Option<Span>,
    /// Whether windows without rows are emitted too.
    pub fill: Option<bool>,
}

impl SettingValue for Window {
    const KIND: SettingKind = SettingKind::Table;
}

/// A length of time.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or a length such as \"15min\"")]
pub enum Span {
    /// In the units of numeric time, or in seconds.
    Whole(i64),
    /// The same, with a fraction.
    Seconds(f64),
    /// Such as "500ms", "15min" or "1h 30min".
    Text(String),
}

impl Span {
    /// The length in nanoseconds for a column of dates or timestamps, or else rounded up to a whole number.
    #[doc(hidden)]
    pub fn whole_length(&self, time: &DataType) -> Result<i64, Problem> {
        let length = match self {
            _ if is_time(time) => Tick::Nanoseconds(1).count(self)?,
            Self::Seconds(length) if *length < 0.0 => None,
            Self::Seconds(length) => Tick::One.count(&Self::Seconds(length.ceil()))?,
            _ => Tick::One.count(self)?,
        };
        let unfit = || {
            Problem::Invalid(format!(
                "it must be a length of time that is not negative, and fits times of type {time}"
            ))
        };
        length.filter(|&length| length >= 0).ok_or_else(unfit)
    }
}

impl Default for Span {
    fn default() -> Self {
        Self::Whole(0)
    }
}

/// The times that are in the same windows, by the numbers of the first and the last of those.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Pane {
    pub(super) first: i64,
    pub(super) last: i64,
}

/// What one tick is.
#[derive(Debug, Clone, Copy)]
enum Tick {
    One,
    Nanoseconds(i64),
    /// Float times have this power of ten of them to the unit, so that a window of 0.1 ends exactly
    /// where the next one starts.
    Fraction(f64),
}

/// How times map to windows. Window n starts at n x `slide`.
#[derive(Debug, Clone)]
pub(super) struct Clock {
    pub(super) column: String,
    pub(super) fill: bool,
    data_type: DataType,
    tick: Tick,
    size: i64,
    slide: i64,
    lateness: i64,
}

impl Tick {
    /// The longest that makes these lengths whole.
    fn for_floats<'a>(spans: impl Iterator<Item = &'a Span> + Clone) -> Self {
        let is_whole = |ticks: f64| {
            spans.clone().all(
                |span| !matches!(span, &Span::Seconds(length) if (length * ticks).round() / ticks != length),
            )
        };
        let mut powers = (0..MAX_PLACES).map(|places| libm::exp10(places.into()));
        Self::Fraction(powers.find(|&ticks| is_whole(ticks)).unwrap_or(libm::exp10(MAX_PLACES.into())))
    }

    /// How many make a length, if it is whole and not too large.
    fn count(self, span: &Span) -> Result<Option<i64>, Problem> {
        let whole = |nanoseconds: i128, tick: i64| {
            (nanoseconds % i128::from(tick) == 0).then(|| nanoseconds / i128::from(tick))
        };
        let ticks = match (self, span) {
            (Self::One, &Span::Whole(length)) => Some(length.into()),
            (Self::One, &Span::Seconds(length)) => {
                Some(length as i128).filter(|&ticks| ticks as f64 == length)
            }
            (Self::Fraction(ticks), &Span::Whole(length)) => Some(i128::from(length) * ticks as i128),
            (Self::Fraction(ticks), &Span::Seconds(length)) => Some((length * ticks).round() as i128),
            (Self::One | Self::Fraction(_), Span::Text(_)) => None,
            (Self::Nanoseconds(tick), &Span::Whole(seconds)) => {
                whole(i128::from(seconds) * 1_000_000_000, tick)
            }
            (Self::Nanoseconds(tick), &Span::Seconds(seconds)) => {
                whole((seconds * 1e9).round() as i128, tick)
            }
            (Self::Nanoseconds(tick), Span::Text(text)) => {
                whole(parse_duration(text)?.as_nanos() as i128, tick)
            }
        };
        Ok(ticks.and_then(|ticks| ticks.try_into().ok()))
    }
}

impl Clock {
    pub(super) fn bind(binder: &mut Binder, window: &Window) -> Result<Self, SettingError> {
        let is_instant =
            |time: &DataType| matches!(time, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
        let field = binder.read_typed("window", &window.time, "numbers, dates or timestamps", |time| {
            time.is_numeric() || is_instant(time)
        })?;
        let slide = window.slide.as_ref().unwrap_or(&window.size);
        let lateness = window.lateness.as_ref().unwrap_or(&Span::Whole(0));
        let (data_type, tick) = match field.data_type() {
            time if is_instant(time) => (time.clone(), Tick::Nanoseconds(keys::nanoseconds_per_tick(time))),
            time if time.is_integer() => (DataType::Int64, Tick::One),
            _ => (DataType::Float64, Tick::for_floats([&window.size, slide, lateness].into_iter())),
        };
        let ticks = |setting: &str, span: &Span, least: i64| {
            let sign = if least > 0 { "be positive" } else { "not be negative" };
            let unfit = || {
                Problem::Invalid(format!(
                    "`{setting}` must {sign}, and whole in the unit of `{}`",
                    window.time
                ))
            };
            tick.count(span)
                .and_then(|ticks| ticks.filter(|&ticks| ticks >= least).ok_or_else(unfit))
                .map_err(|problem| problem.at("window"))
        };
        let clock = Self {
            column: window.time.clone(),
            fill: window.fill.unwrap_or(false),
            size: ticks("size", &window.size, 1)?,
            slide: ticks("slide", slide, 1)?,
            lateness: ticks("lateness", lateness, 0)?,
            data_type,
            tick,
        };
        if clock.size / clock.slide > MAX_OVERLAP {
            return Err(
                Problem::Invalid(format!("`size` may be at most {MAX_OVERLAP} times `slide`")).at("window")
            );
        }
        for name in ["window_start", "window_end"] {
            binder.add("window", Field::new(name, clock.data_type.clone(), true))?;
        }
        Ok(clock)
    }

    /// Whether a row gives only a few results. A shard hands over all that a batch closes at once.
    pub(super) fn has_few_results(&self) -> bool {
        !self.fill && self.size / self.slide <= SHARDED_OVERLAP
    }

    /// The tick that each time lies in. One that has none is null, or too large to have a pane.
    pub(super) fn ticks(&self, times: &ArrayRef) -> Result<Int64Array, ArrowError> {
        let Tick::Fraction(per_unit) = self.tick else {
            return Ok(cast(times, &DataType::Int64)?.as_primitive().clone());
        };
        Ok(doubles(times)?.unary::<_, Int64Type>(|time| {
            // The product may have been rounded across the edge of a tick.
            let near = (time * per_unit).round();
            if time.is_nan() {
                i64::MAX
            } else {
                (near as i64).saturating_sub((near / per_unit > time).into())
            }
        }))
    }

    /// From the first window that ends after `time` to the last that starts at or before it.
    #[inline]
    pub(super) fn pane(&self, time: i64) -> Option<Pane> {
        time.checked_add(self.size)?.checked_add(self.slide)?;
        Some(Pane {
            first: time.checked_sub(self.size)?.div_euclid(self.slide) + 1,
            last: time.div_euclid(self.slide),
        })
    }

    /// The times in a pane, or enough of them that none is out of range.
    #[inline]
    pub(super) fn times(&self, pane: Pane) -> Range<i64> {
        let end_of = |window: i64| window.saturating_mul(self.slide).saturating_add(self.size);
        let start = pane.last.saturating_mul(self.slide).max(end_of(pane.first - 1));
        let end = (pane.last + 1).saturating_mul(self.slide).min(end_of(pane.first));
        start.max(i64::MIN + self.size)..end.min(i64::MAX - self.size - (self.slide - 1))
    }

    /// The first window that is still open after a row with this time, which is in `pane`.
    #[inline]
    pub(super) fn first_open(&self, time: i64, pane: Pane) -> i64 {
        match self.lateness {
            0 => pane.first,
            lateness => self.pane(time.saturating_sub(lateness)).map_or(i64::MIN, |earlier| earlier.first),
        }
    }

    /// The starts and the ends of windows.
    pub(super) fn edges(&self, windows: &Int64Array) -> Result<[ArrayRef; 2], ArrowError> {
        let edge = |offset: i64| -> Result<ArrayRef, ArrowError> {
            let ticks = windows.unary::<_, Int64Type>(|window| window * self.slide + offset);
            match self.tick {
                Tick::Fraction(per_unit) => {
                    Ok(Arc::new(ticks.unary::<_, Float64Type>(|ticks| ticks as f64 / per_unit)))
                }
                _ => from_int64(&ticks, &self.data_type),
            }
        };
        Ok([edge(0)?, edge(self.size)?])
    }
}
