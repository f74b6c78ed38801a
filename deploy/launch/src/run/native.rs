//! Applies the flags to one of Pinnace's own images.

use std::time::Duration;

use pinnace_attach::{Protocol, Rule};
use pinnace_image::{Description, Image};
use pinnace_tender::{Network, Options};

use super::{has_addressing, published, require_alias, run_each_replica};
use crate::{
    Error,
    certificates::{CertificateSource, Certificates},
    flags::{HttpsFlags, Mode, Run},
    grants,
};

const DEFAULT_MEMORY_MIB: u32 = 256;

pub fn run(
    arguments: &Run,
    image: Image,
    mut attached: Option<Network>,
    environment: Vec<u8>,
    certificates: Vec<CertificateSource>,
    is_trusted: bool,
) -> Result<u8, Error> {
    let port = &arguments.switch_flags.port;
    if !arguments.device.is_empty() {
        return Err(Error::Usage(
            "--net:NAME= and its like are for a Solo5 image; use --net tap:IFACE".into(),
        ));
    } else if let Some(word) = arguments.arguments.first() {
        return Err(Error::Usage(format!(
            "{word:?} is one word too many; only a Solo5 image takes arguments"
        )));
    } else if attached.is_none() && has_addressing(arguments) {
        return Err(Error::Usage("--ip, --gateway and --mac need --net".into()));
    } else if !environment.is_empty() && image.program.abi() < 2 {
        return Err(Error::Usage(
            "this image is too old to have environment variables; build it again".into(),
        ));
    }
    let description = image.manifest.description.clone();
    let mut certificates = secrets(arguments, &description, certificates)?;
    let grants = if image.program.abi() >= 2 {
        grants::for_connector(&arguments.grant, &description, attached.is_some(), is_trusted)
    } else {
        require_alias(arguments, "this image of release 0.1.0")?;
        grants::check_alias(
            &arguments.grant,
            &description,
            matches!(attached, Some(Network::Switch(..))),
        );
        Vec::new()
    };
    if let Some(Network::Switch(switch, _)) = &mut attached {
        switch.name.clone_from(&description.name);
        // A `--port` flag replaces the manifest's rule for the same port.
        let listed = description.ports.iter().map(|it| Rule::new(Protocol::TCP, it.number));
        switch.rules.extend(listed.filter(|rule| {
            port.iter().all(|it| (it.protocol, it.port) != (rule.protocol, rule.port))
        }));
    }
    let mut options = Options {
        mode: match arguments.mode {
            None | Some(Mode::Process) => pinnace_tender::Mode::Process,
            Some(Mode::Kvm) => pinnace_tender::Mode::Kvm,
        },
        memory_mib: arguments.mem.or(description.memory_mib).unwrap_or(DEFAULT_MEMORY_MIB),
        network: match attached {
            Some(network) => network,
            None => Network::Published(published(&arguments.publish, &description)?),
        },
        grace: Duration::from_secs(arguments.grace.into()),
        metrics: arguments.metrics,
        environment,
        grants,
    };
    run_each_replica(arguments, &description, |number, ticket_keys, observer| {
        let fixed = options.metrics.iter_mut().filter(|address| address.port() != 0);
        fixed.for_each(|address| address.set_port(address.port().saturating_add(number.into())));
        pinnace_tender::run(
            image,
            &options,
            certificates.as_mut().map(|it| it as _),
            ticket_keys,
            observer,
        )
    })
}

/// The certificates to give the guest, if any.
///
/// Key paths in the image's manifest are only suggested in an error message. If they were opened,
/// an image could obtain any key on the host.
fn secrets(
    arguments: &Run,
    description: &Description,
    sources: Vec<CertificateSource>,
) -> Result<Option<Certificates>, Error> {
    let is_secure = description.ports.iter().any(|port| port.scheme == "https");
    if !is_secure && arguments.https != HttpsFlags::default() {
        Err(Error::Usage(
            "the image does not serve HTTPS; add [https] to its pinnace.toml, or leave out --cert"
                .into(),
        ))
    } else if is_secure && sources.is_empty() && !description.has_keys {
        let named = description.settings["https"]["certificate"].as_array().into_iter().flatten();
        let flags = named.flat_map(|it| [("cert", &it["chain"]), ("key", &it["key"])]);
        let flags: Vec<_> = flags
            .filter_map(|(flag, path)| Some(format!("--{flag} {:?}", path.as_str()?)))
            .collect();
        Err(Error::NoCertificate(if flags.is_empty() {
            "--cert /etc/letsencrypt/live/NAME".into()
        } else {
            flags.join(" ")
        }))
    } else {
        Ok((!sources.is_empty()).then(|| Certificates::new(sources, arguments.https.await_certs)))
    }
}
