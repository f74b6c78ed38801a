//! The runtime's own counters, by name for SIGUSR1 and as text for Prometheus.

use std::cell::RefCell;

use pinnace_metrics::{Exposition, Kind};
use pinnace_stack::Stack;

use crate::{interface::Interface, platform};

/// A function that adds a service's metrics to the runtime's.
pub type Source = &'static dyn Fn(&mut Exposition);

/// Everything that the runtime counts.
pub struct Counters<'a> {
    pub stack: &'a RefCell<Stack>,
    pub interface: &'a RefCell<Interface>,
    /// The bytes of the heap that are in use, and the limit on them.
    pub memory: (usize, usize),
    pub tasks: usize,
    pub dropped_lines: u64,
}

impl Counters<'_> {
    /// Passes each counter to `report`, with its name.
    pub fn report(&self, report: &mut dyn FnMut(&str, u64)) {
        self.interface.borrow().link.counters(&mut |name, value| report(name, value));
        self.general().into_iter().for_each(|(name, _, _, value)| report(name, value));
        self.stack.borrow().drops().iter().for_each(|(name, value)| report(name, value));
    }

    /// The counters as Prometheus metrics.
    pub fn exposition(&self) -> Exposition {
        let mut text = Exposition::default();
        for (name, kind, help, value) in self.general() {
            text.family(name, kind, help).sample(&[], value);
        }
        let mut drops =
            text.family("dropped", Kind::Counter, "Frames and connections that the stack dropped.");
        for (name, value) in self.stack.borrow().drops().iter() {
            drops.sample(&[("reason", name.trim_start_matches("dropped_"))], value);
        }
        self.interface.borrow().link.counters(&mut |name, value| {
            text.family(name, Kind::Counter, "A counter of the link.").sample(&[], value);
        });
        text
    }

    fn general(&self) -> [(&'static str, Kind, &'static str, u64); 8] {
        use Kind::{Counter, Gauge};
        let mut stack = self.stack.borrow_mut();
        let (tcp, dropped) = (stack.tcp(), self.dropped_lines);
        [
            ("heap_allocations", Counter, "Calls to the allocator.", platform::allocations()),
            (
                "memory_used_bytes",
                Gauge,
                "Memory that is in use or reserved.",
                self.memory.0 as u64,
            ),
            (
                "memory_limit_bytes",
                Gauge,
                "The most of the heap that may be in use.",
                self.memory.1 as u64,
            ),
            ("tasks", Gauge, "Tasks that have not finished.", self.tasks as u64),
            ("tcp_connections", Gauge, "Open TCP connections.", tcp.connections() as u64),
            ("tcp_buffer_bytes", Gauge, "Memory in TCP's buffers.", tcp.buffered() as u64),
            (
                "tcp_syn_cookies",
                Counter,
                "SYNs that were answered with a cookie.",
                tcp.cookies_sent(),
            ),
            (
                "console_lines_dropped",
                Counter,
                "Lines of the log and the console that were lost.",
                dropped,
            ),
        ]
    }
}
