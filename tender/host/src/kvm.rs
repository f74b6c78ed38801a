//! KVM mode: a machine with one processor, in a confined process of its own.

mod memory;
pub mod vcpu;

use std::{io, mem::ManuallyDrop, os::fd::BorrowedFd};

use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use pinnace_sandbox::{Child, Policy};

pub use self::memory::Memory;
use crate::{
    error::Error,
    guest::GuestProcess,
    plan::LoadPlan,
    policy,
    report::{ExitReport, KvmStep, kind},
    site::WriteGuard,
    sys,
};

const API_VERSION: i32 = 12;
/// Intel's processors want three spare pages below 4 GiB, where the guest has nothing.
const SPARE_PAGES: usize = 0xfffb_d000;

pub type Failure = (KvmStep, io::Error);

/// Where a guest starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuMode {
    /// It is a kernel, whose addresses are physical ones.
    Kernel,
    User,
}

/// How a guest ended.
pub enum Exit {
    Status(u8),
    /// The words of a [`ExitReport`].
    Report([u64; 6]),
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
    plan: &LoadPlan<'_>,
    ring: CpuMode,
    monitor: impl FnOnce(&mut Vm) -> Result<Exit, Failure>,
) -> io::Result<GuestProcess> {
    let report = ExitReport::new()?;
    let child = Child::fork(|| {
        if let Some(Err(error)) = plan.site_guard.map(WriteGuard::arm) {
            report.failure(kind::CALL_FAILED, &error, libc::SYS_fcntl.cast_unsigned());
            return 1;
        }
        // Once it is confined, the monitor may neither close a descriptor nor unmap memory.
        let machine = Vm::new(kvm, plan, ring).map(ManuallyDrop::new);
        match machine.and_then(|mut machine| monitor(&mut machine)) {
            Ok(Exit::Status(status)) => return status,
            Ok(Exit::Report(words)) => report.write(words),
            Err((step, error)) => report.failure(kind::KVM_FAILED, &error, step as u64),
        }
        1
    })?;
    Ok(GuestProcess::new(child, report, plan))
}

pub struct Vm {
    pub vm: VmFd,
    pub vcpu: VcpuFd,
    pub memory: Memory,
    pub tsc_khz: u64,
}

impl Vm {
    fn new(kvm: &Kvm, plan: &LoadPlan<'_>, ring: CpuMode) -> Result<Self, Failure> {
        rustix::thread::set_name(c"pinnace-guest").map_err(KvmStep::Vm.failed())?;
        let vm = kvm.create_vm().map_err(KvmStep::Vm.failed())?;
        if ring == CpuMode::User {
            vm.set_tss_address(SPARE_PAGES).map_err(KvmStep::Vm.failed())?;
        }
        let memory = Memory::new(&vm, plan, ring).map_err(KvmStep::Memory.failed())?;
        let vcpu =
            vcpu::new(kvm, &vm, plan, memory.tables, ring).map_err(KvmStep::Vcpu.failed())?;
        let tsc_khz = vcpu.get_tsc_khz().map_err(KvmStep::Vcpu.failed())?.into();
        Ok(Self { vm, vcpu, memory, tsc_khz })
    }

    /// Leaves this process `kept` and the processor, whose descriptor keeps the machine alive.
    pub fn confine(&self, kept: &[BorrowedFd<'_>], policy: Policy<'_>) -> Result<(), Failure> {
        let vcpu = sys::borrow(&self.vcpu);
        pinnace_sandbox::close_all_except(&[kept, &[vcpu]].concat())
            .and_then(|()| pinnace_sandbox::confine([policy::monitor(vcpu), policy]))
            .map_err(KvmStep::Confine.failed())
    }
}
