//! The `hvt` target: a kernel in a virtual machine, which makes hypercalls by writing to I/O ports.
//!
//! The value written is the address of an argument block. The monitor copies that block once,
//! and checks every address in it.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, SystemTime},
};

use kvm_ioctls::{Kvm, VcpuExit};
use pinnace_dma::MAX_FRAME;
use pinnace_image::solo5::{DeviceKind, DeviceProperties};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, pread, pwrite, read, write},
};
use vm_memory::VolatileSlice;
use zerocopy::IntoBytes;

use super::{devices::OpenDevice, layout::BootConfig};
use crate::{
    exit_report::{KvmStep, kind},
    guest::GuestProcess,
    kvm::{self, CpuMode, Exit, Memory, Vm},
    policy,
};

const BOOT_INFO: u64 = 0x10000;
const TSC_HZ: u64 = BOOT_INFO + 16;

/// A hypercall's port is this plus its number.
const PORTS: u16 = 0x500;
const WALL_TIME: u16 = 1;
const CONSOLE: u16 = 2;
const POLL: u16 = 3;
const BLOCK_WRITE: u16 = 4;
const BLOCK_READ: u16 = 5;
const NET_WRITE: u16 = 6;
const NET_READ: u16 = 7;
const HALT: u16 = 8;

/// The result code of a hypercall on a device.
#[derive(Clone, Copy)]
enum ResultCode {
    Done = 0,
    Again = 1,
    Invalid = 2,
    Failed = 3,
}

/// The address and length of a range that a hypercall named, and the guest may not use.
pub struct BadPointer(pub u64, pub u64);

/// A guest's memory. The fuzzer has one that needs no virtual machine.
pub trait GuestMemory {
    /// The `len` bytes at `address`, if the guest may read them all, or write them.
    fn bytes(&self, address: u64, len: usize, writable: bool) -> Option<VolatileSlice<'_>>;
}

impl GuestMemory for Memory {
    fn bytes(&self, address: u64, len: usize, writable: bool) -> Option<VolatileSlice<'_>> {
        if writable { self.find_writable(address, len) } else { self.find(address, len) }
    }
}

pub fn start(kvm: &Kvm, start: &BootConfig<'_>) -> io::Result<GuestProcess> {
    // The last two words offer no optional features, so the guest uses only hypercalls.
    let plan = start
        .plan(BOOT_INFO, |it| [it.memory, it.image_end, 0, it.command_line, it.manifest, 0, 0]);
    kvm::start(kvm, &plan, CpuMode::Kernel, |machine| {
        machine.memory.write(TSC_HZ, (machine.tsc_khz * 1000).as_bytes());
        start
            .console
            .map_or(Ok(()), rustix::stdio::dup2_stdout)
            .map_err(KvmStep::Confine.failed())?;
        let mut monitor = Monitor::new(start.devices, rustix::stdio::stdout());
        let (kept, allowed) = start.grants();
        machine.confine(&kept, [allowed, policy::hvt_monitor()].concat())?;
        let exit = monitor.run(machine).map_err(KvmStep::Run.failed());
        // Freeing these could call `munmap` or `brk`, which the filter refuses.
        std::mem::forget((monitor, kept));
        exit
    })
}

/// Answers a guest's hypercalls.
pub struct Monitor<'a> {
    devices: &'a [OpenDevice],
    console: BorrowedFd<'a>,
    /// The net devices, and the bit of each in a set of ready ones.
    polled: (Vec<PollFd<'a>>, Vec<u64>),
    /// A bounce buffer, so that the kernel is never given a pointer into guest memory.
    buffer: Vec<u8>,
}

impl<'a> Monitor<'a> {
    /// Makes a monitor for a guest with these devices.
    pub fn new(devices: &'a [OpenDevice], console: BorrowedFd<'a>) -> Self {
        let nets = devices.iter().filter(|it| it.declared.kind == DeviceKind::Net);
        let polled = nets.map(|it| (PollFd::new(&it.file, PollFlags::IN), 1 << it.declared.handle));
        Self { devices, console, polled: polled.unzip(), buffer: vec![0; MAX_FRAME] }
    }

    fn run(&mut self, Vm { vcpu, memory, .. }: &mut Vm) -> io::Result<Exit> {
        let kind = loop {
            match vcpu.run() {
                Ok(VcpuExit::IoOut(port, &[a, b, c, d]))
                    if (PORTS + 1..=PORTS + HALT).contains(&port) =>
                {
                    match self.call(port - PORTS, u32::from_le_bytes([a, b, c, d]), memory) {
                        Ok(None) => {}
                        Ok(Some(status)) => return Ok(Exit::Status(status)),
                        Err(BadPointer(address, len)) => {
                            return Ok(Exit::Report([
                                kind::BAD_POINTER,
                                address,
                                (port - PORTS).into(),
                                len,
                                0,
                                0,
                            ]));
                        }
                    }
                }
                Ok(VcpuExit::InternalError) => break kind::UNEMULATED,
                Ok(VcpuExit::Shutdown) => break kind::TRIPLE_FAULT,
                Ok(_) => break kind::UNEXPECTED_EXIT,
                Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        };
        Ok(Exit::Report([kind, 0, 0, vcpu.get_regs()?.rip, 0, 0]))
    }

    /// Handles the hypercall whose argument block is at `address`. Returns the exit status if the
    /// guest has halted.
    pub fn call(
        &mut self,
        number: u16,
        address: u32,
        memory: &impl GuestMemory,
    ) -> Result<Option<u8>, BadPointer> {
        let block = ArgumentBlock { memory, address: address.into() };
        match number {
            WALL_TIME => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
                block.set(0, u64::try_from(now).unwrap_or(u64::MAX))?;
            }
            CONSOLE => {
                let [data, len] = block.words()?;
                self.print(block.bytes(data, len, false)?);
            }
            POLL => {
                let [nanos] = block.words()?;
                let ready = self.wait(Duration::from_nanos(nanos));
                block.set(1, ready)?;
                block.set(2, ready.count_ones())?;
            }
            BLOCK_WRITE | BLOCK_READ => {
                let ([handle, offset, data, len], reads) = (block.words()?, number == BLOCK_READ);
                let answer = self.transfer(handle, offset, block.bytes(data, len, reads)?, reads);
                block.set(4, answer as u32)?;
            }
            NET_WRITE => {
                let [handle, data, len] = block.words()?;
                block.set(3, self.send(handle, block.bytes(data, len, false)?) as u32)?;
            }
            NET_READ => {
                let [handle, data, room] = block.words()?;
                let received = self.receive(handle, block.bytes(data, room, true)?);
                block.set(2, received.unwrap_or(room))?;
                block.set(3, received.err().unwrap_or(ResultCode::Done) as u32)?;
            }
            // HALT. Its first word points to registers for a core dump, which is not made.
            _ => return block.words().map(|[_, status]| Some(status.to_le_bytes()[0])),
        }
        Ok(None)
    }

    fn device(&self, handle: u64, kind: DeviceKind) -> Option<(BorrowedFd<'a>, DeviceProperties)> {
        let named =
            |it: &&OpenDevice| (it.declared.handle.into(), it.declared.kind) == (handle, kind);
        self.devices.iter().find(named).map(|it| (it.file.as_fd(), it.properties))
    }

    /// Writes `text` to the console. If a write fails, the rest is dropped.
    fn print(&mut self, mut text: VolatileSlice<'_>) {
        while let len @ 1.. = text.copy_to(&mut self.buffer)
            && let Ok(written) = write(self.console, &self.buffer[..len])
            && let Ok(rest) = text.offset(written)
        {
            text = rest;
        }
    }

    fn wait(&mut self, limit: Duration) -> u64 {
        let (files, bits) = &mut self.polled;
        if poll(files, Timespec::try_from(limit).ok().as_ref()).is_err() {
            return 0;
        }
        files
            .iter()
            .zip(bits)
            .filter(|(file, _)| !file.revents().is_empty())
            .map(|(_, bit)| *bit)
            .sum()
    }

    fn transfer(
        &mut self,
        handle: u64,
        offset: u64,
        data: VolatileSlice<'_>,
        reads: bool,
    ) -> ResultCode {
        let Some((file, DeviceProperties::Block { capacity, sector })) =
            self.device(handle, DeviceKind::Block)
        else {
            return ResultCode::Invalid;
        };
        let buffer = &mut self.buffer[..sector.into()];
        if offset.saturating_add(data.len() as u64) > capacity
            || !data.len().is_multiple_of(buffer.len())
        {
            return ResultCode::Invalid;
        }
        for done in (0..data.len()).step_by(buffer.len()) {
            let Ok(part) = data.subslice(done, buffer.len()) else { return ResultCode::Invalid };
            let moved = if reads {
                pread(file, &mut *buffer, offset + done as u64).inspect(|_| part.copy_from(buffer))
            } else {
                part.copy_to(buffer);
                pwrite(file, buffer, offset + done as u64)
            };
            if moved != Ok(buffer.len()) {
                return ResultCode::Failed;
            }
        }
        ResultCode::Done
    }

    fn send(&mut self, handle: u64, frame: VolatileSlice<'_>) -> ResultCode {
        let Some((file, _)) =
            self.device(handle, DeviceKind::Net).filter(|_| frame.len() <= MAX_FRAME)
        else {
            return ResultCode::Invalid;
        };
        let len = frame.copy_to(&mut self.buffer);
        if write(file, &self.buffer[..len]) == Ok(len) {
            ResultCode::Done
        } else {
            ResultCode::Failed
        }
    }

    fn receive(&mut self, handle: u64, room: VolatileSlice<'_>) -> Result<u64, ResultCode> {
        let (file, _) = self.device(handle, DeviceKind::Net).ok_or(ResultCode::Invalid)?;
        let buffer = &mut self.buffer[..room.len().min(MAX_FRAME)];
        match read(file, &mut *buffer).map(|len| len.min(room.len())) {
            Ok(0) | Err(Errno::AGAIN) => Err(ResultCode::Again),
            Ok(len) => {
                room.copy_from(&buffer[..len]);
                Ok(len as u64)
            }
            Err(_) => Err(ResultCode::Failed),
        }
    }
}

/// A hypercall's argument block, in the guest's memory.
struct ArgumentBlock<'a, M> {
    memory: &'a M,
    address: u64,
}

impl<M: GuestMemory> ArgumentBlock<'_, M> {
    fn bytes(
        &self,
        address: u64,
        len: u64,
        writable: bool,
    ) -> Result<VolatileSlice<'_>, BadPointer> {
        usize::try_from(len)
            .ok()
            .and_then(|len| self.memory.bytes(address, len, writable))
            .ok_or(BadPointer(address, len))
    }

    fn words<const N: usize>(&self) -> Result<[u64; N], BadPointer> {
        let mut words = [0; N];
        self.bytes(self.address, 8 * N as u64, false)?.copy_to(words.as_mut_bytes());
        Ok(words)
    }

    /// Writes a result at the start of one word.
    fn set(
        &self,
        word: u64,
        value: impl IntoBytes + zerocopy::Immutable,
    ) -> Result<(), BadPointer> {
        let bytes = value.as_bytes();
        self.bytes(self.address + 8 * word, bytes.len() as u64, true).map(|it| it.copy_from(bytes))
    }
}
