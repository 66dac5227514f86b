//! `verify`: speculative decoding, as in Leviathan, Kalman and Matias (2023).
//!
//! A drafted class is accepted with the chance p / q, from the target's and the draft's probabilities.
//! The first that is not is replaced by a class from what p has above q.

use arrow::array::{Array, ArrayRef, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

use super::drawing::index_type;
use super::generator::{Generator, Random, RandomStep};
use super::per;
use super::sample::TOP_K;
use crate::Fault;
use crate::columns::{ClassLists, Limits, NumberSetting, StackInput, Stacks, nested, with_real};
use crate::kernels::Bounds;
use crate::kernels::categorical::{Distribution, Filters};
use crate::step::{Batch, Binder, Kernel, Names, Number, RowStatus, SettingError, StepError, settings};

settings! {
    /// Check drafted classes against logits, as speculative decoding does
    ///
    /// It gives the accepted part of the draft and one more class, distributed exactly as `sample`'s.
    ///
    /// ```sh
    /// echo '{"logits": [[0, 9], [9, 0]], "draft": [1]}' |
    /// sortilege verify - --input-format jsonl --logits logits --draft draft
    /// ```
    Verify as "verify" {
        /// A column with k + 1 vectors of logits in each row
        logits: String,
        /// A column of lists of k classes
        draft: String,
        /// The k vectors of logits that they were drawn from; without it the draft was certain
        draft_logits: String,
        /// The floats that uint16 or uint8 values stand for, as in `sample`
        encoding: String,
        /// Divides both sets of logits; 0 takes the first maximum (default 1)
        temperature: Number,
        /// Keep the k most likely classes of both (default 0: all)
        top_k: Number,
        /// Keep the fewest most likely classes of both whose probability is at least p (default 1)
        top_p: Number,
        /// The type of the classes: int32 (default) or int64
        dtype: String,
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

impl Verify {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        let output = binder.output_name(&self.output);
        let step = Step {
            target: StackInput::bind(
                binder,
                "logits",
                Binder::required("logits", &self.logits)?,
                &self.encoding,
            )?,
            draft: ClassLists::bind(binder, "draft", Binder::required("draft", &self.draft)?, &[])?,
            drafter: (self.draft_logits.as_ref())
                .map(|name| StackInput::bind(binder, "draft_logits", name, &self.encoding))
                .transpose()?,
            temperature: NumberSetting::bind(
                binder,
                "temperature",
                &self.temperature,
                Limits::not_negative(1.0),
            )?,
            top_k: NumberSetting::bind(binder, "top_k", &self.top_k, TOP_K)?,
            top_p: NumberSetting::bind(binder, "top_p", &self.top_p, Limits::probability(1.0))?
                .written_as_decimal(),
            column: DataType::new_list(index_type(&self.dtype, DataType::Int32)?, true),
        };
        binder.add("output", Field::new(&output, step.column.clone(), true))?;
        Generator::bind(binder, &None, &self.stream, &output)?.kernel(binder, None, step)
    }
}

struct Step {
    target: StackInput,
    draft: String,
    drafter: Option<StackInput>,
    temperature: NumberSetting,
    top_k: NumberSetting,
    top_p: NumberSetting,
    column: DataType,
}

/// The target's or the draft's logits for a batch.
struct Model<'a> {
    name: &'a str,
    stacks: Stacks,
    distribution: Distribution,
}

/// A fault, and the column that has it.
type Failure<'a> = (&'a str, Fault);

/// One of a row's vectors.
#[derive(Clone, Copy)]
struct Position {
    row: usize,
    at: usize,
    filters: Filters,
}

/// Calls a method of a model's distribution on the vector at a position.
macro_rules! ask {
    ($model:expr, $method:ident, $position:expr $(, $more:expr)?) => {{
        let Model { name, stacks, distribution } = $model;
        let vector = stacks.rows.start($position.row) + $position.at;
        with_real!(stacks.vectors, T => distribution.$method(&stacks.vectors.row::<T>(vector, f64::NEG_INFINITY), $position.filters $(, $more)?))
            .map_err(|fault| (*name, fault))
    }};
}

impl<'a> Model<'a> {
    fn read(input: &'a StackInput, batch: &Batch, status: &mut RowStatus) -> Result<Self, StepError> {
        Ok(Self {
            name: &input.name,
            stacks: input.read(batch, status)?,
            distribution: Distribution::default(),
        })
    }

    /// The classes of a row's first vector.
    fn classes(&self, row: usize) -> usize {
        self.stacks.rows.range(row).next().map_or(0, |first| self.stacks.vectors.bounds.range(first).len())
    }

    fn check_shape(&self, row: usize, vectors: usize, classes: usize) -> Result<(), Failure<'a>> {
        let own = self.stacks.rows.range(row);
        if own.len() != vectors {
            return Err((
                self.name,
                Fault::Parameters(format!("it has {} vectors, but the draft needs {vectors}", own.len())),
            ));
        }
        match own.map(|vector| self.stacks.vectors.bounds.range(vector).len()).find(|&found| found != classes)
        {
            Some(found) => Err((self.name, Fault::Length { found, expected: classes })),
            None => Ok(()),
        }
    }
}

/// The class that replaces a drafted one, or `None` if that is accepted. `test` and `last` are the
/// uniform numbers for the two decisions.
fn judge<'a>(
    target: &mut Model<'a>,
    mut drafter: Option<&mut Model<'a>>,
    position: Position,
    class: usize,
    [test, last]: [f64; 2],
) -> Result<Option<usize>, Failure<'a>> {
    let [least, _] = ask!(&mut *target, estimate, position, class)?;
    let drafted =
        drafter.as_deref_mut().map(|drafter| ask!(drafter, estimate, position, class)).transpose()?;
    // A class that the draft's logits cannot give was chosen in another way, so it counts as certain.
    let drafted = drafted.map(|[_, most]| most).filter(|&most| most > 0.0);
    if test * drafted.unwrap_or(1.0) < least {
        return Ok(None);
    }
    ask!(&mut *target, work_out, position)?;
    let residual = &mut target.distribution.probabilities;
    let chance = residual[class];
    match drafter.filter(|_| drafted.is_some()) {
        Some(drafter) => {
            ask!(&mut *drafter, work_out, position)?;
            let drafted = &drafter.distribution.probabilities;
            if test * drafted[class] < chance {
                return Ok(None);
            }
            residual.iter_mut().zip(drafted).for_each(|(p, q)| *p = if *p > *q { *p - q } else { 0.0 });
        }
        None if test < chance => return Ok(None),
        None => residual[class] = 0.0,
    }
    // Nothing is left only if the two distributions differ by rounding alone.
    target.distribution.draw_by_probabilities(last).or_else(|_| ask!(target, draw, position, last)).map(Some)
}

impl RandomStep for Step {
    fn draw(
        &self,
        batch: &Batch,
        random: Random,
        status: &mut RowStatus,
    ) -> Result<Vec<ArrayRef>, StepError> {
        status.skip(batch.identified.as_ref());
        let mut target = Model::read(&self.target, batch, status)?;
        let mut drafter = self.drafter.as_ref().map(|input| Model::read(input, batch, status)).transpose()?;
        let column = batch.column(&self.draft)?;
        status.skip(column.logical_nulls().as_ref());
        let drafts = ClassLists::read(column, &self.draft, |row| target.classes(row), status)?;
        let temperature = self.temperature.read(batch, status)?;
        let top_k = self.top_k.read(batch, status)?;
        let top_p = self.top_p.read(batch, status)?;
        // Draw 0 gives the last class, and draw i + 1 tests the draft's class i.
        let draws =
            random.draws(Bounds::from_lengths((0..batch.rows()).map(|row| drafts.of(row).len() + 1)), false);
        let uniforms = draws.of(batch).uniforms(0..draws.bounds.total());
        let mut classes = Vec::new();
        let mut offsets = vec![0];
        for row in 0..batch.rows() {
            let uniforms = &uniforms[draws.bounds.range(row)];
            let filters =
                Filters { temperature: temperature.get(row), top_k: top_k.get(row), top_p: top_p.get(row) };
            let mut verify = || {
                let count = drafts.of(row).len();
                target.check_shape(row, count + 1, target.classes(row))?;
                drafter
                    .iter()
                    .try_for_each(|drafter| drafter.check_shape(row, count, target.classes(row)))?;
                for (at, (_, class)) in drafts.of(row).enumerate() {
                    let position = Position { row, at, filters };
                    match judge(
                        &mut target,
                        drafter.as_mut(),
                        position,
                        class,
                        [uniforms[at + 1], uniforms[0]],
                    )? {
                        Some(replacement) => return Ok(replacement),
                        None => classes.push(class as i32),
                    }
                }
                let position = Position { row, at: count, filters };
                ask!(&mut target, draw, position, uniforms[0])
            };
            match status.is_good(row).then(&mut verify) {
                Some(Ok(last)) => classes.push(last as i32),
                Some(Err((column, fault))) => status.report(row, column, fault),
                None => {}
            }
            offsets.push(classes.len());
        }
        let classes = cast(&Int32Array::from(classes), nested::leaf_type(&self.column))?;
        Ok(vec![nested::wrap(&self.column, classes, &Bounds::from_offsets(offsets), status.nulls())?])
    }

    fn output_bytes(&self, _: &Batch) -> usize {
        0
    }
}
