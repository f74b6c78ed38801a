//! Joins a program and a site into an image, an ISO or an OCI archive.

use std::{fs::File, path::Path};

use pinnace_image::{Description, Program};

use crate::{
    compress::Effort,
    error::Error,
    iso, oci,
    output::{folder_of, replace},
    pack::{self, Progress},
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
    /// Called as the files are packed.
    pub report: &'a dyn Fn(Progress),
}

impl Build<'_> {
    /// Writes the image to `path`. An existing file is replaced only once the new one is complete.
    pub fn to_path(self, path: &Path) -> Result<(), Error> {
        let failed = |error| Error::Write(path.into(), error);
        let archive = tempfile::tempfile_in(folder_of(path)?).map_err(failed)?;
        self.pack(&archive, path)?;
        replace(path, self.description.has_keys, |out| {
            pinnace_image::write(self.program, self.description, &archive, out.as_file())
                .map_err(failed)
        })
    }

    /// Writes an ISO that boots the image on BIOS and UEFI, from a CD or a disk, with
    /// `arguments` as its command line. An existing file is replaced only once the ISO is complete.
    pub fn to_iso(self, path: &Path, arguments: &[String]) -> Result<(), Error> {
        folder_of(path)?;
        let Description { has_keys, ref ports, .. } = self.description;
        if !has_keys && ports.iter().any(|port| port.scheme == "https") {
            return Err(Error::NoKeys);
        }
        iso::check_len(pinnace_image::min_len(
            self.program,
            pack::min_len(self.tree, &self.settings),
        ))?;
        let image = self.to_temporary()?;
        replace(path, has_keys, |out| iso::write(image, arguments, out.path(), path))
    }

    /// Writes an OCI archive of `tender` and the image. An existing file is replaced only once the
    /// archive is complete.
    pub fn to_oci(self, path: &Path, tender: &[u8]) -> Result<(), Error> {
        let (folder, failed) = (folder_of(path)?, |error| Error::Write(path.into(), error));
        let (config, has_keys) =
            (oci::container_config(&self.description), self.description.has_keys);
        let (image, layer) =
            (self.write_temporary(folder)?, tempfile::tempfile_in(folder).map_err(failed)?);
        replace(path, has_keys, |out| {
            oci::write(tender, image, config, layer, out.as_file()).map_err(failed)
        })
    }

    /// Writes the image to a file with no name, which is gone once it is closed.
    pub fn to_temporary(self) -> Result<File, Error> {
        self.write_temporary(&std::env::temp_dir())
    }

    fn pack(&self, archive: &File, name: &Path) -> Result<(), Error> {
        pack::pack(self.tree, &self.settings, self.effort, self.report, archive, name)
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
