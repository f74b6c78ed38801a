//! `pinnace run`: packs a folder if one is named, and hands the image to `pinnace-launch`.

use std::{fs::File, path::Path};

use pinnace_build::{Effort, mirage};
use pinnace_launch::{Folder, Launch, certificates::CertificateSource, open_image, read_image};

use crate::{Error, arguments::RunArguments, project::Project, watch::FolderWatcher};

pub fn run(arguments: &RunArguments) -> Result<u8, Error> {
    let RunArguments { run, proxy, domain, links, watch } = arguments;
    let launch = Launch::new(run)?;
    // Packing can print warnings, which must not hold up the start either.
    pinnace_launch::output::start();
    let watcher = match &run.source {
        None if *watch => return Err(Error::usage("--watch needs a folder")),
        None => None,
        Some(folder) if mirage::is_project(folder) => {
            return Err(Error::UnbuiltMirageProject(folder.clone()));
        }
        Some(folder) if folder.is_dir() => {
            watch.then(|| FolderWatcher::new(folder, links.follow_links)).transpose()?
        }
        Some(file) => {
            let image = open_image(file)?;
            if proxy.is_some() || !domain.is_empty() || links.follow_links || *watch {
                return Err(Error::usage(
                    "--proxy, --domain, --watch and --follow-links are for a folder; an image file is packed already",
                ));
            }
            return Ok(launch.run(image, None)?);
        }
    };
    let certificates = launch.certificates.clone();
    let file = pack(arguments, &certificates, Project::report_omissions)?;
    let folder = Folder {
        pack: &|| pack(arguments, &certificates, |_| {}).map_err(|error| error.to_string()),
        watcher: watcher.map(|it| Box::new(it) as _),
    };
    Ok(launch.run(read_image(file, Path::new("the packed site"))?, Some(folder))?)
}

/// Packs the source into a file with no name. The keys of `certificates` are left out.
fn pack(
    RunArguments { run, proxy, domain, links, .. }: &RunArguments,
    certificates: &[CertificateSource],
    inspect: fn(&Project),
) -> Result<File, Error> {
    let mut project = match &run.source {
        None if proxy.is_some() => Project::empty("proxy"),
        None => Project::welcome(),
        Some(folder) => Project::read(folder, None, certificates, links.links())?,
    };
    proxy.iter().try_for_each(|url| project.add_proxy(url))?;
    project.add_domains(domain)?;
    project.choose_program(None)?;
    inspect(&project);
    project.build(Effort::Quick, None, |build| build.to_temporary())
}
