//! KVM mode: a machine with one processor, in a confined process of its own.

mod memory;
pub mod native;
mod processor;

use std::{io, mem::ManuallyDrop, os::fd::BorrowedFd};

use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use pinnace_sandbox::{Child, Policy};

pub use self::memory::Memory;
use crate::{
    Error,
    guest::{Guest, Report, kind},
    plan::Plan,
    policy, sys,
};

const API_VERSION: i32 = 12;
/// Intel's processors want three spare pages below 4 GiB, where the guest has nothing.
const SPARE_PAGES: usize = 0xfffb_d000;

pub type Failure = (Step, io::Error);

/// Where a guest starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ring {
    /// It is a kernel, whose addresses are physical ones.
    Zero,
    Three,
}

/// How a guest ended.
pub enum Exit {
    Status(u8),
    /// The words of a [`Report`].
    Report([u64; 6]),
}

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

    pub fn failed<E: Into<io::Error>>(self) -> impl Fn(E) -> Failure {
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
pub fn start(
    kvm: &Kvm,
    plan: &Plan<'_>,
    ring: Ring,
    monitor: impl FnOnce(&mut Machine) -> Result<Exit, Failure>,
) -> io::Result<Guest> {
    let report = Report::new()?;
    let child = Child::fork(|| {
        // Confining it closes descriptors that it would close again.
        let machine = Machine::new(kvm, plan, ring).map(ManuallyDrop::new);
        match machine.and_then(|mut machine| monitor(&mut machine)) {
            Ok(Exit::Status(status)) => return status,
            Ok(Exit::Report(words)) => report.write(words),
            Err((step, error)) => report.failure(kind::KVM_FAILED, &error, step as u64),
        }
        1
    })?;
    Ok(Guest::new(child, report, plan))
}

pub struct Machine {
    vm: VmFd,
    pub vcpu: VcpuFd,
    pub memory: Memory,
    pub tsc_khz: u64,
}

impl Machine {
    fn new(kvm: &Kvm, plan: &Plan<'_>, ring: Ring) -> Result<Self, Failure> {
        rustix::thread::set_name(c"pinnace-guest").map_err(Step::Machine.failed())?;
        let vm = kvm.create_vm().map_err(Step::Machine.failed())?;
        if ring == Ring::Three {
            vm.set_tss_address(SPARE_PAGES).map_err(Step::Machine.failed())?;
        }
        let memory = Memory::new(&vm, plan, ring).map_err(Step::Memory.failed())?;
        let vcpu = processor::new(kvm, &vm, plan, memory.tables, ring)
            .map_err(Step::Processor.failed())?;
        let tsc_khz = vcpu.get_tsc_khz().map_err(Step::Processor.failed())?.into();
        Ok(Self { vm, vcpu, memory, tsc_khz })
    }

    /// Leaves this process `kept` and the processor, whose descriptor keeps the machine alive.
    pub fn confine(&self, kept: &[BorrowedFd<'_>], policy: Policy<'_>) -> Result<(), Failure> {
        let vcpu = sys::borrow(&self.vcpu);
        pinnace_sandbox::close_all_except(&[kept, &[vcpu]].concat())
            .and_then(|()| pinnace_sandbox::confine([policy::monitor(vcpu), policy]))
            .map_err(Step::Confine.failed())
    }
}
