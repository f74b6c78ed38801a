//! Joins a program and a site into an image, an ISO or an OCI archive.

use std::{fs::File, path::Path};

use pinnace_image::{Description, Program};

use crate::{
    cache::Cache,
    compress::Effort,
    disk,
    error::Error,
    grub, iso, oci,
    output::{folder_of, replace},
    pack::{self, Progress},
    qcow2,
    tree::Tree,
};

/// Everything that goes into an image.
pub struct Build<'a> {
    /// The unikernel.
    pub program: &'a Program,
    /// What the manifest says.
    pub description: Description,
    /// The service's encoded settings.
    pub settings: Vec<u8>,
    /// The site's files.
    pub tree: &'a Tree,
    /// How hard to compress the files.
    pub effort: Effort,
    /// Where the results of the best compression are kept, if anywhere.
    pub cache: Option<&'a Cache>,
    /// Called as the files are packed.
    pub report: &'a dyn Fn(Progress),
}

impl Build<'_> {
    /// Writes the image to `path`. An existing file is replaced only once the new one is complete.
    pub fn to_path(self, path: &Path) -> Result<(), Error> {
        let failed = |error| Error::Write(path.into(), error);
        let archive = tempfile::tempfile_in(folder_of(path)?).map_err(failed)?;
        self.pack(&archive, path)?;
        replace(path, self.description.is_secret(), |out| {
            pinnace_image::write(self.program, self.description, &archive, out.as_file())
                .map_err(failed)
        })
    }

    /// Writes an ISO or a disk that boots the image on BIOS and UEFI, with `arguments` as its command
    /// line. An existing file is replaced only once the new one is complete.
    pub fn to_bootable(
        self,
        path: &Path,
        format: BootFormat,
        arguments: &[String],
    ) -> Result<(), Error> {
        let (folder, failed) = (folder_of(path)?, |error| Error::Write(path.into(), error));
        let is_secret = self.description.is_secret();
        let Description { has_keys, ref ports, ref domains, .. } = self.description;
        if !has_keys && domains.is_empty() && ports.iter().any(|port| port.scheme == "https") {
            return Err(Error::NoKeys);
        }
        grub::check_len(pinnace_image::min_len(
            self.program,
            pack::min_len(self.tree, &self.settings),
        ))?;
        let image = self.to_temporary()?;
        grub::check_len(image.metadata().map_err(failed)?.len())?;
        replace(path, is_secret, |out| match format {
            BootFormat::Iso => iso::write(image, arguments, out.path(), path),
            BootFormat::Raw => disk::write(image, arguments, out.path(), path),
            BootFormat::Qcow2 => {
                let raw = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
                disk::write(image, arguments, raw.path(), path)?;
                qcow2::write(raw.as_file(), out.as_file()).map_err(failed)
            }
        })
    }

    /// Writes an OCI archive of `tender` and the image. An existing file is replaced only once the
    /// archive is complete.
    pub fn to_oci(self, path: &Path, tender: &[u8]) -> Result<(), Error> {
        let (folder, failed) = (folder_of(path)?, |error| Error::Write(path.into(), error));
        let (config, is_secret) =
            (oci::container_config(&self.description), self.description.is_secret());
        let (image, layer) =
            (self.write_temporary(folder)?, tempfile::tempfile_in(folder).map_err(failed)?);
        replace(path, is_secret, |out| {
            oci::write(tender, image, config, layer, out.as_file()).map_err(failed)
        })
    }

    /// Writes the image to a file with no name, which is gone once it is closed.
    pub fn to_temporary(self) -> Result<File, Error> {
        self.write_temporary(&std::env::temp_dir())
    }

    fn pack(&self, archive: &File, name: &Path) -> Result<(), Error> {
        let cache = self.cache.filter(|_| self.effort == Effort::Best);
        let packed =
            pack::pack(self.tree, &self.settings, (self.effort, cache), self.report, archive, name);
        cache.inspect(|cache| cache.trim());
        packed
    }

    fn write_temporary(self, folder: &Path) -> Result<File, Error> {
        let failed = |error| Error::Write(folder.into(), error);
        let file = || tempfile::tempfile_in(folder).map_err(failed);
        let (archive, out) = (file()?, file()?);
        self.pack(&archive, folder)?;
        pinnace_image::write(self.program, self.description, &archive, &out).map_err(failed)?;
        Ok(out)
    }
}

/// A kind of file that boots by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootFormat {
    /// A hybrid ISO, for a CD or a USB stick.
    Iso,
    /// A disk with a partition for state.
    Raw,
    /// The same disk in QEMU's sparse format.
    Qcow2,
}
