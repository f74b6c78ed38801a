//! Chooses the folder in which a guest's state is kept.

use std::{
    env,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::Error;

/// The default folder for the image file or the project at `source`. Nothing inside those has a say, so no
/// image can name another's.
pub fn default_folder(source: Option<&Path>) -> Result<PathBuf, Error> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let of_user =
        || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let base = variable("STATE_DIRECTORY").or_else(|| Some(of_user()?.join("pinnace")));
    let base =
        base.ok_or_else(|| Error::Usage("name a folder for the certificates with --state".into()))?;
    let Some(source) = source else { return Ok(base.join("default")) };
    // A link that each release is given keeps its state, so the last name is not followed.
    let path = match source.parent().zip(source.file_name()) {
        Some((parent, name)) => Path::new(".").join(parent).canonicalize().map(|it| it.join(name)),
        None => source.canonicalize(),
    };
    let path = path.map_err(|error| Error::Open(source.into(), error))?;
    let hash = Sha256::digest(path.as_os_str().as_encoded_bytes());
    let hash = String::from_iter(hash[..8].iter().map(|byte| format!("{byte:02x}")));
    let name =
        String::from_iter(path.file_name().unwrap_or_default().to_string_lossy().chars().take(40));
    Ok(base.join(format!("{}-{hash}", name.trim_start_matches('.'))))
}
