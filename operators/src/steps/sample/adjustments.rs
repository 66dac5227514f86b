//! What a decoder does to logits before it samples: a mask of bits, a bias and three penalties.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, ListArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use arrow::error::ArrowError;

use super::Sample;
use super::labels::parallel;
use crate::Fault;
use crate::columns::{
    ClassLists, Edit, Limits, NumberSetting, VectorInput, Vectors, doubles, for_each_run, is_number, nested,
};
use crate::kernels::{Bounds, Real};
use crate::simd::vectorized;
use crate::step::{Batch, Binder, Names, Problem, RowStatus, SettingError};

const REPETITION: Limits =
    Limits { expected: "finite and above 0", accepts: |x| x > 0.0 && x.is_finite(), default: 1.0 };

/// The setting `allow_bits`.
pub(super) struct AllowBits(String);

impl AllowBits {
    pub(super) fn bind(binder: &mut Binder, name: &str, leading: &[usize]) -> Result<Self, SettingError> {
        let field = binder.read("allow_bits", name)?;
        let is_word = matches!(
            nested::leaf_type(field.data_type()),
            DataType::Int32 | DataType::UInt32 | DataType::Int64
        );
        match is_word && nested::axes_after(field, leading) == 1 {
            true => Ok(Self(name.into())),
            false => Err(Binder::wrong_type("allow_bits", field, "lists of int32 or uint32")),
        }
    }

    /// Which of all rows' classes are available.
    pub(super) fn read(
        &self,
        batch: &Batch,
        classes: &Bounds,
        status: &mut RowStatus,
    ) -> Result<BooleanBuffer, ArrowError> {
        let column = batch.column(&self.0)?;
        status.skip(column.nulls());
        let (given, words) = nested::elements(column);
        // Text formats and Python's lists give int64, whose values must fit one of the two types.
        let wide = given.as_primitive_opt::<Int64Type>();
        let bytes = match wide {
            Some(wide) => wide.values().iter().map(|&word| word as u32).collect(),
            None => given.to_data().buffers()[0].clone(),
        };
        let fits = |at| {
            given.is_valid(at)
                && wide.is_none_or(|wide| (i32::MIN.into()..=u32::MAX.into()).contains(&wide.value(at)))
        };
        let mut available = BooleanBufferBuilder::new(classes.total());
        for row in 0..classes.rows() {
            let count = classes.range(row).len();
            if words.range(row).len() < count.div_ceil(32) {
                status.report(
                    row,
                    &self.0,
                    Fault::Length { found: words.range(row).len(), expected: count.div_ceil(32) },
                );
                available.append_n(count, true);
                continue;
            }
            if (wide.is_some() || given.null_count() > 0) && !words.range(row).all(fits) {
                status.report(
                    row,
                    &self.0,
                    Fault::Parameters("each word must be an int32 or a uint32".into()),
                );
            }
            available.append_packed_range(32 * words.start(row)..32 * words.start(row) + count, &bytes);
        }
        Ok(available.finish())
    }
}

enum Bias {
    /// Laid out as the logits.
    Dense(VectorInput),
    /// The name of a column of maps.
    Sparse(String),
}

pub(super) struct Adjustments {
    bias: Option<Bias>,
    history: Option<String>,
    prompt: Option<String>,
    repetition: NumberSetting,
    frequency: NumberSetting,
    presence: NumberSetting,
}

/// Whether a column gives amounts for some classes only.
pub(super) fn is_sparse(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Map(..))
}

impl Sample {
    /// The settings that change logits, and whether each is given.
    pub(super) fn adjustments(&self) -> [(&'static str, bool); 6] {
        [
            ("bias", self.bias.is_some()),
            ("history", self.history.is_some()),
            ("prompt", self.prompt.is_some()),
            ("repetition_penalty", self.repetition_penalty.is_some()),
            ("frequency_penalty", self.frequency_penalty.is_some()),
            ("presence_penalty", self.presence_penalty.is_some()),
        ]
    }
}

impl Adjustments {
    /// `None` if there are none.
    pub(super) fn bind(
        settings: &Sample,
        binder: &mut Binder,
        leading: &[usize],
    ) -> Result<Option<Self>, SettingError> {
        if settings.adjustments().iter().all(|(_, given)| !given) {
            return Ok(None);
        }
        if settings.weights.is_some() {
            Binder::forbid("weights", &settings.adjustments())?;
        }
        let bias = settings.bias.as_ref().map(|names| bind_bias(binder, names, leading)).transpose()?;
        let mut list = |setting, name: &Option<String>| {
            name.as_ref().map(|name| ClassLists::bind(binder, setting, name, leading)).transpose()
        };
        let history = list("history", &settings.history)?;
        let prompt = list("prompt", &settings.prompt)?;
        let mut penalty = |setting, value, limits: Limits, has_classes: bool| {
            let penalty = NumberSetting::bind(binder, setting, value, limits)?;
            match has_classes || penalty.constant() == Some(limits.default) {
                true => Ok(penalty),
                false => Err(Problem::Needs("history").at(setting)),
            }
        };
        let counts = history.is_some();
        Ok(Some(Self {
            repetition: penalty(
                "repetition_penalty",
                &settings.repetition_penalty,
                REPETITION,
                counts || prompt.is_some(),
            )?,
            frequency: penalty(
                "frequency_penalty",
                &settings.frequency_penalty,
                Limits::finite(0.0),
                counts,
            )?,
            presence: penalty("presence_penalty", &settings.presence_penalty, Limits::finite(0.0), counts)?,
            bias,
            history,
            prompt,
        }))
    }

    /// The logits as they are to be drawn from. A null map or list changes nothing.
    pub(super) fn apply(
        &self,
        batch: &Batch,
        logits: &Vectors,
        status: &mut RowStatus,
    ) -> Result<Vectors, ArrowError> {
        let classes = &logits.bounds;
        let count = |row| classes.range(row).len();
        let mut dense = None;
        let mut sparse = None;
        match &self.bias {
            Some(Bias::Dense(input)) => dense = Some(dense_bias(input, batch, classes, status)?),
            Some(Bias::Sparse(name)) => {
                let (keys, amounts) = entries(batch.column(name)?)?;
                sparse = Some((name, ClassLists::read(&keys, name, count, status)?, doubles(&amounts)?));
            }
            None => {}
        }
        let mut lists = |name: &Option<String>| {
            name.as_ref().map(|name| ClassLists::read(batch.column(name)?, name, count, status)).transpose()
        };
        let history = lists(&self.history)?;
        let prompt = lists(&self.prompt)?;
        let repetition = self.repetition.read(batch, status)?;
        let frequency = self.frequency.read(batch, status)?;
        let presence = self.presence.read(batch, status)?;
        let mut touched = Touched::default();
        let mut edits = Vec::new();
        for row in 0..classes.rows() {
            touched.make_room(count(row));
            if let Some((name, keys, amounts)) = &sparse {
                for (at, class) in keys.of(row).filter(|&(at, _)| amounts.is_valid(at)) {
                    match amounts.value(at) {
                        amount @ ..f64::INFINITY => touched.at(class).bias += amount,
                        amount => status.report(row, name, unsound_bias(class, amount)),
                    }
                }
            }
            prompt
                .iter()
                .flat_map(|lists| lists.of(row))
                .for_each(|(_, class)| touched.at(class).is_in_prompt = true);
            history
                .iter()
                .flat_map(|lists| lists.of(row))
                .for_each(|(_, class)| touched.at(class).times += 1);
            touched.drain(count(row), |class, Touch { bias, times, is_in_prompt }| {
                edits.push(Edit {
                    at: classes.start(row) + class,
                    bias,
                    repetition: if is_in_prompt || times > 0 { repetition.get(row) } else { 1.0 },
                    penalty: if times > 0 {
                        frequency.get(row) * f64::from(times) + presence.get(row)
                    } else {
                        0.0
                    },
                });
            });
        }
        Ok(logits.adjusted(dense, edits))
    }
}

fn bind_bias(binder: &mut Binder, names: &Names, leading: &[usize]) -> Result<Bias, SettingError> {
    if let Names::One(name) = names
        && let field = binder.read("bias", name)?
        && let DataType::Map(entries, _) = field.data_type()
    {
        return match entries.data_type() {
            DataType::Struct(parts)
                if parts[0].data_type().is_integer() && is_number(parts[1].data_type()) =>
            {
                Ok(Bias::Sparse(name.clone()))
            }
            _ => Err(Binder::wrong_type("bias", field, "maps from integers to numbers")),
        };
    }
    let input = VectorInput::bind(binder, "bias", names, &None)?;
    match input.leading_axes().is_empty() || input.leading_axes() == leading {
        true => Ok(Bias::Dense(input)),
        false => Err(Problem::Invalid("it must be laid out as the logits".into()).at("bias")),
    }
}

/// A column of maps as lists of their keys, and the value of each key in those.
fn entries(column: &ArrayRef) -> Result<(ArrayRef, ArrayRef), ArrowError> {
    let maps = column.as_map();
    let item = Field::new_list_field(maps.key_type().clone(), true);
    let keys =
        ListArray::try_new(item.into(), maps.offsets().clone(), maps.keys().clone(), maps.nulls().cloned())?;
    let first = maps.offsets()[0] as usize;
    Ok((Arc::new(keys), maps.values().slice(first, maps.values().len() - first)))
}

fn dense_bias(
    input: &VectorInput,
    batch: &Batch,
    classes: &Bounds,
    status: &mut RowStatus,
) -> Result<Vectors, ArrowError> {
    let name = &input.names().as_slice()[0];
    let mut own = RowStatus::new(batch.rows());
    let amounts = input.as_lists(batch)?;
    let mut values = parallel(&amounts, name, classes, &mut own)?.values;
    if let Some(nulls) = amounts.nulls() {
        let mut valid = BooleanBufferBuilder::new(classes.total());
        nulls
            .iter()
            .enumerate()
            .for_each(|(row, is_valid)| valid.append_n(classes.range(row).len(), is_valid));
        values = nested::with_nulls(values, Some(valid.finish().into()))?;
    }
    status.adopt(own, |row| row);
    let amounts = Vectors::new(values, classes.clone(), None)?;
    for_each_run!(amounts, 0.0, rows => rows.range().for_each(|row| check_bias(rows.row(row), name, row, status)));
    Ok(amounts)
}

fn check_bias<T: Real>(amounts: &[T], name: &str, row: usize, status: &mut RowStatus) {
    let is_sound = |amount: &T| (*amount).into() < f64::INFINITY;
    if !vectorized!(_ => amounts.iter().fold(true, |all, amount| all & is_sound(amount)))
        && let Some(class) = amounts.iter().position(|amount| !is_sound(amount))
    {
        status.report(row, name, unsound_bias(class, amounts[class].into()));
    }
}

fn unsound_bias(class: usize, amount: f64) -> Fault {
    Fault::Parameters(format!("the bias of class {class} is {amount}"))
}

/// What the settings say of one class.
#[derive(Default, Clone, Copy)]
struct Touch {
    bias: f64,
    /// How often it is in the history.
    times: u32,
    is_in_prompt: bool,
}

/// The classes of a row that any setting names. A bit for each class puts them in order with no sort.
#[derive(Default)]
struct Touched {
    words: Vec<u64>,
    /// For each class whose bit is set, its place in `touches`.
    places: Vec<u32>,
    touches: Vec<Touch>,
}

impl Touched {
    fn make_room(&mut self, classes: usize) {
        if self.places.len() < classes {
            self.places.resize(classes, 0);
            self.words.resize(classes.div_ceil(64), 0);
        }
    }

    fn at(&mut self, class: usize) -> &mut Touch {
        if self.words[class / 64] >> (class % 64) & 1 == 0 {
            self.words[class / 64] |= 1 << (class % 64);
            self.places[class] = self.touches.len() as u32;
            self.touches.push(Touch::default());
        }
        &mut self.touches[self.places[class] as usize]
    }

    fn drain(&mut self, classes: usize, mut visit: impl FnMut(usize, Touch)) {
        for (first, word) in (0..).step_by(64).zip(&mut self.words[..classes.div_ceil(64)]) {
            while *word != 0 {
                let class = first + word.trailing_zeros() as usize;
                visit(class, self.touches[self.places[class] as usize]);
                *word &= *word - 1;
            }
        }
        self.touches.clear();
    }
}
