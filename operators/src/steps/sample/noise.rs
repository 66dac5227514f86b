//! Gumbel noise that the steps of one stream share, as a base case and its scenarios do.

use std::sync::Arc;

use crate::kernels::Bounds;
use crate::kernels::categorical::{Gumbel, NoiseEstimates};
use crate::random::RowNumbers;
use crate::step::Batch;

/// A batch's noise, with all that it depends on.
pub(super) struct SharedNoise {
    key: u64,
    ids: RowNumbers,
    classes: Bounds,
    labels: Option<(Vec<u64>, Vec<usize>)>,
    pub(super) estimates: NoiseEstimates,
}

impl SharedNoise {
    pub(super) fn of(batch: &Batch, gumbel: &Gumbel, classes: &Bounds) -> Arc<Self> {
        let key = gumbel.stream.key();
        batch.memo.share(
            |left: &Self| {
                let labels = left.labels.as_ref().map(|(words, starts)| (&words[..], &starts[..]));
                (left.key, &left.classes, &left.ids, labels) == (key, classes, gumbel.ids, gumbel.labels)
            },
            || Self {
                key,
                ids: gumbel.ids.clone(),
                classes: classes.clone(),
                labels: gumbel.labels.map(|(words, starts)| (words.into(), starts.into())),
                estimates: NoiseEstimates::default(),
            },
        )
    }
}
