//! A macvtap in passthrough mode, which takes all that an interface receives.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::{
    RouteNetlinkMessage as Message,
    link::{InfoData, InfoKind, InfoMacVtap, LinkAttribute, LinkInfo, LinkMessage, MacVtapMode},
};
use rustix::{
    fs::{self, FileType, Mode, OFlags},
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags},
};

use crate::{Interface, netlink, tap, xdp::Hook};

/// An open macvtap, with virtio headers. Its interface outlives it, until that is deleted.
#[derive(Debug)]
pub struct Macvtap {
    file: File,
    _hook: Hook,
}

impl Macvtap {
    /// Makes one called `name` on `lower`.
    pub fn create(name: &str, lower: &Interface) -> io::Result<Self> {
        let mut message = LinkMessage::default();
        let mode = InfoData::MacVtap(vec![InfoMacVtap::Mode(MacVtapMode::Passthrough)]);
        message.attributes = vec![
            LinkAttribute::IfName(name.into()),
            LinkAttribute::Link(lower.index),
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::MacVtap), LinkInfo::Data(mode)]),
        ];
        netlink::ask(Message::NewLink(message), NLM_F_CREATE | NLM_F_EXCL)?;
        let interface = Interface::find(name)?.ok_or(io::ErrorKind::NotFound)?;
        interface.configure("ipv6", "disable_ipv6", "1")?;
        let file = open_device(&interface)?;
        tap::set_up(&file, name)?;
        interface.bring_up(None)?;
        // Linux gives broadcasts to the lower interface's own stack as well.
        Ok(Self {
            file,
            _hook: Hook::make_unicast(lower.index, lower.mac.ok_or(io::ErrorKind::InvalidInput)?)?,
        })
    }
}

impl AsFd for Macvtap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// `/sys` and `/dev` may be another namespace's, so this uses two mounts that nobody else sees.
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
