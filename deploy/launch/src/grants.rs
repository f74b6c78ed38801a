//! What a guest may connect to by way of the host: `--grant`, and a folder's own upstreams.

use pinnace_abi::connector::Grant;
use pinnace_attach::{Protocol, Rule};
use pinnace_image::Description;
use pinnace_tender::printable;

use crate::say;

/// The value of one `--grant`.
#[derive(Clone)]
pub struct GrantFlag {
    /// The grant for the connector, in its one spelling. That has no UDP.
    pub stream: Option<String>,
    /// The port that a switch forwards from its alias, if the grant is a port of the loopback.
    pub alias: Option<Rule>,
}

pub fn parse(text: &str) -> Result<GrantFlag, &'static str> {
    let rule = |text: &str| {
        text.parse::<Rule>().ok().filter(|it| it.protocol.has_ports() && it.remote.is_none())
    };
    match Grant::parse(text) {
        Ok(grant) => {
            Ok(GrantFlag { alias: rule(&grant.to_string()), stream: Some(grant.to_string()) })
        }
        Err(remedy) => {
            let alias = rule(text).ok_or(remedy)?;
            Ok(GrantFlag {
                stream: (alias.protocol == Protocol::TCP).then(|| format!("tcp:{}", alias.port)),
                alias: Some(alias),
            })
        }
    }
}

/// The grants for the connector of an image. An upstream that the guest cannot reach over its own
/// network is added if the image `is_trusted`, and otherwise gets a warning.
pub fn for_connector(
    flags: &[GrantFlag],
    description: &Description,
    has_network: bool,
    is_trusted: bool,
) -> Vec<String> {
    let mut grants = Vec::from_iter(flags.iter().filter_map(|it| it.stream.clone()));
    let upstreams = description.upstreams.iter().filter_map(|it| Grant::parse(it).ok());
    for needed in upstreams.filter(|it| it.is_local() || !has_network).map(|it| it.to_string()) {
        match (grants.contains(&needed), is_trusted) {
            (true, _) => {}
            (false, true) => grants.push(needed),
            (false, false) => warn(&needed, "add"),
        }
    }
    grants
}

/// Warns of each port of the host that an image of release 0.1.0 proxies to and cannot reach.
pub fn check_alias(flags: &[GrantFlag], description: &Description, has_switch: bool) {
    for &port in &description.host_ports {
        if !has_switch {
            warn(&format!("tcp:{port}"), "build the image again, or use --net switch, and add");
        } else if flags.iter().all(|it| it.alias != Some(Rule::new(Protocol::TCP, port))) {
            warn(&format!("tcp:{port}"), "add");
        }
    }
}

fn warn(grant: &str, remedy: &str) {
    // The text is an image's, and may be pasted into a shell.
    let is_plain = grant.bytes().all(|it| it.is_ascii_alphanumeric() || b":/._-".contains(&it));
    let word = if is_plain { grant.into() } else { format!("'{}'", grant.replace('\'', "'\\''")) };
    say!(
        stderr,
        "warning: the guest cannot reach one of its upstreams or its CA, so those requests will fail; {remedy} --grant {}",
        printable(word.as_bytes())
    );
}
