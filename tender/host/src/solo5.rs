//! Runs Solo5 guests, such as MirageOS unikernels: `spt` as a process, `hvt` under KVM.
//!
//! They share the launcher, the virtual machine and the supervisor with Pinnace's own guests.
//! They differ in their memory layout, and in that each device is a file descriptor, not a ring.

mod devices;
mod hvt;
mod layout;
mod network;
mod spt;

use std::{ffi::OsString, os::fd::AsFd, path::PathBuf, time::Duration};

// The hidden items are public for the fuzzer.
#[doc(hidden)]
pub use devices::OpenDevice;
#[doc(hidden)]
pub use hvt::{BadPointer, GuestMemory, Monitor};
use pinnace_dma::Mac;
use pinnace_image::solo5::{Image, Target};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    pipe::{PipeFlags, pipe_with},
};

pub use crate::error::Solo5Error;
use crate::{
    console::GuestConsole,
    error::Error,
    event::{Ended, Event},
    kvm,
    options::{Addressing, Network},
    parent::Parent,
    readiness::Readiness,
    supervisor::{Children, Supervisor},
};

/// How to run a Solo5 image.
#[derive(Clone, Debug)]
pub struct Options {
    /// The guest's memory in MiB.
    pub memory_mib: u32,
    /// The guest's command line.
    pub arguments: Vec<OsString>,
    /// The settings of the devices, each with its device's name.
    pub devices: Vec<(String, DeviceSetting)>,
    /// The network of the one device that `devices` does not attach.
    pub network: Option<Network>,
    /// With published ports, the addresses that the guest is configured to use.
    pub addressing: Addressing,
    /// Whether the guest writes to standard output directly, and not through the observer.
    pub raw_console: bool,
    /// How long the helpers may take to deliver the guest's last data after it has exited.
    pub grace: Duration,
}

/// One setting of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceSetting {
    /// Attach the TAP of this name.
    Tap(String),
    /// Attach this inherited descriptor, on which each read or write is one frame.
    Descriptor(i32),
    /// Give the net device this MAC address.
    Mac(Mac),
    /// Attach this file or block device.
    Disk(PathBuf),
    /// Give the disk sectors of this many bytes.
    SectorSize(u16),
}

/// Runs `image` until it ends, with no manager and so with no reload.
///
/// This forks, takes over the signals and confines the caller for good. Call it from a program with
/// one thread, which may only print and exit afterwards.
pub fn run(
    image: Image,
    options: &Options,
    observer: impl FnMut(Event<'_>),
) -> Result<Ended, Error> {
    let parent = Parent::signals().map_err(|it| Error::Setup("take over the signals", it))?;
    supervise(image, options, parent, observer)
}

/// Makes this process the supervisor of a guest.
pub(crate) fn supervise(
    image: Image,
    options: &Options,
    parent: Parent,
    mut observer: impl FnMut(Event<'_>),
) -> Result<Ended, Error> {
    let setup = |step| move |error| Error::Setup(step, error);
    let memory = layout::memory_len(&image, options.memory_mib)?;
    let command_line = layout::command_line(&options.arguments)?;
    let kvm =
        (image.target == Target::Hvt).then(kvm::open).transpose().map_err(Solo5Error::of_hvt)?;
    let attached = devices::attach(&image, options, &mut observer)?;
    pinnace_sandbox::privileges::drop_all().map_err(setup("give up privileges"))?;

    let pipe = (!options.raw_console).then(|| {
        let (text, console) = pipe_with(PipeFlags::CLOEXEC)?;
        fcntl_setfl(&text, OFlags::NONBLOCK).map(|()| (text, console))
    });
    let (text, console) =
        pipe.transpose().map_err(|it| setup("make the console")(it.into()))?.unzip();
    let start = layout::BootConfig {
        image: &image,
        memory,
        command_line,
        devices: &attached.devices,
        console: console.as_ref().map(AsFd::as_fd),
    };
    let guest = match &kvm {
        Some(kvm) => hvt::start(kvm, &start),
        None => spt::start(&start),
    };
    let guest = guest.map_err(setup("start the guest"))?;
    let is_hvt = kvm.is_some();
    drop((image, console, attached.devices, kvm));

    let console =
        text.map_or(GuestConsole::Direct, |text| GuestConsole::Pipe { text, has_more: false });
    let children = Children {
        guest,
        console,
        helpers: attached.helpers,
        taps: attached.taps,
        nics: None,
        site_guard: None,
    };
    let readiness = Readiness::new(false, Vec::new(), Vec::new());
    let ended = Supervisor::new(children, parent, readiness, options.grace)?.run(&mut observer);
    if is_hvt { ended.map_err(Solo5Error::of_hvt) } else { ended }
}
