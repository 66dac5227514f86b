//! Hands a batch's vectors to a device.

use arrow::error::ArrowError;

use super::{Vectors, for_each_run};
use crate::kernels::{Draws, PerRow};
use crate::offload::{Offload, Results, Task, Values, Work};

impl Vectors {
    /// Has a device work on all rows, and returns the bad ones. A null element reads as `fill`.
    pub(crate) fn offload(
        &self,
        device: &dyn Offload,
        (work, fill): (Work, f64),
        (temperature, draws): (PerRow, Option<Draws>),
        results: &mut Results,
    ) -> Result<Vec<usize>, ArrowError> {
        let mut run = |values: Values| {
            device.run(&Task { work, values, temperature, draws }, results).map_err(ArrowError::ExternalError)
        };
        if let Some(values) = self.as_stored() {
            return run(values);
        }
        let mut bad = Ok(Vec::new());
        // Larger runs than the CPU's, as each costs a round trip.
        for_each_run!(self, fill, 1 << 20, rows => if let Ok(so_far) = &mut bad {
            match run((&rows).into()) {
                Ok(more) => so_far.extend(more),
                Err(error) => bad = Err(error),
            }
        });
        bad
    }
}
