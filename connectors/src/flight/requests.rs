//! Waits for a stream's next message.

use std::time::Duration;

use arrow_flight::FlightData;
use tokio::sync::watch;
use tonic::{Status, Streaming};

use super::{Phase, reached};

/// While the server drains, a stream that sends nothing for this long is ended.
const IDLE: Duration = Duration::from_secs(1);

pub(super) struct Requests {
    messages: Streaming<FlightData>,
    phase: watch::Receiver<Phase>,
}

impl Requests {
    pub(super) fn new(messages: Streaming<FlightData>, phase: watch::Receiver<Phase>) -> Self {
        Self { messages, phase }
    }

    /// The next message, unless the server stops first.
    pub(super) async fn next(&mut self) -> Result<Option<FlightData>, Status> {
        let stopping = || Status::unavailable("the server is stopping; send what is unanswered to another");
        if *self.phase.borrow() == Phase::Closing {
            return Err(stopping());
        }

        let idle = async {
            reached(self.phase.clone(), Phase::Draining).await;
            let _ = tokio::time::timeout(IDLE, reached(self.phase.clone(), Phase::Closing)).await;
        };
        tokio::select! {
            biased;
            message = self.messages.message() => message,
            () = idle => Err(stopping()),
        }
    }
}
