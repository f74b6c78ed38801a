//! Converts a raw disk to qcow2, version 2, which every importer reads. Clusters of zeroes are left out.
//!
//! The file is a header, the first-level table, the table of reference counts and its one block, the
//! second-level tables, and then the data.

use std::{fs::File, io, os::unix::fs::FileExt};

const CLUSTER_BITS: u32 = 16;
const CLUSTER: u64 = 1 << CLUSTER_BITS;
/// The clusters that one second-level table maps.
const TABLE_ENTRIES: u64 = CLUSTER / 8;
/// The clusters that hold each part.
const FIRST_LEVEL: u64 = 1;
const COUNT_TABLE: u64 = 2;
const COUNT_BLOCK: u64 = 3;
const SECOND_LEVEL: u64 = 4;
/// In a table's entry: the cluster has one reference, and so may be written in place.
const IS_SOLE: u64 = 1 << 63;

/// Writes `raw`, which is a whole number of clusters, to `out`. One block counts the references of a
/// file of up to 2 GiB, which is more than an image that boots can make.
pub fn write(raw: &File, out: &File) -> io::Result<()> {
    let size = raw.metadata()?.len();
    let tables = (size / CLUSTER).div_ceil(TABLE_ENTRIES);
    let point = |table: u64, index: u64, entry: u64| {
        out.write_all_at(&entry.to_be_bytes(), table * CLUSTER + 8 * index)
    };
    let (mut end, mut cluster) = (SECOND_LEVEL + tables, vec![0; 1 << CLUSTER_BITS]);
    for index in 0..size / CLUSTER {
        raw.read_exact_at(&mut cluster, index * CLUSTER)?;
        if cluster.iter().any(|&byte| byte != 0) {
            out.write_all_at(&cluster, end * CLUSTER)?;
            point(SECOND_LEVEL, index, (end * CLUSTER) | IS_SOLE)?;
            end += 1;
        }
    }
    (0..tables).try_for_each(|index| {
        point(FIRST_LEVEL, index, ((SECOND_LEVEL + index) * CLUSTER) | IS_SOLE)
    })?;
    point(COUNT_TABLE, 0, COUNT_BLOCK * CLUSTER)?;
    let counts = Vec::from_iter((0..end).flat_map(|_| 1u16.to_be_bytes()));
    out.write_all_at(&counts, COUNT_BLOCK * CLUSTER)?;

    // Each field, with its width in bytes.
    let header = [
        (u32::from_be_bytes(*b"QFI\xfb").into(), 4),
        (2, 4), // the version
        (0, 8), // no backing file
        (0, 4),
        (CLUSTER_BITS.into(), 4),
        (size, 8),
        (0, 4), // no encryption
        (tables, 4),
        (FIRST_LEVEL * CLUSTER, 8),
        (COUNT_TABLE * CLUSTER, 8),
        (1, 4), // the clusters of that table; no snapshots follow
    ];
    let bytes = header
        .into_iter()
        .flat_map(|(value, width): (u64, usize)| value.to_be_bytes().into_iter().skip(8 - width));
    out.write_all_at(&Vec::from_iter(bytes), 0)
}
