//! Text inside a loop. It has few values and is read in every pass, so it is kept as a dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Int32Type};
use fearless_simd::{i32x8, prelude::*};

use super::operands::select;
use super::{Compiled, Evaluated, Expression, Scope};
use crate::bits::test_pairs;
use crate::columns::KeptGroups;
use crate::simd::vectorized;

/// Choices join dictionaries. Past this size, the repeats that this leaves are removed.
const UNTIDY: usize = 48;

pub(crate) fn label_type() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// The texts at some positions, as labels.
pub(crate) fn labels_at(texts: &ArrayRef, positions: &UInt32Array) -> Evaluated {
    let keys = Int32Array::new(positions.values().inner().clone().into(), positions.nulls().cloned());
    let greatest = vectorized!(_ => positions.values().iter().fold(0, |most, &position| position.max(most)));
    if texts.null_count() > 0 || greatest as usize >= texts.len().min(i32::MAX as usize) {
        let all = Int32Array::new((0..texts.len() as i32).collect(), texts.logical_nulls());
        return take(&DictionaryArray::try_new(all, texts.clone())?, positions, None);
    }
    // SAFETY: the greatest key has just been checked. Arrow's own check takes one key at a time.
    Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, texts.clone()) }))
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
            let operands = [&[mask][..], labels.keys().values()];
            Ok(Arc::new(BooleanArray::from(
                vectorized!(simd => test_pairs(simd, operands, #[inline(always)] |masks: i32x8<_>, keys| {
                    ((masks >> (keys & 31)) & 1).simd_eq(1)
                })),
            )))
        })
    }))
}
