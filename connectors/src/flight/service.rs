//! Flight's calls. Only DoExchange is offered.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tonic::{Request, Response, Status, Streaming};

use super::exchange::Exchange;
use super::requests::Requests;
use super::workers::Workers;
use super::{Phase, Prepare};

#[derive(Clone)]
pub(super) struct Service {
    pub(super) prepare: Prepare,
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
    Err(Status::unimplemented("this server offers only DoExchange"))
}

/// A request is read only when the last answer has been taken, so a client that does not read holds
/// up nothing but itself.
async fn answer_all(
    mut requests: Requests,
    mut exchange: Exchange,
    answers: &mpsc::Sender<Result<FlightData, Status>>,
) -> Result<(), Status> {
    while answers.reserve().await.is_ok()
        && let Some(message) = requests.next().await?
    {
        for answer in exchange.answer(message)? {
            // If the client has gone, the next turn ends the stream.
            let _ = answers.send(Ok(answer)).await;
        }
    }
    Ok(())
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
        let full = |_| {
            Status::resource_exhausted(format!(
                "the server takes at most {} streams at a time",
                self.max_streams
            ))
        };
        let (place, client) = (self.places.clone().try_acquire_owned().map_err(full)?, request.remote_addr());
        tracing::debug!(?client, "a stream has begun");
        let requests = Requests::new(request.into_inner(), self.phase.clone());
        let exchange = Exchange::new(self.prepare.clone(), self.max_message);
        let (answers, mut taken) = mpsc::channel(1);
        // The place is held for as long as there is work or an answer.
        let place = Arc::new(place);
        let working = place.clone();
        self.workers.spawn_stream(self.home, async move {
            let _place = working;
            let ended = tokio::select! {
                biased;
                ended = answer_all(requests, exchange, &answers) => ended,
                () = answers.closed() => Ok(()),
            };
            if let Err(status) = ended {
                tracing::info!(?client, cause = status.message(), "a stream has failed");
                let _ = answers.send(Err(status)).await;
            }
        });
        let answers = stream::poll_fn(move |context| (&place, taken.poll_recv(context)).1);
        Ok(Response::new(answers.boxed()))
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

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Answer<Many<PutResult>> {
        not_offered()
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Many<arrow_flight::Result>> {
        not_offered()
    }
}
