//! Files and folders that only the user can read, for credentials.

use std::fs::{DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::model::error::{Context, Result};

/// Replaces the file in one step, so that no reader sees half of it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let doing = format!("cannot write {}", path.display());
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path)).or_environment(&doing)?;
    file.write_all(content.as_ref()).or_environment(&doing)?;
    file.persist(path).or_environment(&doing)?;
    Ok(())
}

pub fn folder(path: &Path) -> Result<()> {
    let doing = format!("cannot make the folder {}", path.display());
    DirBuilder::new().recursive(true).mode(0o700).create(path).or_environment(doing)
}

pub fn folder_mode() -> Permissions {
    Permissions::from_mode(0o700)
}
