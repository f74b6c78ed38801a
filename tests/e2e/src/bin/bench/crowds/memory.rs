//! The kernel's memory for TCP sockets, which is not in any process's `VmRSS`.
//!
//! All namespaces share the limit `tcp_mem`, and near it the kernel drops segments. So a large
//! crowd of slow readers, and an nginx that serves it, get smaller buffers than the default.

use std::fs;

use pinnace_e2e::Testbed;

/// The slab caches from which each socket in an epoll set takes one object.
const CACHES: [&str; 6] =
    ["TCP", "sock_inode_cache", "dentry", "filp", "eventpoll_epi", "eventpoll_pwq"];

/// The receive buffer for each of this many slow readers, or `None` if the default of 128 KiB fits.
pub fn receive_buffer_for(clients: usize) -> Option<usize> {
    buffer_within(pressure_threshold() / 4 / clients, 128 << 10)
}

/// The limit on nginx's send buffer for each of this many slow readers, or `None` if it needs none.
/// Left alone, such a buffer grows to about 1 MiB.
pub fn send_buffer_for(clients: usize) -> Option<usize> {
    buffer_within(pressure_threshold() / 2 / clients, 1 << 20)
}

/// How often a socket in this namespace has taken the kernel past its threshold.
pub fn pressures(bed: &Testbed) -> u64 {
    bed.kernel_counter("TcpExtTCPMemoryPressures")
}

fn buffer_within(share: usize, needed: usize) -> Option<usize> {
    (share < needed).then(|| 1 << share.max(8 << 10).ilog2())
}

/// Only the first namespace shows `tcp_mem`. By default its threshold is a sixteenth of memory.
fn pressure_threshold() -> usize {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: usize = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    (total_kib << 10) / 16
}

/// How many connected sockets there are, and the MiB of their structures and queues.
pub fn sockets(bed: &Testbed) -> (usize, f64) {
    let table = bed.run_ok("ss -Htnm state connected exclude time-wait");
    let queues =
        table.split("skmem:(").skip(1).map(|it| queued_bytes(it.split(')').next().unwrap()));
    let (count, queued) = queues.fold((0, 0), |(count, sum), bytes| (count + 1, sum + bytes));
    (count, (queued + count * structure_bytes()) as f64 / f64::from(1 << 20))
}

/// The receive queue, the send queue and the memory that is reserved for them, from a list like `r0,rb131072,…`.
fn queued_bytes(fields: &str) -> usize {
    let bytes = |field: &str| field.strip_prefix(['r', 'w', 'f'])?.parse::<usize>().ok();
    fields.split(',').filter_map(bytes).sum()
}

fn structure_bytes() -> usize {
    let table =
        fs::read_to_string("/proc/slabinfo").expect("only root can measure sockets' memory");
    // A cache that the kernel has merged with another is not listed, which understates the sum.
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| CACHES.contains(&row[0])).map(|row| row[3].parse::<usize>().unwrap()).sum()
}
