//! Where rows go.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use sortilege_operators::step::BatchSize;

use crate::{Error, Result};

/// An output that is not yet open.
pub trait Sink: Send + Sync {
    /// Starts to write rows of this schema.
    fn open(&self, schema: &SchemaRef) -> Result<Arc<dyn Writer>>;

    /// What a run calls. A sink that can resume, or take rows in several processes, overrides it.
    fn open_staged(&self, schema: &SchemaRef, staging: &Staging) -> Result<Arc<dyn Writer>> {
        staging.refuse_parts("sink")?;
        self.open(schema)
    }
}

/// A durable file of consecutive rows, under the name that it has until it is published.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Unique among all processes and attempts.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// The XXH3-64 hash of its content, if a checkpoint may have to vouch for that.
    pub checksum: Option<u64>,
}

/// The parts of one output, in row order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Written {
    /// How many a stream has already made visible.
    pub published: u64,
    /// Those after them.
    pub staged: Vec<Part>,
}

/// How a process takes part in writing an output.
#[derive(Debug, Clone, Default)]
pub struct Staging {
    /// Names the job's place for parts, in every process and after every resume.
    pub id: String,
    /// What a checkpoint says was written, if the run resumes one that had begun.
    pub resumed: Option<Written>,
    /// Whether the run has a checkpoint.
    pub checkpointed: bool,
    /// Whether it has several processes.
    pub clustered: bool,
    /// Whether another process has opened the output, and will publish it.
    pub follows: bool,
}

impl Staging {
    /// Refuses a run that needs parts, on behalf of an output that has none.
    pub fn refuse_parts(&self, output: &str) -> Result<()> {
        let run = match (self.checkpointed, self.clustered) {
            (false, false) => return Ok(()),
            (_, true) => "in several processes",
            (true, false) => "with a checkpoint",
        };
        Err(Error::invalid(
            output,
            format!("a run {run} writes parts; name a directory, with a / at the end"),
        ))
    }
}

/// Appends an encoded piece to its output.
pub type Write = Box<dyn FnOnce() -> Result<()> + Send>;

/// An open output. Pieces are encoded on all workers at once, and written one at a time in order.
pub trait Writer: Send + Sync {
    /// The size to gather batches up to before encoding them. With none, each batch is a piece.
    fn piece_size(&self) -> Option<BatchSize> {
        None
    }

    /// Does the work that needs no order, and returns the rest.
    fn encode(self: Arc<Self>, piece: Vec<RecordBatch>) -> Result<Write>;

    /// Completes the output and makes it durable, after the last piece.
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the output visible, once every sink has finished.
    fn commit(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the pieces so far durable, and returns the parts that are new. The next piece, which
    /// need not follow on from the last, starts another.
    fn cut(&self) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }

    /// For a writer whose `finish` and `cut` only begin to make pieces durable: waits until they are.
    /// It is called before each checkpoint and before the commit, perhaps while later pieces are written.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the parts of all processes visible: when the run has `finished`, and now and then while
    /// a stream runs, when it may decline. After a crash it is called again with the same parts.
    fn publish(&self, _written: &Written, finished: bool) -> Result<bool> {
        if finished { self.commit().map(|()| true) } else { Ok(false) }
    }

    /// Removes what a failed run wrote. It must not wait for a write that is under way.
    fn discard(&self) {}
}
