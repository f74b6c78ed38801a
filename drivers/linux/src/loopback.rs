//! Diverts some of the host's connections to its own addresses from the loopback to a TAP.
//!
//! Routing rules cannot do this. They would have to precede the rule for local addresses, at
//! priority 0, and then the kernel would give that priority to every rule that is added without one.

use std::{io, net::SocketAddrV4, os::fd::AsFd};

use crate::{
    classic_bpf::{Instruction, LOAD_8, LOAD_16, LOAD_32},
    tc::{self, Filter},
    xdp,
};

const LOOPBACK: u32 = 1;
/// The first filter ends the search for some frames, so both come after everybody else's.
const SOCKET_CHECK: u16 = 65_000;
const REDIRECT: u16 = 65_001;

/// The two filters on the loopback for the TAP with this index. The first lets each segment through
/// that the host has a socket for, so that no connection to the host's own service is ever diverted.
/// They outlive the TAP, and then drop what they would have diverted.
#[derive(Clone, Copy, Debug)]
pub struct LoopbackDiversion(pub u32);

impl LoopbackDiversion {
    /// Adds the first filter, which takes the right to load BPF programs.
    pub fn prepare(self) -> io::Result<()> {
        let program = xdp::load_socket_check()?;
        tc::add_hooks(LOOPBACK)?;
        self.filter(SOCKET_CHECK).run(program.as_fd())
    }

    /// Diverts the TCP segments for these destinations, and no others.
    pub fn set(self, destinations: &[SocketAddrV4]) -> io::Result<()> {
        let mut program = Vec::new();
        // The EtherType, IPv4 without options, and TCP.
        for (load, offset, value) in [(LOAD_16, 12, 0x0800), (LOAD_8, 14, 0x45), (LOAD_8, 23, 6)] {
            let check = Instruction::if_equal(value, [1, 0]);
            program.extend([Instruction::new(load, offset), check, Instruction::REJECT]);
        }
        for destination in destinations {
            program.extend([
                Instruction::new(LOAD_32, 30),
                Instruction::if_equal(destination.ip().to_bits(), [0, 3]),
                Instruction::new(LOAD_16, 36),
                Instruction::if_equal(destination.port().into(), [0, 1]),
                Instruction::ACCEPT,
            ]);
        }
        program.push(Instruction::REJECT);
        self.filter(REDIRECT).redirect(&program, tc::TO_EGRESS, self.0)
    }

    /// Removes whichever of the filters there are, and the loopback's hooks if it has no others.
    pub fn remove(self) {
        let _ = [REDIRECT, SOCKET_CHECK].map(|priority| self.filter(priority).remove());
        let _ = tc::remove_unused_hooks(LOOPBACK);
    }

    fn filter(self, priority: u16) -> Filter {
        Filter { interface: LOOPBACK, hook: tc::EGRESS, priority, handle: self.0 }
    }
}
