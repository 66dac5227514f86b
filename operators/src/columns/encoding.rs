//! Float formats that Arrow has no type for, stored as unsigned integers.

use std::sync::LazyLock;

use arrow::datatypes::DataType;

use crate::step::{Binder, SettingError};

/// How stored integers stand for floats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    /// The upper half of a float32, in a uint16.
    Bfloat16,
    /// An 8-bit float in a uint8, with the value of each code.
    Float8(&'static [f32; 256]),
}

static E4M3FNUZ: LazyLock<[f32; 256]> =
    LazyLock::new(|| float8(3, 8, |code| (code == 0x80).then_some(f32::NAN)));
static E4M3FN: LazyLock<[f32; 256]> =
    LazyLock::new(|| float8(3, 7, |code| (code & 0x7F == 0x7F).then_some(f32::NAN)));
static E5M2FNUZ: LazyLock<[f32; 256]> =
    LazyLock::new(|| float8(2, 16, |code| (code == 0x80).then_some(f32::NAN)));
static E5M2: LazyLock<[f32; 256]> =
    LazyLock::new(|| std::array::from_fn(|code| half::f16::from_bits((code as u16) << 8).to_f32()));

fn float8(fraction_bits: usize, bias: i32, special: fn(usize) -> Option<f32>) -> [f32; 256] {
    std::array::from_fn(|code| {
        let exponent = ((code & 0x7F) >> fraction_bits) as i32;
        let significand = code % (1 << fraction_bits) + (usize::from(exponent > 0) << fraction_bits);
        let size = libm::ldexpf(significand as f32, exponent.max(1) - bias - fraction_bits as i32);
        special(code).unwrap_or(if code < 0x80 { size } else { -size })
    })
}

impl Encoding {
    /// Reads the `encoding` setting.
    pub fn parse(name: &Option<String>) -> Result<Option<Self>, SettingError> {
        if name.is_none() {
            return Ok(None);
        }
        let options = [
            ("bfloat16", Self::Bfloat16),
            ("float8_e4m3fnuz", Self::Float8(&E4M3FNUZ)),
            ("float8_e4m3fn", Self::Float8(&E4M3FN)),
            ("float8_e5m2", Self::Float8(&E5M2)),
            ("float8_e5m2fnuz", Self::Float8(&E5M2FNUZ)),
        ];
        Binder::choice("encoding", name, &options).map(Some)
    }

    /// The type that holds the codes.
    pub fn storage(self) -> DataType {
        match self {
            Self::Bfloat16 => DataType::UInt16,
            Self::Float8(_) => DataType::UInt8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float8_tables_have_the_published_extremes() {
        assert_eq!([E4M3FN[0x01], E4M3FN[0x38], E4M3FN[0xFE]], [1.0 / 512.0, 1.0, -448.0]);
        assert_eq!([E4M3FNUZ[0x01], E4M3FNUZ[0x40], E4M3FNUZ[0x7F]], [1.0 / 1024.0, 1.0, 240.0]);
        assert_eq!([E5M2[0x01], E5M2[0x7B], E5M2[0xFC]], [1.0 / 65536.0, 57344.0, f32::NEG_INFINITY]);
        assert!([E4M3FN[0x7F], E4M3FN[0xFF], E4M3FNUZ[0x80], E5M2[0x7D]].iter().all(|x| x.is_nan()));
    }
}
