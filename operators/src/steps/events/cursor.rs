//! One row's process, which makes its events a few at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::interval::Interval;
use crate::kernels::arrivals::{Clock, arrivals};
use crate::kernels::poisson::Poisson;
use crate::kernels::{Bounds, Draws, PerRow, Uniforms};
use crate::random::{RowNumbers, Stream, child};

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

#[derive(Serialize, Deserialize)]
pub(super) struct Cursor {
    process: Process,
    /// The period of the next event to be made, and that event's place in it.
    period: u64,
    ordinal: u64,
    clock: Clock,
    pub(super) made: VecDeque<Event>,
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
            made: VecDeque::new(),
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
        self.made.front().map(|event| event.time).or(self.horizon)
    }

    /// Makes up to `most` events. It may find none, but always moves on.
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
        let one_each = |rows| Bounds::Fixed { rows, width: 1 };
        let counts = Poisson::default().draw(
            PerRow::Each(&means),
            &Draws { bounds: &one_each(means.len()), uniforms: Uniforms::Keyed(stream, &first_id) },
        );

        let first_period = self.period;
        let mut stretches = Vec::new();
        let mut ordinals = Vec::new();
        let mut totals = Vec::new();
        let mut drawn_ids = Vec::new();
        for count in counts.into_iter().map(|count| count as u64) {
            let own = self.ordinal..count.min(self.ordinal + (most - ordinals.len()) as u64);
            let first = child(process.period_id(process.drawn_id, self.period), 0);
            stretches.push(own.clone());
            ordinals.extend(own.clone());
            totals.resize(ordinals.len(), count);
            drawn_ids.extend(own.clone().map(|ordinal| first.wrapping_add(ordinal)));
            self.ordinal = if own.end < count { own.end } else { 0 };
            if own.end < count {
                break;
            }
            self.period += 1;
        }
        let draws = Draws {
            bounds: &one_each(ordinals.len()),
            uniforms: Uniforms::Keyed(stream, &RowNumbers::of(drawn_ids)),
        };
        let mut shares = draws.uniforms(0..ordinals.len());
        arrivals(&mut shares, &ordinals, |at| totals[at], &mut self.clock);
        let mut shares = &shares[..];
        for (period, own) in (first_period..).zip(stretches) {
            let interval = process.interval_of(period);
            let first = child(process.period_id(process.id, period), 0);
            let first = first.wrapping_add(own.start);
            let now;
            (now, shares) = shares.split_at((own.end - own.start) as usize);
            let event = |(at, &share): (usize, &f64)| Event {
                time: interval.at(share),
                id: first.wrapping_add(at as u64),
            };
            self.made.extend(now.iter().enumerate().map(event));
        }
        let reached = self
            .made
            .back()
            .map(|event| event.time)
            .into_iter()
            .fold(process.interval_of(self.period).ends()[0], i64::max);
        self.horizon = (reached < end && (process.period.is_some() || self.period == 0)).then_some(reached);
        self.made.truncate(self.made.partition_point(|event| event.time < end));
        self.has_had_events |= !self.made.is_empty();
    }
}
