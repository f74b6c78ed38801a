//! Blobs in the state partition of a disk. Nothing outside that partition is written.
//!
//! The partition is an array of slots, each of which has two copies of one blob. A copy is a sector
//! with its [`Header`], and then its bytes. A write replaces the older copy, so a crash leaves the other.

use std::{collections::BTreeMap, ops::Range};

use pinnace_abi::state::{MAX_BLOB, MAX_BLOBS, PARTITION_TYPE};
use pinnace_virtio::{Disk, SECTOR};
use serde::{Deserialize, Serialize};

/// What each header starts with. The last byte is the version of this layout.
const MAGIC: [u8; 8] = *b"PINBLOB1";
const COPY_SECTORS: u64 = 1 + (MAX_BLOB / SECTOR) as u64;
/// The size of a GPT's entry, and the most that are read.
const ENTRY_LEN: usize = 128;
const MAX_ENTRIES: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "no virtio disk has a state partition; boot a disk from `pinnace build --format raw` as a virtio one"
    )]
    NoPartition,
    #[error("several disks have a state partition, and another image's must not be used")]
    SeveralPartitions,
    #[error("the state partition is full")]
    Full,
    #[error("the disk has failed: {0}")]
    Device(#[from] pinnace_virtio::Error),
}

/// A copy's first sector is the magic, a CRC-32 of all that follows it, and then this in postcard.
#[derive(Serialize, Deserialize)]
struct Header {
    name: String,
    /// Counts the blob's writes. Its lowest bit says which copy this is.
    generation: u64,
    len: usize,
}

pub struct DiskStore {
    disk: Box<dyn Disk>,
    partition: Range<u64>,
    /// Each blob's slot, and its latest generation.
    blobs: BTreeMap<String, (u64, u64)>,
}

impl DiskStore {
    /// Opens the one state partition that these disks have between them.
    pub fn find(disks: Vec<Box<dyn Disk>>) -> Result<Self, Error> {
        let mut found =
            disks.into_iter().filter_map(|mut it| Some((find_partition(&mut *it)?, it)));
        let (partition, disk) = found.next().ok_or(Error::NoPartition)?;
        if found.next().is_some() {
            return Err(Error::SeveralPartitions);
        }
        let mut store = Self { disk, partition, blobs: BTreeMap::new() };
        for (slot, copy) in (0..store.slots()).flat_map(|slot| [(slot, 0), (slot, 1)]) {
            if let Some((Header { name, generation, .. }, _)) = store.read_copy(slot, copy)? {
                let latest = store.blobs.entry(name).or_insert((slot, generation));
                *latest = if generation > latest.1 { (slot, generation) } else { *latest };
            }
        }
        Ok(store)
    }

    fn slots(&self) -> u64 {
        ((self.partition.end - self.partition.start) / (2 * COPY_SECTORS)).min(MAX_BLOBS as u64)
    }

    fn sector(&self, slot: u64, generation: u64) -> u64 {
        self.partition.start + (2 * slot + generation % 2) * COPY_SECTORS
    }

    /// A copy's header and bytes, unless it is unused or damaged.
    fn read_copy(
        &mut self,
        slot: u64,
        generation: u64,
    ) -> Result<Option<(Header, Vec<u8>)>, Error> {
        let (start, mut bytes) = (self.sector(slot, generation), vec![0; SECTOR]);
        self.disk.read(start, &mut bytes)?;
        let header =
            bytes.strip_prefix(&MAGIC).and_then(|it| postcard::from_bytes::<Header>(&it[4..]).ok());
        let Some(header) =
            header.filter(|it| it.len <= MAX_BLOB && it.generation % 2 == generation % 2)
        else {
            return Ok(None);
        };
        bytes.resize(SECTOR + header.len.next_multiple_of(SECTOR), 0);
        self.disk.read(start + 1, &mut bytes[SECTOR..])?;
        let is_whole = bytes[8..12] == crc32fast::hash(&bytes[12..]).to_le_bytes();
        Ok(is_whole.then(|| bytes[SECTOR..][..header.len].to_vec()).map(|it| (header, it)))
    }

    pub fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(&(slot, generation)) = self.blobs.get(name) else { return Ok(None) };
        Ok(self.read_copy(slot, generation)?.map(|(_, bytes)| bytes))
    }

    /// `name` and `blob` are within the limits of the ABI.
    pub fn write(&mut self, name: &str, blob: &[u8]) -> Result<(), Error> {
        let is_free = |slot: &u64| self.blobs.values().all(|(taken, _)| taken != slot);
        let (slot, generation) = match self.blobs.get(name) {
            Some(&(slot, generation)) => (slot, generation.wrapping_add(1)),
            None => ((0..self.slots()).find(is_free).ok_or(Error::Full)?, 0),
        };
        let mut bytes = vec![0; SECTOR + blob.len().next_multiple_of(SECTOR)];
        let header = Header { name: name.into(), generation, len: blob.len() };
        postcard::to_slice(&header, &mut bytes[12..SECTOR]).map_err(|_| Error::Full)?;
        bytes[SECTOR..][..blob.len()].copy_from_slice(blob);
        let checksum = crc32fast::hash(&bytes[12..]).to_le_bytes();
        bytes[..12].copy_from_slice(&[&MAGIC[..], &checksum].concat());
        self.disk.write(self.sector(slot, generation), &bytes)?;
        self.blobs.insert(header.name, (slot, generation));
        Ok(())
    }
}

/// The sectors of the state partition, by a GPT whose checksums are right (UEFI 2.10, 5.3).
fn find_partition(disk: &mut dyn Disk) -> Option<Range<u64>> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let mut header = [0; SECTOR];
    disk.read(1, &mut header).ok().filter(|()| header.starts_with(b"EFI PART"))?;
    let (checksum, header_len) =
        (number(&header[16..20]), usize::try_from(number(&header[12..16])).ok()?);
    header[16..20].fill(0);
    let count = usize::try_from(number(&header[80..84])).ok().filter(|&it| it <= MAX_ENTRIES)?;
    if u64::from(crc32fast::hash(header.get(..header_len)?)) != checksum
        || number(&header[84..88]) != ENTRY_LEN as u64
    {
        return None;
    }
    let mut table = vec![0; (count * ENTRY_LEN).next_multiple_of(SECTOR)];
    disk.read(number(&header[72..80]), &mut table).ok()?;
    let table = Some(&table[..count * ENTRY_LEN])
        .filter(|it| u64::from(crc32fast::hash(it)) == number(&header[88..92]))?;
    let entry = table.chunks(ENTRY_LEN).find(|it| it.starts_with(&PARTITION_TYPE))?;
    let (first, last) = (number(&entry[32..40]), number(&entry[40..48]));
    let is_usable =
        number(&header[40..48]) <= first && first <= last && last <= number(&header[48..56]);
    Some(first..last.checked_add(1)?).filter(|_| is_usable)
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use super::*;

    /// A disk's bytes, and how many more it writes before it fails.
    #[derive(Clone)]
    struct MemoryDisk(Rc<RefCell<(Vec<u8>, usize)>>);

    impl Disk for MemoryDisk {
        fn read(&mut self, sector: u64, bytes: &mut [u8]) -> Result<(), pinnace_virtio::Error> {
            let start = usize::try_from(sector).unwrap() * SECTOR;
            bytes.copy_from_slice(&self.0.borrow().0[start..][..bytes.len()]);
            Ok(())
        }

        fn write(&mut self, sector: u64, bytes: &[u8]) -> Result<(), pinnace_virtio::Error> {
            let (disk, budget) = &mut *self.0.borrow_mut();
            let len = bytes.len().min(*budget);
            disk[usize::try_from(sector).unwrap() * SECTOR..][..len].copy_from_slice(&bytes[..len]);
            if len == bytes.len() { Ok(()) } else { Err(pinnace_virtio::Error::Failed) }
        }
    }

    /// A disk whose state partition has the sectors from 40 to 179, which is room for two blobs.
    fn disk() -> MemoryDisk {
        let mut cursor = std::io::Cursor::new(vec![0; 256 * SECTOR]);
        let mut table = gptman::GPT::new_from(&mut cursor, SECTOR as u64, [1; 16]).unwrap();
        table[2] = gptman::GPTPartitionEntry {
            partition_type_guid: PARTITION_TYPE,
            unique_partition_guid: [2; 16],
            starting_lba: 40,
            ending_lba: 179,
            ..gptman::GPTPartitionEntry::empty()
        };
        table.write_into(&mut cursor).unwrap();
        MemoryDisk(Rc::new((cursor.into_inner(), usize::MAX).into()))
    }

    fn open(disk: &MemoryDisk) -> Result<DiskStore, Error> {
        DiskStore::find(vec![Box::new(disk.clone())])
    }

    #[test]
    fn a_write_that_stops_anywhere_leaves_the_old_blob_and_nothing_outside_the_partition_changes() {
        let (disk, large) = (disk(), [7; MAX_BLOB]);
        let (before, mut store) = (disk.0.borrow().0.clone(), open(&disk).unwrap());
        for (name, bytes) in
            [("a", &b"1"[..]), ("b", &large), ("a", b""), ("b", &large), ("a", b"old")]
        {
            store.write(name, bytes).unwrap();
        }
        assert_eq!(store.write("c", b""), Err(Error::Full));
        for budget in [0, 10, 20, SECTOR, MAX_BLOB] {
            disk.0.borrow_mut().1 = budget;
            assert!(store.write("a", &large).is_err());
            store = open(&disk).unwrap();
            assert_eq!(store.read("a").unwrap().unwrap(), b"old");
            assert_eq!(store.read("b").unwrap().unwrap(), large);
        }
        let after = &disk.0.borrow().0;
        assert!(
            after[..40 * SECTOR] == before[..40 * SECTOR]
                && after[180 * SECTOR..] == before[180 * SECTOR..]
        );
    }

    #[test]
    fn a_damaged_table_and_a_second_disk_are_not_used() {
        for offset in [SECTOR + 48, 2 * SECTOR + ENTRY_LEN + 32] {
            let disk = disk();
            disk.0.borrow_mut().0[offset] ^= 1;
            assert_eq!(open(&disk).err(), Some(Error::NoPartition));
        }
        let both = DiskStore::find(vec![Box::new(disk()), Box::new(disk())]);
        assert_eq!(both.err(), Some(Error::SeveralPartitions));
    }
}
