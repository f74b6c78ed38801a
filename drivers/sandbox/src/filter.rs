//! Seccomp filters from lists of calls.
//!
//! In a process that is [confined](confine), any other call fails with `ENOSYS`. Such a process
//! holds a C library, which may try a new call after an upgrade. The library can do without the
//! call, but not survive being killed for it.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use libc::c_long;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use self::Argument::{AtMost, Fd, Int, Is, Lacks};

/// A condition on a system call's argument. The first field is the argument's position.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// The argument is this descriptor.
    Fd(u8, BorrowedFd<'a>),
    /// The argument is this C `int`. Its upper half is ignored, as the kernel ignores it.
    Int(u8, i32),
    /// The argument is this 64-bit number.
    Is(u8, u64),
    /// The argument is at most this.
    AtMost(u8, u64),
    /// The argument has none of these bits.
    Lacks(u8, i32),
}

/// A list of rules. A system call is allowed if all the conditions of any one of its rules hold.
pub type Policy<'a> = Vec<(c_long, Vec<Argument<'a>>)>;

/// Makes a [`Policy`], with one rule for each statement.
#[macro_export]
macro_rules! allow {
    ($($call:ident($($argument:expr),*);)*) => {
        vec![$((libc::$call, vec![$($argument),*])),*]
    };
}

/// The system calls that every host process needs: to wait on `waiter`, to allocate, to report a
/// panic, and to exit.
pub fn base_policy(waiter: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_epoll_pwait(Fd(0, waiter));
        SYS_clock_gettime();
        SYS_brk();
        SYS_mmap(Lacks(2, libc::PROT_EXEC), Int(4, -1));
        SYS_mprotect(Lacks(2, libc::PROT_EXEC));
        SYS_mremap();
        // The unwinder sets itself up with this, and the C library aborts if it fails.
        SYS_futex();
        SYS_munmap();
        SYS_write(Int(0, libc::STDERR_FILENO));
        // Debug builds check a descriptor before they close it.
        SYS_fcntl(Int(1, libc::F_GETFD));
        SYS_close();
        SYS_restart_syscall();
        SYS_exit_group();
    }
}

/// The system calls of a client of the switch. It can talk to any Unix datagram socket that its
/// user can, since a filter cannot read a path.
pub fn unix_client_policy() -> Policy<'static> {
    allow! {
        SYS_socket(Int(0, libc::AF_UNIX), Int(1, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC));
        SYS_socketpair(Int(0, libc::AF_UNIX));
        SYS_setsockopt(Int(1, libc::SOL_SOCKET));
        SYS_sendmsg();
        SYS_recvmsg();
        SYS_ppoll();
        SYS_epoll_ctl();
    }
}

/// A filter that traps what `policy` does not allow.
pub fn trapping_filter(policy: Policy<'_>) -> io::Result<BpfProgram> {
    compile(policy, SeccompAction::Trap).map_err(io::Error::other)
}

/// Confines this process to the union of `policies`, permanently.
pub fn confine<'a>(policies: impl IntoIterator<Item = Policy<'a>>) -> io::Result<()> {
    confine_after(policies, || ())
}

/// [`confine`], which calls `last_step` when only the filter's installation is left.
pub fn confine_after<'a>(
    policies: impl IntoIterator<Item = Policy<'a>>,
    last_step: fn(),
) -> io::Result<()> {
    let refusal = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    let filter =
        compile(policies.into_iter().flatten().collect(), refusal).map_err(io::Error::other)?;
    last_step();
    seccompiler::apply_filter_all_threads(&filter).map_err(io::Error::other)
}

fn compile(
    policy: Policy<'_>,
    otherwise: SeccompAction,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules = BTreeMap::<c_long, Vec<SeccompRule>>::new();
    for (call, arguments) in policy.iter().filter(|(_, arguments)| !arguments.is_empty()) {
        let conditions = arguments.iter().map(condition).collect::<Result<_, _>>()?;
        rules.entry(*call).or_default().push(SeccompRule::new(conditions)?);
    }
    // A rule with no conditions allows any arguments, and so replaces narrower rules.
    rules.extend(
        policy
            .iter()
            .filter(|(_, arguments)| arguments.is_empty())
            .map(|(call, _)| (*call, Vec::new())),
    );
    SeccompFilter::new(rules, otherwise, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
}

fn condition(argument: &Argument<'_>) -> Result<SeccompCondition, seccompiler::BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    match *argument {
        Fd(position, fd) => condition(&Int(position, fd.as_raw_fd())),
        Int(position, value) => {
            SeccompCondition::new(position, Dword, SeccompCmpOp::Eq, value.cast_unsigned().into())
        }
        Is(position, value) => SeccompCondition::new(position, Qword, SeccompCmpOp::Eq, value),
        AtMost(position, most) => SeccompCondition::new(position, Qword, SeccompCmpOp::Le, most),
        Lacks(position, bits) => SeccompCondition::new(
            position,
            Dword,
            SeccompCmpOp::MaskedEq(bits.cast_unsigned().into()),
            0,
        ),
    }
}
