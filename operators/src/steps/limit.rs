//! `limit`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::step::{
    Batch, BatchSize, Binder, Kernel, Problem, RowStatus, Serial, SerialStep, SettingError, StepError, saved,
    settings,
};

settings! {
    /// Keep the first rows, and then stop reading
    ///
    /// ```sh
    /// sortilege limit people.csv --n 5
    /// ```
    Limit as "limit" {
        /// The number of rows
        n: i64,
    }
}

impl Limit {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let rows = u64::try_from(*Binder::required("n", &self.n)?)
            .map_err(|_| Problem::Invalid("it must not be negative".into()).at("n"))?;
        binder.declared.stops_early = true;
        Ok(Kernel::Serial(Arc::new(Step { rows })))
    }
}

struct Step {
    rows: u64,
}

impl SerialStep for Step {
    fn start(self: Arc<Self>) -> Box<dyn Serial> {
        Box::new(State { wanted: self.rows, taken: Taken::default(), ready: None })
    }
}

struct State {
    wanted: u64,
    taken: Taken,
    ready: Option<Batch>,
}

#[derive(Default, Serialize, Deserialize)]
struct Taken {
    rows: u64,
    /// The source's rows up to the last one that was taken.
    source_rows: u64,
}

impl Serial for State {
    fn push(&mut self, batch: &Batch, _: &mut RowStatus) -> Result<(), StepError> {
        let rows = (self.wanted - self.taken.rows).min(batch.rows() as u64) as usize;
        if let Some(last) = rows.checked_sub(1) {
            self.taken.rows += rows as u64;
            self.taken.source_rows =
                if batch.replication > 0 { u64::MAX } else { batch.source_row(last).saturating_add(1) };
            self.ready = Some(batch.slice(0..rows));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), StepError> {
        self.taken = Taken::default();
        Ok(())
    }

    fn pull(&mut self, _: BatchSize) -> Result<Option<Batch>, StepError> {
        Ok(self.ready.take())
    }

    fn save(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(&self.taken)
    }

    fn load(&mut self, saved: &[u8]) -> Result<(), StepError> {
        saved::decode(saved).map(|taken| self.taken = taken)
    }

    fn enough(&self) -> Option<u64> {
        (self.taken.rows == self.wanted).then_some(self.taken.source_rows)
    }
}
