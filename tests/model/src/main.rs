//! Serves the model to QEMU over vfio-user, with a TAP as the other end of its cable.
//!
//! It prints each different violation once, each start and stop, and a summary when QEMU hangs up.

#![forbid(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error,
    fs::File,
    io::{self, Write},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use clap::Parser;
use pinnace_linux::Tap;
use pinnace_model::{Fault, Kind, MSI_X_LEN, Model, REGISTERS_LEN, VECTORS, Violation};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

const TICK: Duration = Duration::from_millis(5);
/// The TAP's virtio header, which stays empty.
const HEADER: [u8; 10] = [0; 10];

#[derive(Parser)]
struct Arguments {
    kind: Kind,
    /// The socket to make for QEMU
    socket: PathBuf,
    /// An existing TAP
    tap: String,
    /// The cable is out while this file exists
    unplugged: PathBuf,
}

struct State {
    model: Model,
    vectors: BTreeMap<u32, File>,
    seen: BTreeSet<Violation>,
    /// Frames sent, frames that arrived, and interrupts.
    totals: [usize; 3],
}

struct Shared {
    state: Mutex<State>,
    tap: Tap,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `act` on the model, and passes on the frames, interrupts and violations that result.
    fn with(&self, act: impl FnOnce(&mut Model)) {
        let State { model, vectors, seen, totals } = &mut *self.lock();
        let was_receiving = model.is_receiving();
        act(model);
        match (was_receiving, model.is_receiving()) {
            (false, true) => {
                println!("receiving, with {} KiB in reach", model.memory.mapped_len() >> 10)
            }
            (true, false) => println!("stopped"),
            _ => {}
        }
        for frame in model.sent.drain(..) {
            totals[0] +=
                usize::from(rustix::io::write(&self.tap, &[&HEADER[..], &frame].concat()).is_ok());
        }
        for mut event in model.signalled.drain(..).filter_map(|vector| vectors.get(&vector)) {
            totals[2] += usize::from(event.write_all(&1u64.to_ne_bytes()).is_ok());
        }
        for violation in
            model.violations.drain(..).filter(|violation| seen.insert(violation.clone()))
        {
            println!("violation {:?}: {}", violation.0, violation.1);
        }
    }

    fn serve_tap(&self, unplugged: &std::path::Path) -> io::Result<()> {
        let (mut buffer, tick) =
            (vec![0; 1 << 16], Timespec::try_from(TICK).map_err(io::Error::other)?);
        loop {
            poll(&mut [PollFd::new(&self.tap, PollFlags::IN)], Some(&tick))?;
            self.with(|model| model.inject(unplugged.exists().then_some(Fault::Unplugged)));
            while let Ok(len) = rustix::io::read(&self.tap, &mut buffer) {
                self.with(|model| model.arrive(&buffer[HEADER.len()..len]));
                self.lock().totals[1] += 1;
            }
        }
    }
}

impl ServerBackend for &Shared {
    fn region_read(&mut self, region: u32, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let offset = usize::try_from(offset).map_err(io::Error::other)?;
        self.with(|model| match region {
            VFIO_PCI_BAR0_REGION_INDEX => model.read(offset, bytes),
            VFIO_PCI_CONFIG_REGION_INDEX => model.read_config(offset, bytes),
            // QEMU keeps the MSI-X table itself.
            _ => bytes.fill(0),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offset = usize::try_from(offset).map_err(io::Error::other)?;
        self.with(|model| match region {
            VFIO_PCI_BAR0_REGION_INDEX => model.write(offset, bytes),
            VFIO_PCI_CONFIG_REGION_INDEX => model.write_config(offset, bytes),
            _ => {}
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // What comes without a file is ROM, which no ring is in.
        let Some(file) = file else { return Ok(()) };
        self.lock().model.memory.map(
            address..address.saturating_add(len),
            file,
            offset,
            flags.contains(DmaMapFlags::WRITE),
        )
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, len: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        self.lock().model.memory.unmap(if all {
            0..u64::MAX
        } else {
            address..address.saturating_add(len)
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.with(Model::power_on);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX && flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0 {
            let vectors = &mut self.lock().vectors;
            vectors.retain(|vector, _| count != 0 && !(start..start + count).contains(vector));
            vectors.extend((start..).zip(events));
        }
        Ok(())
    }
}

fn region(index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_BAR0_REGION_INDEX => REGISTERS_LEN,
        VFIO_PCI_BAR4_REGION_INDEX => MSI_X_LEN,
        VFIO_PCI_CONFIG_REGION_INDEX => 4096,
        _ => 0,
    };
    let flags =
        if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
    let region_info = vfio_region_info { argsz: 32, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { kind, socket, tap, unplugged } = Arguments::parse();
    let tap = Tap::open(&tap)?;
    tap.turn_offloads_off()?;
    let state = State {
        model: Model::new(kind),
        vectors: BTreeMap::new(),
        seen: BTreeSet::new(),
        totals: [0; 3],
    };
    let shared: &Shared = Box::leak(Box::new(Shared { state: Mutex::new(state), tap }));
    let interrupt = |index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: if index == VFIO_PCI_MSIX_IRQ_INDEX { VECTORS } else { 0 },
    };
    let server = Server::new(
        &socket,
        true,
        (0..VFIO_PCI_NUM_IRQS).map(interrupt).collect(),
        (0..VFIO_PCI_NUM_REGIONS).map(region).collect(),
    )?;
    thread::spawn(move || eprintln!("the cable broke: {:?}", shared.serve_tap(&unplugged)));
    println!("listening on {}", socket.display());
    server.run(&mut { shared })?;
    let [sent, arrived, interrupts] = shared.lock().totals;
    println!("{sent} frames sent, {arrived} arrived, {interrupts} interrupts");
    Ok(())
}
