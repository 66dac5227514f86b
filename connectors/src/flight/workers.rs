//! The server's threads. Each has a runtime of its own, so that a request is read, worked on and
//! answered by one thread. Waking another would take longer than a small request does.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// Each takes three descriptors. Slow requests get further threads.
const MOST: usize = 64;

/// A runtime, and a count of its streams: each holds a clone.
type Worker = (Handle, Arc<()>);

#[derive(Clone)]
pub(super) struct Workers(Arc<[Worker]>);

impl Workers {
    /// They work until the runtimes are shut down.
    pub(super) fn start(count: usize) -> io::Result<(Self, Vec<Runtime>)> {
        // Only this kind of runtime can go on with its other tasks while one blocks.
        let start = |_| Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtimes = (0..count.min(MOST)).map(start).collect::<io::Result<Vec<_>>>()?;
        let workers = runtimes.iter().map(|runtime| (runtime.handle().clone(), Arc::default()));
        Ok((Self(workers.collect()), runtimes))
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// The first from `preferred` on that has the fewest streams.
    pub(super) fn least_busy(&self, preferred: usize) -> usize {
        let all = (0..self.0.len()).map(|step| (preferred + step) % self.0.len());
        all.min_by_key(|&worker| Arc::strong_count(&self.0[worker].1)).unwrap_or(0)
    }

    pub(super) fn spawn<T: Send + 'static>(
        &self,
        worker: usize,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0[worker].0.spawn(task)
    }

    /// Runs a stream with its connection's worker, unless another has fewer.
    pub(super) fn spawn_stream(&self, home: usize, stream: impl Future<Output = ()> + Send + 'static) {
        let worker = self.least_busy(home);
        let counted = self.0[worker].1.clone();
        self.spawn(worker, async move {
            stream.await;
            drop(counted);
        });
    }
}
