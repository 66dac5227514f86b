//! A step's message to another worker, which the engine carries without knowing its type.

use std::any::Any;
use std::sync::Arc;

use arrow::error::ArrowError;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_bytes::ByteBuf;

use super::{StepError, saved};

/// A value that is encoded only if it leaves the process. It can be opened once.
#[derive(Clone)]
pub struct Parcel(Arc<Mutex<Contents>>);

enum Contents {
    Value(Box<dyn Portable>),
    Encoded(ByteBuf),
}

trait Portable: Any + Send {
    fn encode(&self) -> Result<Vec<u8>, StepError>;
}

impl<T: Serialize + Any + Send> Portable for T {
    fn encode(&self) -> Result<Vec<u8>, StepError> {
        saved::encode(self)
    }
}

impl Parcel {
    /// Wraps a value.
    pub fn new(value: impl Serialize + Any + Send) -> Self {
        Self(Arc::new(Contents::Value(Box::new(value)).into()))
    }

    /// The value, which must be of the type that was wrapped.
    pub fn open<T: DeserializeOwned + Any>(self) -> Result<T, StepError> {
        match std::mem::replace(&mut *self.0.lock(), Contents::Encoded(ByteBuf::new())) {
            Contents::Encoded(bytes) => saved::decode(&bytes),
            Contents::Value(value) => match (value as Box<dyn Any>).downcast() {
                Ok(value) => Ok(*value),
                Err(_) => {
                    Err(ArrowError::SchemaError("a worker sent a message of another kind".into()).into())
                }
            },
        }
    }
}

impl Serialize for Parcel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &*self.0.lock() {
            Contents::Value(value) => {
                serializer.serialize_bytes(&value.encode().map_err(ser::Error::custom)?)
            }
            Contents::Encoded(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Parcel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ByteBuf::deserialize(deserializer).map(|bytes| Self(Arc::new(Contents::Encoded(bytes).into())))
    }
}
