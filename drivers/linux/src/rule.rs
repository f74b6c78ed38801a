//! Routing rules, which choose a routing table.

use std::io;

use libc::RTM_GETRULE;
use netlink_packet_core::NLM_F_DUMP;

use crate::netlink::{self, Message, RouteHeader};

/// `FRA_SUPPRESS_PREFIXLEN`, which is -1 in a rule that suppresses nothing.
const SUPPRESS_PREFIX_LEN: u16 = 14;

/// Whether any rule ignores a table's default route, as those of `wg-quick` do.
pub fn is_default_route_suppressed() -> io::Result<bool> {
    let query = Message::new(RTM_GETRULE, RouteHeader::default(), &[]);
    for rule in netlink::request(query, NLM_F_DUMP)? {
        if rule.parse::<RouteHeader>()?.1.get::<i32>(SUPPRESS_PREFIX_LEN)? >= Some(0) {
            return Ok(true);
        }
    }
    Ok(false)
}
