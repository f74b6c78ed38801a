//! A macvtap, which takes all that an interface receives, or all that is for one address.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use libc::{
    IFLA_ADDRESS, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINK, IFLA_LINKINFO,
    RTM_NEWLINK,
};
use linux_raw_sys::netlink::{
    IFLA_MACVLAN_MODE,
    macvlan_mode::{self, MACVLAN_MODE_BRIDGE, MACVLAN_MODE_PASSTHRU, MACVLAN_MODE_PRIVATE},
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use pinnace_dma::Mac;
use rustix::{
    fs::{self, FileType, Mode, OFlags},
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags},
};

use crate::{
    Interface,
    netlink::{self, Attribute, LinkHeader, Message},
    socket, tap, tc,
    xdp::{self, XdpProgram},
};

/// The mark on the frames that a macvtap sends through an interface which it has taken over.
pub const MARK: u32 = 0x7069_0000;

/// An open macvtap, with virtio headers. Its interface outlives it, until that is deleted.
#[derive(Debug)]
pub struct Macvtap {
    file: File,
    _hook: Option<XdpProgram>,
    _promiscuous: Option<OwnedFd>,
    interface: Interface,
}

impl Macvtap {
    /// Creates a macvtap called `name` on `lower`. Without a `mac` of its own, it is in passthrough
    /// mode.
    pub fn create(name: &str, lower: &Interface, mac: Option<Mac>) -> io::Result<Self> {
        let mode = if mac.is_some() { MACVLAN_MODE_BRIDGE } else { MACVLAN_MODE_PASSTHRU };
        let created = Self::create_in_mode(name, lower, mode, mac)?;
        // Linux gives broadcasts to the lower interface's own stack as well.
        let hook = || {
            let mac = lower.mac.ok_or(io::ErrorKind::InvalidInput)?;
            XdpProgram::readdress(lower.index, None, mac)
        };
        Ok(Self { _hook: mac.is_none().then(hook).transpose()?, ..created })
    }

    /// Creates a macvtap called `name` that gets the frames for `lower`, and all multicasts, for as
    /// long as it is open. An XDP program addresses them to the macvtap. That program ends with the
    /// process, so the host gets its frames back even after a crash.
    pub fn take_over(name: &str, lower: &Interface) -> io::Result<Self> {
        let created = Self::create_in_mode(name, lower, MACVLAN_MODE_PRIVATE, None)?;
        let (own, lowers) =
            created.interface.mac.zip(lower.mac).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self {
            _promiscuous: Some(socket::enable_promiscuous_mode(lower.index)?),
            _hook: Some(XdpProgram::readdress(lower.index, Some(lowers), own)?),
            ..created
        })
    }

    /// Opens more queues, so that there are `count`. The kernel spreads flows over them.
    pub fn into_queues(self, count: usize) -> io::Result<Vec<Self>> {
        let others = Vec::from_iter((1..count).map(|_| Self::open(&self.interface)));
        [Ok(self)].into_iter().chain(others).collect()
    }

    /// Marks the frames that the macvtap sends, so that a [`BoundLink`](crate::BoundLink) does not
    /// take them for the host's.
    pub fn mark_frames(&self) -> io::Result<()> {
        tc::Filter::only(&self.interface, tc::EGRESS)?.run(xdp::load_marker(MARK)?.as_fd())
    }

    fn create_in_mode(
        name: &str,
        lower: &Interface,
        mode: macvlan_mode,
        mac: Option<Mac>,
    ) -> io::Result<Self> {
        let mode = Attribute::new(IFLA_MACVLAN_MODE as u16, &(mode as u32));
        let info = [
            Attribute::string(IFLA_INFO_KIND, "macvtap"),
            Attribute::nested(IFLA_INFO_DATA, &[mode]),
        ];
        let mut attributes = vec![
            Attribute::string(IFLA_IFNAME, name),
            Attribute::new(IFLA_LINK, &lower.index),
            Attribute::nested(IFLA_LINKINFO, &info),
        ];
        attributes.extend(mac.map(|mac| Attribute::new(IFLA_ADDRESS, &mac.0)));
        let message = Message::new(RTM_NEWLINK, LinkHeader::default(), &attributes);
        netlink::request(message, NLM_F_CREATE | NLM_F_EXCL)?;
        let interface = Interface::find(name)?.ok_or(io::ErrorKind::NotFound)?;
        interface.configure("ipv6", "disable_ipv6", "1")?;
        let opened = Self::open(&interface)?;
        interface.bring_up(None)?;
        Ok(opened)
    }

    /// Opens an existing macvtap.
    pub fn open(interface: &Interface) -> io::Result<Self> {
        let file = open_device(interface)?;
        tap::set_up(&file, &interface.name)?;
        Ok(Self { file, _hook: None, _promiscuous: None, interface: interface.clone() })
    }
}

impl AsFd for Macvtap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Opens a macvtap's character device. `/sys` and `/dev` may be another namespace's, so this uses
/// two detached mounts.
fn open_device(interface: &Interface) -> io::Result<File> {
    let private = |kind| -> io::Result<OwnedFd> {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&context)?;
        Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
    };
    let path = format!("class/net/{}/macvtap/tap{}/dev", interface.name, interface.index);
    let numbers = io::read_to_string(File::from(fs::openat(
        private("sysfs")?,
        path,
        OFlags::CLOEXEC,
        Mode::empty(),
    )?))?;
    let parse = || {
        numbers
            .trim()
            .split_once(':')
            .and_then(|(major, minor)| Some(fs::makedev(major.parse().ok()?, minor.parse().ok()?)))
    };
    let folder = private("tmpfs")?;
    fs::mknodat(
        &folder,
        "tap",
        FileType::CharacterDevice,
        Mode::RUSR | Mode::WUSR,
        parse().ok_or(io::ErrorKind::InvalidData)?,
    )?;
    Ok(fs::openat(
        &folder,
        "tap",
        OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?
    .into())
}
