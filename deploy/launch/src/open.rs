//! Opens an image of either kind.

use std::{fs::File, io, path::Path};

use pinnace_image::{Image, solo5};

use crate::Error;

/// An image that has been checked.
pub enum AnyImage {
    /// A Pinnace image.
    Pinnace(Box<Image>),
    /// A Solo5 image, and its file.
    Solo5(solo5::Image, File),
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
    read_image(open(path)?, path)
}

/// Reads an image of either kind from the file that is called `path`, and checks it.
pub fn read_image(file: File, path: &Path) -> Result<AnyImage, Error> {
    let failed = |error| Error::Image(path.into(), error);
    Ok(match solo5::Image::open(&file).map_err(failed)? {
        Some(image) => AnyImage::Solo5(image, file),
        None => AnyImage::Pinnace(Image::open(file).map_err(failed)?.into()),
    })
}

impl AnyImage {
    /// The file that the image was read from.
    pub fn into_file(self) -> File {
        match self {
            Self::Pinnace(image) => image.file,
            Self::Solo5(_, file) => file,
        }
    }

    /// Reads the whole site, and compares it with its checksum. A Solo5 image has none.
    pub fn check_files(&self) -> Result<(), pinnace_image::Error> {
        if let Self::Pinnace(image) = self { image.check_archive() } else { Ok(()) }
    }

    /// The hash that `pinnace status` shows for the image.
    pub fn hash(&self) -> io::Result<String> {
        match self {
            Self::Pinnace(image) => image.hash(),
            Self::Solo5(_, file) => solo5::hash(file),
        }
    }
}
