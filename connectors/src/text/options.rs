//! What a user can say of a text file that cannot be told from the file.

use sortilege_operators::step::{Binder, Problem, SettingError};

use super::cells::DateOrder;

/// The settings `comment`, `decimal` and `dates` of a source or table.
#[derive(Debug, Clone, Copy, Default)]
pub struct TextOptions {
    pub(super) comments: Comments,
    pub(super) decimal: Option<char>,
    pub(super) dates: Option<DateOrder>,
}

/// Which lines are left out.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Comments {
    /// None is, but a file that seems to have comments is refused.
    #[default]
    Unstated,
    None,
    After(u8),
}

impl TextOptions {
    /// The names of the settings.
    pub const SETTINGS: [&str; 3] = ["comment", "decimal", "dates"];

    /// Sets one of them, as a pipeline file does.
    ///
    /// `comment` is the character that starts a line to leave out, or empty if none does. `decimal` is
    /// `.` or `,`. `dates` is `day-first` or `month-first`.
    pub fn set(&mut self, setting: &str, value: &str) -> Result<(), SettingError> {
        let given = &Some(value.to_string());
        match Binder::choice(setting, &Some(setting.into()), &Self::SETTINGS.map(|name| (name, name)))? {
            "decimal" => self.decimal = Some(Binder::choice(setting, given, &[(".", '.'), (",", ',')])?),
            "dates" => {
                let orders = [("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst)];
                self.dates = Some(Binder::choice(setting, given, &orders)?);
            }
            _ => {
                self.comments = match *value.as_bytes() {
                    [] => Comments::None,
                    [mark] if mark.is_ascii_graphic() && !b"\",".contains(&mark) => Comments::After(mark),
                    _ => {
                        return Err(Problem::Invalid(
                            "it must be one character such as `#`, or empty".into(),
                        )
                        .at(setting));
                    }
                }
            }
        }
        Ok(())
    }

    /// For a file that is known to have no comments, unless the user has said otherwise.
    pub(crate) fn without_comments(self) -> Self {
        if self.comments == Comments::Unstated { Self { comments: Comments::None, ..self } } else { self }
    }

    pub(super) fn comment(&self) -> Option<u8> {
        if let Comments::After(mark) = self.comments { Some(mark) } else { None }
    }
}
