//! The state of steps, as a checkpoint holds it.
//!
//! What is saved is part of the checkpoint format. Changing it needs a new version of that.

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::error::ArrowError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StepError;

/// The state of a scan, by key, so that any number of workers can share it out.
#[derive(Debug, Clone)]
pub struct SavedScan {
    /// One column for each of `by`.
    pub keys: Vec<ArrayRef>,
    /// Each key's state. With no `by` there is at most one.
    pub states: LargeBinaryArray,
}

/// A state as bytes.
pub fn encode(state: &impl Serialize) -> Result<Vec<u8>, StepError> {
    postcard::to_stdvec(state).map_err(|cause| unusable(&cause.to_string()))
}

/// The reverse of [`encode`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StepError> {
    decode_borrowed(bytes)
}

/// As [`decode`], for a type that refers to the bytes.
pub(crate) fn decode_borrowed<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StepError> {
    postcard::from_bytes(bytes).map_err(|cause| unusable(&cause.to_string()))
}

pub(crate) fn unusable(why: &str) -> StepError {
    ArrowError::ExternalError(format!("its state does not fit a checkpoint: {why}").into()).into()
}

/// Numbers that use all their bits are stored as they lie in memory.
pub(crate) mod as_bytes {
    use bytemuck::Pod;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<T: Pod, S: Serializer>(numbers: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(numbers))
    }

    pub(crate) fn deserialize<'de, T: Pod, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<T>, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }
}
