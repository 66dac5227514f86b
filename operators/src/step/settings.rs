//! One struct per step serves the pipeline file, the builder and the command line.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Binder, Kernel, Problem, SettingError, SettingKind, Unknown};

/// A step of a pipeline, not yet bound to a schema. Implement it to add a step of your own.
pub trait Operator: Send + Sync + 'static {
    /// The name of the step's kind, which is also its default `output`.
    fn op(&self) -> &str;

    /// The settings, as they are shown by `explain` and stored with the output.
    fn settings(&self) -> toml::Table {
        toml::Table::new()
    }

    /// The settings with `op` before them, as a pipeline file has them.
    fn with_op(&self) -> toml::Table {
        [("op".to_string(), self.op().into())].into_iter().chain(self.settings()).collect()
    }

    /// Whether it takes random numbers from the pipeline's seed.
    fn is_random(&self) -> bool {
        false
    }

    /// Checks the settings against the input, and declares the columns read and added.
    fn bind(&self, binder: &mut Binder) -> Result<Kernel, SettingError>;
}

/// The settings of a built-in step.
pub trait Settings: Operator + Serialize + DeserializeOwned {
    /// The step's entry in the registry.
    const INFO: StepInfo;
}

/// Describes one setting.
#[derive(Debug, Clone, Copy)]
pub struct SettingInfo {
    pub(crate) field: &'static str,
    /// What it means.
    pub help: &'static str,
    /// How it is spelled.
    pub kind: SettingKind,
}

impl SettingInfo {
    /// Its name in a pipeline file.
    pub fn name(&self) -> &'static str {
        self.field.trim_start_matches("r#")
    }
}

/// Describes a built-in step.
#[derive(Debug, Clone, Copy)]
pub struct StepInfo {
    /// Its name.
    pub op: &'static str,
    /// What it does: a first line that sums it up, then details and a command as an example.
    pub help: &'static str,
    /// Its settings.
    pub settings: &'static [SettingInfo],
    pub(crate) build: fn(toml::Table) -> Result<Arc<dyn Operator>, toml::de::Error>,
}

impl StepInfo {
    /// A step that can name a stream draws from it, unless it is given its numbers or its result.
    pub(crate) fn is_random(&self, settings: &toml::Table) -> bool {
        let offers = |name| self.settings.iter().any(|setting| setting.name() == name);
        let inner = settings
            .get("step")
            .into_iter()
            .flat_map(|steps| steps.as_array().map_or(std::slice::from_ref(steps), |all| all));
        let draws = |step: &toml::Value| {
            Some(crate::steps::find(step.get("op")?.as_str()?).ok()?.is_random(step.as_table()?))
        };
        inner.filter_map(draws).any(|draws| draws)
            || offers("stream")
                && !offers("choice")
                && !settings.contains_key("uniforms")
                && !settings.contains_key("seed")
    }

    /// Its help up to the example, and the example.
    pub fn help_and_example(&self) -> (String, String) {
        let mut lines = self.help.lines().map(str::trim);
        let mut section = || {
            lines
                .by_ref()
                .take_while(|line| !line.starts_with("```"))
                .collect::<Vec<_>>()
                .join("\n")
                .trim()
                .into()
        };
        (section(), section())
    }

    /// Makes the step from settings by name.
    pub fn parse(&self, settings: toml::Table) -> Result<Arc<dyn Operator>, SettingError> {
        let invalid =
            |name: &str, error: toml::de::Error| Problem::Invalid(error.message().trim().into()).at(name);
        // One at a time first, to know which is wrong.
        for (name, value) in &settings {
            if !self.settings.iter().any(|setting| setting.name() == name) {
                let valid = self.settings.iter().map(SettingInfo::name);
                return Err(Problem::from(Unknown::new("setting", name, valid)).at(name));
            }
            let alone = toml::Table::from_iter([(name.clone(), value.clone())]);
            (self.build)(alone).map_err(|error| invalid(name, error))?;
        }
        (self.build)(settings).map_err(|error| invalid("op", error))
    }
}

/// Declares a step's settings: a serde struct of optional fields, with a builder method and help
/// for each. The struct must have a method `fn kernel(&self, &mut Binder)`.
macro_rules! settings {
    (
        $(#[doc = $help:literal])*
        $name:ident as $op:literal {
            $($(#[doc = $field_help:literal])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[doc = $help])*
        #[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($field: Option<$type>,)*
        }

        impl $name {
            /// The step with nothing set.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[doc = $field_help])*
                #[must_use]
                pub fn $field(mut self, value: impl Into<$type>) -> Self {
                    self.$field = Some(value.into());
                    self
                }
            )*
        }

        impl $crate::step::Operator for $name {
            fn op(&self) -> &str {
                $op
            }

            fn settings(&self) -> toml::Table {
                toml::Table::try_from(self).unwrap_or_default()
            }

            fn is_random(&self) -> bool {
                <Self as $crate::step::Settings>::INFO.is_random(&$crate::step::Operator::settings(self))
            }

            fn bind(
                &self,
                binder: &mut $crate::step::Binder,
            ) -> Result<$crate::step::Kernel, $crate::step::SettingError> {
                self.kernel(binder)
            }
        }

        impl $crate::step::Settings for $name {
            const INFO: $crate::step::StepInfo = $crate::step::StepInfo {
                op: $op,
                help: concat!($($help, "\n",)*),
                settings: &[$($crate::step::SettingInfo {
                    field: stringify!($field),
                    help: concat!($($field_help,)*),
                    kind: <$type as $crate::step::SettingValue>::KIND,
                },)*],
                build: |settings| Ok(std::sync::Arc::new(settings.try_into::<Self>()?)),
            };
        }
    };
}
pub(crate) use settings;
