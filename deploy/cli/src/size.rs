//! Sizes of files, as the commands print them.

use std::{fmt, path::Path};

/// A number of bytes, which is displayed in KiB, MiB or GiB.
pub struct Size(pub u64);

impl Size {
    pub fn of(path: &Path) -> Self {
        Self(path.metadata().map_or(0, |metadata| metadata.len()))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((shift, unit)) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|(shift, _)| self.0 >> shift > 0)
        else {
            return write!(out, "{} bytes", self.0);
        };
        write!(out, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift))
    }
}
