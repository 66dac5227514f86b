//! Text inside a loop. It has few values and is read in every pass, so it is kept as a dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Int32Type};

use super::operands::{map_pairs, pack, select};
use super::{Compiled, Evaluated, Expression, Scope};
use crate::columns::KeptGroups;

/// Choices join dictionaries. Past this size, the repeats that this leaves are removed.
const UNTIDY: usize = 48;

pub(crate) fn label_type() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// Texts as labels, each with an entry of its own.
pub(crate) fn as_labels(texts: ArrayRef) -> Evaluated {
    let keys = Int32Array::new((0..texts.len() as i32).collect(), texts.logical_nulls());
    Ok(Arc::new(DictionaryArray::try_new(keys, texts)?))
}

/// As [`select`], for labels.
pub(super) fn select_labels(mask: &BooleanBuffer, yes: ArrayRef, no: ArrayRef) -> Evaluated {
    let [yes, no] = [&yes, &no].map(|labels| labels.as_dictionary::<Int32Type>());
    let mut values = no.values().clone();
    let mut moved = yes.keys().clone();
    if !Arc::ptr_eq(yes.values(), no.values()) {
        moved = moved.unary(|key| key + values.len() as i32);
        values = concat(&[&values, yes.values()])?;
    }
    let mut keys =
        select(mask, Arc::new(moved), Arc::new(no.keys().clone()))?.as_primitive::<Int32Type>().clone();
    if values.len() > UNTIDY {
        let mut distinct = KeptGroups::default();
        let numbers = distinct.assign(std::slice::from_ref(&values), values.len())?;
        keys = keys.unary(|key| numbers.get(key as usize).map_or(0, |&number| number as i32));
        values = distinct.keys()?.remove(0);
    }
    Ok(Arc::new(DictionaryArray::try_new(keys, values)?))
}

/// A test of one column of labels against constants, which is worked out once for each entry.
/// `compile` makes it from plain arguments.
pub(super) fn test(
    name: &str,
    arguments: &[Expression],
    compile: impl Fn(Vec<Expression>) -> Compiled,
) -> Option<Compiled> {
    let is_strict = [
        "=",
        "<>",
        "<",
        "<=",
        ">",
        ">=",
        "in",
        "between",
        "like",
        "ilike",
        "starts_with",
        "ends_with",
        "contains",
    ]
    .contains(&name);
    let mut varying = arguments.iter().filter(|argument| argument.constant.is_none());
    let labels = varying.next().filter(|labels| {
        is_strict && labels.is_label && labels.data_type == label_type() && varying.next().is_none()
    })?;
    let plain = arguments.iter().map(|argument| match argument.constant {
        Some(_) => argument.clone(),
        None => Expression::placeholder(0, DataType::Utf8),
    });
    Some(compile(plain.collect()).map(|test| {
        Expression::of(DataType::Boolean, vec![labels.clone()], move |values, scope| {
            let labels = values[0].as_dictionary::<Int32Type>();
            let entries = scope.batch_of(vec![labels.values().clone()], labels.values().len())?;
            let truths = test.on(&mut Scope::new(&entries))?;
            if truths.len() > 32 || truths.null_count() + labels.null_count() > 0 {
                return take(&truths, labels.keys(), None);
            }
            let mask = truths.as_boolean().values().set_indices().fold(0, |mask, at| mask | 1 << at);
            Ok(Arc::new(BooleanArray::from(pack(&map_pairs(
                &[mask],
                labels.keys().values(),
                |mask, key| mask >> (key & 31) & 1 != 0,
            )))))
        })
    }))
}
