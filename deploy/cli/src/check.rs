//! `pinnace check`.

use std::path::Path;

use pinnace_build::Links;

use crate::{Error, project::Project, say};

pub fn run(folder: &Path, links: Links) -> Result<(), Error> {
    let project = Project::read(folder, None, &[], links)?;
    project.report_omissions();
    project.report_certificates();
    let files = project.tree.files();
    let plural = if files == 1 { "" } else { "s" };
    say!(stdout, "The settings in {folder:?} are valid, and its site has {files} file{plural}");
    Ok(())
}
