//! The monitor of one of our own guests: no device but a few ports.
//!
//! The guest starts in ring 3 on page tables that it cannot reach, and has no way into
//! ring 0 but a fault or `syscall`, and both end it. The monitor uses no address that
//! the guest supplies, and still checks the bounds of those of its own.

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
    guest::GuestProcess,
    kvm::{self, CpuMode, Exit, Vm},
    plan::LoadPlan,
    policy,
    report::{KvmStep, kind},
    rings::GuestRings,
    sys,
};

pub fn start(kvm: &Kvm, plan: &LoadPlan<'_>, devices: &GuestRings) -> io::Result<GuestProcess> {
    kvm::start(kvm, plan, CpuMode::User, |machine| {
        for port in devices.ports() {
            let event = sys::event(port.bell.as_fd()).map_err(KvmStep::Vm.failed())?;
            let at = IoEventAddress::Pio(port.number.into());
            machine.vm.register_ioevent(&event, &at, NoDatamatch).map_err(KvmStep::Vm.failed())?;
        }
        // KVM keeps the doorbells.
        machine.confine(&[devices.wait.as_fd()], policy::native_monitor(devices.wait.as_fd()))?;
        run(machine, plan, &devices.wait).map_err(KvmStep::Run.failed())
    })
}

fn run(machine: &mut Vm, plan: &LoadPlan<'_>, waiter: &Waiter) -> io::Result<Exit> {
    let (Vm { vcpu, memory, tsc_khz, .. }, started) = (machine, Instant::now());
    let tell_time = || {
        let micros = |span: Duration| u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        let page = ClockPage {
            monotonic_micros: micros(started.elapsed()),
            unix_micros: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            tsc_khz: *tsc_khz,
        };
        memory.write(plan.clock, page.as_bytes());
    };
    // Only the site's pages can go missing.
    let lost_site = [libc::SIGBUS.unsigned_abs().into(), plan.site, 0, 0, 0, 0];
    tell_time();
    Ok(Exit::Report(loop {
        match vcpu.run() {
            Ok(VcpuExit::IoOut(PORT_WAIT, &[a, b, c, d])) => {
                let micros =
                    Some(u32::from_le_bytes([a, b, c, d])).filter(|&micros| micros != WAIT_FOREVER);
                waiter.wait(micros.map(|micros| Duration::from_micros(micros.into())), drop)?;
                tell_time();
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
