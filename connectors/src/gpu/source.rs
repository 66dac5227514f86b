//! The kernels' source, with what it shares with the host put before it.

use std::fmt::Write;

use sortilege_operators::kernels::SHORT_ROW;
use sortilege_operators::offload::{EXP_CONSTANTS, EXP2_CONSTANTS, Element, Work};

/// The threads in a block.
pub(super) const BLOCK: usize = 256;

/// Declares the kernels' one parameter for both sides. Every field has 64 bits.
macro_rules! parameters {
    ($($(#[doc = $help:literal])* $field:ident: $type:literal,)*) => {
        /// A pointer is an address on the device, or 0 for what there is none of.
        #[derive(Default)]
        #[repr(C)]
        pub(super) struct Parameters {
            $($(#[doc = $help])* pub(super) $field: usize,)*
        }

        const TASK: &str = concat!("struct Task {\n", $($type, " ", stringify!($field), ";\n",)* "};\n");
    };
}

parameters! {
    work: "u64",
    normalize: "u64",
    single: "u64",
    element: "u64",
    rows: "u64",
    slots: "u64",
    /// The threads that work on a row: a power of two, up to [`BLOCK`].
    team: "u64",
    values: "const void*",
    /// Where rows start, unless all have `width` values.
    starts: "const u64*",
    width: "u64",
    /// The same for their draws.
    slot_starts: "const u64*",
    slot_width: "u64",
    /// For each row, or else the bits of one for all.
    temperatures: "const double*",
    temperature: "u64",
    /// For each row, or else they count up from the first.
    ids: "const u64*",
    first_id: "u64",
    /// For each slot, or else they come from Philox with this key.
    uniforms: "const double*",
    key: "u64",
    weights: "double*",
    /// Of each group of weights, and of all groups up to it.
    sums: "double*",
    ends: "double*",
    totals: "double*",
    bad: "unsigned char*",
    classes: "int*",
    floats: "void*",
}

/// The number of a kind of work in the source.
pub(super) fn number(work: Work) -> usize {
    match work {
        Work::Sample { .. } => 0,
        Work::Cdf { .. } => 1,
        Work::Multinomial => 2,
        Work::SharedCdf => 3,
    }
}

pub(super) fn text() -> String {
    let mut text = format!("typedef unsigned long long u64;\nconstexpr u64 BLOCK = {BLOCK};\n{TASK}");
    text += "enum { SAMPLE, CDF, MULTINOMIAL, SHARED_CDF };\n";
    for element in [Element::Float32, Element::Float64, Element::Float16, Element::Bfloat16] {
        let _ =
            writeln!(text, "constexpr u64 {} = {};", format!("{element:?}").to_uppercase(), element as usize);
    }
    for (name, values) in EXP_CONSTANTS {
        let values: Vec<_> = values.iter().map(|value| format!("{value:e}")).collect();
        let _ = writeln!(text, "__device__ const double {name}[] = {{{}}};", values.join(", "));
    }
    for (name, values) in EXP2_CONSTANTS {
        let values: Vec<_> = values.iter().map(|value| format!("{value:e}f")).collect();
        let _ = writeln!(text, "__device__ const float {name}[] = {{{}}};", values.join(", "));
    }
    let _ = writeln!(text, "constexpr u64 SHORT_ROW = {SHORT_ROW};");
    text + "#line 1\n" + include_str!("kernels.hip")
}
