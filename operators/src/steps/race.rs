//! The random order of rows, from which `take` and `shuffle` follow.
//!
//! Each row runs a race, with an exponential time over its weight. The order of arrival is that of
//! drawing one row after another, so every sample is the rows that arrive first.

use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;

use super::per;
use crate::bits::set_rows;
use crate::columns::{NumberSetting, Numbers};
use crate::kernels::log::ln_each;
use crate::kernels::{Bounds, Draws};
use crate::random::RowNumbers;
use crate::step::{Batch, Binder, RowStatus, StreamName, Streams};

/// One uniform number for each row, for a step that adds no column.
pub(super) struct Lots {
    stream: StreamName,
    per: Option<Vec<String>>,
}

/// Those of a batch.
pub(super) struct Drawn {
    streams: Streams,
    ids: RowNumbers,
    bounds: Bounds,
}

impl Lots {
    pub(super) fn bind(binder: &mut Binder, stream: &Option<String>, default: &str) -> Self {
        Self { stream: binder.stream(stream, default), per: binder.declared.per.clone() }
    }

    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Drawn, ArrowError> {
        let ids = self
            .per
            .as_ref()
            .map_or_else(|| Ok(batch.ids.clone()), |columns| per::identities(columns, batch, status))?;
        Ok(Drawn {
            streams: self.stream.read(batch, status)?,
            ids,
            bounds: Bounds::Fixed { rows: batch.rows(), width: 1 },
        })
    }
}

impl Drawn {
    pub(super) fn draws(&self) -> Draws<'_> {
        Draws { bounds: &self.bounds, uniforms: self.streams.uniforms(&self.ids) }
    }
}

pub(super) struct Race {
    pub(super) weight: NumberSetting,
    pub(super) lots: Lots,
}

/// A batch's rows at the start of the race.
pub(super) struct Entrants {
    pub(super) drawn: Drawn,
    pub(super) weights: Numbers,
    /// The leading digit of each row's uniform number, which rules most rows out.
    pub(super) digits: Vec<u16>,
}

impl Race {
    pub(super) fn entrants(&self, batch: &Batch, status: &mut RowStatus) -> Result<Entrants, ArrowError> {
        status.skip(batch.identified.as_ref());
        let weights = self.weight.read_input(batch, status)?;
        let drawn = self.lots.read(batch, status)?;
        let mut digits = vec![0; batch.rows()];
        drawn.draws().digits(0, 0, &mut digits);
        Ok(Entrants { drawn, weights, digits })
    }

    /// The good rows that arrive no later than their `deadline`, each with its time.
    pub(super) fn arrivals(
        &self,
        batch: &Batch,
        status: &mut RowStatus,
        deadline: impl Fn(usize) -> f64,
    ) -> Result<Vec<(u32, f64)>, ArrowError> {
        let Entrants { drawn, weights, digits } = self.entrants(batch, status)?;
        // An exponential variate is at least its uniform number, and the factor allows for rounding.
        let may_arrive = BooleanBuffer::collect_bool(
            batch.rows(),
            #[inline(always)]
            |row| f64::from(digits[row]) <= deadline(row) * weights.get(row) * 65_537.0,
        );
        let rows = set_rows(&may_arrive).into_iter().map(|row| row as usize);
        let rows: Vec<_> = rows.filter(|&row| status.is_good(row) && weights.get(row) > 0.0).collect();
        let mut logs: Vec<_> =
            drawn.draws().uniforms_at(&rows).into_iter().map(|uniform| 1.0 - uniform).collect();
        ln_each(&mut logs);
        let times = rows.into_iter().zip(logs).map(|(row, log)| (row as u32, log.abs() / weights.get(row)));
        Ok(times.filter(|&(row, time)| time <= deadline(row as usize)).collect())
    }
}
