//! `events`.

mod cursor;
mod interval;
mod merge;
mod shares;
mod whole;

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;

use self::cursor::{Cursor, Event, Process};
use self::interval::{IntervalSetting, Intervals, times};
use super::matching::GroupMatch;
use super::parameter::{Parameter, Slot, VectorSetting};
use super::per;
use super::poisson::RATE;
use crate::Fault;
use crate::columns::{Limits, NumberSetting, Numbers, memory, parse_duration};
use crate::kernels::poisson::{MAX_RATE, Poisson};
use crate::random::RowNumbers;
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Names, Number, Problem, RowStatus, SettingError, StepError,
    StreamName, settings,
};

const PERIOD: Limits =
    Limits { expected: "finite and above 0", accepts: |x| x > 0.0 && x.is_finite(), default: 1.0 };
/// Each period takes a draw, whether it has events or not.
const MAX_PERIODS: f64 = 1e10;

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
        /// As `start` (default 1); or never, with `period` and the order time
        end: Number,
        /// row (default) for each row's events in turn, or time to merge those of all rows
        order: String,
        /// Cut time into periods of this length, each with draws of its own, so that a later `end` only adds events
        period: Number,
        /// A list that multiplies the rate in each period in turn, and then starts over
        profile: Parameter,
        /// Keep a row that has no events, with a null time; later random steps give it null
        keep_empty: bool,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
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
                Number::Constant(
                    table.groups.totals.first().copied().filter(|_| self.r#match.is_none()).unwrap_or(0.0),
                )
            }
            None if self.r#match.is_some() => return Err(Problem::Needs("table").at("match")),
            None => Binder::required("rate", &self.rate)?.clone(),
        };
        let rate = NumberSetting::bind(binder, "rate", &Some(rate), RATE)?;
        let table = table.filter(|_| self.r#match.is_some());
        let interval = IntervalSetting::bind(binder, &self.start, &self.end)?;
        if let Some(length) = interval.constant_length() {
            mean(rate.constant().unwrap_or(0.0), length)
                .map_err(|fault| Problem::Invalid(fault.to_string()).at("end"))?;
        }
        let by_time = Binder::choice("order", &self.order, &[("row", false), ("time", true)])?;
        let period = self.period.as_ref().map(|period| bind_period(binder, period, &interval)).transpose()?;
        let slot = Slot { setting: "profile", limits: Limits::not_negative(0.0), is_required: false };
        let profile =
            self.profile.clone().map(|profile| VectorSetting::bind(binder, slot, profile)).transpose()?;
        if profile.is_some() && period.is_none() {
            return Err(Problem::Needs("period").at("profile"));
        }
        if interval.is_endless() && !(by_time && period.is_some()) {
            return Err(Problem::Invalid(
                "a stream that never ends needs `period` and `order = \"time\"`".into(),
            )
            .at("end"));
        }
        let output = binder.output_name(&self.output);
        per::declare(binder, &self.per, &self.seed)?;
        let stream = binder.stream(&self.stream, &output);
        if by_time && binder.declared.single_replication {
            return Err(Problem::Invalid(
                "it cannot merge rows whose replications only a column tells apart".into(),
            )
            .at("order"));
        }
        binder.lineage.multiply_rows();
        binder.lineage.placeholders = true;
        binder.lineage.follows_whole_input |= by_time;
        binder.declared.generates = by_time;
        binder.declared.endless = interval.is_endless();
        let time = Field::new(output, interval.time_type(), true);
        binder.add("output", time.clone())?;
        let step = Arc::new(Step {
            rate,
            table,
            interval,
            period,
            profile,
            keep_empty: self.keep_empty.unwrap_or(false),
            stream,
            per: binder.declared.per.clone(),
            time: time.into(),
            sampler: Poisson::default(),
        });
        Ok(if by_time { Kernel::Serial(step) } else { Kernel::Expand(step) })
    }
}

/// Between timestamps it may be a text such as "1h".
fn bind_period(
    binder: &mut Binder,
    period: &Number,
    interval: &IntervalSetting,
) -> Result<NumberSetting, SettingError> {
    let seconds = match period {
        Number::Column(text)
            if interval.time_type() != DataType::Float64 && binder.schema.index_of(text).is_err() =>
        {
            parse_duration(text).ok().map(|length| length.as_secs_f64().into())
        }
        _ => None,
    };
    NumberSetting::bind(binder, "period", &seconds.or(Some(period.clone())), PERIOD)
}

/// The expected number of events.
fn mean(rate: f64, length: f64) -> Result<f64, Fault> {
    match rate * length {
        _ if !(0.0..f64::INFINITY).contains(&length) => Err(Fault::Period { length }),
        mean if mean > MAX_RATE => Err(RATE.fault("rate x (end - start)", mean)),
        mean => Ok(mean),
    }
}

struct Step {
    rate: NumberSetting,
    /// If there is one, a row's rate is the total weight of its group.
    table: Option<GroupMatch>,
    interval: IntervalSetting,
    period: Option<NumberSetting>,
    profile: Option<VectorSetting>,
    keep_empty: bool,
    stream: StreamName,
    per: Option<Vec<String>>,
    time: FieldRef,
    sampler: Poisson,
}

/// Events that cursors have made, each with its input row.
#[derive(Default)]
struct Rows {
    parents: Vec<u32>,
    times: Vec<i64>,
    ids: Vec<u64>,
    /// The positions of those that only stand for a row without events.
    placeholders: Vec<usize>,
}

impl Rows {
    fn with_capacity(rows: usize) -> Self {
        Self {
            parents: Vec::with_capacity(rows),
            times: Vec::with_capacity(rows),
            ids: Vec::with_capacity(rows),
            placeholders: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, parent: u32, event: Event) {
        self.parents.push(parent);
        self.times.push(event.time);
        self.ids.push(event.id);
    }

    fn extend(&mut self, parent: u32, (times, ids): (&[i64], &[u64])) {
        self.parents.resize(self.parents.len() + times.len(), parent);
        self.times.extend_from_slice(times);
        self.ids.extend_from_slice(ids);
    }

    fn push_placeholder(&mut self, parent: u32, cursor: &Cursor) {
        self.placeholders.push(self.parents.len());
        self.push(parent, Event { time: 0, id: cursor.placeholder_id() });
    }
}

impl Step {
    /// Each row's interval, and its expected number of events in that or else in one of its `periods`.
    fn read(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        periods: Option<&Numbers>,
    ) -> Result<(Intervals, Numbers), ArrowError> {
        status.skip(batch.identified.as_ref());
        let rates = match &self.table {
            Some(table) => Numbers::Each(
                table.read(batch, status)?.iter().map(|&group| table.groups.totals[group as usize]).collect(),
            ),
            None => self.rate.read_input(batch, status)?,
        };
        let intervals = self.interval.read(batch, status)?;
        let varying_rate = self
            .rate
            .constant()
            .is_none()
            .then(|| self.rate.place())
            .or(self.table.as_ref().map(|_| "table"));
        let Some(place) =
            self.interval.place().or(varying_rate).or(self.period.as_ref().map(NumberSetting::place))
        else {
            let mean = rates.get(0) * intervals.get(0).length();
            return Ok((intervals, Numbers::Same(mean)));
        };
        let of_row = |row: usize| match (intervals.get(row).length(), periods.map(|periods| periods.get(row)))
        {
            (length, None) | (length @ ..0.0, _) => mean(rates.get(row), length),
            (length, Some(period)) if !self.interval.is_endless() && length / period > MAX_PERIODS => {
                Err(Fault::Parameters(format!(
                    "there may be at most {MAX_PERIODS:e} periods from `start` to `end`"
                )))
            }
            (_, Some(period)) => mean(rates.get(row), period),
        };
        let means = (0..batch.rows()).map(|row| {
            of_row(row).unwrap_or_else(|fault| {
                status.report(row, place, fault);
                0.0
            })
        });
        let means = Numbers::Each(means.collect());
        Ok((intervals, means))
    }

    fn shared_ids(&self, batch: &Batch, status: &mut RowStatus) -> Result<Option<RowNumbers>, ArrowError> {
        self.per.as_ref().map(|columns| per::identities(columns, batch, status)).transpose()
    }

    /// One for each row. That of a null or bad row has no events.
    fn cursors(&self, batch: &Batch, status: &mut RowStatus) -> Result<Vec<Cursor>, ArrowError> {
        status.skip(batch.identified.as_ref());
        let periods = self.period.as_ref().map(|period| period.read(batch, status)).transpose()?;
        let (intervals, means) = self.read(batch, status, periods.as_ref())?;
        let shared_ids = self.shared_ids(batch, status)?;
        let streams = self.stream.read(batch, status)?;
        let profiles = self.profile.as_ref().map(|profile| profile.read(batch, status)).transpose()?;
        let mut profile: Arc<[f64]> = [1.0].into();
        let cursor = |row: usize| {
            // Neighbours with equal profiles share one.
            if let Some(own) = profiles.as_ref().map(|all| all.row(row)).filter(|own| **own != *profile) {
                profile = own.into();
            }
            let greatest = profile.iter().copied().reduce(f64::max).map(|factor| factor * means.get(row));
            if !greatest.is_some_and(|mean| mean <= MAX_RATE) {
                let problem = "`profile` must have a value, and no period may expect more than 1e15 events";
                status.report(
                    row,
                    self.profile.as_ref().map_or("rate", VectorSetting::place),
                    Fault::Parameters(problem.into()),
                );
            }
            Cursor::new(Process {
                id: batch.ids.get(row),
                drawn_id: shared_ids.as_ref().unwrap_or(&batch.ids).get(row),
                stream: streams.get(row),
                interval: intervals.get(row),
                period: periods.as_ref().map(|periods| periods.get(row)),
                mean: if status.is_good(row) { means.get(row) } else { 0.0 },
                profile: profile.clone(),
            })
        };
        Ok((0..batch.rows()).map(cursor).collect())
    }

    /// The rows of some events, with their parents' columns.
    fn events(&self, parents: &Batch, rows: Rows) -> Result<Batch, ArrowError> {
        let mut batch = parents.take_as(rows.parents, RowNumbers::of(rows.ids))?;
        batch.identified = (!rows.placeholders.is_empty()).then(|| {
            let mut is_event = vec![true; rows.times.len()];
            rows.placeholders.iter().for_each(|&at| is_event[at] = false);
            NullBuffer::from(is_event)
        });
        let times = times(rows.times, batch.identified.clone(), self.time.data_type())?;
        batch.append(std::slice::from_ref(&self.time), vec![times])
    }
}

impl ExpandStep for Step {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        if self.period.is_none() {
            return self.plan_whole(batch, status);
        }
        let mut cursors = self.cursors(batch, status)?;
        let good = status.nulls();
        Ok(Box::new(move |batch, demand| {
            let parents = batch.retain(|name| demand.columns.contains(name))?;
            let wanted = demand.size.rows_of(48 + memory::widest_row(parents.data.columns()));
            let mut row = 0;
            Ok(Box::new(std::iter::from_fn(move || {
                cursors.get(row)?;
                let mut rows = Rows::default();
                // A batch also ends after this many refills, so that a long stretch without events can be stopped.
                for _ in 0..wanted.min(1024) {
                    let Some(cursor) = cursors.get_mut(row).filter(|_| rows.parents.len() < wanted) else {
                        break;
                    };
                    if cursor.next_time().is_some() {
                        cursor.refill(wanted - rows.parents.len());
                        rows.extend(row as u32, std::mem::take(&mut cursor.made).take(usize::MAX));
                        continue;
                    }
                    if good.as_ref().is_some_and(|good| good.is_null(row))
                        || (self.keep_empty && !cursor.has_had_events)
                    {
                        rows.push_placeholder(row as u32, cursor);
                    }
                    row += 1;
                }
                Some(self.events(&parents, rows).map_err(StepError::from))
            })))
        }))
    }
}
