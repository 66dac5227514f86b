//! What timely exchanges. Threads share it, and processes get it as bytes.

use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// A message for a worker. It is encoded once, though timely serializes it twice to learn its length.
#[derive(Clone)]
pub(super) struct Wire<T> {
    pub(super) to: usize,
    pub(super) message: T,
    encoded: OnceLock<Result<Vec<u8>, postcard::Error>>,
}

impl<T> Wire<T> {
    pub(super) fn new(to: usize, message: T) -> Self {
        Self { to, message, encoded: OnceLock::new() }
    }

    /// For timely's `Exchange`.
    pub(super) fn route(&self) -> u64 {
        self.to as u64
    }
}

impl<T: Serialize> Serialize for Wire<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encoded = self.encoded.get_or_init(|| postcard::to_stdvec(&(self.to, &self.message)));
        serializer.serialize_bytes(encoded.as_ref().map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Wire<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (to, message) =
            postcard::from_bytes(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(Self::new(to, message))
    }
}

/// As bytes, an error is its message.
pub(super) mod error {
    use super::*;
    use crate::Error;

    pub(crate) fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(error)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        String::deserialize(deserializer).map(Error::Relayed)
    }
}
