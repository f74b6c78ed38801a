//! Fuzzes the tender with a hostile guest's input: Solo5's hypercalls, or the records of our own
//! guests' console and control rings.

use std::{
    collections::VecDeque,
    fs::File,
    io::Seek,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::FileExt, net::UnixDatagram},
    },
};

use pinnace_abi::{MAX_MESSAGE, MessagePart, ToHost, decode, encode};
use pinnace_dma::MAX_FRAME;
use pinnace_image::solo5::{Device, DeviceKind, DeviceProperties};
use pinnace_tender::{
    Endpoints, Event, LineBuffer, printable,
    solo5::{GuestMemory, Monitor, OpenDevice},
};
use vm_memory::VolatileSlice;

use crate::{
    Input,
    input::{contents, file, step},
};

/// The guest's memory: constants, and right after them data that holds more than any frame.
const START: u64 = 0x1000;
const CONSTANTS_LEN: usize = 0x100;
const DATA: u64 = START + CONSTANTS_LEN as u64;
const MEMORY_LEN: usize = CONSTANTS_LEN + MAX_FRAME + 0x400;

const NET: u8 = 1;
const DISK: u8 = 63;
/// The disk's size in bytes. Its file is a sector longer, to catch writes past the end.
const CAPACITY: usize = 2048;

const WALL_TIME: u8 = 1;
const CONSOLE: u8 = 2;
const POLL: u8 = 3;
const BLOCK_WRITE: u8 = 4;
const BLOCK_READ: u8 = 5;
const NET_WRITE: u8 = 6;
const NET_READ: u8 = 7;
const HALT: u8 = 8;
/// The steps from here on are not hypercalls.
const FRAME_ARRIVES: u8 = 0;
const TEXT: u8 = 9;
const MESSAGE: u8 = 10;

struct Memory<'a>(VolatileSlice<'a>);

impl GuestMemory for Memory<'_> {
    fn bytes(&self, address: u64, len: usize, writable: bool) -> Option<VolatileSlice<'_>> {
        let offset = address.checked_sub(START).filter(|_| !writable || address >= DATA)?;
        self.0.subslice(offset.try_into().ok()?, len).ok()
    }
}

fn slice_at(memory: &mut [u8], address: u64, len: u64) -> Option<&mut [u8]> {
    let offset = usize::try_from(address.checked_sub(START)?).ok()?;
    memory.get_mut(offset..)?.get_mut(..len.try_into().ok()?)
}

fn word(memory: &mut [u8], block: u32, number: u64) -> u64 {
    let bytes = slice_at(memory, u64::from(block) + 8 * number, 8);
    bytes.map_or(0, |it| u64::from_le_bytes(it.try_into().unwrap()))
}

fn device(handle: u8, kind: DeviceKind, properties: DeviceProperties, file: OwnedFd) -> OpenDevice {
    OpenDevice { declared: Device { handle, name: String::new(), kind }, properties, file }
}

pub fn run(input: &mut Input<'_>) {
    let (mut calls, mut text, mut messages) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(step) = input.step() {
        match (step % 11, input.chunk()) {
            (TEXT, bytes) => text.push(bytes),
            (MESSAGE, bytes) => messages.push(&bytes[..bytes.len().min(MAX_MESSAGE)]),
            (number, bytes) => calls.push((number, bytes, input.take())),
        }
    }
    hypercalls(&calls);
    console(&text);
    control(&messages);
}

/// Makes each hypercall, after putting its bytes at the address of its argument block. Compares the
/// result with a model, which works on copies of the memory and the disk.
fn hypercalls(calls: &[(u8, &[u8], u32)]) {
    let mut expected_disk = Vec::from_iter((1..=251).cycle().take(CAPACITY + 512));
    let (disk, mut console_file) = (file(&expected_disk), file(b""));
    let (nic, wire) = UnixDatagram::pair().unwrap();
    [&nic, &wire].iter().for_each(|it| it.set_nonblocking(true).unwrap());
    let sectors = DeviceProperties::Block { capacity: CAPACITY as u64, sector: 512 };
    let devices = [
        device(NET, DeviceKind::Net, DeviceProperties::Net { mac: [2; 6], mtu: 1500 }, nic.into()),
        device(DISK, DeviceKind::Block, sectors, disk.try_clone().unwrap().into()),
    ];
    let console = console_file.try_clone().unwrap();
    let mut monitor = Monitor::new(&devices, console.as_fd());
    let (mut memory, mut waiting) = (vec![0; MEMORY_LEN], VecDeque::new());
    let mut sent = vec![0; MAX_FRAME + 1];
    for &(number, bytes, block) in calls.iter().take(64) {
        if number == FRAME_ARRIVES {
            waiting.extend(wire.send(bytes).map(|_| bytes));
            continue;
        }
        if let Some(target) = slice_at(&mut memory, block.into(), bytes.len() as u64) {
            target.copy_from_slice(bytes);
        }
        // A guest may sleep as long as it likes, which would look like a hang.
        if let (POLL, true, Some(nanos)) =
            (number, waiting.is_empty(), slice_at(&mut memory, block.into(), 8))
        {
            nanos[1..].fill(0);
        }
        let mut expected = memory.clone();
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|it| word(&mut memory, block, it));
        let guest = Memory(memory.as_mut_slice().into());
        let outcome = monitor.call(number.into(), block, &guest);
        assert!(memory[..CONSTANTS_LEN] == expected[..CONSTANTS_LEN], "constants were written");
        assert!(contents(&disk)[CAPACITY..] == expected_disk[CAPACITY..], "it wrote past the disk");
        let Ok(status) = outcome else { return };
        assert_eq!(status, (number == HALT).then_some(second.to_le_bytes()[0]));

        let succeeded = |memory: &mut [u8], number: u64| {
            slice_at(memory, u64::from(block) + 8 * number, 4).unwrap() == [0; 4]
        };
        let (mut text, mut frame) = (Vec::new(), None);
        let results: &[(u64, u64)] = match number {
            WALL_TIME => &[(0, 8)],
            CONSOLE => {
                text = slice_at(&mut expected, first, second).unwrap().into();
                &[]
            }
            POLL => {
                assert_eq!(word(&mut memory, block, 1), u64::from(!waiting.is_empty()) << NET);
                &[(1, 8), (2, 4)]
            }
            BLOCK_WRITE | BLOCK_READ => {
                if succeeded(&mut memory, 4) {
                    assert_eq!(first, u64::from(DISK));
                    let data = slice_at(&mut expected, third, fourth).unwrap();
                    let sectors = &mut expected_disk[..CAPACITY];
                    let sectors = &mut sectors[usize::try_from(second).unwrap()..][..data.len()];
                    match number {
                        BLOCK_READ => data.copy_from_slice(sectors),
                        _ => sectors.copy_from_slice(data),
                    }
                }
                &[(4, 4)]
            }
            NET_WRITE => {
                if succeeded(&mut memory, 3) {
                    assert_eq!(first, u64::from(NET));
                    frame = Some(slice_at(&mut expected, second, third).unwrap().to_vec());
                }
                &[(3, 4)]
            }
            NET_READ => {
                // Reading nothing takes no frame, or drops one: either will do.
                if third == 0 {
                    while rustix::io::read(&devices[0].file, &mut [0]).is_ok() {}
                    waiting.clear();
                }
                let arrived = waiting.pop_front_if(|_| first == u64::from(NET)).unwrap_or_default();
                let len = (arrived.len() as u64).min(third);
                let data = slice_at(&mut expected, second, len).unwrap();
                data.copy_from_slice(&arrived[..data.len()]);
                assert_eq!(succeeded(&mut memory, 3), len > 0);
                assert!(len == 0 || word(&mut memory, block, 2) == len);
                &[(2, 8), (3, 4)]
            }
            _ => return,
        };
        for &(number, len) in results {
            let address = u64::from(block) + 8 * number;
            let result = slice_at(&mut memory, address, len).unwrap();
            slice_at(&mut expected, address, len).unwrap().copy_from_slice(result);
        }
        assert!(memory == expected, "call {number} left the wrong memory");
        assert!(contents(&disk) == expected_disk, "call {number} left the wrong disk");
        assert!(wire.recv(&mut sent).ok().map(|len| &sent[..len]) == frame.as_deref());
        assert!(take_text(&mut console_file) == text);
    }
}

fn take_text(console_file: &mut File) -> Vec<u8> {
    let mut text = vec![0; console_file.stream_position().unwrap().try_into().unwrap()];
    console_file.read_exact_at(&mut text, 0).and_then(|()| console_file.rewind()).unwrap();
    text
}

fn is_harmless(text: &str) -> bool {
    !text.contains(|it: char| it.is_control() && it != '\t')
}

fn console(records: &[&[u8]]) {
    let lines = |records: &[&[u8]]| {
        let (mut lines, mut seen) = (LineBuffer::default(), Vec::new());
        records.iter().for_each(|it| lines.add(it, |line| seen.push(line.to_owned())));
        lines.finish(|line| seen.push(line.to_owned()));
        seen
    };
    let seen = lines(records);
    assert!(seen.iter().all(|line| is_harmless(line) && line.len() <= 6 * 4096));
    assert!(seen == lines(&[&records.concat()]), "record boundaries changed the lines");
}

fn control(records: &[&[u8]]) {
    let (mut endpoints, mut served) = (Endpoints::new(Vec::new(), Some(vec![80, 443])), Vec::new());
    let observer = &mut |event: Event<'_>| match event {
        Event::Serving(port, address) => {
            assert!([80, 443].contains(&port) && !served.contains(&address));
            served.push(address);
        }
        Event::AddressLost(lost) => served.retain(|it| it.ip() != lost),
        _ => {}
    };
    for message in records.iter().filter_map(|it| decode(it)) {
        assert_eq!(decode(encode(&message, &mut [0; MAX_MESSAGE]).unwrap()), Some(message));
        match message {
            ToHost::Listening(port) => endpoints.listening(port, observer),
            ToHost::AddressAdded(address) => endpoints.address_added(address, observer),
            ToHost::AddressRemoved(address) => endpoints.address_removed(address, observer),
            ToHost::Counter(name, _) => assert!(is_harmless(&printable(name.as_bytes()))),
            _ => {}
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let call = |number, words: &[u64]| {
        let block = Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        [step(number, &block), u32::try_from(DATA).unwrap().to_le_bytes().into()].concat()
    };
    let message_step = |message| step(MESSAGE, encode(&message, &mut [0; MAX_MESSAGE]).unwrap());
    let (net, disk, data) = (NET.into(), DISK.into(), DATA + 64);
    let [v4, v6] = ["10.0.0.2", "fd00::2"].map(|it| it.parse().unwrap());
    vec![
        [call(WALL_TIME, &[]), call(CONSOLE, &[START, 300]), call(HALT, &[0, 3])].concat(),
        [call(BLOCK_READ, &[disk, 512, data, 1024]), call(BLOCK_WRITE, &[disk, 1536, data, 512])]
            .concat(),
        [
            call(POLL, &[99]),
            call(FRAME_ARRIVES, &[7; 8]),
            call(POLL, &[u64::MAX]),
            call(NET_READ, &[net, data, 1514]),
            call(NET_WRITE, &[net, data, 64]),
            call(NET_WRITE, &[net, data, MAX_FRAME as u64]),
        ]
        .concat(),
        [step(TEXT, b"caf\xc3"), step(TEXT, b"\xa9\n\x1b[2J\r\xc2\x9b"), step(TEXT, &[b'x'; 4090])]
            .concat(),
        [
            ToHost::AddressAdded(v4),
            ToHost::Listening(80),
            ToHost::AddressAdded(v6),
            ToHost::AddressRemoved(v4),
            ToHost::Counter("drops\n", 300),
            ToHost::Metrics(MessagePart { bytes: b"up 1\n", is_last: true }),
        ]
        .map(message_step)
        .concat(),
    ]
}
