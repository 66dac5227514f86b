//! What the steps that draw share: how many draws a row takes, their uniform numbers, and the
//! columns that hold the classes drawn.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::generator::{BatchDraws, Generator, Random};
use crate::Fault;
use crate::columns::{Limits, NumberSetting, doubles, is_number, nested};
use crate::fault::MAX_ROW_VALUES;
use crate::kernels::Bounds;
use crate::step::Problem;
use crate::step::{Batch, Binder, Number, RowStatus, SettingError};

const UNIFORM: Limits = Limits::probability(0.0);

/// The `draws` setting: absent for one scalar a row, present for a list.
#[derive(Debug, Clone)]
pub(super) struct DrawCount {
    count: NumberSetting,
    listed: bool,
    /// The vectors in a row of a tensor, each of which takes the draws.
    vectors: usize,
}

impl DrawCount {
    pub(super) fn bind(binder: &mut Binder, draws: &Option<Number>) -> Result<Self, SettingError> {
        let count = NumberSetting::bind(binder, "draws", draws, Limits::count(1.0))?;
        Ok(Self { count, listed: draws.is_some(), vectors: 1 })
    }

    /// For a tensor, whose limit is on the draws of a whole row.
    fn for_vectors(self, vectors: usize) -> Result<Self, SettingError> {
        let tensor = Self { vectors, ..self };
        match tensor.count.constant().and_then(|draws| tensor.excess(draws as usize)) {
            Some(fault) => Err(Problem::Invalid(fault.to_string()).at("draws")),
            None => Ok(tensor),
        }
    }

    fn excess(&self, draws: usize) -> Option<Fault> {
        (draws.saturating_mul(self.vectors) > MAX_ROW_VALUES)
            .then_some(Fault::TooManyDraws { draws, vectors: self.vectors })
    }

    pub(super) fn read(&self, batch: &Batch, status: &mut RowStatus) -> Result<Bounds, ArrowError> {
        let slots = self.count.read(batch, status)?.as_lengths(batch.rows());
        if self.vectors == 1 {
            return Ok(slots);
        }
        Ok(Bounds::from_lengths((0..slots.rows()).map(|row| match self.excess(slots.range(row).len()) {
            Some(fault) => {
                status.report(row, self.count.place(), fault);
                1
            }
            None => slots.range(row).len(),
        })))
    }

    /// The type of a column with one `leaf` for each draw.
    pub(super) fn column_type(&self, leaf: DataType) -> DataType {
        if self.listed { DataType::new_list(leaf, true) } else { leaf }
    }

    pub(super) fn output_bytes(&self, batch: &Batch) -> usize {
        self.count.total(batch).saturating_mul(8)
    }
}

/// Whether a step's uniform numbers come from its generator or from a column.
#[derive(Debug, Clone)]
pub(super) enum DrawSource {
    Generator(DrawCount),
    Column { name: String, listed: bool, limits: Limits },
}

/// The settings that say where a step's uniform numbers come from.
pub(super) struct DrawSettings<'a> {
    pub(super) draws: &'a Option<Number>,
    pub(super) uniforms: &'a Option<String>,
    pub(super) generator: &'a Option<String>,
    pub(super) stream: &'a Option<String>,
}

impl DrawSettings<'_> {
    pub(super) fn bind(
        &self,
        binder: &mut Binder,
        leading: &[usize],
        output: &str,
    ) -> Result<(DrawSource, Generator), SettingError> {
        let generator = Generator::bind(binder, self.generator, self.stream, output)?;
        let Some(name) = self.uniforms else {
            return Ok((
                DrawSource::Generator(
                    DrawCount::bind(binder, self.draws)?.for_vectors(leading.iter().product())?,
                ),
                generator,
            ));
        };
        let given = [
            ("draws", self.draws.is_some()),
            ("stream", self.stream.is_some()),
            ("generator", self.generator.is_some()),
        ];
        Binder::forbid("uniforms", &given)?;
        binder.declared.stream = None;
        let field = binder.read("uniforms", name)?;
        let axes = nested::axes_after(field, leading);
        match axes <= 1 && is_number(nested::leaf_type(field.data_type())) {
            true => {
                Ok((DrawSource::Column { name: name.clone(), listed: axes == 1, limits: UNIFORM }, generator))
            }
            false => Err(Binder::wrong_type("uniforms", field, "numbers, or lists of them")),
        }
    }
}

impl DrawSource {
    /// The type of a column with one `leaf` for each draw.
    pub(super) fn column_type(&self, leaf: DataType) -> DataType {
        match self {
            Self::Generator(count) => count.column_type(leaf),
            Self::Column { listed: true, .. } => DataType::new_list(leaf, true),
            Self::Column { listed: false, .. } => leaf,
        }
    }

    /// With other limits on the numbers of a column.
    pub(super) fn within(self, limits: Limits) -> Self {
        match self {
            Self::Column { name, listed, .. } => Self::Column { name, listed, limits },
            generator => generator,
        }
    }

    /// The draws of a whole batch.
    pub(super) fn total(&self, batch: &Batch) -> usize {
        match self {
            Self::Generator(draws) => draws.count.total(batch),
            Self::Column { name, .. } => {
                batch.column(name).map_or(0, |column| nested::elements(column).0.len())
            }
        }
    }

    pub(super) fn read(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<BatchDraws, ArrowError> {
        match self {
            Self::Generator(count) => {
                status.skip(batch.identified.as_ref());
                Ok(random.draws(count.read(batch, status)?, false))
            }
            Self::Column { name, limits, .. } => Self::read_column(name, limits, batch.column(name)?, status),
        }
    }

    fn read_column(
        name: &str,
        limits: &Limits,
        column: &ArrayRef,
        status: &mut RowStatus,
    ) -> Result<BatchDraws, ArrowError> {
        status.skip(column.logical_nulls().as_ref());
        let (values, bounds) = nested::elements(column);
        let values = doubles(&values)?;
        let mut given = values.values().clone();
        if values.null_count() > 0 || !limits.accepts_all(&given) {
            let mut usable = given.to_vec();
            for row in 0..bounds.rows() {
                for slot in bounds.range(row) {
                    let fault = match values.is_null(slot) {
                        true => Fault::NullSetting { setting: "uniforms".into() },
                        false if (limits.accepts)(given[slot]) => continue,
                        false => limits.fault("uniforms", given[slot]),
                    };
                    status.report(row, name, fault);
                    usable[slot] = limits.default;
                }
            }
            given = usable.into();
        }
        Ok(BatchDraws::given(bounds, given))
    }
}

/// Reads a `dtype` setting for indices, given the default.
pub(super) fn index_type(dtype: &Option<String>, default: DataType) -> Result<DataType, SettingError> {
    match dtype {
        Some(_) => Binder::choice("dtype", dtype, &[("int32", DataType::Int32), ("int64", DataType::Int64)]),
        None => Ok(default),
    }
}

/// How often each class was drawn. `drawn` is laid out by `draws`, and the result by `classes`.
pub(super) fn count_classes(drawn: &[i32], draws: &Bounds, classes: &Bounds, status: &RowStatus) -> ArrayRef {
    let mut counts = vec![0i64; classes.total()];
    for row in (0..draws.rows()).filter(|&row| status.is_good(row)) {
        let counts = &mut counts[classes.range(row)];
        drawn[draws.range(row)].iter().for_each(|&class| counts[class as usize] += 1);
    }
    Arc::new(Int64Array::from(counts))
}
