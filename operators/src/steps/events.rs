//! `events`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use arrow::error::ArrowError;

use super::children::{Brood, Children};
use super::matching::GroupMatch;
use super::per;
use super::poisson::RATE;
use crate::Fault;
use crate::columns::keys::ticks_per_second;
use crate::columns::{Limits, NumberSetting, Numbers};
use crate::kernels::arrivals::{Clock, arrivals};
use crate::kernels::poisson::{MAX_RATE, Poisson};
use crate::kernels::{Bounds, Draws, Uniforms};
use crate::random::{RowNumbers, Stream, child};
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Names, Number, Problem, RowStatus, SettingError, StepError,
    StreamName, settings,
};

settings! {
    /// Run a Poisson process for each row, and give one row for each event
    ///
    /// The new column holds the events' times, ascending in [start, end).
    ///
    /// ```sh
    /// sortilege events --rows 10 --rate 2 --end 60
    /// ```
    Events as "events" {
        /// Events per unit of time, or per second between timestamps
        rate: Number,
        /// Instead of `rate`, a shared table whose total weight is the rate
        table: String,
        /// The columns whose values pick the table's group
        r#match: Names,
        /// A number, or a column of numbers or timestamps (default 0)
        start: Number,
        /// As `start` (default 1)
        end: Number,
        /// Keep a row that has no events, with a null time; later random steps give it null
        keep_empty: bool,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

impl Events {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let table =
            self.table.as_ref().map(|name| GroupMatch::bind(binder, name, &self.r#match)).transpose()?;
        let rate = match &table {
            Some(table) => {
                Binder::forbid("table", &[("rate", self.rate.is_some())])?;
                &Some(Number::Constant(if self.r#match.is_some() {
                    0.0
                } else {
                    table.groups.totals.first().copied().unwrap_or(0.0)
                }))
            }
            None if self.r#match.is_some() => return Err(Problem::Needs("table").at("match")),
            None => &Some(Binder::required("rate", &self.rate)?.clone()),
        };
        let rate = NumberSetting::bind(binder, "rate", rate, RATE)?;
        let table = table.filter(|_| self.r#match.is_some());
        let (period, time_type) = self.period(binder)?;
        if let Period::Numbers(start, end) = &period
            && let Some((start, end)) = start.constant().zip(end.constant())
        {
            mean(rate.constant().unwrap_or(0.0), end - start)
                .map_err(|fault| Problem::Invalid(fault.to_string()).at("end"))?;
        }
        let output = binder.output_name(&self.output);
        per::declare(binder, &self.per)?;
        let stream = binder.stream(&self.stream, &output);
        binder.lineage.multiply_rows();
        binder.lineage.placeholders = true;
        let time = Field::new(output, time_type, true);
        binder.add("output", time.clone())?;
        let keep_empty = self.keep_empty.unwrap_or(false);
        Ok(Kernel::Expand(Arc::new(Step {
            rate,
            table,
            period,
            keep_empty,
            stream,
            per: binder.declared.per.clone(),
            time: time.into(),
            sampler: Poisson::default(),
        })))
    }

    fn period(&self, binder: &mut Binder) -> Result<(Period, DataType), SettingError> {
        let mut timestamp = |setting, bound: &Option<Number>| {
            let Some(Number::Column(name)) = bound else { return Ok(None) };
            Ok(match binder.read(setting, name)?.data_type() {
                DataType::Timestamp(unit, zone) => Some((name.clone(), *unit, zone.clone())),
                DataType::Date32 | DataType::Date64 => Some((name.clone(), TimeUnit::Microsecond, None)),
                _ => None,
            })
        };
        match (timestamp("start", &self.start)?, timestamp("end", &self.end)?) {
            (None, None) => {
                let start = NumberSetting::bind(binder, "start", &self.start, Limits::finite(0.0))?;
                Ok((
                    Period::Numbers(
                        start,
                        NumberSetting::bind(binder, "end", &self.end, Limits::finite(1.0))?,
                    ),
                    DataType::Float64,
                ))
            }
            (Some((start, unit, zone)), Some((end, end_unit, end_zone)))
                if zone.is_some() == end_zone.is_some() =>
            {
                let unit = unit.max(end_unit);
                Ok((Period::Timestamps([start, end], unit), DataType::Timestamp(unit, zone)))
            }
            _ => Err(Problem::Invalid(
                "`start` and `end` must both be numbers, or both timestamps with a zone or without".into(),
            )
            .at("end")),
        }
    }
}

/// The expected number of events.
fn mean(rate: f64, length: f64) -> Result<f64, Fault> {
    match rate * length {
        _ if !(0.0..f64::INFINITY).contains(&length) => Err(Fault::Period { length }),
        mean if mean > MAX_RATE => Err(RATE.fault("rate x (end - start)", mean)),
        mean => Ok(mean),
    }
}

enum Period {
    Numbers(NumberSetting, NumberSetting),
    Timestamps([String; 2], TimeUnit),
}

/// Each row's start and end.
enum Periods {
    Numbers(Numbers, Numbers),
    Ticks { start: ScalarBuffer<i64>, end: ScalarBuffer<i64>, per_second: f64 },
}

impl Periods {
    fn length(&self, row: usize) -> f64 {
        match self {
            Self::Numbers(start, end) => end.get(row) - start.get(row),
            Self::Ticks { start, end, per_second } => {
                (i128::from(end[row]) - i128::from(start[row])) as f64 / per_second
            }
        }
    }
}

struct Step {
    rate: NumberSetting,
    /// If there is one, a row's rate is the total weight of its group.
    table: Option<GroupMatch>,
    period: Period,
    keep_empty: bool,
    stream: StreamName,
    per: Option<Vec<String>>,
    time: FieldRef,
    sampler: Poisson,
}

/// What the times of a batch's events are made from.
struct Timing {
    /// 0 for a row that is kept without any event.
    counts: Vec<i64>,
    periods: Periods,
    stream: Stream,
    /// The identities that `per` gives the rows. Their events still get identities of their own.
    shared_ids: Option<RowNumbers>,
    clock: Clock,
}

impl Step {
    /// Each row's period, and its expected number of events.
    fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<(Periods, Numbers), ArrowError> {
        status.skip(batch.identified.as_ref());
        let rates = match &self.table {
            Some(table) => Numbers::Each(
                table.read(batch, status)?.iter().map(|&group| table.groups.totals[group as usize]).collect(),
            ),
            None => self.rate.read_input(batch, status)?,
        };
        let (periods, place) = match &self.period {
            Period::Numbers(start, end) => {
                let place = [end, start, &self.rate].into_iter().find(|setting| setting.constant().is_none());
                (
                    Periods::Numbers(start.read(batch, status)?, end.read(batch, status)?),
                    place.map(NumberSetting::place),
                )
            }
            Period::Timestamps(names, unit) => {
                let mut ticks = |setting: &str, name: &str| -> Result<_, ArrowError> {
                    let ticks = cast(&cast(batch.column(name)?, self.time.data_type())?, &DataType::Int64)?;
                    for row in (0..ticks.len()).filter(|&row| ticks.is_null(row)) {
                        status.report(row, name, Fault::NullSetting { setting: setting.into() });
                    }
                    Ok(ticks.as_primitive::<Int64Type>().values().clone())
                };
                let (start, end) = (ticks("start", &names[0])?, ticks("end", &names[1])?);
                (
                    Periods::Ticks { start, end, per_second: ticks_per_second(*unit) as f64 },
                    Some(names[1].as_str()),
                )
            }
        };
        let Some(place) = place.or(self.table.as_ref().map(|_| "table")) else {
            let mean = rates.get(0) * periods.length(0);
            return Ok((periods, Numbers::Same(mean)));
        };
        let means = (0..batch.rows()).map(|row| {
            mean(rates.get(row), periods.length(row)).unwrap_or_else(|fault| {
                status.report(row, place, fault);
                0.0
            })
        });
        let means = Numbers::Each(means.collect());
        Ok((periods, means))
    }

    /// Adds the times to a batch of events.
    fn with_times(&self, brood: Brood, timing: &mut Timing) -> Result<Batch, ArrowError> {
        let Brood { batch, parents, ordinals } = brood;
        let Timing { counts, periods, stream, shared_ids, clock } = timing;
        let shared_ids = shared_ids.as_ref().map(|ids| {
            let events = parents.iter().zip(&ordinals);
            RowNumbers::Listed(events.map(|(&row, &ordinal)| child(ids.get(row as usize), ordinal)).collect())
        });
        let bounds = Bounds::Fixed { rows: batch.rows(), width: 1 };
        let draws = Draws {
            bounds: &bounds,
            uniforms: Uniforms::Keyed(*stream, shared_ids.as_ref().unwrap_or(&batch.ids)),
        };
        let mut shares = draws.uniforms(0..batch.rows());
        arrivals(&mut shares, &ordinals, |at| counts[parents[at] as usize].max(1) as u64, clock);
        let rows = parents.iter().map(|&row| row as usize);
        let nulls = batch.identified.clone();
        let times: ArrayRef = match periods {
            Periods::Numbers(start, end) => {
                for (time, row) in shares.iter_mut().zip(rows) {
                    let (start, end) = (start.get(row), end.get(row));
                    *time = start + *time * (end - start);
                    if *time >= end {
                        *time = end.next_down();
                    }
                }
                Arc::new(Float64Array::new(shares.into(), nulls))
            }
            Periods::Ticks { start, end, .. } => {
                let times = shares.iter().zip(rows).map(|(share, row)| {
                    let length = end[row].abs_diff(start[row]);
                    start[row]
                        .wrapping_add_unsigned(((share * length as f64) as u64).min(length.saturating_sub(1)))
                });
                cast(&Int64Array::new(times.collect(), nulls), self.time.data_type())?
            }
        };
        batch.append(std::slice::from_ref(&self.time), vec![times])
    }
}

impl ExpandStep for Step {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        let (periods, means) = self.read(batch, status)?;
        let bounds = Bounds::Fixed { rows: batch.rows(), width: 1 };
        let stream = self.stream.of(batch);
        let shared_ids =
            self.per.as_ref().map(|columns| per::identities(columns, batch, status)).transpose()?;
        let draws = Draws {
            bounds: &bounds,
            uniforms: Uniforms::Keyed(stream, shared_ids.as_ref().unwrap_or(&batch.ids)),
        };
        let mut counts = self.sampler.draw(means.per_row(), &draws);
        // A null or bad row stays, as one row with a null time.
        let children = counts.iter_mut().enumerate().map(|(row, count)| {
            *count *= i64::from(status.is_good(row));
            (*count as u64).max((self.keep_empty || !status.is_good(row)).into())
        });
        let children: Vec<_> = children.collect();
        let placeholders = children.iter().zip(&counts).any(|(&children, &count)| children != count as u64);
        Ok(Box::new(move |mut batch, demand| {
            batch.identified =
                placeholders.then(|| counts.iter().map(|&count| count > 0).collect::<NullBuffer>());
            let mut children = Children::new(batch, children, &demand)?;
            let mut timing = Timing { counts, periods, stream, shared_ids, clock: Clock::default() };
            let timed = demand.columns.contains(self.time.name());
            Ok(Box::new(std::iter::from_fn(move || {
                let brood = children.next()?;
                let finish = |brood: Brood| {
                    if timed { self.with_times(brood, &mut timing) } else { Ok(brood.batch) }
                };
                Some(brood.and_then(finish).map_err(StepError::from))
            })))
        }))
    }
}
