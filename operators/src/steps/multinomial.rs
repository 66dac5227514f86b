//! `multinomial`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

use super::drawing::{DrawSettings, DrawSource, count_classes, index_type};
use super::generator::{Random, RandomStep};
use super::per;
use crate::columns::{Stretch, VectorInput, for_each_run, nested, with_real};
use crate::kernels::{PerRow, Rows, categorical};
use crate::offload::{Offload, Results, Work};
use crate::step::{Batch, Binder, Kernel, Names, Number, RowStatus, SettingError, StepError, settings};

settings! {
    /// Draw classes from stored CDFs
    ///
    /// A draw is the first class whose entry is strictly above u x the last entry.
    ///
    /// ```sh
    /// sortilege softmax_cdf logits.parquet --logits logits -o - |
    /// sortilege multinomial - --cdf softmax_cdf --draws 3
    /// ```
    Multinomial as "multinomial" {
        /// A list or tensor column, or several scalar columns, that never decrease along a row
        cdf: Names,
        /// The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz,
        /// float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
        encoding: String,
        /// Give a list of this many draws, instead of one
        draws: Number,
        /// A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
        uniforms: String,
        /// Whether to read all of a long row to see that it is a CDF (default true, unless `softmax_cdf` made it)
        check: bool,
        /// int32 (default) or int64
        dtype: String,
        /// A new column for how often each class was drawn
        counts: String,
        /// keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
        generator: String,
        /// Draw as if these columns were the key, so that rows which are equal in them share their
        /// random numbers; with none, all rows of a replication do
        per: Names,
        /// A column of integers; each row draws as in a job with that seed
        seed: String,
        /// The name of the random stream (default: the output's name)
        stream: String,
        /// The new column
        output: String,
    }
}

impl Multinomial {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        let cdf = VectorInput::bind(binder, "cdf", Binder::required("cdf", &self.cdf)?, &self.encoding)?;
        let output = binder.output_name(&self.output);
        let Self { draws, uniforms, generator, stream, .. } = self;
        let (source, generator) =
            DrawSettings { draws, uniforms, generator, stream }.bind(binder, cdf.leading_axes(), &output)?;
        binder.add(
            "output",
            Field::new(output, source.column_type(index_type(&self.dtype, DataType::Int32)?), true),
        )?;
        if let Some(counts) = &self.counts {
            binder.add("counts", cdf.parallel_field(counts, &DataType::Int64))?;
        }
        let columns = binder.declared.adds.iter().map(|field| field.data_type().clone()).collect();
        let is_known = matches!(cdf.names(), Names::One(name) if binder.lineage.cdfs.contains(name));
        let check = self.check.unwrap_or(!is_known);
        // A search alone is less work than a copy to a device.
        let device = binder.offload(self.check != Some(false));
        generator.kernel(binder, Some(&cdf), Step { cdf: cdf.clone(), source, check, columns, device })
    }
}

struct Step {
    cdf: VectorInput,
    source: DrawSource,
    check: bool,
    /// The types of the classes' column and, if there is one, of the counts'.
    columns: Vec<DataType>,
    device: Option<Arc<dyn Offload>>,
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        let mut cdfs = self.cdf.read(batch, status)?;
        cdfs.repeat_over_nulls()?;
        let draws = self.source.read(batch, random, status)?;
        let mut drawn = vec![0; draws.bounds.total()];
        let mut faults = Vec::new();
        let all = draws.of(batch);
        if let Some(device) = &self.device {
            let results = &mut Results { classes: &mut drawn, floats: &mut [] };
            let bad = cdfs.offload(
                device.as_ref(),
                (Work::Multinomial, 0.0),
                (PerRow::Same(1.0), Some(all)),
                results,
            )?;
            if !bad.is_empty() {
                for_each_run!(cdfs, 0.0, rows => rows.only(&bad).for_each(|row| categorical::multinomial(&row, &all, true, &mut drawn, &mut faults)));
            }
        } else if !self.check {
            // A guide table is quicker than this many searches, and needs a true CDF.
            let is_searched = |row: usize| 16 * all.bounds.range(row).len() < cdfs.bounds.range(row).len();
            with_real!(cdfs, T => cdfs.stretches::<T>(0.0, |stretch| match stretch {
                Stretch::Long(number, row) if is_searched(number) => {
                    let slots = all.bounds.range(number);
                    let searched = categorical::search_unchecked(row, &all.uniforms(slots.clone()), &mut drawn[slots]);
                    faults.extend(searched.err().map(|fault| (number, fault)));
                }
                Stretch::Long(number, row) => {
                    let mut room = Vec::new();
                    let alone = Rows::new(row.whole(&mut room), &cdfs.bounds, number..number + 1);
                    categorical::multinomial(&alone, &all, false, &mut drawn, &mut faults);
                }
                Stretch::Short(rows) => categorical::multinomial(&rows, &all, false, &mut drawn, &mut faults),
            }));
        } else {
            for_each_run!(cdfs, 0.0, rows => categorical::multinomial(&rows, &all, true, &mut drawn, &mut faults));
        }
        self.cdf.report(faults, status);
        let counts = self.columns.get(1).map(|column| {
            nested::wrap(
                column,
                count_classes(&drawn, &draws.bounds, &cdfs.bounds, status),
                &cdfs.bounds,
                status.nulls(),
            )
        });
        let classes = cast(&Int32Array::from(drawn), nested::leaf_type(&self.columns[0]))?;
        let classes = nested::wrap(&self.columns[0], classes, &draws.bounds, status.nulls());
        Ok(std::iter::once(classes).chain(counts).collect::<Result<_, _>>()?)
    }

    fn output_bytes(&self, batch: &Batch) -> usize {
        self.source.total(batch).saturating_mul(8)
    }
}
