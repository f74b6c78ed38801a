//! `pinnace run`: packs a folder if one is named, and hands the image to `pinnace-launch`.

use pinnace_build::{Effort, mirage};
use pinnace_image::Image;
use pinnace_launch::{AnyImage, Launch, Run, open_image};

use crate::{Error, project::Project};

pub fn run(arguments: &Run) -> Result<u8, Error> {
    let launch = Launch::new(arguments)?;
    // Packing can print warnings, which must not hold up the start either.
    pinnace_launch::output::start();
    let (image, certificates) = match &arguments.source {
        None => pack(Project::welcome())?,
        Some(folder) if mirage::is_project(folder) => {
            return Err(Error::UnbuiltMirageProject(folder.clone()));
        }
        Some(folder) if folder.is_dir() => {
            pack(Project::load(folder, None, None, &launch.certificates)?)?
        }
        Some(file) => (open_image(file)?, Vec::new()),
    };
    Ok(launch.run(image, certificates)?)
}

fn pack(
    project: Project,
) -> Result<(AnyImage, Vec<pinnace_launch::certificates::CertificateSource>), Error> {
    let file = project.build(Effort::Quick, |build| build.to_temporary())?;
    let image = Image::open(file)
        .map_err(|error| pinnace_launch::Error::Image("the packed site".into(), error))?;
    Ok((AnyImage::Pinnace(image.into()), project.certificates))
}
