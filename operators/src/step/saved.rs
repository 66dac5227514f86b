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
