//! From the paths, patterns and directories that users give to a list of files.

use std::path::{Path, PathBuf};

use sortilege_engine::{Error, Result};

use super::parts;
use crate::Format;

/// Every file that `paths` name, once, in natural name order.
pub(super) fn expand(paths: &[PathBuf], format: Option<Format>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        for found in matches(path)? {
            match found.is_dir() {
                true => list(&found, format, &mut files)?,
                false => files.push(found),
            }
        }
        if files.len() == before {
            let problem = if path.is_dir() { "the directory holds no data files" } else { "no such file" };
            return Err(Error::invalid(path.display(), problem));
        }
    }
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b)));
    files.dedup();
    Ok(files)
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

fn is_bookkeeping(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['_', '.']))
}

fn list(directory: &Path, format: Option<Format>, files: &mut Vec<PathBuf>) -> Result<()> {
    let failed = |cause| Error::read(directory.display(), cause);
    if let Some(parts) = parts::listed(directory).map_err(failed)? {
        files.extend(parts);
        return Ok(());
    }
    for entry in directory.read_dir().map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let path = entry.path();
        if is_bookkeeping(&path) {
            continue;
        }
        if entry.file_type().map_err(failed)?.is_dir() {
            list(&path, format, files)?;
        } else if format.is_some() || Format::of_path(&path).is_ok() {
            files.push(path);
        }
    }
    Ok(())
}
