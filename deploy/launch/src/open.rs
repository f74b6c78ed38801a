//! Opens an image of either kind.

use std::{fs::File, path::Path};

use pinnace_image::{Image, solo5};

use crate::Error;

/// An image that has been checked.
pub enum AnyImage {
    /// A Pinnace image.
    Pinnace(Box<Image>),
    /// A Solo5 image.
    Solo5(solo5::Image),
}

/// Opens a regular file.
pub fn open(path: &Path) -> Result<File, Error> {
    // Opening a pipe would wait for a writer.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Image(
            path.into(),
            pinnace_image::Error::NotAnImage("it is not a regular file"),
        ));
    }
    File::open(path).map_err(|error| Error::Open(path.into(), error))
}

/// Opens an image of either kind, and checks it.
pub fn open_image(path: &Path) -> Result<AnyImage, Error> {
    let (file, failed) = (open(path)?, |error| Error::Image(path.into(), error));
    Ok(match solo5::Image::open(&file).map_err(failed)? {
        Some(image) => AnyImage::Solo5(image),
        None => AnyImage::Pinnace(Image::open(file).map_err(failed)?.into()),
    })
}
