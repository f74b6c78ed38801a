//! KVM mode: a monitor with one processor, and no device but a few ports.
//!
//! The guest starts in ring 3 on page tables that it cannot reach, and has no way into
//! ring 0 but a fault or `syscall`, and both end it. The monitor uses no address that
//! the guest supplies, and still checks the bounds of those of its own.

mod memory;
mod processor;

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant, SystemTime},
};

use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VcpuExit, VcpuFd};
use pinnace_abi::{ClockPage, PORT_EXIT, PORT_WAIT, WAIT_FOREVER};
use pinnace_linux::Waiter;
use pinnace_sandbox::Child;
use zerocopy::IntoBytes;

use self::memory::Memory;
use crate::{
    Error,
    guest::{Guest, Report, kind},
    plan::{Devices, Plan},
    policy, sys,
};

const API_VERSION: i32 = 12;
/// Intel's processors want three spare pages below 4 GiB, where the guest has nothing.
const SPARE_PAGES: usize = 0xfffb_d000;

/// What the monitor was doing when KVM refused.
#[derive(Clone, Copy)]
pub enum Step {
    Machine,
    Memory,
    Processor,
    Confine,
    Run,
}

impl Step {
    pub fn describe(number: u64) -> &'static str {
        let steps = [
            "make a virtual machine",
            "give it its memory",
            "set up its processor",
            "confine the monitor",
        ];
        usize::try_from(number).ok().and_then(|index| steps.get(index)).unwrap_or(&"run the guest")
    }

    fn failed<E: Into<io::Error>>(self) -> impl Fn(E) -> (Self, io::Error) {
        move |error| (self, error.into())
    }
}

/// Opens KVM, which may need the privileges that the tender starts with.
pub fn open() -> Result<Kvm, Error> {
    let kvm = Kvm::new().map_err(|error| Error::NoKvm(error.into()))?;
    match kvm.get_api_version() {
        API_VERSION => Ok(kvm),
        _ => Err(Error::NoKvm(io::Error::other("it is not KVM's device"))),
    }
}

/// A virtual machine belongs to the process that makes it, so all of it is made in the child.
pub fn start(kvm: &Kvm, plan: &Plan<'_>, devices: &Devices) -> io::Result<Guest> {
    let report = Report::new()?;
    let child = Child::fork(|| {
        monitor(kvm, plan, devices, &report).unwrap_or_else(|(step, error)| {
            report.failure(kind::KVM_FAILED, &error, step as u64);
            1
        })
    })?;
    Ok(Guest::new(child, report, plan))
}

fn monitor(
    kvm: &Kvm,
    plan: &Plan<'_>,
    devices: &Devices,
    report: &Report,
) -> Result<u8, (Step, io::Error)> {
    rustix::thread::set_name(c"pinnace-guest").map_err(Step::Machine.failed())?;
    let vm = kvm.create_vm().map_err(Step::Machine.failed())?;
    vm.set_tss_address(SPARE_PAGES).map_err(Step::Machine.failed())?;
    for port in devices.ports() {
        let (event, at) = (
            sys::event(port.bell.as_fd()).map_err(Step::Machine.failed())?,
            IoEventAddress::Pio(port.number.into()),
        );
        vm.register_ioevent(&event, &at, NoDatamatch).map_err(Step::Machine.failed())?;
    }
    let memory = Memory::new(&vm, plan).map_err(Step::Memory.failed())?;
    let vcpu = processor::new(kvm, &vm, plan, memory.tables).map_err(Step::Processor.failed())?;
    let tsc_khz = vcpu.get_tsc_khz().map_err(Step::Processor.failed())?.into();

    // The processor's descriptor keeps the machine alive, and KVM keeps the doorbells.
    let vcpu_fd = sys::borrow(&vcpu);
    pinnace_sandbox::close_all_except(&[vcpu_fd, devices.wait.as_fd()])
        .map_err(Step::Confine.failed())?;
    pinnace_sandbox::confine([policy::monitor(vcpu_fd, devices.wait.as_fd())])
        .map_err(Step::Confine.failed())?;
    let mut machine = Machine { vcpu, memory, plan, tsc_khz, started: Instant::now() };
    let status = machine.run(&devices.wait, report).map_err(Step::Run.failed());
    // Their descriptors are closed already, and the process is about to end.
    std::mem::forget((machine, vm));
    status
}

struct Machine<'a> {
    vcpu: VcpuFd,
    memory: Memory,
    plan: &'a Plan<'a>,
    tsc_khz: u64,
    started: Instant,
}

impl Machine<'_> {
    fn run(&mut self, waiter: &Waiter, report: &Report) -> io::Result<u8> {
        self.tell_time();
        let words = loop {
            match self.vcpu.run() {
                Ok(VcpuExit::IoOut(PORT_WAIT, &[a, b, c, d])) => {
                    let micros = Some(u32::from_le_bytes([a, b, c, d]))
                        .filter(|&micros| micros != WAIT_FOREVER);
                    waiter.wait(micros.map(|micros| Duration::from_micros(micros.into())), drop)?;
                    self.tell_time();
                }
                Ok(VcpuExit::IoOut(PORT_EXIT, &[status, ..])) => return Ok(status),
                Ok(VcpuExit::Hlt) => break processor::exception(&self.vcpu, &self.memory)?,
                Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
                // Only the site's pages can go missing.
                Ok(VcpuExit::MemoryFault { .. }) => break self.lost_site(),
                Err(error) if error.errno() == libc::EFAULT => break self.lost_site(),
                Ok(_) => break [kind::STRAY_EXIT, 0, 0, self.vcpu.get_regs()?.rip, 0, 0],
                Err(error) => return Err(error.into()),
            }
        };
        report.write(words);
        Ok(1)
    }

    fn lost_site(&self) -> [u64; 6] {
        [libc::SIGBUS.unsigned_abs().into(), self.plan.site, 0, 0, 0, 0]
    }

    fn tell_time(&self) {
        let micros = |span: Duration| u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        let page = ClockPage {
            monotonic_micros: micros(self.started.elapsed()),
            unix_micros: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            tsc_khz: self.tsc_khz,
        };
        self.memory.write(self.plan.clock, page.as_bytes());
    }
}
