//! Flight's calls. Only DoExchange and DoPut are offered.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::block_in_place;
use tonic::{Request, Response, Status, Streaming};

use super::access::Access;
use super::exchange::Exchange;
use super::put::Put;
use super::requests::Requests;
use super::workers::Workers;
use super::{LiveTable, Phase, Pipelines};
use crate::ServerMeters;

#[derive(Clone)]
pub(super) struct Service {
    pub(super) pipelines: Arc<dyn Pipelines>,
    pub(super) tables: Arc<[LiveTable]>,
    pub(super) meters: ServerMeters,
    pub(super) max_message: usize,
    pub(super) max_streams: usize,
    pub(super) places: Arc<Semaphore>,
    pub(super) phase: watch::Receiver<Phase>,
    pub(super) workers: Workers,
    /// The worker whose connections it serves.
    pub(super) home: usize,
}

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

fn not_offered<T>() -> Answer<T> {
    Err(Status::unimplemented("this server offers only DoExchange, and DoPut for live tables"))
}

pub(super) fn note_failure(meters: &ServerMeters, status: &Status) {
    meters.note_error(format!("{:?}", status.code()));
}

/// A message is read only when the last answer has been taken, so a client that does not read holds
/// up nothing but itself.
async fn answer_all<T, Answers: IntoIterator<Item = T>>(
    mut requests: Requests,
    mut answer: impl FnMut(FlightData) -> Result<Answers, Status>,
    answers: &mpsc::Sender<Result<T, Status>>,
) -> Result<(), Status> {
    while answers.reserve().await.is_ok()
        && let Some(message) = requests.next().await?
    {
        for answer in answer(message)? {
            // If the client has gone, the next turn ends the stream.
            let _ = answers.send(Ok(answer)).await;
        }
    }
    Ok(())
}

/// One of the places for streams. It is held for as long as there is work or an answer.
struct Place {
    _permit: OwnedSemaphorePermit,
    meters: ServerMeters,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.meters.open_streams.dec();
    }
}

impl Service {
    /// Starts a stream whose messages go to `answer`, if `allowed` and there is room.
    fn stream<T: Send + 'static, Answers: IntoIterator<Item = T, IntoIter: Send> + Send + 'static>(
        &self,
        allowed: Result<(), Status>,
        request: Request<Streaming<FlightData>>,
        answer: impl FnMut(FlightData) -> Result<Answers, Status> + Send + 'static,
    ) -> Answer<Many<T>> {
        let full = |_| {
            Status::resource_exhausted(format!(
                "the server takes at most {} streams at a time",
                self.max_streams
            ))
        };
        let permit = allowed.and_then(|()| self.places.clone().try_acquire_owned().map_err(full));
        let _permit = permit.inspect_err(|status| note_failure(&self.meters, status))?;
        self.meters.open_streams.inc();
        let place = Arc::new(Place { _permit, meters: self.meters.clone() });
        let client = request.remote_addr();
        tracing::debug!(?client, "a stream has begun");
        let requests = Requests::new(request.into_inner(), self.phase.clone());
        let (answers, mut taken) = mpsc::channel(1);
        let working = place.clone();
        self.workers.spawn_stream(self.home, async move {
            let ended = tokio::select! {
                biased;
                ended = answer_all(requests, answer, &answers) => ended,
                () = answers.closed() => Ok(()),
            };
            if let Err(status) = ended {
                tracing::info!(?client, cause = status.message(), "a stream has failed");
                note_failure(&working.meters, &status);
                let _ = answers.send(Err(status)).await;
            }
        });
        let answers = stream::poll_fn(move |context| (&place, taken.poll_recv(context)).1);
        Ok(Response::new(answers.boxed()))
    }
}

#[tonic::async_trait]
impl FlightService for Service {
    type DoExchangeStream = Many<FlightData>;
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Answer<Many<FlightData>> {
        let mut exchange = Exchange::new(self.pipelines.clone(), self.max_message, self.meters.clone());
        self.stream(Access::to_read(&request), request, move |message| exchange.answer(message))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Many<PutResult>> {
        if self.tables.is_empty() {
            return not_offered();
        }
        let mut put = Put::new(self.tables.clone(), self.max_message, self.meters.clone());
        self.stream(Access::to_write(&request), request, move |message| block_in_place(|| put.take(message)))
    }

    /// There are none, which is how clients ask whether a server is up.
    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Many<FlightInfo>> {
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Many<ActionType>> {
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Many<HandshakeResponse>> {
        not_offered()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        not_offered()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        not_offered()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        not_offered()
    }

    async fn do_get(&self, _: Request<Ticket>) -> Answer<Many<FlightData>> {
        not_offered()
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Many<arrow_flight::Result>> {
        not_offered()
    }
}
