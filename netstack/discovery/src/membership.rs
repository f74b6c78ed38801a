//! Reports multicast groups by IGMP (RFC 2236 and 3376) and MLD (RFC 2710 and 3810). A switch that
//! snoops forwards a group only while it hears reports, and IPv6 neighbour discovery needs groups.
//!
//! A host answers in the version of the oldest querier that it has heard lately, since that one
//! understands no other. Groups are joined for every source.

use alloc::vec::Vec;
use core::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use pinnace_dma::Pool;
use pinnace_time::Instant;
use pinnace_wire::{
    IpBuilder, IpHeader, Protocol,
    address::{ALL_HOSTS, ALL_NODES, is_link_local, multicast_mac, to_bits},
};

use crate::{Frame, Invalid, array_at, random_delay};

/// The IGMP type of a query.
pub const IGMP_QUERY: u8 = 0x11;
/// The ICMPv6 type of an MLD query.
pub const MLD_QUERY: u8 = 130;

/// The message types of each version's report, and of the message that leaves a group.
const IGMP_REPORTS: [u8; 3] = [0x12, 0x16, 0x22];
const IGMP_LEAVE: u8 = 0x17;
const MLD_REPORTS: [u8; 3] = [131, 131, 143];
const MLD_DONE: u8 = 132;
/// The last byte of the groups of all routers, and of those that take the newest reports.
const ALL_ROUTERS: u8 = 2;
const NEWEST_ROUTERS: u8 = 22;

/// A join or a leave is reported this many times, within this interval of each other.
const ROBUSTNESS: u8 = 2;
const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long an older querier is remembered (RFC 3810, 9.12).
const OLDER_QUERIER_TIMEOUT: Duration = Duration::from_secs(260);

/// A version of the protocols, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// IGMPv1.
    Igmp1,
    /// IGMPv2 or MLDv1.
    Igmp2Mld1,
    /// IGMPv3 or MLDv2.
    Igmp3Mld2,
}

/// A valid query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    /// The querier's version.
    pub version: Version,
    /// The group in question. It is unspecified in a general query.
    pub group: IpAddr,
    /// How long a host may wait before it answers.
    pub max_delay: Duration,
}

impl Query {
    /// Parses a message of type [`IGMP_QUERY`] or [`MLD_QUERY`]. Its length tells its version.
    pub fn parse(header: &IpHeader, message: &[u8]) -> Result<Self, Invalid> {
        let (version, group, millis): (_, IpAddr, _) = if header.source.is_ipv4() {
            let [_, code, _, _, group @ ..] = array_at::<8>(message, 0)?;
            let (version, tenths) = match (message.len(), code) {
                (8, 0) => (Version::Igmp1, 100),
                (8, _) => (Version::Igmp2Mld1, code.into()),
                (12.., _) => (Version::Igmp3Mld2, decode_time(code.into(), 4)),
                _ => return Err(Invalid),
            };
            (version, group.into(), 100 * tenths)
        } else {
            let [_, _, _, _, high, low, _, _, group @ ..] = array_at::<24>(message, 0)?;
            let code = u16::from_be_bytes([high, low]).into();
            match message.len() {
                _ if !is_link_local(header.source) => return Err(Invalid),
                24 => (Version::Igmp2Mld1, group.into(), code),
                28.. => (Version::Igmp3Mld2, group.into(), decode_time(code, 12)),
                _ => return Err(Invalid),
            }
        };
        let query = Self { version, group, max_delay: Duration::from_millis(millis) };
        let is_valid = header.hop_limit == 1 && (group.is_unspecified() || group.is_multicast());
        if is_valid { Ok(query) } else { Err(Invalid) }
    }

    /// Builds a general query of `version`, to be answered within a second.
    pub fn build_general(version: Version, source: IpAddr, pool: &Pool) -> Option<Frame> {
        // No flags, the default robustness and query interval, and no sources.
        let newest = [ROBUSTNESS, 125, 0, 0];
        let tail = if version == Version::Igmp3Mld2 { &newest[..] } else { &[] };
        if source.is_ipv4() {
            let tenths = if version == Version::Igmp1 { 0 } else { 10 };
            return build(source, ALL_HOSTS, &[IGMP_QUERY, tenths, 0, 0, 0, 0, 0, 0], tail, pool);
        }
        let mut head = [0; 24];
        head[0] = MLD_QUERY;
        head[4..6].copy_from_slice(&1000u16.to_be_bytes());
        build(source, ALL_NODES, &head, tail, pool)
    }
}

/// Decodes a time whose large values are floating-point, with a mantissa of `bits` bits.
fn decode_time(code: u64, bits: u32) -> u64 {
    if code >> (bits + 3) == 0 {
        return code;
    }
    (code % (1 << bits) + (1 << bits)) << ((code >> bits & 7) + 3)
}

/// Why a group is reported. The numbers are the record types of the newest versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A query has asked for it.
    Unchanged = 2,
    /// It was left.
    Left = 3,
    /// It was joined.
    Joined = 4,
}

/// A report to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// The version to send it in.
    pub version: Version,
    /// The group.
    pub group: IpAddr,
    /// Why it is reported.
    pub change: Change,
}

impl Report {
    /// Builds the report. `source` is unspecified if there is no address to send it from.
    pub fn build(&self, source: IpAddr, pool: &Pool) -> Option<Frame> {
        let (is_ipv6, octets) = (self.group.is_ipv6(), to_bits(self.group).to_be_bytes());
        let (group, reports, leave, head_len) = match is_ipv6 {
            true => (&octets[..], MLD_REPORTS, MLD_DONE, 8),
            false => (&octets[12..], IGMP_REPORTS, IGMP_LEAVE, 4),
        };
        let routers = |last: u8| match is_ipv6 {
            true => Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, last.into()).into(),
            false => Ipv4Addr::new(224, 0, 0, last).into(),
        };
        let kind = reports[self.version as usize];
        let (kind, destination) = match (self.version, self.change) {
            (Version::Igmp3Mld2, change) => {
                // One record, with no sources.
                let head = [kind, 0, 0, 0, 0, 0, 0, 1, change as u8, 0, 0, 0];
                return build(source, routers(NEWEST_ROUTERS), &head, group, pool);
            }
            (_, Change::Left) => (leave, routers(ALL_ROUTERS)),
            _ => (kind, self.group),
        };
        build(source, destination, &[kind, 0, 0, 0, 0, 0, 0, 0][..head_len], group, pool)
    }
}

fn build(
    source: IpAddr,
    destination: IpAddr,
    head: &[u8],
    body: &[u8],
    pool: &Pool,
) -> Option<Frame> {
    let protocol = if source.is_ipv6() { Protocol::ICMP } else { Protocol::IGMP };
    let packet =
        IpBuilder { source, destination, protocol, hop_limit: 1 }.build(pool, head, body)?;
    Some(Frame { to: multicast_mac(destination), packet })
}

struct Group {
    address: IpAddr,
    is_member: bool,
    /// How many reports of the last join or leave are still to be sent.
    repeats: u8,
    due: Instant,
}

/// The groups of one interface, and the reports that are due for them.
#[derive(Default)]
pub struct Membership {
    groups: Vec<Group>,
    /// For IPv4 and for IPv6: until when a querier of each older version counts as present.
    older_until: [[Instant; 2]; 2],
}

impl Membership {
    /// The groups that were joined, and those of all hosts and all nodes.
    pub fn groups(&self) -> impl Iterator<Item = IpAddr> {
        let joined = self.groups.iter().filter(|it| it.is_member).map(|it| it.address);
        [ALL_HOSTS, ALL_NODES].into_iter().chain(joined)
    }

    /// Joins the groups in `wanted`, and leaves all others.
    pub fn set_groups(&mut self, wanted: &[IpAddr], now: Instant) {
        for &address in wanted.iter().filter(|it| ![ALL_HOSTS, ALL_NODES].contains(it)) {
            if self.groups.iter().all(|it| it.address != address) {
                self.groups.push(Group { address, is_member: false, repeats: 0, due: now });
            }
        }
        for group in &mut self.groups {
            if group.is_member != wanted.contains(&group.address) {
                (group.is_member, group.repeats, group.due) = (!group.is_member, ROBUSTNESS, now);
            }
        }
    }

    /// Reports every group afresh, since the link has come back.
    pub fn link_restored(&mut self, now: Instant) {
        self.groups.iter_mut().for_each(|it| (it.repeats, it.due) = (ROBUSTNESS, now));
    }

    /// Schedules the answers to a query.
    pub fn on_query(&mut self, query: &Query, now: Instant, random: u32) {
        let is_ipv6 = query.group.is_ipv6();
        if let Some(until) = self.older_until[usize::from(is_ipv6)].get_mut(query.version as usize)
        {
            *until = now + OLDER_QUERIER_TIMEOUT;
        }
        let due = now + random_delay(query.max_delay, random);
        for group in self.groups.iter_mut().filter(|it| it.address.is_ipv6() == is_ipv6) {
            if query.group.is_unspecified() || query.group == group.address {
                group.due = group.due.min(due);
            }
        }
    }

    /// When [`poll`](Self::poll) is due.
    pub fn deadline(&self) -> Instant {
        self.groups.iter().map(|it| it.due).fold(Instant::NEVER, Instant::min)
    }

    /// Returns the reports that are due.
    pub fn poll(&mut self, now: Instant, random: u32) -> Vec<Report> {
        let mut reports = Vec::new();
        self.groups.retain_mut(|group| {
            if now < group.due {
                return true;
            }
            let version = match self.older_until[usize::from(group.address.is_ipv6())] {
                [until, _] if now < until => Version::Igmp1,
                [_, until] if now < until => Version::Igmp2Mld1,
                _ => Version::Igmp3Mld2,
            };
            let change = match (group.is_member, group.repeats) {
                (false, _) => Change::Left,
                (true, 0) => Change::Unchanged,
                (true, _) => Change::Joined,
            };
            // IGMPv1 has no message for leaving.
            if group.is_member || version != Version::Igmp1 {
                reports.push(Report { version, group: group.address, change });
            }
            group.repeats = group.repeats.saturating_sub(1);
            group.due = match group.repeats {
                0 => Instant::NEVER,
                _ => now + REPEAT_INTERVAL / 2 + random_delay(REPEAT_INTERVAL / 2, random),
            };
            group.is_member || group.repeats > 0
        });
        reports
    }
}
