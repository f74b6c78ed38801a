//! The build pipeline: `walk` chooses the files of a folder, `pack` makes them an
//! archive, and [`Build`] joins that to a prebuilt unikernel. No compiler is involved,
//! except for a [`mirage`] project.

#![forbid(unsafe_code)]

mod compress;
mod iso;
pub mod mirage;
mod oci;
mod pack;
mod walk;

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub use compress::Effort;
pub use pack::Progress;
use pinnace_image::{Description, Program};
pub use walk::{Reason, Tree};

/// Why an image cannot be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A part of the site cannot be read.
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    /// The image cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Write(PathBuf, io::Error),
    /// The output exists, and is a folder or a device.
    #[error("{0:?} is not a regular file; name a file to write, such as site.img")]
    NotAFile(PathBuf),
    /// A link leads to something that is not part of the site.
    #[error(
        "{link:?} is a symbolic link to {target:?}, which is {why}; copy it into the site or remove the link"
    )]
    Link {
        /// The link.
        link: PathBuf,
        /// Where it leads.
        target: PathBuf,
        /// What is wrong with that.
        why: &'static str,
    },
    /// GRUB's tools did not make a whole ISO.
    #[error(
        "cannot make an ISO: {0}; on Debian, install grub-common grub-pc-bin grub-efi-amd64-bin xorriso mtools"
    )]
    Iso(String),
    /// A tool is missing, and this is the remedy.
    #[error(
        "the folder has a config.ml, so it is a MirageOS project, and building that needs {0}; {1}"
    )]
    MirageLacks(&'static str, &'static str),
    /// This command failed, and has said why.
    #[error("`{0}` failed; what it printed is above")]
    MirageStep(String),
    /// The build's folder of results has not one image for the target, but this many.
    #[error("{0:?} holds {1} images for the target, not one; delete that folder, and build again")]
    MirageImages(PathBuf, usize),
    /// The image, of this many bytes or more, is too large to be loaded whole.
    #[error(
        "the image needs at least {0} bytes, and one that boots by itself may have 1 GiB; use pinnace run, or split the site"
    )]
    TooLargeToBoot(u64),
    /// The site is over the limit.
    #[error("{0:?} holds more than {limit} files and folders; split the site", limit = walk::MAX_ENTRIES)]
    TooMany(PathBuf),
    /// Its files are.
    #[error("{0:?} holds more than {limit} GiB; split the site", limit = walk::MAX_GIB)]
    TooLarge(PathBuf),
    /// An image that boots by itself has nobody to give it keys.
    #[error(
        "an ISO that serves HTTPS must hold its keys; name them in [[https.certificate]], and add --bake-keys"
    )]
    NoKeys,
}

/// Everything that goes into an image.
pub struct Build<'a> {
    /// The unikernel.
    pub program: &'a Program,
    /// What the manifest says.
    pub description: Description,
    /// The service's settings, in its own form.
    pub settings: Vec<u8>,
    /// The files.
    pub tree: &'a Tree,
    /// How hard to compress them.
    pub effort: Effort,
    /// Hears how far that has come.
    pub report: &'a dyn Fn(Progress),
}

impl Build<'_> {
    /// Writes the image to `path`. Until it is whole, what was there stays.
    pub fn to_path(self, path: &Path) -> Result<(), Error> {
        let failed = |error| Error::Write(path.into(), error);
        let archive = tempfile::tempfile_in(folder_of(path)?).map_err(failed)?;
        pack::pack(&self, &archive, path)?;
        replace(path, self.description.has_keys, |out| {
            pinnace_image::write(self.program, self.description, &archive, out.as_file())
                .map_err(failed)
        })
    }

    /// Writes an ISO that boots the image on BIOS and UEFI, from a CD or a disk, with
    /// these words as its command line. Until it is whole, what was at `path` stays.
    pub fn to_iso(self, path: &Path, arguments: &[String]) -> Result<(), Error> {
        folder_of(path)?;
        let Description { has_keys, ref ports, .. } = self.description;
        if !has_keys && ports.iter().any(|port| port.scheme == "https") {
            return Err(Error::NoKeys);
        }
        iso::check_len(pinnace_image::min_len(self.program, pack::least_len(&self)))?;
        let image = self.to_temporary()?;
        replace(path, has_keys, |out| iso::write(image, arguments, out.path(), path))
    }

    /// Writes an OCI archive of `tender` and the image, in the same way.
    pub fn to_oci(self, path: &Path, tender: &[u8]) -> Result<(), Error> {
        let (folder, failed) = (folder_of(path)?, |error| Error::Write(path.into(), error));
        let (settings, has_keys) = (oci::settings(&self.description), self.description.has_keys);
        let (image, layer) =
            (self.unnamed(folder)?, tempfile::tempfile_in(folder).map_err(failed)?);
        replace(path, has_keys, |out| {
            oci::write(tender, image, settings, layer, out.as_file()).map_err(failed)
        })
    }

    /// Writes the image to a file with no name, which is gone once it is closed.
    pub fn to_temporary(self) -> Result<File, Error> {
        self.unnamed(&std::env::temp_dir())
    }

    fn unnamed(self, folder: &Path) -> Result<File, Error> {
        let failed = |error| Error::Write(folder.into(), error);
        let file = || tempfile::tempfile_in(folder).map_err(failed);
        let (archive, out) = (file()?, file()?);
        pack::pack(&self, &archive, folder)?;
        pinnace_image::write(self.program, self.description, &archive, &out).map_err(failed)?;
        Ok(out)
    }
}

/// The folder in which the output `path` goes.
fn folder_of(path: &Path) -> Result<&Path, Error> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(Error::NotAFile(path.into()));
    }
    Ok(path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

/// Has `write` fill a new file, which then takes the place of `path`. It is called last,
/// since from here on there is a name on disk that an interruption could leave behind.
fn replace(
    path: &Path,
    is_secret: bool,
    write: impl FnOnce(&tempfile::NamedTempFile) -> Result<(), Error>,
) -> Result<(), Error> {
    let failed = |error| Error::Write(path.into(), error);
    let out = tempfile::Builder::new()
        .permissions(Permissions::from_mode(if is_secret { 0o600 } else { 0o666 }))
        .tempfile_in(folder_of(path)?)
        .map_err(failed)?;
    write(&out)?;
    File::open(out.path()).and_then(|written| written.sync_all()).map_err(failed)?;
    out.persist(path).map(drop).map_err(|error| failed(error.error))
}
