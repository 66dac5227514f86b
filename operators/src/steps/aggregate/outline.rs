//! Lets workers keep nearly all of their values to themselves, and still find exact quantiles.
//!
//! A group's quantile lies between the least and the greatest of the quantiles that the workers find in their
//! own shares of it. So they tell each other those, and then send only the values in between, with counts of
//! the rest.

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::accumulators::{Accumulator, Accumulators, Kind};
use super::bands::Band;
use super::functions::Functions;
use crate::columns::groups::Groups;
use crate::columns::{KeptGroups, Stored};

/// A group's bands are sent to every worker. That pays if the group has this many values for each copy sent.
const VALUES_PER_COPY: usize = 64;
/// So few groups cost little even if they are small, and other workers may have many values of them.
const FEW_GROUPS: usize = 1024;
/// Each band takes a pass over the values.
const MOST_BANDS: usize = 16;

/// One worker's bands.
#[derive(Serialize, Deserialize)]
pub(super) struct Outline {
    keys: Stored,
    /// For each accumulator, then each key, then each statistic.
    bands: Vec<Vec<Band>>,
}

impl Outline {
    /// That of a sealed table which keeps this many `values`, or `None` if its groups are too small to gain.
    pub(super) fn of(
        groups: &KeptGroups,
        accumulators: &Accumulators,
        values: usize,
        functions: &Functions,
        workers: usize,
    ) -> Result<Option<Self>, ArrowError> {
        let count = groups.count();
        let keeps_values = functions.recipes.iter().any(|recipe| recipe.kind == Kind::Values);
        if !keeps_values || (count > FEW_GROUPS && values < count * workers * VALUES_PER_COPY) {
            return Ok(None);
        }
        let bands = accumulators.all.iter().enumerate().map(|(at, accumulator)| {
            match (accumulator, functions.statistics(at)) {
                (Accumulator::Values(values), wanted) if wanted.len() <= MOST_BANDS => values.bands(&wanted),
                _ => Vec::new(),
            }
        });
        Ok(Some(Self { keys: Stored::columns(groups.keys()?, count)?, bands: bands.collect() }))
    }

    /// Drops the values of a table that no statistic can need, given the outlines of all workers.
    pub(super) fn narrow(
        own: &KeptGroups,
        accumulators: &mut Accumulators,
        outlines: &[Self],
    ) -> Result<(), ArrowError> {
        let count = own.count();
        if count == 0 {
            return Ok(());
        }
        // The table's keys come first, and so get the numbers of their slots.
        let mut groups = Groups::default();
        groups.assign(&own.keys()?, count)?;
        let mut joined = vec![Vec::new(); accumulators.all.len()];
        for Self { keys: Stored(keys), bands } in
            outlines.iter().filter(|outline| outline.keys.0.num_rows() > 0)
        {
            let slots = groups.assign(keys.columns(), keys.num_rows())?;
            for (joined, bands) in joined.iter_mut().zip(bands).filter(|(_, bands)| !bands.is_empty()) {
                let width = bands.len() / slots.len();
                joined.resize(count * width, Band::EMPTY);
                for (&slot, bands) in slots.iter().zip(bands.chunks(width)) {
                    // A key that only other workers have lies past the end.
                    let wide = joined.iter_mut().skip(slot as usize * width);
                    wide.zip(bands).for_each(|(wide, &band)| wide.widen(band));
                }
            }
        }
        for (accumulator, bands) in accumulators.all.iter_mut().zip(joined) {
            if let Accumulator::Values(values) = accumulator
                && !bands.is_empty()
            {
                values.narrow(bands.chunks(bands.len() / count));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::ranks::Statistic;
    use super::super::spans::Spans;
    use super::super::values::Values;
    use super::*;

    fn sealed(tags: &[i64]) -> Values {
        let mut values = Values::default();
        values.extend(&vec![0; tags.len()], tags.iter().copied());
        values.seal(1);
        values
    }

    fn statistic() -> impl Strategy<Value = Statistic> {
        let level = (0..=20u32).prop_map(|twentieths| f64::from(twentieths) / 20.0);
        prop_oneof![level.clone().prop_map(Statistic::Quantile), level.prop_map(Statistic::TailMean)]
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// The shares differ in size and in where their values lie, and have ties.
        #[test]
        fn narrowed_shares_give_what_all_values_give(
            shares in prop::collection::vec((prop::collection::vec(0..50i64, 0..120), -30..30i64), 1..6),
            wanted in prop::collection::vec(statistic(), 1..5),
        ) {
            let shifted = |(tags, shift): &(Vec<i64>, i64)| tags.iter().map(|tag| tag + shift).collect();
            let shares: Vec<Vec<_>> = shares.iter().map(shifted).collect();
            let mut bands = vec![Band::EMPTY; wanted.len()];
            for share in &shares {
                bands.iter_mut().zip(sealed(share).bands(&wanted)).for_each(|(all, own)| all.widen(own));
            }
            let mut merged = Values::default();
            for share in &shares {
                let mut values = sealed(share);
                values.narrow([&bands[..]].into_iter());
                merged.merge(values.select(&[0]), &[0]);
            }
            merged.seal(1);
            let read = |values: &Values| values.statistics(Spans::single(&[0]), &wanted, false);
            prop_assert_eq!(read(&merged), read(&sealed(&shares.concat())));
        }
    }
}
