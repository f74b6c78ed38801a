//! The limits on the size of a site.

/// The most files and folders.
pub const MAX_ENTRIES: usize = 1_000_000;
/// The most GiB in all files together.
pub const MAX_GIB: u64 = 16;
