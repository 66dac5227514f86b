//! The header of a .safetensors file.

use arrow::datatypes::DataType;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use sortilege_operators::columns::Encoding;

use super::tensor::{Layout, Tensor};
use crate::Failure;
use crate::codec::InputFile;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

/// The tensors, in the order of their names.
pub(super) fn read(file: &InputFile) -> Result<Vec<Tensor>, Failure> {
    let opened = file.open()?;
    let length = u64::from_le_bytes(opened.copy(0, 8)?.as_slice().try_into()?);
    if length > MOST_HEADER_BYTES {
        return Err("it does not begin as a safetensors file does".into());
    }
    let metadata: Metadata = serde_json::from_slice(&opened.copy(8, length)?)?;
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let each = |(name, info): (String, _)| {
        tensor(&name, file, info, 8 + length).map_err(|cause| format!("tensor `{name}`: {cause}").into())
    };
    tensors.into_iter().map(each).collect()
}

fn tensor(name: &str, file: &InputFile, info: &TensorInfo, data_start: u64) -> Result<Tensor, Failure> {
    let (stored, encoding) = match info.dtype {
        Dtype::BF16 => (DataType::UInt16, Some("bfloat16")),
        Dtype::F8_E4M3 => (DataType::UInt8, Some("float8_e4m3fn")),
        Dtype::F8_E5M2 => (DataType::UInt8, Some("float8_e5m2")),
        Dtype::F16 => (DataType::Float16, None),
        Dtype::F32 => (DataType::Float32, None),
        Dtype::F64 => (DataType::Float64, None),
        Dtype::I8 => (DataType::Int8, None),
        Dtype::I16 => (DataType::Int16, None),
        Dtype::I32 => (DataType::Int32, None),
        Dtype::I64 => (DataType::Int64, None),
        Dtype::U8 | Dtype::BOOL => (DataType::UInt8, None),
        Dtype::U16 => (DataType::UInt16, None),
        Dtype::U32 => (DataType::UInt32, None),
        Dtype::U64 => (DataType::UInt64, None),
        other => return Err(format!("dtype {other} is not supported").into()),
    };
    let layout = Layout {
        stored,
        is_boolean: info.dtype == Dtype::BOOL,
        encoding: Encoding::parse(&encoding.map(String::from))?,
        swapped: false,
        column_major: false,
        start: data_start.saturating_add(info.data_offsets.0 as u64),
    };
    Tensor::new(name, file.clone(), &info.shape.iter().map(|&size| size as u64).collect::<Vec<_>>(), layout)
}
