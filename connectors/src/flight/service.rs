//! Flight's calls. Only DoExchange is offered.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, watch};
use tonic::{Request, Response, Status, Streaming};

use super::exchange::Exchange;
use super::{Phase, Prepare, reached};

/// While the server drains, a stream that sends nothing for this long is ended.
const IDLE: Duration = Duration::from_secs(1);

pub(super) struct Service {
    pub(super) prepare: Prepare,
    pub(super) max_message: usize,
    pub(super) max_streams: usize,
    pub(super) places: Arc<Semaphore>,
    pub(super) phase: watch::Receiver<Phase>,
}

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

fn not_offered<T>() -> Answer<T> {
    Err(Status::unimplemented("this server offers only DoExchange"))
}

/// The next message, unless the server stops first.
async fn next(
    requests: &mut Streaming<FlightData>,
    phase: &watch::Receiver<Phase>,
) -> Result<Option<FlightData>, Status> {
    let stopping = || Status::unavailable("the server is stopping; send what is unanswered to another");
    if *phase.borrow() == Phase::Closing {
        return Err(stopping());
    }
    let idle = async {
        reached(phase.clone(), Phase::Draining).await;
        let _ = tokio::time::timeout(IDLE, reached(phase.clone(), Phase::Closing)).await;
    };
    tokio::select! {
        biased;
        message = requests.message() => message,
        () = idle => Err(stopping()),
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

    /// A request is read only when the last answer has been taken, so a client that does not read
    /// holds up nothing but itself.
    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Answer<Many<FlightData>> {
        let full = |_| {
            Status::resource_exhausted(format!(
                "the server takes at most {} streams at a time",
                self.max_streams
            ))
        };
        let (place, client) = (self.places.clone().try_acquire_owned().map_err(full)?, request.remote_addr());
        tracing::debug!(?client, "a stream has begun");
        let state = (
            request.into_inner(),
            Exchange::new(self.prepare.clone(), self.max_message),
            self.phase.clone(),
            place,
        );
        let answers = stream::try_unfold(state, |mut state| async move {
            let Some(message) = next(&mut state.0, &state.2).await? else { return Ok::<_, Status>(None) };
            Ok(Some((stream::iter(state.1.answer(message)?).map(Ok), state)))
        });
        let answers = answers.try_flatten().inspect_err(move |status: &Status| {
            tracing::info!(?client, cause = status.message(), "a stream has failed")
        });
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
