//! Fuzzes the parsers of what a boot loader leaves in memory: PVH's or multiboot2's information,
//! ACPI's tables and the kernel command line.

use std::ops::Range;

use pinnace_dma::Link;
use pinnace_stack::Stack;
use pinnace_time::Instant;
use pinnace_wire::address::is_unicast;

use crate::{
    Input,
    frames::TestLink,
    runtime::{
        arguments,
        firmware::{Address, Display, MachineInfo},
    },
};

const PVH: u32 = 0x336e_c578;
const MULTIBOOT2: u32 = 0x36d7_6289;
/// The physical address of the input, which starts with the loader's information.
const START: u32 = 0x1000;
const USABLE: u32 = 1;

pub fn run(input: &mut Input<'_>) {
    let (kind, bytes) = (input.take::<u8>() % 4, input.rest());
    // Kinds 2 and 3 wrap a command line or a memory map in valid boot information.
    let (magic, mut memory) = match kind {
        0 => (PVH, bytes.into()),
        1 => (MULTIBOOT2, bytes.into()),
        2 => (MULTIBOOT2, multiboot2(&map(), bytes)),
        _ => (MULTIBOOT2, multiboot2(bytes, b"")),
    };
    memory.resize(memory.len() + 4096, 0);
    let read = |address: u64, len| {
        memory.get(usize::try_from(address.checked_sub(START.into())?).ok()?..)?.get(..len)
    };
    let mut machine = MachineInfo::default();
    if machine.describe(magic, START.into(), &read).is_err() {
        return;
    }
    assert!(!machine.ram.is_empty() && !machine.io_apics.is_empty());
    for (index, range) in machine.ram.iter().enumerate() {
        let is_apart = |other| !overlap(range, other);
        assert!(machine.ram[..index].iter().all(is_apart), "the heap would get memory twice");
    }
    if kind == 3 {
        check_memory(&machine.ram, bytes);
    }
    if let Display::Pixels(screen) = machine.display {
        let pixels = screen.address..screen.address.saturating_add(screen.pitch * screen.height);
        assert!(
            !machine.ram.iter().any(|it| overlap(it, &pixels)),
            "the screen would be drawn on the heap"
        );
    }
    assert!(machine.power.reset.is_none_or(|(at, _)| at != Address::Port(0)));
    let reboots = arguments::reboots_on_fault(&machine.command_line);
    assert!(reboots != Ok(true) || machine.command_line.contains("on_fault=reboot"));
    if let Ok(arguments::Settings { network: config, nic }) =
        arguments::parse(&machine.command_line, [0; 32])
    {
        assert!(
            nic.is_none() || ["nic=", "eth"].iter().any(|it| machine.command_line.contains(it))
        );
        let is_own = |address| config.addresses.iter().any(|net| net.addr() == address);
        assert!(config.gateways.iter().all(|&it| is_unicast(it) && !is_own(it)), "it is no router");
        if !config.addresses.is_empty() {
            let mut wire = TestLink::default();
            let mut stack = Stack::new(&config, wire.info(), Instant::default());
            stack.transmit(&mut wire).unwrap();
            let has = |address| stack.addresses().iter().any(|net| net.addr() == address);
            assert!(config.addresses.iter().all(|net| has(net.addr())), "an address has no effect");
        }
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// All of `ram` must be usable by one entry of the map, and reserved by none.
fn check_memory(ram: &[Range<u64>], map: &[u8]) {
    let (mut usable, mut reserved) = (Vec::new(), Vec::new());
    for entry in map.as_chunks::<24>().0 {
        let mut entry = Input::new(entry);
        let (start, len, kind): (u64, u64, u32) = entry.take();
        if kind == USABLE { &mut usable } else { &mut reserved }
            .push(start..start.saturating_add(len));
    }
    usable.sort_by_key(|it| it.start);
    for range in ram {
        assert!(
            !reserved.iter().any(|it| overlap(it, range)),
            "the heap would get reserved memory"
        );
        let extend = |end: u64, it: &Range<u64>| if it.contains(&end) { it.end } else { end };
        assert!(usable.iter().fold(range.start, extend) >= range.end, "there is no such memory");
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn len(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap()
}

fn map() -> Vec<u8> {
    let entries = [
        (0, 0x9_f000, USABLE),
        (0x9_f000, 0x6_1000, 2),
        (1 << 20, 63 << 20, USABLE),
        (64 << 20, 1 << 20, USABLE),
    ];
    entries.map(|(start, len, kind)| words(&[start, 0, len, 0, kind, 0])).concat()
}

fn tag(kind: u32, body: &[u8]) -> Vec<u8> {
    let mut tag = [&words(&[kind, 8 + len(body)]), body].concat();
    tag.resize(tag.len().next_multiple_of(8), 0);
    tag
}

fn tags(tags: &[Vec<u8>]) -> Vec<u8> {
    [words(&[16 + len(&tags.concat()), 0]), tags.concat(), tag(0, b"")].concat()
}

fn multiboot2(map: &[u8], command_line: &[u8]) -> Vec<u8> {
    tags(&[tag(6, &[&words(&[24, 0]), map].concat()), tag(1, &[command_line, &[0]].concat())])
}

/// Appends `bytes` to the memory, and returns their address.
fn append(memory: &mut Vec<u8>, bytes: &[u8]) -> u32 {
    memory.extend(bytes);
    START + len(memory) - len(bytes)
}

/// Appends ACPI's tables to the memory, and returns their root pointer.
fn acpi(memory: &mut Vec<u8>, revision: u8) -> Vec<u8> {
    let mut table = |name: &[u8; 4], body: &[u8]| {
        append(memory, &[name, &words(&[36 + len(body)])[..], &[0; 28], body].concat())
    };
    let device = [
        &b"LNRO0005\x86\x09\0\x01"[..],
        &words(&[0xfeb0_0000, 512]),
        b"\x89\x06\0\x01\x01\x18\0\0\0",
        b"_S5_\x12\x06\x02\x0a\x05\x01\x5b\x80EREG\0\x0c\0\0\xa0\xfe",
    ];
    let mut fixed = [0; 60];
    (fixed[5], fixed[7], fixed[19], fixed[20], fixed[21]) = (0x600, 0x604, 1 << 10, 1, 0xcf9);
    (fixed[1], fixed[10]) = (table(b"DSDT", &device.concat()), 0x608);
    let fixed = table(b"FACP", &words(&fixed));
    let apics = table(b"APIC", &words(&[0, 0, 0x800, 1, 0xc01, 0xfec1_0000, 24]));
    let short = table(b"RSDT", &words(&[fixed, apics]));
    let long = table(b"XSDT", &words(&[fixed, 0, apics, 0]));
    [&b"RSD PTR \0\0\0\0\0\0\0"[..], &[revision], &words(&[short, 36, long, 0, 0])].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lines = [
        "ip=10.0.0.2/24 ip=10.0.0.3/8 gateway=10.0.0.1 slaac=off mtu=1400 dns=10.0.0.53 on_fault=reboot virtio_mmio.device=4K@0xd0000000:5",
        "ip=dhcp ip=[fd00::2]::[fe80::1]:64::eth0:off nic=00:03.0 virtio_mmio.device=512@0xfeb00e00:12",
    ];
    let mut pvh = vec![0; 56];
    let root = acpi(&mut pvh, 2);
    let [line, root, entries] =
        [format!("{}\0", lines[0]).into(), root, map()].map(|it| append(&mut pvh, &it));
    pvh[..56].copy_from_slice(&words(&[PVH, 1, 0, 0, 0, 0, line, 0, root, 0, entries, 0, 4, 0]));

    let mut multiboot = vec![0; 256];
    let root = acpi(&mut multiboot, 0);
    let screen = tag(8, &words(&[0x8000_0000, 0, 2560, 640, 480, 0x120]));
    let info = tags(&[tag(14, &root), screen, tag(6, &[words(&[24, 0]), map()].concat())]);
    multiboot[..info.len()].copy_from_slice(&info);
    for (magic, memory) in [(PVH, &pvh), (MULTIBOOT2, &multiboot)] {
        let (mut machine, memory) = (MachineInfo::default(), [&memory[..], &[0; 4096]].concat());
        let read =
            |at: u64, len| memory.get(usize::try_from(at).ok()? - START as usize..)?.get(..len);
        machine.describe(magic, START.into(), &read).unwrap();
        assert!(machine.timer_port.is_some() && machine.io_apics[0].first_line == 24);
        assert_eq!(machine.mmio_devices[0].line.number, 24);
    }
    [(0, pvh), (1, multiboot), (2, lines[0].into()), (2, lines[1].into()), (3, map())]
        .map(|(kind, bytes)| [vec![kind], bytes].concat())
        .into()
}
