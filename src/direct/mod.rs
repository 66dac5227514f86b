//! Steps on arrays in memory, with no dataflow. Large inputs are divided among threads, and small
//! ones stay on the caller's.

mod dense;

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rayon::ThreadPool;
use rayon::prelude::*;
use sortilege_engine::fresh_seed;

use self::dense::Dense;
use crate::kernels::categorical::{self, Scale};
use crate::kernels::{Bounds, Draws, PerRow, Real, Rows, Uniforms};
use crate::random::{RowNumbers, Stream};
use crate::{Error, Pipeline, Result, RunOptions};

/// Less work than this, in bytes read and written, is not worth a task.
const TASK_BYTES: usize = 1 << 20;

/// More than this is a mistake, which would otherwise end in the process being killed for its memory.
const MAX_BYTES: usize = 256 << 30;

/// Threads, with the process that started them.
type Pool = (u32, Arc<ThreadPool>);

/// The number of threads asked for, and their pool.
static THREADS: Mutex<(Option<usize>, Option<Pool>)> = Mutex::new((None, None));

/// Sets how many threads this module uses. By default, and with 0, it is the cores available.
pub fn set_threads(count: usize) {
    let mut threads = THREADS.lock();
    forget_inherited(&mut threads.1);
    *threads = (Some(count.min(512)).filter(|&count| count > 0), None);
}

/// How many threads this module uses.
pub fn threads() -> usize {
    *THREADS.lock().0.get_or_insert_with(|| RunOptions::default().workers)
}

/// A fork inherits a pool but not its threads, so it may neither use nor end it.
fn forget_inherited(pool: &mut Option<Pool>) {
    std::mem::forget(pool.take_if(|(process, _)| *process != std::process::id()));
}

/// Maps items on this module's threads, and keeps their order.
pub fn map_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Result<Vec<R>> {
    if items.len() <= 1 || threads() == 1 {
        return Ok(items.into_iter().map(work).collect());
    }
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads());
    let pool = {
        let slot = &mut THREADS.lock().1;
        forget_inherited(slot);
        match slot {
            Some((_, pool)) => pool.clone(),
            None => slot
                .insert((
                    std::process::id(),
                    builder.build().map_err(|cause| Error::Worker(cause.to_string()))?.into(),
                ))
                .1
                .clone(),
        }
    };
    Ok(pool.install(|| items.into_par_iter().map(work).collect()))
}

/// The first row of each task, and the rows in one.
fn tasks(rows: usize, bytes: usize) -> (Vec<usize>, usize) {
    let count =
        if bytes < 2 * TASK_BYTES || threads() == 1 { 1 } else { (bytes / TASK_BYTES).min(8 * threads()) };
    let each = rows.div_ceil(count).max(1);
    ((0..rows.max(1)).step_by(each).collect(), each)
}

/// Runs a pipeline's steps on one batch, and returns the result in consecutive pieces.
///
/// ```
/// use sortilege::arrow::array::record_batch;
/// use sortilege::{Pipeline, direct, steps::Poisson};
///
/// let pipeline = Pipeline::new().seed(1).step(Poisson::new().rate("rate")).columns("poisson");
/// let pieces = direct::apply(&pipeline, &record_batch!(("rate", Float64, [0.0, 0.0]))?)?;
/// assert_eq!(pieces[0].columns(), record_batch!(("poisson", Int64, [0, 0]))?.columns());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn apply(pipeline: &Pipeline, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let prepared = pipeline.prepare(batch.schema_ref())?;
    let rows = batch.num_rows();
    let bytes = prepared.divisible_bytes(batch).unwrap_or(0);
    if bytes > MAX_BYTES {
        return Err(Error::invalid(
            "the result",
            format!("it would take about {} GiB, and one call may make {}", bytes >> 30, MAX_BYTES >> 30),
        ));
    }
    let slices = prepared.slices();
    let process = |first: usize, each: usize| {
        slices.process_at(&batch.slice(first, each.min(rows - first)), first as u64)
    };
    let (firsts, each) = tasks(rows, bytes);
    if firsts.len() > 1
        && !dense::has_nulls(batch)
        && let Some(dense) = Dense::new(prepared.schema(), rows)
    {
        let each = rows.div_ceil(bytes / TASK_BYTES);
        let whole = dense.fill(each, |places| {
            let places = (0..).step_by(each).zip(places).collect();
            map_parallel(places, |(first, place)| Ok(place.fill(&process(first, each)?)))?
                .into_iter()
                .collect()
        })?;
        if let Some(whole) = whole {
            return slices.finish().map(|()| vec![whole]);
        }
    }
    // These start afresh, as keys that the attempt above has seen would count as repeats.
    let slices = prepared.slices();
    let process = |first: usize| slices.process_at(&batch.slice(first, each.min(rows - first)), first as u64);
    let pieces = map_parallel(firsts, process)?.into_iter().collect::<Result<_>>()?;
    slices.finish().map(|()| pieces)
}

/// One class from each row of `classes` logits: what the step `sample` gives with no other
/// setting, without the cost of planning it.
///
/// ```
/// let logits = [0.0, f32::NEG_INFINITY, f32::NEG_INFINITY, 0.0];
/// assert_eq!(sortilege::direct::sample(&logits, 2, Some(1))?, [0, 1]);
/// # Ok::<(), sortilege::Error>(())
/// ```
pub fn sample<T: Real>(logits: &[T], classes: usize, seed: Option<u64>) -> Result<Vec<i32>> {
    if !(1..=i32::MAX as usize).contains(&classes) || !logits.len().is_multiple_of(classes) {
        return Err(Error::invalid(
            "logits",
            format!("{} values are not whole rows of {classes} classes", logits.len()),
        ));
    }
    let stream = Stream::new(seed.map_or_else(fresh_seed, Ok)?, "sample", 0);
    let rows = logits.len() / classes;
    let draw = |first: usize, rows: usize| {
        let bounds = Bounds::Fixed { rows, width: classes };
        let slots = Bounds::Fixed { rows, width: 1 };
        let ids = RowNumbers::From(first as u64);
        let draws = Draws { bounds: &slots, uniforms: Uniforms::Keyed(stream, &ids) };
        let mut out = vec![0; rows];
        let mut faults = Vec::new();
        categorical::sample(
            &Rows::all(&logits[first * classes..], &bounds),
            Scale::Logits,
            PerRow::Same(1.0),
            &draws,
            &mut out,
            &mut faults,
        );
        faults.into_iter().next().map_or(Ok(out), |(row, fault)| {
            let step = "step 1 (sample)".into();
            let column = "logits".into();
            let input = "the input".into();
            Err(Error::BadRow { step, column, input, row: (first + row) as u64, fault: fault.into() })
        })
    };
    if size_of_val(logits) < 2 * TASK_BYTES {
        return draw(0, rows);
    }
    let (firsts, each) = tasks(rows, size_of_val(logits));
    Ok(map_parallel(firsts, |first| draw(first, each.min(rows - first)))?
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat())
}
