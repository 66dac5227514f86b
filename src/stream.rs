//! A run whose rows the caller pulls.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use crossbeam_channel::{Receiver, Select, Sender};
use sortilege_engine::Run;
use sortilege_engine::{Sink, Write, Writer};
use sortilege_operators::columns::memory::copy_batch;

use crate::columns::memory::batch_bytes;
use crate::pipeline::{Destination, SinkEntry};
use crate::{Checked, Control, Error, Pipeline, Result, RunOptions, Summary};

/// `None` says that the run has finished.
type Message = Result<Option<RecordBatch>>;

/// Small batches queue up, so that workers need not wait for the reader to get a core.
const QUEUED: usize = 32;
/// A larger batch also needs a place, which it holds until it is taken.
const LARGE_BYTES: usize = 1 << 18;
/// For each worker. Full batches in all of them take a quarter of the memory budget.
const PLACES: usize = 4;

fn is_large(batch: &RecordBatch) -> bool {
    batch_bytes(batch) > LARGE_BYTES
}

impl Pipeline {
    /// The rows that the last sink would get, as they are made. No sink is written.
    ///
    /// The run starts when the first batch is asked for, goes no further ahead than the memory
    /// budget allows, and is cancelled when the stream is dropped.
    ///
    /// ```
    /// use sortilege::{Pipeline, RunOptions, steps::Uniform};
    ///
    /// let endless = Pipeline::new().rows(u64::MAX).step(Uniform::new());
    /// let first = endless.stream(RunOptions { batch_rows: 10, ..RunOptions::default() })?.next();
    /// assert_eq!(first.unwrap()?.num_rows(), 10);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stream(&self, options: RunOptions) -> Result<BatchStream> {
        let (sender, receiver) = crossbeam_channel::bounded(QUEUED);
        let mut pipeline = self.clone();
        let output = pipeline.sinks.pop().unwrap_or_default().output;
        let (places, taken_places) = crossbeam_channel::bounded(options.workers.min(QUEUED) * PLACES);
        let destination = Some(Destination::Sink(Arc::new(Handover {
            batches: sender.clone(),
            places,
            copies: self.reads_files(),
        })));
        pipeline.sinks = vec![SinkEntry { destination, output, ..SinkEntry::default() }];
        let checked = pipeline.check_on(options.workers)?;
        let schema = checked.last_schema();
        Ok(BatchStream {
            schema,
            control: Control::default(),
            unstarted: Some((checked, options, sender)),
            receiver: Some(receiver),
            taken_places,
            summary: Arc::default(),
        })
    }
}

#[derive(Clone)]
struct Handover {
    batches: Sender<Message>,
    places: Sender<()>,
    /// Whether batches may be parts of a mapped file, which can change while the caller holds them.
    copies: bool,
}

impl Sink for Handover {
    fn open(&self, _: &SchemaRef) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Writer for Handover {
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write> {
        let piece = match self.copies {
            true => piece
                .iter()
                .map(copy_batch)
                .collect::<Result<_, _>>()
                .map_err(|cause| Error::write("the result", cause))?,
            false => piece,
        };
        let hand_over = move |batch: RecordBatch| {
            let placed = !is_large(&batch) || self.places.send(()).is_ok();
            (placed && self.batches.send(Ok(Some(batch))).is_ok()).then_some(()).ok_or(Error::Interrupted)
        };
        Ok(Box::new(move || piece.into_iter().try_for_each(hand_over)))
    }
}

/// The batches of a run, in order. See [`Pipeline::stream`].
pub struct BatchStream {
    schema: SchemaRef,
    /// That of its own run, once that has started.
    control: Control,
    unstarted: Option<(Checked, RunOptions, Sender<Message>)>,
    /// `None` after the end or an error.
    receiver: Option<Receiver<Message>>,
    taken_places: Receiver<()>,
    summary: Arc<OnceLock<Summary>>,
}

impl BatchStream {
    /// Waits for at most `time`, and says whether [`next_batch`](Self::next_batch) would return at once.
    pub fn wait(&mut self, time: Duration) -> Result<bool> {
        if let Some((checked, options, sender)) = self.unstarted.take() {
            let run = checked.start(&options).inspect(|run| self.control = run.control());
            let summary = self.summary.clone();
            let finish = move |own| summary.set(own).ok().and(None);
            let started = std::thread::Builder::new()
                .spawn(move || sender.send(run.and_then(Run::complete).map(finish)).is_ok());
            started.map_err(|cause| Error::Worker(cause.to_string()))?;
        }
        Ok(self.receiver.as_ref().is_none_or(|receiver| {
            let mut select = Select::new();
            select.recv(receiver);
            select.ready_timeout(time).is_ok()
        }))
    }

    /// The bad rows so far under `on_error = "null"`, those that a step has left out included.
    pub fn bad_rows(&self) -> u64 {
        self.control.bad_rows()
    }

    /// What the run did, once all batches have been taken.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.get().filter(|_| self.receiver.is_none())
    }

    /// The next batch, or `None` at the end.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.wait(Duration::ZERO)?;
        let Some(receiver) = self.receiver.take() else { return Ok(None) };
        let batch = receiver.recv().map_err(|_| Error::Worker("the run ended without a result".into()))??;
        if batch.as_ref().is_some_and(is_large) {
            let _ = self.taken_places.try_recv();
        }
        self.receiver = batch.is_some().then_some(receiver);
        Ok(batch)
    }
}

impl Iterator for BatchStream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(|error| ArrowError::ExternalError(error.into())).transpose()
    }
}

impl RecordBatchReader for BatchStream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Drop for BatchStream {
    fn drop(&mut self) {
        if self.receiver.is_some() {
            self.control.cancel();
        }
    }
}
