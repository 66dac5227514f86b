//! Kafka topics as sources and sinks, through librdkafka.

mod messages;
mod sink;
mod source;

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::client::{Client, ClientContext};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use sortilege_engine::{Error, Result};

pub(crate) use self::sink::topic_sink;
pub(crate) use self::source::open_topic;
use crate::{Failure, Format};

/// How long a broker may take to answer when a run starts.
const PATIENCE: Duration = Duration::from_secs(10);

/// Keeps the reason for which the client could not connect, which a request that times out does not give.
#[derive(Default)]
struct Trouble(Mutex<Option<String>>);

impl Trouble {
    fn explain(&self, failure: Failure) -> Failure {
        match &*self.0.lock() {
            Some(reason) => format!("{failure}: {reason}").into(),
            None => failure,
        }
    }
}

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) => {}
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => {
                *self.0.lock() = Some(reason.into())
            }
            _ => _ = self.0.lock().get_or_insert_with(|| reason.into()),
        }
    }
}

impl ConsumerContext for Trouble {}

/// `kafka://HOST:PORT[,HOST:PORT]/TOPIC[?option&option]`
#[derive(Clone)]
struct Topic {
    url: String,
    brokers: String,
    name: String,
    options: Vec<String>,
    /// Whether a message is an Arrow IPC stream, and not a JSON object.
    arrow: bool,
}

impl Topic {
    fn parse(url: &str, format: Option<Format>, known_options: &[&str]) -> Result<Self> {
        let (place, options) = url
            .trim_start_matches("kafka://")
            .split_once('?')
            .unwrap_or((url.trim_start_matches("kafka://"), ""));
        let (brokers, name) = place
            .split_once('/')
            .filter(|(brokers, name)| {
                !brokers.is_empty()
                    && !name.is_empty()
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            })
            .ok_or_else(|| Error::invalid(url, "expected kafka://HOST:PORT/TOPIC"))?;
        let options: Vec<_> =
            options.split('&').filter(|option| !option.is_empty()).map(String::from).collect();
        if let Some(unknown) = options.iter().find(|option| !known_options.contains(&option.as_str())) {
            return Err(Error::pipeline(
                url,
                sortilege_operators::step::Unknown::new("option", unknown, known_options),
            ));
        }
        let arrow = match format {
            None | Some(Format::JsonLines) => false,
            Some(Format::Arrow | Format::ArrowStream) => true,
            Some(_) => return Err(Error::invalid(url, "the format of messages is jsonl or arrows")),
        };
        Ok(Self { url: url.into(), brokers: brokers.into(), name: name.into(), options, arrow })
    }

    /// The user's settings go over the `defaults`.
    fn config(&self, defaults: &[(&str, &str)], settings: &[(String, String)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "sortilege");
        config.extend(
            defaults.iter().map(|&(name, value)| (name.into(), value.into())).chain(settings.iter().cloned()),
        );
        config
    }

    /// The library's own message would show the value, which may be a password.
    fn refuse(&self, error: KafkaError) -> Error {
        match error {
            KafkaError::ClientConfig(_, problem, name, _) => {
                Error::invalid(&self.url, format!("setting `{name}`: {problem}"))
            }
            other => Error::invalid(&self.url, other),
        }
    }

    fn partitions<C: ClientContext>(
        &self,
        client: &Client<C>,
        patience: Duration,
    ) -> Result<Vec<i32>, Failure> {
        let metadata = client
            .fetch_metadata(Some(&self.name), patience)
            .map_err(|cause| format!("no broker answers ({cause})"))?;
        let topic = metadata.topics().first().ok_or("the broker does not know the topic")?;
        match topic.error() {
            Some(code) => Err(RDKafkaErrorCode::from(code).into()),
            None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        }
    }
}
