//! `sample` and `score`.
//!
//! `sampler` picks classes from rows of values. The other modules bring it those rows from a
//! layout, and turn its picks into columns.

mod adjustments;
mod changing;
mod choice;
mod drawer;
mod labels;
mod long;
mod outcome;
mod raw;
mod sampler;
mod table;
mod tabulated;
mod vector;

use self::choice::Given;
pub use self::labels::Labels;
pub(super) use self::sampler::TOP_K;
use super::per;
use crate::kernels::categorical::Scale;
use crate::step::{Binder, Kernel, Names, Number, Problem, SettingError, settings};

macro_rules! sampling {
    ($(#[doc = $help:literal])* $name:ident as $op:literal { $($more:tt)* }) => {
        settings! {
            $(#[doc = $help])*
            $name as $op {
                $($more)*
                /// A list or tensor column, or several scalar columns; with `group`, one scalar column
                logits: Names,
                /// As `logits`, but proportional to the probabilities
                weights: Names,
                /// Instead of `logits` or `weights`, a shared table to draw an entry of
                table: String,
                /// The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz,
                /// float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
                encoding: String,
                /// Booleans laid out as the logits; only classes that are true are available
                allow: Names,
                /// Lists of int32 or uint32; class i is available if bit i mod 32 of word i div 32 is set
                allow_bits: String,
                /// Added to the logits: a column laid out as they are, or of maps from class to amount
                bias: Names,
                /// A column of lists of the classes made so far
                history: String,
                /// A column of lists of the classes that were given
                prompt: String,
                /// For a class in `history` or `prompt`, divides a positive logit and multiplies a negative one (default 1)
                repetition_penalty: Number,
                /// Subtracted for each time that a class is in `history` (default 0)
                frequency_penalty: Number,
                /// Subtracted once from a class that is in `history` (default 0)
                presence_penalty: Number,
                /// Divides the logits; 0 takes the first maximum (default 1)
                temperature: Number,
                /// Keep the k most likely classes (default 0, or -1: all)
                top_k: Number,
                /// Keep the fewest most likely classes whose probability is at least p (default 1)
                top_p: Number,
                /// Keep the classes at least this share as likely as the most likely (default 0)
                min_p: Number,
                /// Mix in this share of a uniform choice among the available classes (default 0)
                epsilon: Number,
                /// Give a list of this many draws, instead of one
                draws: Number,
                /// Whether a class may be drawn again (default true)
                replacement: bool,
                /// Without replacement, give a shorter list if too few classes are possible
                at_most: bool,
                /// cdf (default), or gumbel, under which raising a logit moves rows only to its class
                method: String,
                /// A column laid out as the logits, to draw from instead of indices; or true for the
                /// names of several scalar columns
                labels: Labels,
                /// Consecutive rows that are equal in these columns are one distribution
                group: Names,
                /// The columns whose values pick the table's group
                r#match: Names,
                /// For a table that changes, the column of times; each row sees the changes up to its own
                as_of: String,
                /// The table's columns to copy from the entry
                carry: Names,
                /// The type of indices: int32 (default) or int64
                dtype: String,
                /// A new column for how often each class was picked
                counts: String,
                /// A new column for the log-probability of each pick
                logprob: String,
                /// The same for the raw distribution, to which only `allow` and `allow_bits` apply
                raw_logprob: String,
                /// A new column for the entropy of the distribution drawn from, in nats
                entropy: String,
                /// The same for the raw distribution
                raw_entropy: String,
                /// How many of the raw distribution's likeliest classes to list
                top: Number,
                /// A new column for those classes, likeliest first
                top_classes: String,
                /// A new column for their log-probabilities
                top_logprobs: String,
                /// A new column for the log of the sum of the exponentials of the allowed logits
                logsumexp: String,
                /// A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
                uniforms: String,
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
    };
}

sampling! {
    /// Draw classes from logits, weights or a shared table
    ///
    /// `allow`, `bias`, the penalties, `temperature`, `top_k`, `top_p`, `min_p` and `epsilon` apply in
    /// that order.
    ///
    /// ```sh
    /// sortilege sample logits.parquet --logits logits --top-p 0.9 --logprob logprob -o tokens.parquet
    /// ```
    Sample as "sample" {}
}

sampling! {
    /// Give the log-probability with which `sample` would make a given choice
    ///
    /// It takes the settings of `sample`; those that only steer random draws have no effect.
    ///
    /// ```sh
    /// sortilege score logits.parquet --logits logits --choice at --temperature 0.8
    /// ```
    Score as "score" {
        /// A column of indices or labels, or of lists of them
        choice: String,
        /// Instead of `choice`, booleans or 0 and 1, laid out as the logits, that flag the chosen class
        chosen: Names,
    }
}

impl Score {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        let mut settings = crate::step::Operator::settings(self);
        settings.retain(|name, _| !["choice", "chosen", "per", "seed"].contains(&name));
        let sample: Sample = settings
            .try_into()
            .map_err(|error: toml::de::Error| Problem::Invalid(error.to_string()).at("op"))?;
        let given = match (&self.choice, &self.chosen) {
            (Some(_), Some(_)) => return Err(Problem::Conflict("choice").at("chosen")),
            (None, Some(flags)) => Given::Flags(flags),
            (choice, None) => Given::Choice(Binder::required("choice", choice)?),
        };
        sample.kernel_for(binder, Some(given))
    }
}

impl Sample {
    fn kernel(&self, binder: &mut Binder) -> Result<Kernel, SettingError> {
        per::declare(binder, &self.per, &self.seed)?;
        self.kernel_for(binder, None)
    }

    /// With a `choice`, the step scores it instead of drawing.
    fn kernel_for(&self, binder: &mut Binder, choice: Option<Given>) -> Result<Kernel, SettingError> {
        if let Some(name) = &self.table {
            return table::kernel(self, binder, name, choice);
        }
        if let Some((setting, _)) =
            [("match", &self.r#match), ("carry", &self.carry)].iter().find(|(_, names)| names.is_some())
        {
            return Err(Problem::Needs("table").at(setting));
        }
        if self.as_of.is_some() {
            return Err(Problem::Needs("table").at("as_of"));
        }
        if self.group.is_some() {
            return long::kernel(self, binder, choice);
        }
        let (mut step, generator) = vector::Step::bind(self, binder, choice)?;
        step.sampler.offload(binder);
        let input = step.input.clone();
        generator.kernel(binder, Some(&input), step)
    }

    /// The settings that need a row's classes side by side, and whether each is given.
    fn for_vectors(&self) -> [(&'static str, bool); 4] {
        [
            ("allow_bits", self.allow_bits.is_some()),
            ("top", self.top.is_some()),
            ("top_classes", self.top_classes.is_some()),
            ("top_logprobs", self.top_logprobs.is_some()),
        ]
    }

    /// The setting that names the values, what it names, and what they are.
    fn values(&self) -> Result<(&'static str, &Names, Scale), SettingError> {
        match (&self.logits, &self.weights) {
            (Some(logits), None) => Ok(("logits", logits, Scale::Logits)),
            (None, Some(weights)) => Ok(("weights", weights, Scale::Weights)),
            (Some(_), Some(_)) => Err(Problem::Conflict("logits").at("weights")),
            (None, None) => {
                Err(Problem::Invalid("give one of `logits`, `weights` and `table`".into()).at("logits"))
            }
        }
    }
}
