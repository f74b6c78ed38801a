//! The KVM monitor for Pinnace's own guests, whose only devices are a few I/O ports.
//!
//! The guest starts in ring 3, on page tables that it cannot reach. It can enter ring 0 only
//! by a fault or `syscall`, and both end it. The monitor uses no address that the guest
//! supplies, and it checks the bounds of its own addresses too.

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant, SystemTime},
};

use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VcpuExit};
use pinnace_abi::{ClockPage, PORT_EXIT, PORT_WAIT, WAIT_FOREVER};
use pinnace_linux::Waiter;
use zerocopy::IntoBytes;

use crate::{
    exit_report::{KvmStep, kind},
    guest::GuestProcess,
    kvm::{self, CpuMode, Exit, Vm},
    plan::LoadPlan,
    policy,
    rings::GuestRings,
    sys,
};

/// Starts a monitor that runs the guest of `plan`.
pub fn start(kvm: &Kvm, plan: &LoadPlan<'_>, rings: &GuestRings) -> io::Result<GuestProcess> {
    kvm::start(kvm, plan, CpuMode::User, |machine| {
        for device in rings.iter() {
            let event = sys::kvm_eventfd(device.bell.as_fd()).map_err(KvmStep::Vm.failed())?;
            let at = IoEventAddress::Pio(device.io_port.into());
            machine.vm.register_ioevent(&event, &at, NoDatamatch).map_err(KvmStep::Vm.failed())?;
        }
        // KVM holds its own references to the doorbells, so their descriptors can be closed.
        machine.confine(&[rings.wait.as_fd()], policy::native_monitor(rings.wait.as_fd()))?;
        run(machine, plan, &rings.wait).map_err(KvmStep::Run.failed())
    })
}

fn run(machine: &mut Vm, plan: &LoadPlan<'_>, waiter: &Waiter) -> io::Result<Exit> {
    let (Vm { vcpu, memory, tsc_khz, .. }, started) = (machine, Instant::now());
    let update_clock_page = || {
        let micros = |span: Duration| u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        let page = ClockPage {
            monotonic_micros: micros(started.elapsed()),
            unix_micros: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            tsc_khz: *tsc_khz,
        };
        memory.write(plan.clock, page.as_bytes());
    };
    // A host page can be missing only if the image file was truncated under the site's mapping.
    let lost_site = [libc::SIGBUS.unsigned_abs().into(), plan.site, 0, 0, 0, 0];
    update_clock_page();
    Ok(Exit::Report(loop {
        match vcpu.run() {
            Ok(VcpuExit::IoOut(PORT_WAIT, &[a, b, c, d])) => {
                let micros =
                    Some(u32::from_le_bytes([a, b, c, d])).filter(|&micros| micros != WAIT_FOREVER);
                waiter.wait(micros.map(|micros| Duration::from_micros(micros.into())), drop)?;
                update_clock_page();
            }
            Ok(VcpuExit::IoOut(PORT_EXIT, &[status, ..])) => return Ok(Exit::Status(status)),
            Ok(VcpuExit::Hlt) => break kvm::vcpu::exception(vcpu, memory)?,
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Ok(VcpuExit::MemoryFault { .. }) => break lost_site,
            Err(error) if error.errno() == libc::EFAULT => break lost_site,
            Ok(_) => break [kind::UNEXPECTED_EXIT, 0, 0, vcpu.get_regs()?.rip, 0, 0],
            Err(error) => return Err(error.into()),
        }
    }))
}
