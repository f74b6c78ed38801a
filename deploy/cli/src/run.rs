//! `pinnace run`: packs a folder if one is named, and hands the image to `pinnace-launch`.

use pinnace_build::{Effort, mirage};
use pinnace_image::Image;
use pinnace_launch::{AnyImage, Launch, Trust, open_image};

use crate::{Error, arguments::RunArguments, project::Project};

pub fn run(RunArguments { run, proxy, links }: &RunArguments) -> Result<u8, Error> {
    let launch = Launch::new(run)?;
    // Packing can print warnings, which must not hold up the start either.
    pinnace_launch::output::start();
    let mut project = match &run.source {
        None if proxy.is_some() => Project::empty("proxy"),
        None => Project::welcome(),
        Some(folder) if mirage::is_project(folder) => {
            return Err(Error::UnbuiltMirageProject(folder.clone()));
        }
        Some(folder) if folder.is_dir() => {
            Project::read(folder, None, &launch.certificates, links.links())?
        }
        Some(file) => {
            let image = open_image(file)?;
            if proxy.is_some() || links.follow_links {
                return Err(Error::usage(
                    "--proxy and --follow-links are for a folder; an image file is packed already",
                ));
            }
            return Ok(launch.run(image, Trust::FlagsAlone)?);
        }
    };
    proxy.iter().try_for_each(|url| project.add_proxy(url))?;
    project.choose_program(None)?;
    project.report_omissions();
    let file = project.build(Effort::Quick, None, |build| build.to_temporary())?;
    let image = Image::open(file)
        .map_err(|error| pinnace_launch::Error::Image("the packed site".into(), error))?;
    Ok(launch.run(AnyImage::Pinnace(image.into()), Trust::Settings(project.into_certificates()))?)
}
