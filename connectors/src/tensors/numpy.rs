//! The headers of NumPy's .npy files, and the .npz archives that hold several.

use std::io::{BufReader, Seek};

use arrow::datatypes::DataType;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::tensor::{Layout, Tensor};
use crate::Failure;
use crate::codec::InputFile;

/// Arrow's types for NumPy's kinds of number.
pub(super) const TYPES: [(DataType, TypeChar); 11] = [
    (DataType::Float16, TypeChar::Float),
    (DataType::Float32, TypeChar::Float),
    (DataType::Float64, TypeChar::Float),
    (DataType::Int8, TypeChar::Int),
    (DataType::Int16, TypeChar::Int),
    (DataType::Int32, TypeChar::Int),
    (DataType::Int64, TypeChar::Int),
    (DataType::UInt8, TypeChar::Uint),
    (DataType::UInt16, TypeChar::Uint),
    (DataType::UInt32, TypeChar::Uint),
    (DataType::UInt64, TypeChar::Uint),
];

/// The array whose header begins at `start`.
pub(super) fn read(name: &str, file: InputFile, start: u64) -> Result<Tensor, Failure> {
    let mut reader = BufReader::new(file.open()?.reader(start));
    let header = NpyHeader::from_reader(&mut reader)?;
    let DType::Plain(dtype) = header.dtype() else {
        return Err("structured arrays are not supported; save a plain array of numbers".into());
    };
    let is_boolean = dtype.type_char() == TypeChar::Bool;
    let wanted = if is_boolean { TypeChar::Uint } else { dtype.type_char() };
    let (stored, _) = (TYPES.into_iter())
        .find(|(stored, kind)| {
            *kind == wanted && stored.primitive_width() == Some(dtype.size_field() as usize)
        })
        .ok_or_else(|| format!("dtype {dtype} is not supported; save floats, integers or booleans"))?;
    let layout = Layout {
        stored,
        is_boolean,
        encoding: None,
        swapped: dtype.endianness() == Endianness::Big,
        column_major: header.order() == Order::Fortran,
        start: reader.stream_position()?,
    };
    Tensor::new(name, file, header.shape(), layout)
}

/// An array that is compressed is unpacked to a temporary file. The others are read in place.
pub(super) fn read_archive(file: &InputFile) -> Result<Vec<Tensor>, Failure> {
    let mut archive = ZipArchive::new(BufReader::new(file.open()?.reader(0)))?;
    let count = archive.len();
    let member = |at| {
        let member = archive.by_index(at)?;
        let name = member.name()?.trim_end_matches(".npy").to_owned();
        let tensor = match member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) {
            Some(start) => read(&name, file.clone(), start),
            None => InputFile::spool(file.name.clone(), member).and_then(|unpacked| read(&name, unpacked, 0)),
        };
        tensor.map_err(|cause| format!("array `{name}`: {cause}").into())
    };
    (0..count).map(member).collect()
}
