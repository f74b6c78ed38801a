//! Solo5's command line. `pinnace run` takes its device flags, and under the name `solo5-spt` or
//! `solo5-hvt` the program takes the whole command line of that tender.

use std::{ffi::OsString, path::Path, time::Duration};

use clap::Parser;
use pinnace_image::solo5::Target;
use pinnace_tender::{
    Addressing, Ended, Event, Fault,
    solo5::{self, DeviceSetting, Options},
};

pub use crate::device_flags::wrap_device_flags;
use crate::{
    AnyImage, Error,
    device_flags::{DEVICE_HELP, DeviceFlag},
    events::show,
    flags::{DEFAULT_GRACE, MAX_MEMORY_MIB},
    open_image, say,
};

pub(crate) const DEFAULT_MEMORY_MIB: u32 = 512;

/// Runs a Solo5 image, as Solo5's tender of this name does
#[derive(Parser)]
#[command(version, after_help = DEVICE_HELP)]
struct Tender {
    /// The guest's memory
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_MEMORY_MIB, overrides_with = "mem",
        require_equals = true, value_parser = memory)]
    mem: u32,
    #[arg(long, hide = true, value_name = "FLAG", value_parser = DeviceFlag)]
    device: Vec<(String, DeviceSetting)>,
    /// The image, and then the guest's arguments
    #[arg(value_name = "IMAGE")]
    image: OsString,
}

/// Solo5 reads the digits and ignores the rest, so scripts have `--mem=64M`.
fn memory(text: &str) -> Result<u32, String> {
    let mib = text.trim_end_matches(['M', 'm', 'i', 'B', 'b']).parse().ok();
    mib.filter(|it| (1..=MAX_MEMORY_MIB).contains(it))
        .ok_or(format!("give 1 to {MAX_MEMORY_MIB} MiB"))
}

/// The Solo5 target whose tender has the same file name as `program`, if any.
pub fn target_of_program(program: &Path) -> Option<Target> {
    [Target::Spt, Target::Hvt]
        .into_iter()
        .find(|it| program.file_name().is_some_and(|name| *name == *format!("solo5-{it}")))
}

/// Runs the command line `words` as Solo5's tender for `target` would, and returns the same exit
/// status.
pub fn run_as_solo5_tender(target: Target, mut words: Vec<OsString>) -> u8 {
    // Solo5's flags are one word each, so the image is the first word that is not a flag.
    let image = (1..words.len())
        .find(|&at| words[at - 1] == "--" || !words[at].as_encoded_bytes().starts_with(b"-"));
    let arguments = words.split_off(image.map_or(words.len(), |at| at + 1));
    let tender = match Tender::try_parse_from(wrap_device_flags(words)) {
        Ok(tender) => tender,
        Err(error) => {
            let _ = error.print();
            return (error.kind() != clap::error::ErrorKind::DisplayVersion).into();
        }
    };
    let status_of_signal = |signal: i32| {
        if target == Target::Spt { u8::try_from(128 + signal).unwrap_or(1) } else { 1 }
    };
    pinnace_output::start();
    let status = match run_as(target, tender, arguments) {
        Ok(Ended::Exited(status)) => status,
        Ok(Ended::Stopped(signal)) => status_of_signal(signal),
        Err(error) => {
            say!(stderr, "solo5-{target}: {error}");
            fatal_signal(&error).map_or(1, status_of_signal)
        }
    };
    pinnace_output::finish();
    status
}

fn run_as(target: Target, tender: Tender, arguments: Vec<OsString>) -> Result<Ended, Error> {
    let path = Path::new(&tender.image);
    let image = match open_image(path) {
        Ok(AnyImage::Solo5(image, _)) if image.target == target => image,
        Ok(AnyImage::Solo5(image, _)) => return Err(Error::OtherTender(path.into(), image.target)),
        Ok(AnyImage::Pinnace(_)) | Err(Error::Image(_, pinnace_image::Error::NotAnImage(_))) => {
            return Err(Error::NotSolo5(path.into()));
        }
        Err(error) => return Err(error),
    };
    let options = Options {
        memory_mib: tender.mem,
        arguments,
        devices: tender.device,
        network: None,
        addressing: Addressing::default(),
        raw_console: true,
        grace: Duration::from_secs(DEFAULT_GRACE.into()),
    };
    // Standard output is the guest's alone.
    Ok(solo5::run(image, &options, |event| {
        if !matches!(event, Event::Counter(..)) {
            show(event, &Default::default());
        }
    })?)
}

/// The signal that Solo5's own spt tender would have died of.
fn fatal_signal(error: &Error) -> Option<i32> {
    use libc::{SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    use pinnace_tender::Error::{Fault as GuestFault, ForeignSyscall, Killed};
    let Error::Run(error) = error else { return None };
    Some(match *error {
        Killed(signal) => signal,
        ForeignSyscall | GuestFault(Fault::ForbiddenCall { .. }) => SIGSYS,
        GuestFault(Fault::Exception { vector: 0 | 16 | 19, .. }) => SIGFPE,
        GuestFault(Fault::Exception { vector: 1 | 3, .. }) => SIGTRAP,
        GuestFault(Fault::Exception { vector: 6, .. }) => SIGILL,
        GuestFault(_) => SIGSEGV,
        _ => return None,
    })
}
