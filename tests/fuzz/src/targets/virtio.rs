//! Fuzzes the virtio drivers with a device that offers any features, and writes anything into its
//! used rings.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs::File,
    os::unix::fs::FileExt,
    time::Duration,
};

use pinnace_dma::{Batch, Checksum, DmaMemory, Link, MAX_FRAME, Pool};
use pinnace_rig::{BUS, memory};
use pinnace_virtio::{Host, Net, read_entropy};
use virtio_drivers::transport::{DeviceStatus, DeviceType, InterruptStatus, Transport};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Input, frames::MAC, input::step};

const VERSION_1: u64 = 1 << 32;
const NEXT: u16 = 1;
const DEVICE_WRITES: u16 = 2;
const RANDOM: u8 = 0xaa;

/// A descriptor that the device holds.
struct Buffer {
    id: u16,
    address: u64,
    len: u32,
    is_writable: bool,
}

/// A queue as its device sees it.
#[derive(Default)]
struct Queue {
    size: u16,
    descriptors: u64,
    available_ring: u64,
    used_ring: u64,
    /// How far the device has read the available ring.
    available: u16,
    /// How far the driver should have read the used ring.
    used: u16,
    /// The chains that the driver has not taken back, by their heads.
    held: BTreeMap<u32, Vec<Buffer>>,
}

struct Device {
    file: File,
    memory: RefCell<DmaMemory>,
    clock: Cell<Duration>,
    offered: u64,
    negotiated: Cell<u64>,
    max_queue_size: u32,
    configuration: [u8; 12],
    status: Cell<DeviceStatus>,
    queues: [RefCell<Queue>; 2],
    /// The used-ring entries that an entropy device returns when it is notified, last first.
    answers: RefCell<Vec<[u32; 2]>>,
}

pub fn run(input: &mut Input<'_>) {
    let (is_nic, (memory, file)) = (input.take::<bool>(), memory());
    let device = Device {
        file,
        memory: memory.into(),
        clock: Cell::default(),
        offered: input.take(),
        negotiated: Cell::default(),
        max_queue_size: input.take(),
        configuration: input.take(),
        status: Cell::default(),
        queues: Default::default(),
        answers: RefCell::default(),
    };
    if is_nic {
        return run_nic(&device, input);
    }
    let mut bytes = vec![0; input.take::<u16>().into()];
    device.answers.replace(std::iter::from_fn(|| input.step().map(|_| input.take())).collect());
    if read_entropy(&device, &&device, &mut bytes).is_ok() {
        assert!(bytes.iter().all(|&it| it == RANDOM), "the device did not give all of it");
        assert!(device.status.get().is_empty());
    }
}

fn run_nic(device: &Device, input: &mut Input<'_>) {
    let Ok(mut net) = Net::new(device, &mut &*device, true, MAC) else { return };
    assert!(!net.info().mac.is_multicast() && (68..=1500).contains(&net.info().mtu));
    let header_len = if device.negotiated.get() & VERSION_1 == 0 { 10 } else { 12 };
    let pool = Pool::new(64, 8);
    while let Some(step) = input.step() {
        device.fetch(0);
        let (bytes, mut batch) = (input.chunk(), Batch::new(64));
        let (number, count) = (usize::from(step / 8 % 2), usize::from(step / 16));
        match step % 8 {
            // Step 0 returns chains correctly, and step 1 returns any head and length.
            0 => {
                let queue = device.queues[number].borrow();
                let waiting = device.read::<u16>(queue.used_ring + 2).wrapping_sub(queue.used);
                for (&head, chain) in queue.held.iter().skip(waiting.into()).take(1 + count * count)
                {
                    let mut rest = bytes;
                    for buffer in chain {
                        let piece = rest.split_off(..rest.len().min(buffer.len as usize));
                        device.write(buffer.address, piece.unwrap());
                    }
                    let written = bytes.len() - rest.len();
                    device.push_used(&queue, [head, written.try_into().unwrap()]);
                }
            }
            1 => device.push_used(&device.queues[number].borrow(), input.take()),
            kind @ (2 | 3) => {
                let queue = device.queues[number].borrow();
                let size = usize::from(queue.size);
                let (start, len) = match kind {
                    2 => (queue.used_ring, 4 + 8 * size),
                    _ => (queue.descriptors, 16 * size),
                };
                let offset = usize::from(input.take::<u16>()) % len;
                device.write(start + offset as u64, &bytes[..bytes.len().min(len - offset)]);
            }
            4 | 5 => {
                let (expected, is_valid) = device.returned(0, batch.room());
                assert_eq!(net.receive(&pool, &mut batch).is_ok(), is_valid);
                for expected in expected {
                    let frame = batch.pop().unwrap();
                    assert!(*frame == *expected.get(header_len..).unwrap_or_default());
                    if let Checksum::Partial { start, offset } = frame.offload().checksum {
                        assert!(usize::from(start) + usize::from(offset) + 2 <= frame.len());
                    }
                }
                assert!(batch.is_empty());
                if !is_valid {
                    return;
                }
            }
            6 => {
                let len = (bytes.len() << (8 * number)).min(MAX_FRAME);
                let mut expected = bytes.repeat(1 << (8 * number));
                expected.truncate(len);
                for mut frame in (0..=count).filter_map(|_| pool.take(len)) {
                    frame.copy_from_slice(&expected);
                    batch.push(frame);
                }
                let (room, (_, is_valid)) = (batch.room(), device.returned(1, usize::MAX));
                assert_eq!(net.transmit(&mut batch).is_ok(), is_valid);
                let sent = device.fetch(1);
                assert!(sent.len() == batch.room() - room);
                assert!(sent.iter().all(|it| it[header_len..] == expected));
                if !is_valid {
                    return;
                }
            }
            _ => {
                let queue = device.queues[0].borrow();
                let has_used = device.read::<u16>(queue.used_ring + 2) != queue.used;
                assert!(!(net.may_sleep() && has_used), "it would sleep on a frame");
                net.awake();
            }
        }
    }
}

impl Device {
    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.file.read_exact_at(value.as_mut_bytes(), address - BUS).unwrap();
        value
    }

    fn bytes(&self, address: u64, len: u32) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, address - BUS).unwrap();
        bytes
    }

    fn write(&self, address: u64, value: &(impl IntoBytes + Immutable + ?Sized)) {
        self.file.write_all_at(value.as_bytes(), address - BUS).unwrap();
    }

    /// Takes the new chains from the available ring, and returns the readable bytes of each.
    fn fetch(&self, number: usize) -> Vec<Vec<u8>> {
        let (queue, mut chains) = (&mut *self.queues[number].borrow_mut(), Vec::new());
        let end = self.read::<u16>(queue.available_ring + 2);
        if queue.available == end {
            return chains;
        }
        let mut is_held = vec![false; queue.size.into()];
        queue.held.values().flatten().for_each(|it| is_held[usize::from(it.id)] = true);
        let ring = self.bytes(queue.available_ring + 4, 2 * u32::from(queue.size));
        let table = self.bytes(queue.descriptors, 16 * u32::from(queue.size));
        while queue.available != end {
            let head =
                u16::from_le_bytes(ring.as_chunks().0[usize::from(queue.available % queue.size)]);
            let (mut next, mut chain, mut bytes) = (Some(head), Vec::new(), Vec::new());
            while let Some(id) = next {
                assert!(
                    !std::mem::replace(&mut is_held[usize::from(id)], true),
                    "it was lent twice"
                );
                let (address, rest) =
                    u64::read_from_prefix(&table[16 * usize::from(id)..]).unwrap();
                let (len, rest) = u32::read_from_prefix(rest).unwrap();
                let ([flags, following], _) = <[u16; 2]>::read_from_prefix(rest).unwrap();
                let is_writable = flags & DEVICE_WRITES != 0;
                if !is_writable {
                    bytes.extend(self.bytes(address, len));
                }
                chain.push(Buffer { id, address, len, is_writable });
                next = (flags & NEXT != 0).then_some(following);
            }
            queue.held.insert(head.into(), chain);
            queue.available = queue.available.wrapping_add(1);
            chains.push(bytes);
        }
        chains
    }

    fn push_used(&self, queue: &Queue, entry: [u32; 2]) {
        let index = self.read::<u16>(queue.used_ring + 2);
        self.write(queue.used_ring + 4 + 8 * u64::from(index % queue.size), &entry);
        self.write(queue.used_ring + 2, &index.wrapping_add(1));
    }

    /// What the driver should find in up to `limit` chains of a used ring, and whether it should
    /// get through them with no error.
    fn returned(&self, number: usize, limit: usize) -> (Vec<Vec<u8>>, bool) {
        let (queue, mut found) = (&mut *self.queues[number].borrow_mut(), Vec::new());
        let end = self.read::<u16>(queue.used_ring + 2);
        while found.len() < limit && queue.used != end {
            let [head, len] =
                self.read::<[u32; 2]>(queue.used_ring + 4 + 8 * u64::from(queue.used % queue.size));
            match queue.held.remove(&head).as_deref() {
                Some([Buffer { is_writable: false, .. }, ..]) => found.push(Vec::new()),
                // A legacy device gets the header and the frame in separate descriptors.
                Some(chain) if len <= chain.iter().map(|it| it.len).sum() => {
                    let bytes = chain.iter().flat_map(|it| self.bytes(it.address, it.len));
                    found.push(bytes.take(len as usize).collect());
                }
                _ => return (found, false),
            }
            queue.used = queue.used.wrapping_add(1);
        }
        (found, true)
    }
}

impl Host for &Device {
    fn uptime(&self) -> Duration {
        self.clock.replace(self.clock.get() + Duration::from_secs(1))
    }

    fn route_interrupt(&mut self, _: u16) -> bool {
        true
    }

    fn memory(&self, len: usize) -> DmaMemory {
        self.memory.borrow_mut().take(len).unwrap()
    }
}

impl Transport for &Device {
    fn read_device_features(&mut self) -> u64 {
        self.offered
    }

    fn write_driver_features(&mut self, features: u64) {
        assert_eq!(features & !self.offered, 0);
        self.negotiated.set(features);
    }

    fn max_queue_size(&mut self, _: u16) -> u32 {
        self.max_queue_size
    }

    fn queue_set(
        &mut self,
        number: u16,
        size: u32,
        descriptors: u64,
        available_ring: u64,
        used_ring: u64,
    ) {
        assert!(size.is_power_of_two() && size <= self.max_queue_size);
        let size = size.try_into().unwrap();
        self.queues[usize::from(number)].replace(Queue {
            size,
            descriptors,
            available_ring,
            used_ring,
            ..Queue::default()
        });
    }

    fn notify(&mut self, _: u16) {
        let Some(entry @ [_, len]) = self.answers.borrow_mut().pop() else { return };
        self.returned(0, 1);
        self.fetch(0);
        let queue = self.queues[0].borrow();
        let Buffer { address, len: room, .. } = queue.held[&0][0];
        self.write(address, &vec![0; room as usize][..]);
        self.write(address, &vec![RANDOM; len.min(room) as usize][..]);
        self.push_used(&queue, entry);
    }

    fn get_status(&self) -> DeviceStatus {
        self.status.get()
    }

    fn set_status(&mut self, status: DeviceStatus) {
        self.status.set(status);
    }

    fn read_config_space<T: FromBytes>(&self, offset: usize) -> virtio_drivers::Result<T> {
        Ok(T::read_from_prefix(&self.configuration[offset..]).unwrap().0)
    }

    fn ack_interrupt(&mut self) -> InterruptStatus {
        InterruptStatus::default()
    }

    fn set_guest_page_size(&mut self, _: u32) {}

    fn device_type(&self) -> DeviceType {
        unreachable!()
    }

    fn requires_legacy_layout(&self) -> bool {
        self.offered & VERSION_1 == 0 && self.max_queue_size <= 4096
    }

    fn queue_unset(&mut self, _: u16) {
        unreachable!()
    }

    fn queue_used(&mut self, _: u16) -> bool {
        unreachable!()
    }

    fn read_config_generation(&self) -> u32 {
        unreachable!()
    }

    fn write_config_space<T>(&mut self, _: usize, _: T) -> virtio_drivers::Result<()> {
        unreachable!()
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let device = |is_nic: bool, features: u64, max_queue_size: u32| {
        [is_nic.as_bytes(), features.as_bytes(), max_queue_size.as_bytes(), &[2; 12]].concat()
    };
    let frame = [&[1, 1, 54, 0, 9, 0, 34, 0, 16, 0, 1, 0][..], &[7; 60]].concat();
    let traffic = [
        step(0x30, &frame),
        step(7, &[]),
        step(4, &[]),
        step(0x26, &frame),
        step(0x1e, &frame),
        step(0x28, &[]),
        step(6, &frame),
        [step(1, &[]), [5u32, 60].as_bytes().into()].concat(),
        [step(2, &[1]), vec![0, 0]].concat(),
        step(4, &[]),
    ];
    let answer = [&[0], [0u32, 16].as_bytes()].concat();
    vec![
        [device(true, u64::MAX, 1024), traffic.concat()].concat(),
        [device(true, 1 << 27, 64), traffic.concat()].concat(),
        [device(true, 0, 256), traffic.concat()].concat(),
        [device(false, VERSION_1, 8), vec![32, 0], answer.repeat(2)].concat(),
    ]
}
