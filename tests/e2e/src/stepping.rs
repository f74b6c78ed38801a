//! Counts a real process's instructions by single-stepping it, which needs no hardware counters.

use std::{
    collections::HashMap,
    fs, mem,
    ops::Range,
    path::Path,
    sync::{Barrier, Mutex},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::Testbed;

/// The addresses of the instructions that a process ran for some units of work.
pub struct Trace {
    addresses: Vec<u64>,
    units: usize,
    /// What was added to the addresses of the process's program when it was loaded.
    load_address: u64,
}

impl Trace {
    /// Steps the process `id` while `work` has it do so many `units`, `rounds` times with no pause, and
    /// kills it. The median round is kept. An earlier one, which starts from sleep, is not counted.
    pub fn record(id: u32, units: usize, rounds: usize, mut work: impl FnMut()) -> Self {
        let maps = fs::read_to_string(format!("/proc/{id}/maps")).unwrap();
        let range = |line: &str| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            u64::from_str_radix(start, 16).unwrap()..u64::from_str_radix(end, 16).unwrap()
        };
        // A guest is loaded where it was linked, which is below 4 GiB.
        let load_address = Some(range(&maps).start).filter(|it| it >> 32 != 0).unwrap_or(0);
        let vdso = maps.lines().find(|it| it.ends_with("[vdso]")).map_or(0..0, range);
        let (pid, log, seized) = (id.cast_signed(), Mutex::new(Vec::new()), Barrier::new(2));
        let addresses = thread::scope(|scope| {
            scope.spawn(|| {
                ptrace(libc::PTRACE_SEIZE, pid, 0, 0);
                let is_traced = ptrace(libc::PTRACE_INTERRUPT, pid, 0, 0) == 0 && has_stopped(pid);
                seized.wait();
                assert!(is_traced, "the process could not be traced");
                step(pid, &vdso, |address| log.lock().unwrap().push(address));
            });
            let _kill = KillOnDrop(pid);
            seized.wait();
            let mut traces = Vec::from_iter((0..=rounds).map(|_| {
                work();
                mem::take(&mut *log.lock().unwrap())
            }));
            traces[1..].sort_by_key(Vec::len);
            traces.swap_remove(rounds.div_ceil(2))
        });
        Self { addresses, units, load_address }
    }

    /// The instructions for each unit of work.
    pub fn count(&self) -> usize {
        self.addresses.len() / self.units
    }

    /// The same by function of `program`, largest first. Each includes those that are inlined into it.
    pub fn by_function(&self, bed: &Testbed, program: &Path) -> Vec<(usize, String)> {
        let listing = bed.run_ok(&format!("nm -nC --defined-only {}", program.display()));
        let parse =
            |line| Some((u64::from_str_radix(str::get(line, ..16)?, 16).ok()?, line.get(19..)?));
        let (symbols, mut sums) =
            (Vec::from_iter(listing.lines().filter_map(parse)), HashMap::new());
        for address in &self.addresses {
            let after = symbols.partition_point(|it| it.0 + self.load_address <= *address);
            let name =
                if after == symbols.len() { "(a shared library)" } else { symbols[after - 1].1 };
            *sums.entry(name).or_insert(0) += 1;
        }
        let mut sums =
            Vec::from_iter(sums.into_iter().map(|(name, sum)| (sum / self.units, name.into())));
        sums.sort_by(|a, b| b.cmp(a));
        sums
    }
}

struct KillOnDrop(i32);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        kill_process(Pid::from_raw(self.0).unwrap(), Signal::KILL).unwrap();
    }
}

/// Steps the process until it ends. Its clock is made to advance a nanosecond with each instruction:
/// by the true one, it would be so slow that it did little but run its timers.
fn step(pid: i32, vdso: &Range<u64>, mut record: impl FnMut(u64)) {
    let start = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let (start, mut count, mut last) = (Duration::try_from(start).unwrap(), 0, 0);
    while ptrace(libc::PTRACE_SINGLESTEP, pid, 0, 0) == 0 && has_stopped(pid) {
        // SAFETY: the struct holds only integers, for which zero is valid.
        let mut registers: libc::user_regs_struct = unsafe { mem::zeroed() };
        ptrace(libc::PTRACE_GETREGS, pid, 0, (&raw mut registers).expose_provenance() as u64);
        let enters_vdso = vdso.contains(&registers.rip) && !vdso.contains(&last);
        // A repeated string instruction stops once for each repetition.
        if mem::replace(&mut last, registers.rip) != registers.rip {
            count += 1;
            record(last);
        }
        let reads_clock =
            enters_vdso || registers.orig_rax.cast_signed() == libc::SYS_clock_gettime;
        if reads_clock && registers.rdi == libc::CLOCK_MONOTONIC as u64 {
            let now = start + Duration::from_nanos(count);
            ptrace(libc::PTRACE_POKEDATA, pid, registers.rsi, now.as_secs());
            ptrace(libc::PTRACE_POKEDATA, pid, registers.rsi + 8, now.subsec_nanos().into());
            if enters_vdso {
                // The call returns at once, with success.
                registers.rip =
                    ptrace(libc::PTRACE_PEEKDATA, pid, registers.rsp, 0).cast_unsigned();
                (registers.rsp, registers.rax) = (registers.rsp + 8, 0);
                ptrace(
                    libc::PTRACE_SETREGS,
                    pid,
                    0,
                    (&raw const registers).expose_provenance() as u64,
                );
            }
        }
    }
}

fn ptrace(request: u32, pid: i32, address: u64, data: u64) -> i64 {
    // SAFETY: each request that touches this process's memory is given a whole register struct.
    unsafe { libc::ptrace(request, pid, address, data) }
}

/// Waits until the traced process stops. Returns false if it has exited.
fn has_stopped(pid: i32) -> bool {
    let mut status = 0;
    // SAFETY: `waitpid` writes only to `status`.
    unsafe { libc::waitpid(pid, &raw mut status, libc::__WALL) == pid && libc::WIFSTOPPED(status) }
}
