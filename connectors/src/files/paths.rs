//! From the paths, patterns and directories that users give to a list of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sortilege_engine::{Error, Result};

use super::manifest::{self, Located};
use crate::Format;
use crate::store::{self, Store};

/// Every file that `paths` name, once, in natural name order. With each comes the part of its path
/// that was found, and not given.
pub(super) fn expand(paths: &[PathBuf], format: Option<Format>) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        let store = store::of(path)?;
        let matches = match store::is_remote(path) {
            true => {
                remote_matches(store.as_ref(), path).map_err(|cause| Error::read(path.display(), cause))?
            }
            false => matches(path)?.into_iter().map(|found| (found.is_dir(), found)).collect(),
        };
        for (is_directory, found) in matches {
            match is_directory {
                true => list(store.as_ref(), &found, format, &mut files)?,
                false => files.push((found.clone(), found)),
            }
        }
        if files.len() == before {
            let problem = if path.is_dir() { "the directory holds no data files" } else { "no such file" };
            return Err(Error::invalid(path.display(), problem));
        }
    }
    files.sort_by(|(a, _), (b, _)| {
        natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
    });
    files.dedup();
    let given: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
    let found = |file: &Path| {
        file.ancestors()
            .find(|known| given.contains(known))
            .and_then(|known| file.strip_prefix(known).ok())
            .map(PathBuf::from)
    };
    Ok(files.into_iter().map(|(place, file)| (file, found(&place).unwrap_or_default())).collect())
}

/// Whatever exists is taken literally, so that a name may contain `[` or `*`.
fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    if path == Path::new("-") || path.exists() {
        return Ok(vec![path.into()]);
    }
    let existing = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
    let rest = path.strip_prefix(existing).unwrap_or(path);
    let pattern = Path::new(&glob::Pattern::escape(&existing.to_string_lossy())).join(rest);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|cause| Error::invalid(path.display(), cause))?;
    let mut found =
        found.collect::<Result<Vec<_>, _>>().map_err(|cause| Error::read(path.display(), cause))?;
    found.retain(|file| !is_bookkeeping(file) || is_bookkeeping(path));
    Ok(found)
}

/// The same in an object store, each with whether it is a directory.
fn remote_matches(store: &dyn Store, path: &Path) -> std::io::Result<Vec<(bool, PathBuf)>> {
    let is_pattern = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
    let exists = store.object(path)?.is_some();
    let (Some(parent), Some(name), false) = (path.parent(), path.file_name(), exists || !is_pattern(path))
    else {
        return Ok(vec![(!exists, path.into())]);
    };
    let pattern = glob::Pattern::new(&name.to_string_lossy()).map_err(std::io::Error::other)?;
    let mut found = Vec::new();
    for (_, directory) in remote_matches(store, parent)?.into_iter().filter(|(is_directory, _)| *is_directory)
    {
        let entries =
            store.list(&directory)?.into_iter().filter(|entry| pattern.matches_path(entry.name.as_ref()));
        found.extend(entries.map(|entry| (entry.bytes.is_none(), directory.join(entry.name))));
    }
    found.retain(|(_, file)| !is_bookkeeping(file) || is_bookkeeping(path));
    Ok(found)
}

pub(super) fn is_bookkeeping(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['_', '.']))
}

/// A `.json` file among others tends to hold settings, so it is read only if it is named.
fn is_data(path: &Path) -> bool {
    Format::of_path(path).is_ok()
        && !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

fn list(store: &dyn Store, directory: &Path, format: Option<Format>, files: &mut Vec<Located>) -> Result<()> {
    let failed = |cause| Error::read(directory.display(), cause);
    if let Some(parts) = manifest::listed(store, directory).map_err(failed)? {
        files.extend(parts);
        return Ok(());
    }
    for entry in store.list(directory).map_err(failed)? {
        let path = directory.join(entry.name);
        if is_bookkeeping(&path) {
            continue;
        }
        if entry.bytes.is_none() {
            list(store, &path, format, files)?;
        } else if format.is_some() || is_data(&path) {
            files.push((path.clone(), path));
        }
    }
    Ok(())
}
