//! Applies the flags to a Solo5 image.

use std::{fs::File, time::Duration};

use pinnace_image::{
    Description,
    solo5::{Image, Target},
};
use pinnace_tender::{Guest, Network, solo5};

use super::{addressing, has_addressing, published};
use crate::{
    Error,
    flags::{HttpsFlags, Mode, Run},
    say,
};

pub fn prepare(
    arguments: &Run,
    image: Image,
    file: File,
    mut attached: Option<Network>,
) -> Result<Guest, Error> {
    let Run { ip, gateway, publish, device, switch_flags, .. } = arguments;
    let path = arguments.source.clone().unwrap_or_default();
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let usage = |why: &str| Err(Error::Usage(why.into()));
    if arguments.mode.is_some_and(|mode| (mode == Mode::Kvm) != (image.target == Target::Hvt)) {
        return Err(Error::OtherTender(path, image.target));
    } else if arguments.https != HttpsFlags::default() || arguments.metrics.is_some() {
        return usage("--cert and --metrics are not for a Solo5 image");
    } else if arguments.state.is_some() || !arguments.dns.is_empty() {
        return usage("--state and --dns are not for a Solo5 image");
    } else if !arguments.env.is_empty() || !arguments.env_file.is_empty() {
        return usage("a Solo5 image has no environment; give it arguments, after --");
    } else if switch_flags.replicas > Some(1) && !device.is_empty() {
        return usage("replicas cannot share a device; leave out --replicas, or the device flags");
    }
    super::require_alias(arguments, "a Solo5 image")?;
    match &mut attached {
        Some(Network::Switch(switch, _)) => {
            switch.name.clone_from(&name);
            // This guest ends before the one that replaces it starts, so they need no group.
            switch.group.take_if(|_| !switch.shares_ports);
            if switch.rules.is_empty() {
                say!(
                    stderr,
                    "warning: no port is forwarded to this guest; name each with --port tcp:PORT"
                );
            }
        }
        None if !publish.is_empty() => {
            attached = Some(Network::Published(published(publish, &Description::default())?))
        }
        None if has_addressing(arguments) => {
            return usage("--ip, --gateway and --mac need --net or --publish");
        }
        Some(Network::Tap(..)) if !ip.is_empty() || !gateway.is_empty() => {
            return usage(
                "a Solo5 guest takes its address from its own arguments, as in `-- --ipv4=10.0.0.2/24`; leave out --ip and --gateway",
            );
        }
        _ => {}
    }
    let options = solo5::Options {
        memory_mib: arguments.mem.unwrap_or(crate::solo5::DEFAULT_MEMORY_MIB),
        arguments: arguments.arguments.clone(),
        devices: device.clone(),
        network: attached,
        addressing: addressing(arguments),
        raw_console: false,
        grace: Duration::from_secs(arguments.grace.into()),
    };
    Ok(Guest::Solo5 { image, options, file, name })
}
