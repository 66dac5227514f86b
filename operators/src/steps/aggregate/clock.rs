//! The settings of a window, in the unit of its time column.

use std::ops::Range;

use arrow::datatypes::{DataType, Field};

use super::{Span, Window};
use crate::columns::keys::ticks_per_second;
use crate::step::{Binder, Problem, SettingError};

/// The most windows that one row may be in.
const MAX_OVERLAP: i64 = 1_000_000;
const DAY: i128 = 86_400_000_000_000;

/// How times map to windows.
#[derive(Debug, Clone)]
pub(super) struct Clock {
    pub(super) column: String,
    pub(super) data_type: DataType,
    pub(super) size: i64,
    pub(super) slide: i64,
}

impl Clock {
    pub(super) fn bind(binder: &mut Binder, window: &Window) -> Result<Self, SettingError> {
        let timed = |time: &DataType| {
            time.is_integer() || matches!(time, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
        };
        let (data_type, tick) = match binder
            .read_typed("window", &window.time, "integers, dates or timestamps", timed)?
            .data_type()
        {
            time @ DataType::Timestamp(unit, _) => {
                (time.clone(), Some(1_000_000_000 / i128::from(ticks_per_second(*unit))))
            }
            DataType::Date32 => (DataType::Date32, Some(DAY)),
            DataType::Date64 => (DataType::Date64, Some(1_000_000)),
            _ => (DataType::Int64, None),
        };
        let ticks = |setting: &str, span: &Span| {
            let length = match (span, tick) {
                (Span::Whole(whole), _) => Some(i128::from(*whole) * tick.map_or(1, |_| 1_000_000_000)),
                (Span::Seconds(whole), None) => {
                    Some(*whole as i128).filter(|&length| length as f64 == *whole)
                }
                (Span::Seconds(seconds), Some(_)) => Some((seconds * 1e9).round() as i128),
                (Span::Text(text), _) => {
                    tick.and(humantime::parse_duration(text).ok()).map(|length| length.as_nanos() as i128)
                }
            };
            let whole = length.filter(|&length| length > 0 && length % tick.unwrap_or(1) == 0);
            let problem = || {
                Problem::Invalid(format!(
                    "`{setting}` must be positive, and whole in the unit of `{}`",
                    window.time
                ))
                .at("window")
            };
            whole.and_then(|length| i64::try_from(length / tick.unwrap_or(1)).ok()).ok_or_else(problem)
        };
        let (size, slide) =
            (ticks("size", &window.size)?, ticks("slide", window.slide.as_ref().unwrap_or(&window.size))?);
        if size / slide > MAX_OVERLAP {
            return Err(
                Problem::Invalid(format!("`size` may be at most {MAX_OVERLAP} times `slide`")).at("window")
            );
        }
        for name in ["window_start", "window_end"] {
            binder.add("window", Field::new(name, data_type.clone(), true))?;
        }
        Ok(Self { column: window.time.clone(), data_type, size, slide })
    }

    /// The first window that ends after `time`, and the last that starts at or before it.
    #[inline]
    pub(super) fn windows(&self, time: i64) -> Option<(i64, i64)> {
        time.checked_add(self.size)?.checked_add(self.slide)?;
        Some((time.checked_sub(self.size)?.div_euclid(self.slide) + 1, time.div_euclid(self.slide)))
    }

    /// The times that have the same windows as one that has any.
    pub(super) fn alike(&self, time: i64) -> Range<i64> {
        let [since_start, since_end] = [time, time - self.size].map(|time| time.rem_euclid(self.slide));
        let (start, end) = (
            time.saturating_sub(since_start.min(since_end)),
            time + (self.slide - since_start.max(since_end)),
        );
        start.max(i64::MIN + self.size)..end.min(i64::MAX - self.size - (self.slide - 1))
    }
}
