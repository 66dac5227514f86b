//! One row's process, which makes its events a few at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::interval::Interval;
use super::shares::shares;
use crate::arrays::Runs;
use crate::kernels::arrivals::Clock;
use crate::kernels::poisson::Poisson;
use crate::kernels::{Bounds, Draws, PerRow, Uniforms};
use crate::random::{RowNumbers, Stream, child};
use crate::simd::vectorized;
use crate::steps::children::{child_ids, listed_child_ids};

/// The most periods that are looked at in one go.
const MOST_PERIODS: u64 = 4096;

/// What a row's events follow from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Process {
    /// The row's identity, and the one that it draws by.
    pub(super) id: u64,
    pub(super) drawn_id: u64,
    pub(super) stream: Stream,
    pub(super) interval: Interval,
    /// Without one, the whole interval is one period that has the row's own identity.
    pub(super) period: Option<f64>,
    /// The expected events of a period, and what multiplies them in each in turn.
    pub(super) mean: f64,
    pub(super) profile: Arc<[f64]>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Event {
    pub(super) time: i64,
    pub(super) id: u64,
}

/// Events in the order of their times.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Event>", into = "Vec<Event>")]
pub(super) struct Made {
    times: Vec<i64>,
    ids: Vec<u64>,
    /// Those at the front that have been given out.
    taken: usize,
}

impl From<Vec<Event>> for Made {
    fn from(events: Vec<Event>) -> Self {
        let (times, ids) = events.into_iter().map(|event| (event.time, event.id)).unzip();
        Self { times, ids, taken: 0 }
    }
}

impl From<Made> for Vec<Event> {
    fn from(Made { times, ids, taken }: Made) -> Self {
        times.into_iter().zip(ids).skip(taken).map(|(time, id)| Event { time, id }).collect()
    }
}

impl Made {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = Event { time: *self.times.get(self.taken)?, id: self.ids[self.taken] };
        self.taken += 1;
        Some(event)
    }

    /// The times and the identities of up to `most` events.
    pub(super) fn take(&mut self, most: usize) -> (&[i64], &[u64]) {
        let events = self.taken..self.times.len().min(self.taken.saturating_add(most));
        self.taken = events.end;
        (&self.times[events.clone()], &self.ids[events])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.taken == self.times.len()
    }

    fn truncate(&mut self, count: usize) {
        self.times.truncate(count);
        self.ids.truncate(count);
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Cursor {
    process: Process,
    /// The period of the next event to be made, and that event's place in it.
    period: u64,
    ordinal: u64,
    clock: Clock,
    pub(super) made: Made,
    /// No event that is still to be made comes before this. `None` once there are no more.
    horizon: Option<i64>,
    pub(super) has_had_events: bool,
}

impl Process {
    fn interval_of(&self, period: u64) -> Interval {
        self.period.map_or(self.interval, |length| self.interval.period(period, length))
    }

    fn period_id(&self, row_id: u64, period: u64) -> u64 {
        if self.period.is_some() { child(row_id, period) } else { row_id }
    }
}

impl Cursor {
    pub(super) fn new(process: Process) -> Self {
        let [start, end] = process.interval.ends();
        let can_happen = start < end && process.profile.iter().any(|factor| process.mean * factor > 0.0);
        Self {
            process,
            period: 0,
            ordinal: 0,
            clock: Clock::default(),
            made: Made::default(),
            horizon: can_happen.then_some(start),
            has_had_events: false,
        }
    }

    /// The identity of the row that stands for a process without events.
    pub(super) fn placeholder_id(&self) -> u64 {
        child(self.process.id, 0)
    }

    /// The time of the next event, or one before it if that has not been made; `None` at the end.
    #[inline]
    pub(super) fn next_time(&self) -> Option<i64> {
        self.made.times.get(self.made.taken).copied().or(self.horizon)
    }

    /// Makes up to `most` events, once all earlier ones have been taken. It may find none, but always moves on.
    pub(super) fn refill(&mut self, most: usize) {
        let process = &self.process;
        let stream = process.stream;
        let [_, end] = process.interval.ends();
        let wanted = if process.period.is_some() {
            ((most as f64 / process.mean) as u64).clamp(1, MOST_PERIODS)
        } else {
            1
        };
        let periods = (self.period..self.period + wanted)
            .take_while(|&period| process.interval_of(period).ends()[0] < end);
        let means: Vec<_> = periods
            .map(|period| process.mean * process.profile[(period % process.profile.len() as u64) as usize])
            .collect();
        let first_id = RowNumbers::From(process.period_id(process.drawn_id, self.period));
        let bounds = Bounds::Fixed { rows: means.len(), width: 1 };
        let counts = Poisson::default().draw(
            PerRow::Each(&means),
            &Draws { bounds: &bounds, uniforms: Uniforms::Keyed(stream, &first_id) },
        );

        let first_period = self.period;
        let first_ordinal = self.ordinal;
        let mut lengths = Vec::with_capacity(counts.len());
        let mut total = 0;
        for &count in &counts {
            let left = count as u64 - self.ordinal;
            let length = left.min((most - total) as u64);
            lengths.push(length as u32);
            total += length as usize;
            if length < left {
                self.ordinal += length;
                break;
            }
            self.ordinal = 0;
            self.period += 1;
        }
        let runs = Runs::new(0, first_ordinal, lengths);
        let drawn_ids = child_ids(&runs, &first_id);
        let shares = shares(&runs, &counts, Uniforms::Keyed(stream, &drawn_ids), &mut self.clock);
        let own_id = RowNumbers::From(process.period_id(process.id, first_period));
        let made = &mut self.made;
        made.ids = listed_child_ids(&runs, &own_id);
        made.times.clear();
        made.taken = 0;
        vectorized!(_ => for (period, &length) in (first_period..).zip(runs.lengths()) {
            let own = &shares[made.times.len()..][..length as usize];
            process.interval_of(period).append_times(own, &mut made.times);
        });
        let next_start = process.interval_of(self.period).ends()[0];
        let reached = made.times.last().map_or(next_start, |&last| last.max(next_start));
        self.horizon = (reached < end && (process.period.is_some() || self.period == 0)).then_some(reached);
        made.truncate(made.times.partition_point(|&time| time < end));
        self.has_had_events |= !made.is_empty();
    }
}
