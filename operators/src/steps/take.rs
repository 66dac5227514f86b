//! `take`.

use std::sync::Arc;

use super::per;
use super::poisson::RATE;
use super::race::{Entrants, Lots, Race};
use super::reservoir::{self, Reservoir};
use super::sort::Packing;
use crate::columns::{Limits, NumberSetting, groups};
use crate::step::{
    Batch, Binder, ExpandStep, Expansion, Kernel, Names, Number, Problem, RowStatus, SettingError, StepError,
    one_batch, settings,
};

settings! {
    /// Keep a random sample of the rows, in their order
    ///
    /// A larger `n` or `fraction` holds the smaller.
    ///
    /// ```sh
    /// sortilege take zones.csv --n 1 --by person
    /// ```
    Take as "take" {
        /// The number of rows for each value of `by`
        n: Number,
        /// Instead of `n`, the chance that a row is kept
        fraction: Number,
        /// The columns whose values make a stratum
        by: Names,
        /// Draw rows one after another in proportion to this; 0 or null is never taken
        weight: Number,
        /// Draw as if these columns were the key, so that `fraction` keeps or drops whole clusters
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
        /// The name of the random stream (default: take)
        stream: String,
    }
}

impl Take {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        let race = Race {
            weight: NumberSetting::bind(binder, "weight", &self.weight, Limits::not_negative(1.0))?,
            lots: Lots::bind(binder, &self.stream, "take"),
        };
        let by = groups::bind(binder, "by", &self.by)?;
        match (&self.n, &self.fraction) {
            (Some(_), Some(_)) => Err(Problem::Conflict("n").at("fraction")),
            (None, None) => Err(Problem::Invalid("give one of `n` and `fraction`".into()).at("n")),
            (None, fraction) => {
                let fraction = NumberSetting::bind(binder, "fraction", fraction, Limits::probability(0.0))?;
                Ok(Kernel::Expand(Arc::new(Fraction { race, fraction })))
            }
            (n, None) => {
                let whole = Limits {
                    expected: "a whole number from 0 to 1e15",
                    accepts: |x| (RATE.accepts)(x) && x == x.floor(),
                    default: 0.0,
                };
                let size = NumberSetting::bind(binder, "n", n, whole)?.constant();
                let size = size
                    .ok_or_else(|| Problem::Invalid("it must be the same for all rows".into()).at("n"))?
                    as usize;
                let by = binder.in_each_replication(by);
                binder.lineage.reorder_rows();
                binder.declared.keeps_few = true;
                let step = reservoir::Step { race, by, size, packing: Packing::new(binder.schema) };
                Ok(Kernel::Serial(Arc::new(Reservoir(step.into()))))
            }
        }
    }
}

struct Fraction {
    race: Race,
    fraction: NumberSetting,
}

impl ExpandStep for Fraction {
    fn plan(self: Arc<Self>, batch: &Batch, status: &mut RowStatus) -> Result<Expansion, StepError> {
        status.skip(batch.identified.as_ref());
        let fractions = self.fraction.read(batch, status)?;
        let Entrants { drawn, weights, digits } = self.race.entrants(batch, status)?;
        // A row of weight 1 has arrived with the chance f by the time -ln(1 - f).
        let chance = |row| match weights.get(row) {
            1.0 => fractions.get(row),
            0.0 => 0.0,
            weight => -libm::expm1(weight * libm::log1p(-fractions.get(row))),
        };
        let mut rows = vec![0; batch.rows()];
        let mut count = 0;
        for (row, &digit) in digits.iter().enumerate() {
            let chance = chance(row);
            let lead = chance * 65536.0 - f64::from(digit);
            let is_close = (lead > 0.0) & (lead < 1.0);
            let is_kept = if is_close { drawn.draws().uniforms_at(&[row])[0] < chance } else { lead > 0.0 };
            rows[count] = row as u32;
            count += usize::from(is_kept & status.is_good(row));
        }
        rows.truncate(count);
        Ok(one_batch(move |batch, demand| batch.retain(|name| demand.columns.contains(name))?.take(rows)))
    }
}
