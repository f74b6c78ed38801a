//! The stock unikernel: serves the site in its image.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use pinnace_archive::Archive;
use pinnace_web::{Error, Settings, Site};

pinnace_runtime::main!(run);

async fn run() -> Result<(), Error> {
    let archive = Archive::open(pinnace_runtime::archive())?;
    let settings = Settings::from_bytes(archive.settings())?;
    pinnace_web::serve(&settings, Site::new(archive, &settings)).await
}
