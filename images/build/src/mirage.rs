//! Builds a MirageOS project, by running the user's own opam and mirage.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::{Command, Stdio},
};

use pinnace_image::solo5::Target;

use crate::{
    error::Error,
    output::{folder_of, replace},
};

/// Whether `folder` is a MirageOS project. With a `pinnace.toml` it is a site, whatever else it holds.
pub fn is_project(folder: &Path) -> bool {
    folder.join("config.ml").is_file() && folder.join("pinnace.toml").symlink_metadata().is_err()
}

/// Builds the project for `target`, and copies its image to `out`. The tools leave their
/// own files in `folder`, and print to standard error.
pub fn build(folder: &Path, target: Target, out: &Path) -> Result<(), Error> {
    folder_of(out)?;
    let succeeds = |arguments: &[&str]| {
        let status = opam(folder, arguments).stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    };
    for (arguments, tool, remedy) in [
        (
            &["--version"][..],
            "opam",
            "install your system's opam package, then run `opam init && opam install mirage`",
        ),
        (
            &["exec", "--", "mirage", "--version"],
            "mirage in opam's switch",
            "run `opam init` if you have not, then `opam install mirage`",
        ),
        (&["exec", "--", "make", "--version"], "make", "install your system's make package"),
    ] {
        if !succeeds(arguments) {
            return Err(Error::MirageToolMissing(tool, remedy));
        }
    }
    let target = target.to_string();
    for step in
        [&["mirage", "configure", "-t", &target][..], &["make", "depends"], &["make", "build"]]
    {
        let status = opam(folder, &[&["exec", "--"], step].concat()).stdout(io::stderr()).status();
        if !status.is_ok_and(|status| status.success()) {
            return Err(Error::MirageStep(step.join(" ")));
        }
    }

    let dist = folder.join("dist");
    let entries = fs::read_dir(&dist).map_err(|error| Error::Read(dist.clone(), error))?;
    let images: Vec<_> = entries
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.extension().is_some_and(|it| *it == *target))
        .collect();
    let [image] = &images[..] else { return Err(Error::MirageImages(dist, images.len())) };
    let mut image = File::open(image).map_err(|error| Error::Read(image.clone(), error))?;
    replace(out, false, |file| {
        io::copy(&mut image, &mut file.as_file())
            .map(drop)
            .map_err(|error| Error::Write(out.into(), error))
    })
}

fn opam(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("opam");
    command.args(arguments).current_dir(folder);
    command
}
