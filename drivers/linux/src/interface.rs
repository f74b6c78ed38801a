//! Network interfaces: reading and changing their state.

use std::{fs, io, path::Path};

use ipnet::IpNet;
use libc::{
    IFA_ADDRESS, IFA_CACHEINFO, IFA_F_DADFAILED, IFA_F_DEPRECATED, IFA_F_NODAD,
    IFA_F_NOPREFIXROUTE, IFA_FLAGS, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_DATA,
    IFLA_INFO_KIND, IFLA_LINK, IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER, IFLA_MTU,
    IFLA_STATS64, IFLA_XDP, RTM_DELADDR, RTM_DELLINK, RTM_GETADDR, RTM_GETLINK, RTM_NEWADDR,
    RTM_NEWLINK, RTM_SETLINK,
};
use linux_raw_sys::netlink::{
    IFLA_PARENT_DEV_NAME, IFLA_TUN_NUM_QUEUES, IFLA_XDP_ATTACHED, XDP_ATTACHED_DRV,
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use pinnace_dma::Mac;

use crate::netlink::{self, AddressHeader, Attribute, LinkHeader, Message};

/// The lifetime of a permanent address.
const FOREVER: u32 = u32::MAX;
pub const IFF_UP: u32 = libc::IFF_UP.cast_unsigned();

/// A snapshot of a network interface.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interface {
    /// The interface index.
    pub index: u32,
    /// The interface's name.
    pub name: String,
    /// Whether the interface is administratively up.
    pub up: bool,
    /// The largest IP packet that the interface carries.
    pub mtu: u32,
    /// The interface's MAC address. Only Ethernet interfaces have one.
    pub mac: Option<Mac>,
    /// Whether the interface is a TUN or a TAP.
    pub is_tun: bool,
    /// How many queues of a multi-queue TAP are open.
    pub open_queues: u32,
    /// Whether the interface is a macvtap.
    pub is_macvtap: bool,
    /// The name of the interface's device on its bus, such as a PCI address.
    pub device: Option<String>,
    /// The index of the interface that this one is stacked on, as a VLAN is.
    pub lower: Option<u32>,
    /// The index of the bridge or bond that the interface is a port of.
    pub controller: Option<u32>,
    /// The kind of a virtual interface, such as `bond`, `bridge`, `vlan` or `veth`.
    pub kind: Option<String>,
    /// Whether the interface's driver is running an XDP program itself.
    pub has_native_xdp: bool,
    /// The frames that the kernel or the device has dropped, in both directions.
    pub dropped: u64,
}

impl Interface {
    /// The interface of this name, if there is one.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        if name.is_empty() || name.len() >= libc::IFNAMSIZ || name.contains('\0') {
            return Ok(None);
        }
        let name = Attribute::string(IFLA_IFNAME, name);
        Self::query(Message::new(RTM_GETLINK, LinkHeader::default(), &[name]))
    }

    /// The interface's present state, if it still exists.
    pub fn refresh(&self) -> io::Result<Option<Self>> {
        Self::query(Message::new(RTM_GETLINK, link_header(self.index), &[]))
    }

    fn query(request: Message) -> io::Result<Option<Self>> {
        match netlink::request(request, 0) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            replies => replies?.iter().find_map(|it| Self::parse(it).transpose()).transpose(),
        }
    }

    /// Every interface.
    pub fn all() -> io::Result<Vec<Self>> {
        let query = Message::new(RTM_GETLINK, LinkHeader::default(), &[]);
        let replies = netlink::request(query, NLM_F_DUMP)?;
        replies.iter().filter_map(|it| Self::parse(it).transpose()).collect()
    }

    /// The interface's addresses, apart from those that have failed duplicate address detection.
    pub fn addresses(&self) -> io::Result<Vec<IpNet>> {
        self.addresses_with(0)
    }

    /// The addresses that the kernel does not choose as a source.
    pub fn deprecated_addresses(&self) -> io::Result<Vec<IpNet>> {
        self.addresses_with(IFA_F_DEPRECATED)
    }

    fn addresses_with(&self, flags: u32) -> io::Result<Vec<IpNet>> {
        let query = Message::new(RTM_GETADDR, AddressHeader::default(), &[]);
        let mut replies = netlink::request(query, NLM_F_DUMP)?;
        replies.retain(|it| {
            it.parse::<AddressHeader>().is_ok_and(|(it, _)| u32::from(it.flags) & flags == flags)
        });
        replies.iter().filter_map(|it| self.parse_address(it).transpose()).collect()
    }

    /// Adds an address, with no duplicate address detection and no prefix route.
    pub fn add_address(&self, net: IpNet) -> io::Result<()> {
        self.change_address(RTM_NEWADDR, net, FOREVER)
    }

    /// Like [`add_address`](Self::add_address), for an address that is not to be chosen as a source.
    pub fn add_deprecated_address(&self, net: IpNet) -> io::Result<()> {
        self.change_address(RTM_NEWADDR, net, 0)
    }

    /// Removes an address.
    pub fn remove_address(&self, net: IpNet) -> io::Result<()> {
        self.change_address(RTM_DELADDR, net, FOREVER)
    }

    fn change_address(&self, kind: u16, net: IpNet, preferred_for: u32) -> io::Result<()> {
        let header = AddressHeader {
            family: netlink::family(net.addr()),
            prefix_len: net.prefix_len(),
            index: self.index,
            ..AddressHeader::default()
        };
        let attributes = [
            Attribute::ip(IFA_LOCAL, net.addr()),
            Attribute::new(IFA_FLAGS, &(IFA_F_NOPREFIXROUTE | IFA_F_NODAD)),
            Attribute::new(IFA_CACHEINFO, &[preferred_for, FOREVER, 0, 0]),
        ];
        let flags = if kind == RTM_NEWADDR { NLM_F_CREATE | NLM_F_REPLACE } else { 0 };
        netlink::request(Message::new(kind, header, &attributes), flags).map(drop)
    }

    /// Brings the interface up. `identity` also sets its MAC address and MTU.
    pub fn bring_up(&self, identity: Option<(Mac, u32)>) -> io::Result<()> {
        let header = LinkHeader { flags: IFF_UP, change_mask: IFF_UP, ..link_header(self.index) };
        let attributes = identity.map_or_else(Vec::new, |(mac, mtu)| {
            vec![Attribute::new(IFLA_ADDRESS, &mac.0), Attribute::new(IFLA_MTU, &mtu)]
        });
        netlink::request(Message::new(RTM_SETLINK, header, &attributes), 0).map(drop)
    }

    /// Sets one of the interface's sysctls. `family` is `ipv4` or `ipv6`, and on a kernel that
    /// lacks the family this does nothing.
    pub fn configure(&self, family: &str, setting: &str, value: &str) -> io::Result<()> {
        let folder = Path::new("/proc/sys/net").join(family);
        if folder.exists() {
            fs::write(folder.join("conf").join(&self.name).join(setting), value)
        } else {
            Ok(())
        }
    }

    /// Deletes the interface.
    pub fn delete(&self) -> io::Result<()> {
        netlink::request(Message::new(RTM_DELLINK, link_header(self.index), &[]), 0).map(drop)
    }

    /// The interface that `message` describes, if it describes one.
    fn parse(message: &Message) -> io::Result<Option<Self>> {
        if message.kind != RTM_NEWLINK {
            return Ok(None);
        }
        let (header, attributes) = message.parse::<LinkHeader>()?;
        let info = attributes.nested(IFLA_LINKINFO)?;
        let kind = info.string(IFLA_INFO_KIND)?;
        let is_tun = kind.as_deref() == Some("tun");
        let open_queues = if is_tun {
            info.nested(IFLA_INFO_DATA)?.get(IFLA_TUN_NUM_QUEUES as u16)?
        } else {
            None
        };
        let stacked_elsewhere = attributes.bytes(IFLA_LINK_NETNSID).is_some();
        let xdp = attributes.nested(IFLA_XDP)?.get::<u8>(IFLA_XDP_ATTACHED as u16)?;
        // `rx_dropped`, `tx_dropped` and `rx_missed_errors` of `rtnl_link_stats64`.
        let dropped =
            |all: [u64; 16]| [6, 7, 15].into_iter().fold(0, |sum, it| all[it].wrapping_add(sum));
        Ok(Some(Self {
            index: header.index,
            name: attributes.string(IFLA_IFNAME)?.unwrap_or_default(),
            up: header.flags & IFF_UP != 0,
            mtu: attributes.get(IFLA_MTU)?.unwrap_or(0),
            // Other kinds of link have addresses of other lengths.
            mac: attributes.bytes(IFLA_ADDRESS).and_then(|it| it.try_into().ok()).map(Mac),
            is_tun,
            open_queues: open_queues.unwrap_or(0),
            is_macvtap: kind.as_deref() == Some("macvtap"),
            device: attributes.string(IFLA_PARENT_DEV_NAME as u16)?,
            lower: attributes.get(IFLA_LINK)?.filter(|_| !stacked_elsewhere),
            controller: attributes.get(IFLA_MASTER)?,
            kind,
            has_native_xdp: xdp == Some(XDP_ATTACHED_DRV as u8),
            dropped: attributes.get(IFLA_STATS64)?.map_or(0, dropped),
        }))
    }

    /// The address that `message` describes, if it is a usable IP address of this interface.
    fn parse_address(&self, message: &Message) -> io::Result<Option<IpNet>> {
        if message.kind != RTM_NEWADDR {
            return Ok(None);
        }
        let (header, attributes) = message.parse::<AddressHeader>()?;
        if header.index != self.index || u32::from(header.flags) & IFA_F_DADFAILED != 0 {
            return Ok(None);
        }
        // On a point-to-point link `IFA_ADDRESS` is the other end's.
        let local = attributes.ip(IFA_LOCAL, header.family)?;
        let address = local.or(attributes.ip(IFA_ADDRESS, header.family)?);
        Ok(address.and_then(|it| IpNet::new(it, header.prefix_len).ok()))
    }
}

/// The header of a request about the interface with this index.
pub fn link_header(index: u32) -> LinkHeader {
    LinkHeader { index, ..LinkHeader::default() }
}

/// Checks an interface's name, which goes into paths and into messages that suggest commands.
pub fn interface_name(name: &str) -> Result<String, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@+".contains(&byte));
    if plain && (1..16).contains(&name.len()) {
        Ok(name.into())
    } else {
        Err("an interface's name is 1 to 15 letters, digits and -_.@+".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_link(attributes: &[Attribute]) -> io::Result<Option<Interface>> {
        let header = LinkHeader { flags: IFF_UP, ..link_header(7) };
        Interface::parse(&Message::new(RTM_NEWLINK, header, attributes))
    }

    #[test]
    fn the_kernel_describes_the_loopback_interface() -> io::Result<()> {
        let loopback = Interface::find("lo")?.expect("every namespace has one");
        assert_eq!((loopback.index, loopback.mac), (1, Some(Mac([0; 6]))));
        assert!(Interface::all()?.iter().any(|it| it.name == "lo" && it.mtu == loopback.mtu));
        assert_eq!(crate::InterfaceMonitor::new(&loopback)?.next_state()?, Some(loopback.up));
        assert!(Interface::find("no/such")?.is_none());
        Ok(())
    }

    #[test]
    fn attributes_that_are_not_read_may_hold_anything() -> io::Result<()> {
        let info = [
            Attribute::new(libc::IFLA_INFO_DATA, &[0xff_u8; 3]),
            Attribute::string(IFLA_INFO_KIND, "macvtap"),
        ];
        let tap = parse_link(&[
            Attribute::new(0x3fff, &[1_u8]),
            Attribute::new(libc::IFLA_STATS64, &[0xff_u8; 999]),
            Attribute::nested(IFLA_LINKINFO, &info),
            Attribute::string(IFLA_IFNAME, "tap0"),
            Attribute::new(IFLA_MTU, &1400_u32),
        ])?
        .expect("an interface");
        assert_eq!(
            (tap.index, &*tap.name, tap.mtu, tap.up, tap.is_macvtap),
            (7, "tap0", 1400, true, true)
        );
        Ok(())
    }

    #[test]
    fn a_short_header_or_attribute_is_an_error() {
        assert!(Interface::parse(&Message::new(RTM_NEWLINK, [0_u8; 15], &[])).is_err());
        assert!(parse_link(&[Attribute::new(IFLA_MTU, &1400_u16)]).is_err());
        // Nested attributes that claim to be shorter than a header, and longer than their parent.
        for len in [3, 9] {
            assert!(parse_link(&[Attribute::new(IFLA_LINKINFO, &[len, IFLA_INFO_KIND])]).is_err());
        }
    }

    #[test]
    fn a_point_to_point_address_is_the_local_end_in_either_order() -> io::Result<()> {
        let net: IpNet = "2001:db8::1/128".parse().expect("an address");
        let local = || Attribute::ip(IFA_LOCAL, net.addr());
        let peer = || Attribute::new(IFA_ADDRESS, &[0x20_u8; 16]);
        for attributes in [[local(), peer()], [peer(), local()]] {
            let header = AddressHeader {
                family: netlink::family(net.addr()),
                prefix_len: 128,
                ..AddressHeader::default()
            };
            let message = Message::new(RTM_NEWADDR, header, &attributes);
            assert_eq!(Interface::default().parse_address(&message)?, Some(net));
        }
        Ok(())
    }
}
