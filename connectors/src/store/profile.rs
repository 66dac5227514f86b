//! The settings of a profile in AWS's shared `config` and `credentials` files.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use ini::{Ini, ParseOption};

use crate::Failure;

/// The profile that `AWS_PROFILE` names, which must exist, or else any default one.
pub(super) fn read() -> Result<BTreeMap<String, String>, Failure> {
    let named = std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let name = named.as_deref().unwrap_or("default");
    let prefixed = format!("profile {name}");
    let mut found = None::<BTreeMap<_, _>>;
    for (variable, usual) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
        let in_home = || Some(std::env::home_dir()?.join(".aws").join(usual));
        let Some(path) = std::env::var_os(variable).map(PathBuf::from).or_else(in_home) else { continue };
        let literally = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
        let file = match Ini::load_from_file_opt(&path, literally) {
            Err(ini::Error::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
        };
        for section in [name, &prefixed].into_iter().filter_map(|heading| file.section(Some(heading))) {
            found
                .get_or_insert_default()
                .extend(section.iter().map(|(key, value)| (key.to_lowercase(), value.into())));
        }
    }
    match (found, &named) {
        (None, Some(name)) => {
            Err(format!("AWS_PROFILE is `{name}`, but the shared files have no such profile").into())
        }
        (found, _) => Ok(found.unwrap_or_default()),
    }
}
