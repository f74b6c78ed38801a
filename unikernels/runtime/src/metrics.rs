//! The guest's counters, by name for SIGUSR1 and as text for Prometheus.

use alloc::{string::String, vec::Vec};

use pinnace_metrics::{Exposition, Kind};

use crate::{
    platform::{self, system},
    system::System,
};

/// What adds a service's metrics to the runtime's.
pub type Source = &'static dyn Fn(&mut Exposition);

/// Says what else there is to report.
pub fn provide(source: Source) {
    system().metrics.set(Some(source));
}

/// All of them.
pub fn text() -> String {
    let (system, mut text, mut link) = (system(), Exposition::default(), Vec::new());
    for (name, kind, help, value) in own(system) {
        text.family(name, kind, help).sample(&[], value);
    }
    let mut drops =
        text.family("dropped", Kind::Counter, "Frames and connections that the stack dropped.");
    for (name, value) in system.stack.borrow().drops().iter() {
        drops.sample(&[("reason", name.trim_start_matches("dropped_"))], value);
    }
    system.wire.borrow().link.counters(&mut |name, value| link.push((String::from(name), value)));
    for (name, value) in link {
        text.family(&name, Kind::Counter, "A counter of the link.").sample(&[], value);
    }
    system.metrics.get().inspect(|source| source(&mut text));
    text.into()
}

pub(crate) fn own(system: &System) -> [(&'static str, Kind, &'static str, u64); 6] {
    use Kind::{Counter, Gauge};
    let mut stack = system.stack.borrow_mut();
    let (tcp, lost_lines) = (stack.tcp(), system.console.dropped_lines.get());
    [
        ("heap_allocations", Counter, "Calls to the allocator.", platform::allocations()),
        ("tasks", Gauge, "Tasks that have not finished.", system.executor.tasks() as u64),
        ("tcp_connections", Gauge, "Open TCP connections.", tcp.connections() as u64),
        ("tcp_buffer_bytes", Gauge, "Memory in TCP's buffers.", tcp.buffered() as u64),
        ("tcp_syn_cookies", Counter, "SYNs that were answered with a cookie.", tcp.cookies_sent()),
        ("console_lines_dropped", Counter, "Lines that found the console full.", lost_lines),
    ]
}
