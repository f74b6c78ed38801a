//! Writes the program that a guest's process executes: a few instructions, and a script
//! of system calls that empties the process, builds the plan in it and confines it.
//!
//! No C library is ever loaded there, so nothing can make a call after the filter is on.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::FileExt,
    },
};

use libc::c_long;
use pinnace_image::{Access, PAGE, Segment, executable_headers};
use pinnace_sandbox::BpfProgram;
use rustix::fs::{self, SealFlags};
use zerocopy::IntoBytes;

use crate::{
    plan::{Contents, LoadPlan, Region},
    sys::launcher::{self, CODE, DATA, END, HANDLER_OFFSET, REPORT, SCRIPT},
};

const SIGNAL_STACK: u64 = REPORT + 2 * PAGE;
const SIGNAL_STACK_LEN: u64 = 64 << 10;
/// The end of a process's address space, unless it asks for more.
const TOP: u64 = (1 << 47) - PAGE;

const ARCH_SET_FS: u64 = 0x1002;
const SA_RESTORER: i32 = 0x0400_0000;
const FAULTS: [i32; 6] =
    [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

fn int(value: i32) -> u64 {
    value.cast_unsigned().into()
}

fn protection(access: Access) -> u64 {
    int(match access {
        Access::Read => libc::PROT_READ,
        Access::Write => libc::PROT_READ | libc::PROT_WRITE,
        Access::Execute => libc::PROT_READ | libc::PROT_EXEC,
    })
}

/// A launcher that is being written.
struct Script {
    file: File,
    file_len: u64,
    /// The system calls. Each has a number, six arguments, and whether it may fail.
    steps: Vec<[u64; 8]>,
    /// The values that the calls' arguments point to.
    data: Vec<u64>,
}

/// Writes a sealed launcher. `kept` are the descriptors that the guest gets.
pub fn write(
    plan: &LoadPlan<'_>,
    report: BorrowedFd<'_>,
    kept: &[BorrowedFd<'_>],
    filter: &BpfProgram,
) -> io::Result<File> {
    let mut script = Script {
        file: pinnace_linux::executable_memfd("pinnace-guest")?.into(),
        file_len: PAGE + END - CODE,
        steps: Vec::new(),
        data: Vec::new(),
    };
    // Unmap the initial stack, the vDSO and the clock pages. This step may fail, since some
    // kernels seal the last two.
    script.steps.push([libc::SYS_munmap.cast_unsigned(), END, TOP - END, 0, 0, 0, 0, 1]);
    script.map(REPORT, PAGE, Access::Write, libc::MAP_SHARED, Some((report.as_raw_fd(), 0)));
    script.call(libc::SYS_prctl, [int(libc::PR_SET_DUMPABLE), 0]);
    let name =
        script.data(&[u64::from_ne_bytes(*b"pinnace-"), u64::from_ne_bytes(*b"guest\0\0\0")]);
    script.call(libc::SYS_prctl, [int(libc::PR_SET_NAME), name]);
    for region in &plan.regions {
        script.region(region)?;
        if let Some(seed) = plan.seed
            && (region.address..region.address + region.len).contains(&seed)
        {
            script.write_seed(seed, region.access);
        }
    }
    if let Some(address) = plan.thread_pointer {
        script.call(libc::SYS_arch_prctl, [ARCH_SET_FS, address]);
    }
    script.catch_faults();
    for [first, last] in pinnace_sandbox::descriptors_except(kept) {
        script.call(libc::SYS_close_range, [first.into(), last.into(), 0]);
    }
    script.confine(filter);
    script.finish(plan)
}

impl Script {
    fn call<const N: usize>(&mut self, number: c_long, arguments: [u64; N]) {
        let mut step = [number.cast_unsigned(), 0, 0, 0, 0, 0, 0, 0];
        step[1..=N].copy_from_slice(&arguments);
        self.steps.push(step);
    }

    /// Stores words for a call to point to, and returns their address.
    fn data(&mut self, words: &[u64]) -> u64 {
        let address = DATA + self.data.as_bytes().len() as u64;
        self.data.extend(words);
        address
    }

    fn map(
        &mut self,
        address: u64,
        len: u64,
        access: Access,
        flags: i32,
        file: Option<(i32, u64)>,
    ) {
        let anonymous = if file.is_some() { 0 } else { libc::MAP_ANONYMOUS | libc::MAP_NORESERVE };
        let (flags, (fd, offset)) =
            (flags | anonymous | libc::MAP_FIXED_NOREPLACE, file.unwrap_or((-1, 0)));
        if len > 0 {
            self.call(
                libc::SYS_mmap,
                [address, len, protection(access), int(flags), int(fd), offset],
            );
        }
    }

    fn region(
        &mut self,
        &Region { address, len, access, ref contents, .. }: &Region<'_>,
    ) -> io::Result<()> {
        match contents {
            Contents::Shared(fd) => {
                self.map(address, len, access, libc::MAP_SHARED, Some((fd.as_raw_fd(), 0)))
            }
            Contents::Registers(fd, offset) => {
                self.map(address, len, access, libc::MAP_SHARED, Some((fd.as_raw_fd(), *offset)))
            }
            Contents::File(fd, offset) => {
                self.map(address, len, access, libc::MAP_PRIVATE, Some((fd.as_raw_fd(), *offset)))
            }
            // These are mapped from a copy in the sealed launcher, so the code that runs is the
            // code that was checked.
            Contents::Bytes(bytes) => {
                let (stored, source) = (
                    (bytes.len() as u64).next_multiple_of(PAGE),
                    (self.file.as_raw_fd(), self.file_len),
                );
                self.file.write_all_at(bytes, self.file_len)?;
                self.file_len += stored;
                self.map(address, stored, access, libc::MAP_PRIVATE, Some(source));
                self.map(
                    address + stored,
                    len.saturating_sub(stored),
                    access,
                    libc::MAP_PRIVATE,
                    None,
                );
            }
        }
        Ok(())
    }

    /// Has the kernel write the random seed at `address`, in a private page that ends up with the
    /// permission `access`.
    fn write_seed(&mut self, address: u64, access: Access) {
        let page = address / PAGE * PAGE;
        self.call(libc::SYS_mprotect, [page, PAGE, protection(Access::Write)]);
        self.call(libc::SYS_getrandom, [address, pinnace_abi::SEED_LEN as u64, 0]);
        self.call(libc::SYS_mprotect, [page, PAGE, protection(access)]);
    }

    fn catch_faults(&mut self) {
        self.map(SIGNAL_STACK, SIGNAL_STACK_LEN, Access::Write, libc::MAP_PRIVATE, None);
        let stack = self.data(&[SIGNAL_STACK, 0, SIGNAL_STACK_LEN]);
        self.call(libc::SYS_sigaltstack, [stack, 0]);
        // The handler never returns, but the kernel requires a restorer.
        let (handler, flags) =
            (CODE + HANDLER_OFFSET, libc::SA_SIGINFO | libc::SA_ONSTACK | SA_RESTORER);
        let action = self.data(&[handler, int(flags), handler, u64::MAX]);
        for signal in FAULTS {
            self.call(libc::SYS_rt_sigaction, [int(signal), action, 0, 8]);
        }
    }

    fn confine(&mut self, filter: &BpfProgram) {
        let words: Vec<u64> = filter
            .iter()
            .map(|op| {
                u64::from(op.code)
                    | u64::from(op.jt) << 16
                    | u64::from(op.jf) << 24
                    | u64::from(op.k) << 32
            })
            .collect();
        let instructions = self.data(&words);
        let program = self.data(&[words.len() as u64, instructions]);
        self.call(libc::SYS_seccomp, [libc::SECCOMP_SET_MODE_FILTER.into(), 0, program]);
    }

    fn finish(self, plan: &LoadPlan<'_>) -> io::Result<File> {
        let head = [plan.entry, plan.stack_pointer(), plan.boot_info, self.steps.len() as u64];
        let script = [head.as_bytes(), self.steps.as_bytes()].concat();
        let offset = |address| PAGE + address - CODE;
        let segment = |address, end, access| Segment {
            address,
            memory_len: end - address,
            file: offset(address)..offset(end),
            access,
        };
        let segments = [segment(CODE, SCRIPT, Access::Execute), segment(SCRIPT, END, Access::Read)];
        self.file.write_all_at(&executable_headers(CODE, &segments, None), 0)?;
        for (bytes, address, end) in [
            (launcher::code(), CODE, SCRIPT),
            (&script, SCRIPT, DATA),
            (self.data.as_bytes(), DATA, END),
        ] {
            if bytes.len() as u64 > end - address {
                return Err(io::ErrorKind::ArgumentListTooLong.into());
            }
            self.file.write_all_at(bytes, offset(address))?;
        }
        self.file.set_len(self.file_len)?;
        fs::fcntl_add_seals(
            &self.file,
            SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL,
        )?;
        Ok(self.file)
    }
}
