//! Lets the time of a sink's rows pass at a multiple of the clock's.

use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use sortilege_operators::step::Batch;

use crate::control::POLL;
use crate::{Control, Pace, Result};

/// Rows that are due within this much of each other are written together.
const GRAIN: Duration = Duration::from_millis(2);

/// Each row's time in seconds of the clock. A null time is NaN, and waits for nothing.
pub(super) fn clock_times(pace: &Pace, batch: &Batch) -> Result<Vec<f64>, ArrowError> {
    let times = batch.column(&pace.time)?;
    let seconds = match times.data_type().is_temporal() {
        true => {
            let instants = cast(times, &DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))?;
            cast(&instants, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|micros| micros as f64 / 1e6)
        }
        false => cast(times, &DataType::Float64)?.as_primitive::<Float64Type>().clone(),
    };
    Ok(seconds
        .iter()
        .map(|seconds| {
            seconds.filter(|seconds| seconds.is_finite()).unwrap_or(f64::NAN) / pace.speed.unwrap_or(1.0)
        })
        .collect())
}

/// The first row that has a time goes out at once, and sets the clock for the others.
#[derive(Default)]
pub(super) struct Pacer {
    origin: Option<(f64, Instant)>,
}

impl Pacer {
    /// Writes the rows, each once its time has come.
    pub(super) fn release(
        &mut self,
        rows: &RecordBatch,
        times: &[f64],
        control: &Control,
        write: impl Fn(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.origin = self
            .origin
            .or_else(|| times.iter().find(|time| !time.is_nan()).map(|&time| (time, Instant::now())));
        let mut done = 0;
        while done < times.len() {
            control.check()?;
            let now = self.origin.map_or(0.0, |(first, began)| first + began.elapsed().as_secs_f64());
            let due = times[done..].iter().take_while(|&&time| time.is_nan() || time <= now).count();
            match due {
                0 => std::thread::sleep(Duration::from_secs_f64(
                    (times[done] - now).clamp(GRAIN.as_secs_f64(), POLL.as_secs_f64()),
                )),
                _ => write(rows.slice(done, due))?,
            }
            done += due;
        }
        Ok(())
    }
}

/// How many rows a turn generates. Before a paced sink, turns are kept short in clock time, as an epoch
/// cannot be committed before all of its turns have been written.
pub(super) struct TurnSize {
    most: usize,
    /// The size of the last turn, and when it was given.
    paced: Option<(f64, Instant)>,
}

impl TurnSize {
    pub(super) fn new(most: usize, is_paced: bool) -> Self {
        Self { most, paced: is_paced.then(|| (1.0, Instant::now())) }
    }

    pub(super) fn next(&mut self) -> usize {
        let Some((rows, last)) = &mut self.paced else { return self.most };
        let factor = if std::mem::replace(last, Instant::now()).elapsed() > POLL { 0.5 } else { 1.05 };
        *rows = (*rows * factor).clamp(1.0, self.most as f64);
        *rows as usize
    }
}
