//! Applies the flags to one of Pinnace's own images.

use std::{net::SocketAddr, path::Path, time::Duration};

use pinnace_abi::connector::Grant;
use pinnace_attach::{Protocol, Rule};
use pinnace_image::{Description, Image};
use pinnace_tender::{Guest, Network, Options, printable};

use super::{has_addressing, published, require_alias};
use crate::{
    Error,
    certificates::{CertificateSource, Certificates},
    flags::{HttpsFlags, Mode, Run},
    grants, name_servers, say, state,
};

const DEFAULT_MEMORY_MIB: u32 = 256;

/// `folder` is the one that the image has just been packed from, if any.
pub fn prepare(
    arguments: &Run,
    image: Box<Image>,
    mut attached: Option<Network>,
    environment: Vec<u8>,
    certificates: &[CertificateSource],
    folder: Option<&Path>,
) -> Result<Guest, Error> {
    let port = &arguments.switch_flags.port;
    if !arguments.device.is_empty() {
        return Err(Error::Usage(
            "--net:NAME= and the other device flags are for a Solo5 image; use --net tap:IFACE"
                .into(),
        ));
    } else if let Some(word) = arguments.arguments.first() {
        return Err(Error::Usage(format!(
            "unexpected argument {word:?}; only a Solo5 image takes arguments"
        )));
    } else if attached.is_none() && has_addressing(arguments) {
        return Err(Error::Usage("--ip, --gateway and --mac need --net".into()));
    } else if !environment.is_empty() && image.program.abi() < 2 {
        return Err(Error::Usage(
            "this image is too old to have environment variables; build it again".into(),
        ));
    }
    let description = image.manifest.description.clone();
    let sources = match folder {
        Some(folder) if certificates.is_empty() => named_certificates(&description, folder),
        _ => certificates.into(),
    };
    let secrets = secrets(arguments, &description, sources)?.map(|it| Box::new(it) as _);
    let grants = if image.program.abi() >= 2 {
        let mut grants = grants::for_connector(
            &arguments.grant,
            &description,
            attached.is_some(),
            folder.is_some(),
        );
        let unreachable = arguments
            .dns
            .iter()
            .map(|&it| Grant::Tcp(it))
            .filter(|it| it.is_local() || attached.is_none());
        grants.extend(unreachable.map(|it| it.to_string()));
        grants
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
    let state = match &arguments.state {
        _ if description.domains.is_empty() => None,
        Some(folder) => Some(folder.clone()),
        None => Some(state::default_folder(arguments.source.as_deref())?),
    };
    let options = Options {
        name_servers: name_servers::gather(&arguments.dns, attached.is_some()),
        state,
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
        environment,
        grants,
    };
    Ok(Guest::Native { image, options, secrets })
}

/// Says, before the first guest starts, what an operator who has named a domain needs to know.
pub fn print_certificate_notes(arguments: &Run, guest: &Guest) {
    let Guest::Native { image, options: Options { state: Some(folder), .. }, .. } = guest else {
        return;
    };
    say!(stderr, "Keeping certificates in {}", printable(folder.as_os_str().as_encoded_bytes()));
    let Description { domains, ports, .. } = &image.manifest.description;
    let is_public = domains.iter().any(|it| it.rsplit('.').next() != Some("localhost"));
    if let [http, https] = &ports[..]
        && is_public
        && arguments.net.is_empty()
        && arguments.publish.is_empty()
    {
        say!(
            stderr,
            "warning: a public CA cannot reach the default ports, which are on the loopback; use --net switch, or --publish 0.0.0.0:80:{} --publish 0.0.0.0:443:{}",
            http.number,
            https.number
        );
    }
}

/// Warns if `--publish` lets clients reach only the port that redirects them to HTTPS.
pub fn warn_of_unpublished_https(guest: &Guest) {
    let Guest::Native {
        image,
        options: Options { network: Network::Published(published), .. },
        ..
    } = guest
    else {
        return;
    };
    let Description { ports, settings, .. } = &image.manifest.description;
    let find = |port: u16| published.iter().find(|it| it.guest == port);
    if let [http, https] = &ports[..]
        && settings["https"]["redirect"] == true
        && let (Some(plain), None) = (find(http.number), find(https.number))
    {
        let host =
            SocketAddr::new(plain.host.ip(), if plain.host.port() == 80 { 443 } else { 8443 });
        say!(
            stderr,
            "warning: the site redirects to HTTPS, whose port is not published; add --publish {host}:{}",
            https.number
        );
    }
}

/// The certificates that an image's settings name, by paths from `folder`.
fn named_certificates(description: &Description, folder: &Path) -> Vec<CertificateSource> {
    let named = description.settings["https"]["certificate"].as_array().into_iter().flatten();
    let sources = named.filter_map(|it| {
        let key = it["key"].as_str().map(|key| folder.join(key));
        Some(CertificateSource { chain: folder.join(it["chain"].as_str()?), key })
    });
    sources.collect()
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
    } else if is_secure
        && sources.is_empty()
        && !description.has_keys
        && description.domains.is_empty()
    {
        let named = named_certificates(description, Path::new("")).into_iter();
        let flags = named.flat_map(|it| [("cert", Some(it.chain)), ("key", it.key)]);
        let flags: Vec<_> =
            flags.filter_map(|(flag, path)| Some(format!("--{flag} {:?}", path?))).collect();
        Err(Error::NoCertificate(if flags.is_empty() {
            "--cert /etc/letsencrypt/live/NAME".into()
        } else {
            flags.join(" ")
        }))
    } else {
        Ok((!sources.is_empty()).then(|| Certificates::new(sources, arguments.https.await_certs)))
    }
}
