//! One schema for several files, which different tools may have written.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Metadata, Schema, SchemaRef};
use sortilege_operators::columns::{batch_of, nested};
use sortilege_operators::step::TYPE_NOTE;

use crate::Failure;

pub(crate) fn distinct_names(schema: &Schema) -> Result<(), Failure> {
    let mut names = HashSet::new();
    let repeated = schema.fields().iter().find(|field| !names.insert(field.name()));
    repeated.map_or(Ok(()), |repeated| Err(format!("it has two columns named `{}`", repeated.name()).into()))
}

/// The file's columns, all nullable, and in forms that steps take.
pub(crate) fn first(schema: &Schema) -> Result<Schema, Failure> {
    distinct_names(schema)?;
    let usual = |own: &DataType| match own {
        DataType::Dictionary(_, values) if values.is_primitive() => values.as_ref().clone(),
        other => without_list_views(other),
    };
    let fields =
        schema.fields().iter().map(|field| retype(field, &usual).as_ref().clone().with_nullable(true));
    Ok(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
}

pub(crate) fn without_list_views(data_type: &DataType) -> DataType {
    match data_type {
        DataType::ListView(item) | DataType::LargeListView(item) => DataType::LargeList(item.clone()),
        other => other.clone(),
    }
}

/// The schema that holds the rows of the files so far and of one more, with the metadata they share.
pub(crate) fn merge(so_far: &Schema, next: &Schema) -> Result<Schema, Failure> {
    let next = first(next)?;
    if let Some(extra) = next.fields().iter().find(|field| so_far.index_of(field.name()).is_err()) {
        return Err(format!("it has a column `{}`, which the files before it lack", extra.name()).into());
    }
    let fields = so_far.fields().iter().map(|field| {
        let name = field.name();
        let other = next
            .field_with_name(name)
            .map_err(|_| format!("it lacks column `{name}`, which the files before it have"))?;
        let before = field.data_type();
        let now = other.data_type();
        let tensors = [field.as_ref(), other]
            .iter()
            .any(|field| nested::shape(field).len() > 1 && field.extension_type_name().is_some());
        // In text, uint64 means that some values are beyond int64.
        let long_ids = field.metadata().contains_key(TYPE_NOTE)
            && [[before, now], [now, before]].contains(&[&DataType::Int64, &DataType::UInt64]);
        let common = if long_ids { Some(DataType::Decimal128(38, 0)) } else { common_type(before, now) }
            .filter(|_| !tensors || nested::shape(field) == nested::shape(other));
        match common
            .ok_or_else(|| format!("column `{name}` has type {now}, but {before} in the files before it"))?
        {
            common if common == *before => Ok(field.as_ref().clone()),
            common if nested::item(&common).is_some() => Ok(Field::new(name, common, true)),
            common => Ok(field.as_ref().clone().with_data_type(common)),
        }
    });
    let shared = so_far.metadata().iter().filter(|&(key, value)| next.metadata().get(key) == Some(value));
    let shared: Metadata = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
    Ok(Schema::new_with_metadata(fields.collect::<Result<Vec<_>, Failure>>()?, shared))
}

fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{
        Dictionary, FixedSizeList, Float64, Int64, LargeList, LargeUtf8, Null, Timestamp, UInt8, UInt16,
    };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => common_type(values, other)?,
        // These may be the codes of small floats, which must not be taken for numbers.
        (UInt8 | UInt16, other) | (other, UInt8 | UInt16) if other.is_floating() => return None,
        (DataType::UInt64, other) | (other, DataType::UInt64) if other.is_unsigned_integer() => {
            DataType::UInt64
        }
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if let Some(exact) = common_decimal(a, b) => exact,
        _ if a.is_numeric() && b.is_numeric() => Float64,
        _ if a.is_string() && b.is_string() => LargeUtf8,
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone == other_zone => {
            Timestamp(*unit.max(other), zone.clone())
        }
        _ => {
            let item = common_type(nested::item(a)?.data_type(), nested::item(b)?.data_type())?;
            let item = Arc::new(Field::new_list_field(item, true));
            match (a, b) {
                (FixedSizeList(_, width), FixedSizeList(_, other)) if width == other => {
                    FixedSizeList(item, *width)
                }
                _ => LargeList(item),
            }
        }
    })
}

/// The decimal type that holds the values of two types of decimals or integers.
fn common_decimal(a: &DataType, b: &DataType) -> Option<DataType> {
    let digits = |data_type: &DataType| match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ => data_type.is_integer().then_some((20, 0)),
    };
    let (a_whole, a_scale) = digits(a)?;
    let (b_whole, b_scale) = digits(b)?;
    let scale = a_scale.max(b_scale).max(0);
    match a_whole.max(b_whole) + i16::from(scale) {
        ..=38 => Some(DataType::Decimal128(38, scale)),
        39..=76 => Some(DataType::Decimal256(76, scale)),
        _ => None,
    }
}

/// The batch with its columns cast to those of `wanted`. A value that does not fit is an error.
pub(crate) fn convert(batch: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch, Failure> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(wanted.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
    Ok(batch_of(wanted.clone(), columns.collect::<Result<_, _>>()?, batch.num_rows())?)
}

/// The field with each type inside its lists and structs replaced by what `change` makes of it.
pub(crate) fn retype(field: &FieldRef, change: &impl Fn(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(retype(item, change)),
        DataType::LargeList(item) => DataType::LargeList(retype(item, change)),
        DataType::FixedSizeList(item, width) => DataType::FixedSizeList(retype(item, change), *width),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| retype(field, change)).collect())
        }
        other => change(other),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The same for all of a schema's fields.
pub(crate) fn retype_all(schema: &Schema, change: impl Fn(&DataType) -> DataType) -> SchemaRef {
    let fields: Vec<_> = schema.fields().iter().map(|field| retype(field, &change)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// As [`retype_dictionaries`], but ordered dictionaries stay as they are.
pub(crate) fn retype_unordered(schema: &Schema, change: fn(&DataType) -> DataType) -> SchemaRef {
    let changed = retype_dictionaries(schema, change);
    let fields = schema
        .fields()
        .iter()
        .zip(changed.fields())
        .map(|(own, changed)| if super::is_ordered(own) { own } else { changed });
    Arc::new(Schema::new_with_metadata(fields.cloned().collect::<Vec<_>>(), schema.metadata().clone()))
}

/// The schema with each dictionary type replaced by what `change` makes of its values' type.
pub(crate) fn retype_dictionaries(schema: &Schema, change: fn(&DataType) -> DataType) -> SchemaRef {
    retype_all(
        schema,
        |own| if let DataType::Dictionary(_, values) = own { change(values) } else { own.clone() },
    )
}
