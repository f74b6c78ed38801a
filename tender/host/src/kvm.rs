//! KVM mode: a virtual machine with one vCPU, run by a confined monitor process.

mod memory;
pub mod vcpu;

use std::{io, mem::ManuallyDrop, os::fd::BorrowedFd};

use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use pinnace_sandbox::{Child, Policy};

pub use self::memory::Memory;
use crate::{
    error::Error,
    exit_report::{ExitReport, KvmStep, kind},
    guest::GuestProcess,
    plan::LoadPlan,
    policy,
    site::WriteGuard,
    sys,
};

const API_VERSION: i32 = 12;
/// The address of the three pages that KVM needs for a TSS on Intel's processors. They must lie
/// below 4 GiB, where a guest in ring 3 has nothing.
const KVM_TSS_ADDRESS: usize = 0xfffb_d000;

/// The step of the monitor that failed, and its error.
pub type Failure = (KvmStep, io::Error);

/// The privilege level at which a guest starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuMode {
    /// Ring 0, with virtual addresses equal to physical ones. This is for Solo5's hvt.
    Kernel,
    /// Ring 3, for Pinnace's own guests.
    User,
}

/// How a guest ended.
pub enum Exit {
    Status(u8),
    /// The words of an [`ExitReport`].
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

/// Forks the monitor's process, which makes a virtual machine from `plan` and passes it to
/// `monitor`. KVM ties a machine to the process that made it, so the parent cannot do that.
pub fn start(
    kvm: &Kvm,
    plan: &LoadPlan<'_>,
    cpu_mode: CpuMode,
    monitor: impl FnOnce(&mut Vm) -> Result<Exit, Failure>,
) -> io::Result<GuestProcess> {
    let report = ExitReport::new()?;
    let child = Child::fork(|| {
        if let Some(Err(error)) = plan.site_guard.map(WriteGuard::arm) {
            report.failure(kind::CALL_FAILED, &error, libc::SYS_fcntl.cast_unsigned());
            return 1;
        }
        // Once it is confined, the monitor may neither close a descriptor nor unmap memory.
        let machine = Vm::new(kvm, plan, cpu_mode).map(ManuallyDrop::new);
        match machine.and_then(|mut machine| monitor(&mut machine)) {
            Ok(Exit::Status(status)) => return status,
            Ok(Exit::Report(words)) => report.write(words),
            Err((step, error)) => report.failure(kind::KVM_FAILED, &error, step as u64),
        }
        1
    })?;
    Ok(GuestProcess::new(child, report, plan))
}

/// A virtual machine that is ready to run.
pub struct Vm {
    pub vm: VmFd,
    pub vcpu: VcpuFd,
    pub memory: Memory,
    pub tsc_khz: u64,
}

impl Vm {
    fn new(kvm: &Kvm, plan: &LoadPlan<'_>, cpu_mode: CpuMode) -> Result<Self, Failure> {
        rustix::thread::set_name(c"pinnace-guest").map_err(KvmStep::Vm.failed())?;
        let vm = kvm.create_vm().map_err(KvmStep::Vm.failed())?;
        if cpu_mode == CpuMode::User {
            vm.set_tss_address(KVM_TSS_ADDRESS).map_err(KvmStep::Vm.failed())?;
        }
        let memory = Memory::new(&vm, plan, cpu_mode).map_err(KvmStep::Memory.failed())?;
        let vcpu =
            vcpu::new(kvm, &vm, plan, memory.tables, cpu_mode).map_err(KvmStep::Vcpu.failed())?;
        let tsc_khz = vcpu.get_tsc_khz().map_err(KvmStep::Vcpu.failed())?.into();
        Ok(Self { vm, vcpu, memory, tsc_khz })
    }

    /// Closes all but `kept` and the vCPU, whose descriptor keeps the machine alive, and then
    /// confines this process to running the vCPU and to `policy`.
    pub fn confine(&self, kept: &[BorrowedFd<'_>], policy: Policy<'_>) -> Result<(), Failure> {
        let vcpu = sys::vcpu_fd(&self.vcpu);
        pinnace_sandbox::close_all_except(&[kept, &[vcpu]].concat())
            .and_then(|()| {
                pinnace_sandbox::confine_after(
                    [policy::monitor(vcpu), policy],
                    pinnace_sandbox::release_setup_pages,
                )
            })
            .map_err(KvmStep::Confine.failed())
    }
}
