//! A folder's site, settings and program, gathered for an image.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use pinnace_abi::connector::Grant;
use pinnace_build::{Build, Cache, Effort, Links, Reason, Tree};
use pinnace_image::{Description, ListenPort, Program};
use pinnace_launch::certificates::{CertificateSource, Certificates};
use pinnace_settings::{Action, Config, Files, Route, has_variable, is_local_domain};

use crate::{Error, progress::ProgressDisplay, say, settings::Settings, sources};

static WEB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/web"));
static WEB_TLS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/web-tls"));
static WEB_FULL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/web-full"));

const WELCOME: [(&str, &[u8]); 3] = [
    ("index.html", include_bytes!("../welcome/index.html")),
    ("sail.svg", include_bytes!("../welcome/sail.svg")),
    ("style.css", include_bytes!("../welcome/style.css")),
];

/// The most files that the notes about what is left out of a site name one by one.
const MAX_OMISSIONS_LISTED: usize = 20;
/// The ends of the names of a file and of the copies that editors and compressors leave beside it.
const COPY_SUFFIXES: [&str; 7] = ["", "~", ".bak", ".old", ".orig", ".gz", ".br"];

pub struct Project {
    settings: Settings,
    pub tree: Tree,
    /// The folder of the project's crate.
    package: Option<PathBuf>,
    /// The user's own program, if a stock one is not wanted.
    unikernel: Option<PathBuf>,
    /// The certificates that the settings name.
    certificates: Vec<CertificateSource>,
}

impl Project {
    pub fn welcome() -> Self {
        Self { tree: Tree::of(&WELCOME), ..Self::empty("welcome") }
    }

    /// A project with no file and the default settings.
    pub fn empty(name: &str) -> Self {
        let mut settings = Settings::default();
        settings.name = Some(name.into());
        Self {
            settings,
            tree: Tree::of(&[]),
            package: None,
            unikernel: None,
            certificates: Vec::new(),
        }
    }

    /// Reads and checks a folder. Its site leaves out the `output`, and the keys of the `other`
    /// certificates.
    pub fn read(
        folder: &Path,
        output: Option<&Path>,
        other: &[CertificateSource],
        links: Links,
    ) -> Result<Self, Error> {
        if !folder.metadata().map_err(|error| Error::open(folder, error))?.is_dir() {
            return Err(Error::NotAFolder(folder.into()));
        }
        let mut settings = Settings::load(folder)?;
        settings.read_named_files(folder)?;
        if output.is_some_and(|output| {
            canonicalize(output).is_ok_and(|it| Some(it) == canonicalize(&settings.path).ok())
        }) {
            return Err(Error::usage(
                "-o names the project's settings; name the image, such as site.img",
            ));
        }
        let named = settings.service.https.iter().flat_map(|https| &https.certificate);
        let certificates: Vec<_> = named
            .map(|it| CertificateSource {
                chain: folder.join(&it.chain),
                key: it.key.as_ref().map(|key| folder.join(key)),
            })
            .collect();
        let keys =
            certificates.iter().chain(other).map(|source| (source.files()[1].clone(), Reason::Key));
        let own = [(settings.path.clone(), Reason::Settings)]
            .into_iter()
            .chain(output.map(|it| (it.into(), Reason::Output)))
            .chain(settings.service.users.iter().flat_map(|(name, _)| {
                COPY_SUFFIXES
                    .map(|suffix| (folder.join(format!("{name}{suffix}")), Reason::Passwords))
            }));
        let tree = match site_folder(folder, &settings)? {
            Some(site) => Tree::walk(&site, &Vec::from_iter(own.chain(keys)), links)?,
            None => Tree::of(&[]),
        };
        let package = settings.package.as_ref().map(|it| folder.join(it));
        if package.as_ref().is_some_and(|it| !it.join("Cargo.toml").is_file()) {
            return Err(settings.error_at_key("crate", "name the folder that holds Cargo.toml"));
        }
        let project = Self { tree, settings, package, unikernel: None, certificates };
        project.check_files()?;
        Ok(project)
    }

    /// Takes the given program, or else compiles the project's crate if it has one.
    pub fn choose_program(&mut self, given: Option<&Path>) -> Result<(), Error> {
        self.unikernel = given.map(Into::into);
        if let (None, Some(package)) = (given, &self.package) {
            sources::install(package)?;
            self.unikernel = Some(pinnace_compile::project(package, guest_features(package))?);
        }
        Ok(())
    }

    /// Adds a route that forwards `/` to `url`.
    pub fn add_proxy(&mut self, url: &str) -> Result<(), Error> {
        let service = &mut self.settings.service;
        service.routes.push(Route { proxy: Some(url.into()), ..Route::default() });
        service.check().map_err(|_| {
            Error::usage(
                "pinnace.toml has a route for / already; remove that, or leave out --proxy",
            )
        })
    }

    /// Adds to the domains that get certificates.
    pub fn add_domains(&mut self, domains: &[String]) -> Result<(), Error> {
        let service = &mut self.settings.service;
        if !domains.is_empty() {
            service.https.get_or_insert_default().domains.extend_from_slice(domains);
        }
        service.check().map_err(|mistake| Error::usage(format!("with --domain, {mistake}")))
    }

    fn check_files(&self) -> Result<(), Error> {
        let (Config { http, routes, .. }, settings) = (&self.settings.service, &self.settings);
        if http
            .not_found
            .as_ref()
            .is_some_and(|page| !self.tree.has_file(page.trim_start_matches('/')))
        {
            return Err(settings.error_at_key(
                "http.not_found",
                "that is not a file in the site; give its path relative to the site's root",
            ));
        }
        let check_pages = |key: String, pages: &BTreeMap<String, String>| {
            let missing =
                pages.iter().find(|(_, page)| !self.tree.has_file(page.trim_start_matches('/')));
            let why = |page| {
                format!(
                    "{page:?} is not a file in the site; give its path relative to the site's root"
                )
            };
            missing.map_or(Ok(()), |(_, page)| Err(settings.error_at_key(&key, why(page))))
        };
        check_pages("http.error_pages".into(), &http.error_pages)?;
        for (number, route) in routes.iter().enumerate() {
            check_pages(format!("route.{number}.error_pages"), &route.error_pages)?;
            if self.undoes_folder_redirect(route) {
                let why = "that is a folder, which redirects back to its path with a slash, so this is a redirect loop; remove this route";
                return Err(settings.error_at_key(&format!("route.{number}.redirect"), why));
            }
            let Ok(Some(Action::Files(Files { root, fallback, .. }))) = route.action() else {
                continue;
            };
            if !(self.tree.has_folder(root) || route.alias.is_some() && self.tree.has_file(root)) {
                return Err(settings.error_at_key(
                    &format!(
                        "route.{number}.{}",
                        if route.alias.is_some() { "alias" } else { "root" }
                    ),
                    "that is not a folder in the site; give its path relative to the site's root",
                ));
            } else if fallback.is_some_and(|page| {
                !self.tree.has_file(format!("{root}/{page}").trim_start_matches('/'))
            }) {
                return Err(settings.error_at_key(
                    &format!("route.{number}.fallback"),
                    "that is not a file in the site; give its path from the route's `root`",
                ));
            }
        }
        Ok(())
    }

    /// Whether `route` takes the slash off the path of a folder that no other route answers for.
    fn undoes_folder_redirect(&self, route: &Route) -> bool {
        let (Some(path), Some(to)) = (&route.path, &route.redirect) else { return false };
        let answers = |it: &&Route| {
            route.prefix().starts_with(it.prefix()) && it.action().is_ok_and(|it| it.is_some())
        };
        route.exact
            && path.strip_suffix('/') == Some(to)
            && self.package.is_none()
            && self.tree.has_folder(route.prefix())
            && self.settings.service.routes.iter().filter(answers).count() == 1
    }

    /// Lists on standard error the files that are left out, and settings that may be mistakes.
    pub fn report_omissions(&self) {
        let skipped: Vec<_> =
            self.tree.skipped.iter().filter(|(_, why)| *why != Reason::Settings).collect();
        for (path, why) in skipped.iter().take(MAX_OMISSIONS_LISTED) {
            say!(stderr, "note: left out {path:?} ({why})");
        }
        if skipped.len() > MAX_OMISSIONS_LISTED {
            say!(stderr, "note: left out {} more", skipped.len() - MAX_OMISSIONS_LISTED);
        }
        let Config { http, routes, .. } = &self.settings.service;
        let texts = routes.iter().flat_map(|it| it.redirect.iter().chain(it.headers.values()));
        for text in texts.filter(|it| has_variable(it)).take(MAX_OMISSIONS_LISTED) {
            say!(
                stderr,
                "warning: {text:?} is sent as it is, since redirects and response headers have no variables; \
                 a redirect keeps the rest of the path and the query by itself, and [https] redirects to HTTPS"
            );
        }
        if self.unikernel.is_none()
            && self.package.is_none()
            && routes.is_empty()
            && !http.index.iter().any(|name| self.tree.has_file(name))
        {
            say!(stderr, "note: the site has no index page, so / will answer 403");
        }
    }

    /// Warns of the certificates in the settings that cannot be used here. That is no error, since an
    /// image may get its certificates on another machine.
    pub fn report_certificates(&self) {
        let warn = &mut |warning: &str| say!(stderr, "warning: {warning}");
        for source in &self.certificates {
            if let Err(error) = Certificates::new(vec![source.clone()], false).load(warn) {
                warn(&format!("`pinnace run` would refuse a certificate: {error}"));
            }
        }
    }

    /// Puts the certificates that the settings name into the image, with their keys.
    pub fn bake_keys(&mut self) -> Result<(), Error> {
        if self.certificates.is_empty() {
            return Err(Error::usage("--bake-keys needs an [[https.certificate]] in pinnace.toml"));
        }
        let mut certificates = Certificates::new(self.certificates.clone(), false);
        self.settings.service.baked_keys =
            certificates.load(&mut |warning| say!(stderr, "warning: {warning}"))?;
        Ok(())
    }

    /// Gathers what goes into the image, for `write` to put somewhere.
    pub fn build<T>(
        &self,
        effort: Effort,
        cache: Option<&Cache>,
        write: impl FnOnce(Build<'_>) -> Result<T, pinnace_build::Error>,
    ) -> Result<T, Error> {
        let (service, version) = (&self.settings.service, env!("CARGO_PKG_VERSION"));
        let (program, unikernel) = match &self.unikernel {
            None if service.needs_full_program() => {
                (Program::parse(WEB_FULL), format!("web-full {version}"))
            }
            None if service.https.is_some()
                || service.routes.iter().any(|it| it.proxy.is_some()) =>
            {
                (Program::parse(WEB_TLS), format!("web-tls {version}"))
            }
            None => (Program::parse(WEB), format!("web {version}")),
            Some(path) => (Program::read(&pinnace_launch::open(path)?), "custom".into()),
        };
        let program = program.map_err(|error| {
            let path = self.unikernel.clone().unwrap_or_default();
            match error {
                pinnace_image::Error::Version { .. } => {
                    pinnace_launch::Error::Image(path, error).into()
                }
                _ => Error::Unikernel(path, error),
            }
        })?;
        let progress = ProgressDisplay::new(&self.tree);
        Ok(write(Build {
            program: &program,
            description: self.describe(unikernel),
            settings: service.to_bytes(),
            tree: &self.tree,
            effort,
            cache,
            report: &|done| progress.show(done),
        })?)
    }

    fn describe(&self, unikernel: String) -> Description {
        let Settings { name, memory, package, service, .. } = &self.settings;
        let Config { http, https, metrics, routes, baked_keys, users, .. } = service;
        // The ports that a program from `--unikernel` opens are unknown.
        let is_known = self.unikernel.is_none() || package.is_some() || https.is_some();
        let ports =
            [(http.port, "http")].into_iter().chain(https.as_ref().map(|it| (it.port, "https")));
        let upstreams = routes.iter().flat_map(Route::upstreams).map(|it| it.address);
        let host_ports = upstreams.clone().filter_map(|upstream| match upstream {
            Grant::Tcp(address) if upstream.is_local() => Some(address.port()),
            _ => None,
        });
        let domains = https
            .iter()
            .flat_map(|it| &it.domains)
            .map(|it| it.trim_end_matches('.').to_ascii_lowercase());
        let domains = Vec::from_iter(BTreeSet::from_iter(domains));
        let acme = https
            .as_ref()
            .map(|it| &it.acme)
            .filter(|_| domains.iter().any(|it| !is_local_domain(it)));
        let upstreams = upstreams.chain(acme.and_then(|it| it.grant()));
        Description {
            // Not the folder's name, which would make two checkouts build different images.
            name: name.clone().unwrap_or_else(|| "site".into()),
            unikernel,
            memory_mib: *memory,
            ports: ports
                .filter(|_| is_known)
                .map(|(port, scheme)| ListenPort { number: port.get(), scheme: scheme.into() })
                .collect(),
            metrics_port: metrics.as_ref().map(|it| it.port.get()),
            host_ports: BTreeSet::from_iter(host_ports).into_iter().collect(),
            upstreams: BTreeSet::from_iter(upstreams.map(|it| it.to_string()))
                .into_iter()
                .collect(),
            has_keys: !baked_keys.is_empty(),
            has_secrets: !users.is_empty() || acme.is_some_and(|it| it.eab_key.is_some()),
            domains,
            settings: serde_json::json!({ "http": http, "https": https, "metrics": metrics, "route": routes }),
        }
    }
}

/// The folder of the site's files. A crate has none unless it names one, so that its sources stay
/// private.
fn site_folder(folder: &Path, settings: &Settings) -> Result<Option<PathBuf>, Error> {
    let site = match (&settings.site, &settings.package) {
        (Some(site), _) => folder.join(site),
        (None, Some(_)) => return Ok(None),
        (None, None) => folder.into(),
    };
    if !site.is_dir() {
        return Err(settings.error_at_key(
            "site",
            format!("{site:?} is not a folder; name the one that holds the files"),
        ));
    }
    let real_site = canonicalize(&site)?;
    let Ok(inside) = real_site.strip_prefix(canonicalize(folder)?) else {
        return Err(settings.error_at_key(
            "site",
            format!("{real_site:?} is outside this folder; move pinnace.toml above the site"),
        ));
    };
    if inside.iter().any(|name| name.as_encoded_bytes().starts_with(b".")) {
        say!(stderr, "note: packing the hidden folder {inside:?}, which `site` points to");
    }
    Ok(Some(site))
}

fn canonicalize(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().map_err(|error| Error::open(path, error))
}

/// The features that make a crate a guest. A crate with no `pinnace-guest` feature is always one.
/// If its manifest cannot be read, cargo will say why.
fn guest_features(package: &Path) -> &'static [&'static str] {
    const FEATURE: &str = "pinnace-guest";
    let text = std::fs::read_to_string(package.join("Cargo.toml")).unwrap_or_default();
    let manifest = text.parse::<toml::Table>().unwrap_or_default();
    if manifest.get("features").and_then(|it| it.get(FEATURE)).is_some() { &[FEATURE] } else { &[] }
}
