//! Waits for a stream's next message.

use std::time::{Duration, Instant};

use arrow_flight::FlightData;
use tokio::sync::watch;
use tonic::{Status, Streaming};

use super::{Phase, reached};

/// While the server drains, a stream that sends nothing for this long is ended.
const IDLE: Duration = Duration::from_secs(1);
/// A client that came back this soon is likely to again, so the thread polls for as long before it
/// sleeps. Waking it would add a quarter to a small request's round trip.
const BRISK: Duration = Duration::from_micros(300);

pub(super) struct Requests {
    messages: Streaming<FlightData>,
    phase: watch::Receiver<Phase>,
    last_wait: Duration,
}

impl Requests {
    pub(super) fn new(messages: Streaming<FlightData>, phase: watch::Receiver<Phase>) -> Self {
        Self { messages, phase, last_wait: Duration::MAX }
    }

    /// The next message, unless the server stops first.
    pub(super) async fn next(&mut self) -> Result<Option<FlightData>, Status> {
        let stopping = || Status::unavailable("the server is stopping; send what is unanswered to another");
        if *self.phase.borrow() == Phase::Closing {
            return Err(stopping());
        }
        let start = Instant::now();
        let idle = async {
            while self.last_wait < BRISK && start.elapsed() < BRISK {
                // First for the answer to go out, and then as the client may want this very core.
                tokio::task::yield_now().await;
                std::thread::yield_now();
            }
            reached(self.phase.clone(), Phase::Draining).await;
            let _ = tokio::time::timeout(IDLE, reached(self.phase.clone(), Phase::Closing)).await;
        };
        let message = tokio::select! {
            biased;
            message = self.messages.message() => message,
            () = idle => Err(stopping()),
        };
        self.last_wait = start.elapsed();
        message
    }
}
