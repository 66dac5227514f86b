//! The streams that a step's rows draw from.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use arrow::error::ArrowError;

use super::{Batch, Problem, REPLICATION, RowStatus, SettingError};
use crate::Fault;
use crate::kernels::{RowStreams, Uniforms};
use crate::random::{RowNumbers, Stream};

/// A step's stream of random numbers.
#[derive(Debug, Clone)]
pub struct StreamName {
    pub(super) seed: u64,
    /// The column that gives each row a seed in its place.
    pub(super) seeds: Option<String>,
    /// Its name.
    pub name: String,
    /// Whether the step named it, as opposed to taking its output's name.
    pub explicit: bool,
    /// The number of loops around its step. Each depth has streams of its own.
    pub(super) depth: usize,
    /// Whether the replication is read from its column, as batches no longer carry it.
    pub(super) replication_in_column: bool,
}

impl StreamName {
    /// Whether two steps would share their random numbers without both having asked to.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.name == other.name && self.depth == other.depth && !(self.explicit && other.explicit)
    }

    /// The error for such a clash with the step called `other`.
    pub fn clash(&self, other: &str) -> SettingError {
        Problem::Invalid(format!(
            "{other} also draws from `{}`; to share a stream, name it in both steps",
            self.name
        ))
        .at("stream")
    }

    /// The stream for a batch's replication.
    pub fn of(&self, batch: &Batch) -> Stream {
        self.with_seed(self.seed, batch)
    }

    fn with_seed(&self, seed: u64, batch: &Batch) -> Stream {
        let column = self.replication_in_column.then(|| batch.data.column_by_name(REPLICATION)).flatten();
        let listed = column.and_then(|column| column.as_primitive_opt::<Int64Type>()?.values().first());
        let stream = Stream::new(seed, &self.name, listed.map_or(batch.replication, |&number| number as u64));
        batch.passes.iter().fold(stream, |stream, &pass| stream.in_pass(pass))
    }

    /// As [`of`](Self::of), for a step that takes a `seed`. A row whose own is null or negative is bad.
    pub(crate) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Streams, ArrowError> {
        let Some(name) = &self.seeds else { return Ok(Streams::One(self.of(batch))) };
        status.skip(batch.identified.as_ref());
        let seeds = cast(batch.column(name)?, &DataType::UInt64)?;
        let mut previous = (self.seed, self.of(batch));
        let streams = seeds.as_primitive::<UInt64Type>().iter().enumerate().map(|(row, seed)| {
            match seed {
                Some(seed) if seed != previous.0 => previous = (seed, self.with_seed(seed, batch)),
                Some(_) => {}
                None => status.report(
                    row,
                    name,
                    Fault::Parameters("`seed` may be neither null nor negative".into()),
                ),
            }
            previous.1
        });
        Ok(Streams::Each(streams.collect()))
    }
}

/// The streams of a batch's rows.
pub(crate) enum Streams {
    One(Stream),
    Each(Vec<Stream>),
}

impl Streams {
    pub(crate) fn get(&self, row: usize) -> Stream {
        match self {
            Self::One(stream) => *stream,
            Self::Each(streams) => streams[row],
        }
    }

    /// Those of the given rows.
    pub(crate) fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::One(stream) => Self::One(*stream),
            Self::Each(streams) => Self::Each(rows.iter().map(|&row| streams[row as usize]).collect()),
        }
    }

    /// The uniform numbers of rows with these identities.
    pub(crate) fn uniforms<'a>(&'a self, ids: &'a RowNumbers) -> Uniforms<'a> {
        match self {
            Self::One(stream) => Uniforms::Keyed(*stream, ids),
            Self::Each(streams) => Uniforms::Seeded(RowStreams::new(streams), ids),
        }
    }
}
