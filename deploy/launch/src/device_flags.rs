//! The flags that attach a Solo5 guest's devices, such as `--net:NAME=tap0`.

use std::ffi::OsString;

use pinnace_tender::solo5::DeviceSetting;

pub const DEVICE_HELP: &str = "\
Devices of a Solo5 image:
      --net:NAME=IFACE|@FD        Attach a TAP interface, or an inherited descriptor
      --net-mac:NAME=MAC          Give that device this Ethernet address
      --block:NAME=FILE           Attach a file or a block device
      --block-sector-size:NAME=N  Give it sectors of N bytes [default: 512]";

const FLAGS: [&str; 4] = ["--net:", "--net-mac:", "--block:", "--block-sector-size:"];

/// Rewrites each device flag, such as `--net:NAME=tap0`, as the value of a hidden `--device` flag.
/// Clap cannot describe a flag whose name contains a word that the user chose.
pub fn wrap_device_flags(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = Vec::from_iter(words);
    for word in words.iter_mut().take_while(|word| *word != "--") {
        if let Some(flag) = word.to_str().filter(|flag| FLAGS.iter().any(|it| flag.starts_with(it)))
        {
            *word = format!("--device={flag}").into();
        }
    }
    words
}

/// Parses the value of `--device`. Its errors name the flag that the user typed.
#[derive(Clone)]
pub struct DeviceFlag;

impl clap::builder::TypedValueParser for DeviceFlag {
    type Value = (String, DeviceSetting);

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        flag: &std::ffi::OsStr,
    ) -> Result<Self::Value, clap::Error> {
        device(&flag.to_string_lossy()).map_err(|why| {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{flag:?}: {why}\n"))
        })
    }
}

fn device(flag: &str) -> Result<(String, DeviceSetting), String> {
    let (kind, (name, value)) = flag
        .split_once(':')
        .and_then(|(kind, rest)| Some((kind, rest.split_once('=')?)))
        .filter(|(_, (name, value))| !name.is_empty() && !value.is_empty())
        .ok_or("write the device's name and a value, as in --net:service=tap0 or --block:storage=disk.img")?;
    let setting = match (kind, value.strip_prefix('@')) {
        ("--net", Some(number)) => DeviceSetting::Descriptor(
            number.parse().map_err(|_| "write a descriptor's number after the @")?,
        ),
        ("--net", None) => DeviceSetting::Tap(pinnace_linux::interface_name(value)?),
        ("--net-mac", _) => {
            DeviceSetting::Mac(value.parse::<pinnace_tender::Mac>().map_err(|why| why.to_string())?)
        }
        ("--block", _) => DeviceSetting::Disk(value.into()),
        _ => DeviceSetting::SectorSize(
            value.parse().map_err(|_| "give a power of two from 512 to 32768")?,
        ),
    };
    Ok((name.into(), setting))
}
