//! Lengths of time in flags.

use std::time::Duration;

use sortilege::columns::parse_duration;
use sortilege::step::Problem;

/// Such as `500ms` or `2min`, or a number of seconds.
pub(super) fn duration(text: &str) -> Result<Duration, Problem> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| parse_duration(text), Ok)
}
