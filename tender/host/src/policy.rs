//! The seccomp policies: every system call that each of the tender's processes may make.
//!
//! A process's filter is the union of several of these lists. Any other call ends a guest, and
//! fails with `ENOSYS` in the other processes.

use std::os::fd::BorrowedFd;

use pinnace_image::solo5::DeviceProperties;
use pinnace_sandbox::{
    Argument::{AtMost, Fd, Int, Is, Lacks},
    Policy, allow,
};

/// A Pinnace guest in process mode.
pub fn guest<'a>(wait: BorrowedFd<'a>, bells: &[BorrowedFd<'a>]) -> Policy<'a> {
    let rings = bells.iter().flat_map(|&bell| allow! { SYS_write(Fd(0, bell), Is(2, 8)); });
    let rest = allow! {
        SYS_epoll_pwait2(Fd(0, wait), Is(4, 0));
        SYS_clock_gettime(Int(0, libc::CLOCK_MONOTONIC));
        SYS_clock_gettime(Int(0, libc::CLOCK_REALTIME));
        SYS_exit_group();
    };
    rings.chain(rest).collect()
}

/// Ringing a doorbell, or notifying a service manager.
pub fn doorbell(bell: BorrowedFd<'_>) -> Policy<'_> {
    allow! { SYS_write(Fd(0, bell)); }
}

/// Either end of the socket between the supervisor and a helper.
pub fn helper_socket(socket: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_sendto(Fd(0, socket));
        SYS_recvfrom(Fd(0, socket));
    }
}

/// Releasing the pages of set-up code.
pub fn supervisor() -> Policy<'static> {
    allow! { SYS_madvise(Int(2, libc::MADV_DONTNEED)); }
}

/// Receiving signals.
pub fn signals(signals: BorrowedFd<'_>) -> Policy<'_> {
    allow! { SYS_read(Fd(0, signals)); }
}

/// A helper that supervisors join. It takes their sockets from `manager`, and talks over those.
pub fn shared_helper<'a>(manager: BorrowedFd<'a>, waiter: BorrowedFd<'a>) -> Policy<'a> {
    allow! {
        SYS_recvmsg(Fd(0, manager));
        SYS_recvfrom();
        SYS_sendto(Is(4, 0));
        SYS_epoll_ctl(Fd(0, waiter));
    }
}

/// Signalling one child, and waiting for it.
pub fn child_control(child: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_waitid();
        SYS_pidfd_send_signal(Fd(0, child));
    }
}

/// The supervisor can reset a NIC, and do nothing else to it.
pub fn nic_reset(nic: BorrowedFd<'_>) -> Policy<'_> {
    const VFIO_DEVICE_RESET: u64 = 0x3b6f;
    allow! {
        SYS_ioctl(Fd(0, nic), Is(1, VFIO_DEVICE_RESET));
    }
}

/// Following a TAP's link state.
pub fn tap_watch(netlink: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_recvfrom(Fd(0, netlink));
        SYS_sendto(Fd(0, netlink), Is(4, 0));
    }
}

/// Turning a TAP's offloads off at the end.
pub fn tap_offloads(tap: BorrowedFd<'_>) -> Policy<'_> {
    allow! { SYS_ioctl(Fd(0, tap), Is(1, libc::TUNSETOFFLOAD), Is(2, 0)); }
}

/// Lets the supervisor ask whether the guard of the image file has fired.
pub fn site_guard(guard: BorrowedFd<'_>) -> Policy<'_> {
    const FIONREAD: u64 = 0x541b;
    allow! {
        SYS_fcntl(Fd(0, guard), Int(1, libc::F_GETLEASE));
        SYS_ioctl(Fd(0, guard), Is(1, FIONREAD));
    }
}

/// Moving frames to and from a TAP, mapping each guest's ring and site, and ringing its doorbell; and
/// releasing the pages of set-up code.
pub fn pump(tap: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_read(Fd(0, tap));
        SYS_readv(Fd(0, tap));
        SYS_writev(Fd(0, tap));
        SYS_write(Is(2, 8));
        SYS_fcntl(Int(1, libc::F_GET_SEALS));
        SYS_fstat();
        SYS_fstatfs();
        SYS_mmap(Lacks(2, libc::PROT_EXEC));
        SYS_madvise(Int(2, libc::MADV_DONTNEED));
    }
}

/// The relay can make no socket and name no address, so it only ever answers clients.
pub fn relay(waiter: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_accept4();
        SYS_recvfrom();
        SYS_sendto(Is(4, 0));
        SYS_shutdown();
        SYS_getsockopt(Int(1, libc::SOL_SOCKET), Int(2, libc::SO_ERROR));
        SYS_ioctl(Is(1, libc::TIOCOUTQ));
        SYS_setsockopt(Int(1, libc::IPPROTO_TCP), Int(2, libc::TCP_NODELAY));
        SYS_setsockopt(Int(1, libc::SOL_SOCKET), Int(2, libc::SO_LINGER));
        SYS_epoll_ctl(Fd(0, waiter));
    }
}

/// The connector can make stream sockets and connect them. It cannot listen, or pass a descriptor.
pub fn connector(waiter: BorrowedFd<'_>) -> Policy<'_> {
    const STREAM: i32 = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    allow! {
        SYS_socket(Int(0, libc::AF_INET), Int(1, STREAM), Int(2, 0));
        SYS_socket(Int(0, libc::AF_INET6), Int(1, STREAM), Int(2, 0));
        SYS_socket(Int(0, libc::AF_UNIX), Int(1, STREAM), Int(2, 0));
        SYS_connect();
        SYS_recvfrom();
        SYS_sendto(Is(4, 0));
        SYS_shutdown();
        SYS_getsockopt(Int(1, libc::SOL_SOCKET), Int(2, libc::SO_ERROR));
        SYS_setsockopt(Int(1, libc::IPPROTO_TCP), Int(2, libc::TCP_NODELAY));
        SYS_setsockopt(Int(1, libc::SOL_SOCKET), Int(2, libc::SO_LINGER));
        SYS_epoll_ctl(Fd(0, waiter));
    }
}

/// The resolver can ask name servers over UDP and TCP. It cannot listen.
pub fn resolver() -> Policy<'static> {
    allow! {
        SYS_socket(Int(0, libc::AF_INET), Int(2, 0));
        SYS_socket(Int(0, libc::AF_INET6), Int(2, 0));
        SYS_setsockopt(Int(1, libc::SOL_SOCKET));
        SYS_connect();
        SYS_sendto(Is(4, 0));
        SYS_recvfrom();
        SYS_getrandom();
    }
}

/// Reading, replacing and locking the files of one folder.
pub fn state(folder: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_openat(Fd(0, folder));
        SYS_renameat(Fd(0, folder), Fd(2, folder));
        SYS_unlinkat(Fd(0, folder));
        SYS_getdents64(Fd(0, folder));
        SYS_lseek(Fd(0, folder));
        SYS_read();
        SYS_write();
        SYS_fsync();
        SYS_flock();
    }
}

/// The key reader can open a file only to read it.
pub fn key_reader() -> Policy<'static> {
    allow! {
        SYS_openat(Lacks(2, libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC));
        SYS_statx();
        SYS_newfstatat();
        SYS_fstat();
        SYS_read();
    }
}

/// Any KVM monitor, once it has made its virtual machine. It can run the vCPU and read its
/// registers, and cannot change the machine.
pub fn monitor(vcpu: BorrowedFd<'_>) -> Policy<'_> {
    const KVM_RUN: u64 = 0xae80;
    const KVM_GET_REGS: u64 = 0x8090_ae81;
    const KVM_GET_SREGS: u64 = 0x8138_ae83;
    allow! {
        SYS_ioctl(Fd(0, vcpu), Is(1, KVM_RUN));
        SYS_ioctl(Fd(0, vcpu), Is(1, KVM_GET_REGS));
        SYS_ioctl(Fd(0, vcpu), Is(1, KVM_GET_SREGS));
        SYS_clock_gettime();
        SYS_exit_group();
    }
}

/// The monitor of a Pinnace guest, which sleeps on the guest's behalf.
pub fn native_monitor(wait: BorrowedFd<'_>) -> Policy<'_> {
    allow! { SYS_epoll_pwait(Fd(0, wait)); }
}

/// A Solo5 spt guest, apart from its devices.
pub fn spt<'a>(wait: BorrowedFd<'a>, timer: BorrowedFd<'a>) -> Policy<'a> {
    const ARCH_SET_FS: u64 = 0x1002;
    allow! {
        SYS_write(Int(0, libc::STDOUT_FILENO));
        SYS_timerfd_settime(Fd(0, timer));
        SYS_epoll_pwait(Fd(0, wait), Is(4, 0));
        SYS_clock_gettime(Int(0, libc::CLOCK_MONOTONIC));
        SYS_clock_gettime(Int(0, libc::CLOCK_REALTIME));
        SYS_arch_prctl(Is(0, ARCH_SET_FS));
        SYS_exit_group();
    }
}

/// The monitor of a Solo5 hvt guest, apart from its devices.
pub fn hvt_monitor() -> Policy<'static> {
    allow! {
        SYS_write(Int(0, libc::STDOUT_FILENO));
        SYS_ppoll();
    }
}

/// One device of an spt guest or an hvt monitor. A disk's file cannot be made to grow.
pub fn solo5_device(file: BorrowedFd<'_>, properties: DeviceProperties) -> Policy<'_> {
    match properties {
        DeviceProperties::Net { .. } => allow! {
            SYS_read(Fd(0, file));
            SYS_write(Fd(0, file));
        },
        DeviceProperties::Block { capacity, sector } => {
            let (sector, last) = (sector.into(), capacity - u64::from(sector));
            allow! {
                SYS_pread64(Fd(0, file), Is(2, sector), AtMost(3, last));
                SYS_pwrite64(Fd(0, file), Is(2, sector), AtMost(3, last));
            }
        }
    }
}

/// The helper's end of a Solo5 guest's network socket.
pub fn frame_socket(socket: BorrowedFd<'_>) -> Policy<'_> {
    allow! {
        SYS_read(Fd(0, socket));
        SYS_writev(Fd(0, socket));
    }
}

/// Reading a Solo5 guest's console.
pub fn console_pipe(pipe: BorrowedFd<'_>) -> Policy<'_> {
    allow! { SYS_read(Fd(0, pipe)); }
}
