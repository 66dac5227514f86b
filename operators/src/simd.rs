//! The choice of instruction set, made once per process.

use std::sync::LazyLock;

use fearless_simd::Level;

/// `SORTILEGE_SIMD` names an instruction set that this processor or build lacks.
#[derive(Debug, Clone, thiserror::Error)]
#[error("SORTILEGE_SIMD is `{asked}`, but this machine offers only {}", available().join(", "))]
pub struct UnknownInstructionSet {
    asked: String,
}

static CHOSEN: LazyLock<Result<(&str, Level), UnknownInstructionSet>> = LazyLock::new(|| {
    let asked = std::env::var("SORTILEGE_SIMD").unwrap_or_default();
    levels()
        .into_iter()
        .rfind(|(name, _)| asked.is_empty() || asked.eq_ignore_ascii_case(name))
        .ok_or(UnknownInstructionSet { asked })
});

/// Narrowest first.
fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    [
        ("baseline", Some(Level::baseline())),
        #[cfg(target_arch = "x86_64")]
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", best.as_avx2().map(Level::Avx2)),
        #[cfg(target_arch = "x86_64")]
        ("avx512", best.as_avx512().map(Level::Avx512)),
        #[cfg(not(target_arch = "x86_64"))]
        ("native", Some(best)),
    ]
    .into_iter()
    .filter_map(|(name, level)| Some((name, level?)))
    .collect()
}

/// The values that `SORTILEGE_SIMD` may take on this machine.
pub fn available() -> Vec<&'static str> {
    levels().into_iter().map(|(name, _)| name).collect()
}

/// The name of the instruction set in use.
pub fn chosen() -> Result<&'static str, UnknownInstructionSet> {
    CHOSEN.clone().map(|(name, _)| name)
}

pub(crate) fn level() -> Level {
    CHOSEN.as_ref().map_or(Level::baseline(), |&(_, level)| level)
}

/// How far ahead a stream is asked for. A piece that is copied before it is worked on takes half of that.
const PREFETCHED_BYTES: usize = 8192;

/// Asks for the memory some way after `values`. The processor's own prefetcher stops at the end
/// of each page.
#[inline(always)]
pub(crate) fn prefetch_ahead<T>(values: &T) {
    let mut bytes = Lookahead { address: std::ptr::from_ref(values).cast(), value_bytes: 1 };
    bytes.advance::<u8>(size_of::<T>());
}

/// Asks for the memory that some values were read from, and for what follows it, as work on them goes on.
#[derive(Debug, Clone, Copy)]
pub struct Lookahead {
    address: *const u8,
    value_bytes: usize,
}

impl Lookahead {
    #[inline(always)]
    pub(crate) fn of<E>(stored: &[E]) -> Self {
        Self { address: stored.as_ptr().cast(), value_bytes: size_of::<E>() }
    }

    #[inline(always)]
    pub(crate) fn skip(self, values: usize) -> Self {
        Self { address: self.address.wrapping_add(values * self.value_bytes), ..self }
    }

    /// For `count` values, which are stored in no more bytes than a `T` has.
    #[inline(always)]
    pub(crate) fn advance<T>(&mut self, count: usize) {
        for first in (0..count).step_by(64 / size_of::<T>()) {
            prefetch(self.skip(first).address.wrapping_add(PREFETCHED_BYTES));
        }
        *self = self.skip(count);
    }
}

/// A table of this many bytes does not stay in the cache, so lookups should [`prefetch`] this far ahead.
pub(crate) const UNCACHED_BYTES: usize = 1 << 20;
pub(crate) const LOOKAHEAD: usize = 24;

/// Asks for the cache line at an address.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it cannot fault at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Asks for all of some values, which are about to be read out of order.
pub(crate) fn prefetch_all<T>(values: &[T]) {
    values.iter().step_by((64 / size_of::<T>()).max(1)).for_each(|value| prefetch(value));
}

/// Compiles an expression once per instruction set and runs the chosen one.
///
/// Whatever it calls must be `#[inline(always)]`, or is compiled for the baseline only.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::simd::level(), $simd => $body)
    };
}
pub(crate) use vectorized;
