//! The command line.

use std::{net::IpAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use pinnace_attach::DEFAULT_SOCKET;
use pinnace_build::Links;
use pinnace_launch::{Run, address};
use pinnace_settings::Route;
use pinnace_tender::{Address, PciAddress};

const AFTER_HELP: &str = "\
An image is one file that holds a web server and a site. A guest is a running image, with its own
TCP/IP stack, in a sandbox. The switch lets guests share the host's NIC and IP address.
To begin, run `pinnace run`, and open the address that it prints.";

/// Builds and runs memory-safe web servers and proxies
#[derive(Parser)]
#[command(name = "pinnace", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Pack a folder and a web server into one image, or build a MirageOS project
    Build(BuildArguments),
    /// Check an image, and show its manifest, files and sizes
    Inspect {
        /// The image file
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    Run(Box<RunArguments>),
    /// Check a folder's pinnace.toml and the files that it names, and build nothing
    Check {
        /// The project's folder
        #[arg(value_name = "SRC", default_value = ".")]
        source: PathBuf,
        #[command(flatten)]
        links: LinkFlag,
    },
    /// Share a NIC and its address between guests, VMs and the host; needs root
    Switch(crate::switch::SwitchArguments),
    /// Start serving the new version of a running image or folder, with no failed request
    Reload(Target),
    /// Put back the image file that served before the current one, and reload
    Rollback(Target),
    /// Show the running images, and a switch's endpoints, rules and counters
    Status {
        /// The switch's socket
        #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
        socket: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep a switch running that was started with --confirm-within
        #[arg(long)]
        confirm: bool,
    },
    /// List NICs, and bind them for passthrough to images
    #[command(subcommand)]
    Nic(NicCommand),
    /// Check what this machine can do, and say how to fix what is missing
    Doctor,
    /// Make a project for a service of your own, in Rust
    New {
        /// The project's folder, which also gives it its name
        #[arg(value_name = "NAME")]
        folder: PathBuf,
        /// What the project is written with
        #[arg(long, value_enum, default_value_t = Template::Axum)]
        template: Template,
    },
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Manual {
        /// The folder to write the pages into
        folder: PathBuf,
    },
}

/// Run an image, a Solo5 image, a folder or the welcome page in a sandbox
#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub run: Run,
    /// Forward requests to this port, URL or unix:PATH, as a route for / would
    #[arg(long, value_name = "UPSTREAM", value_parser = upstream, help_heading = "Packing a folder")]
    pub proxy: Option<String>,
    /// Get a certificate for this name, and renew it, as `domains` in [https] would; may be repeated
    #[arg(long, value_name = "NAME", value_parser = domain, help_heading = "Packing a folder")]
    pub domain: Vec<String>,
    /// Serve the folder's changes as they are saved
    #[arg(long, help_heading = "Packing a folder")]
    pub watch: bool,
    #[command(flatten)]
    pub links: LinkFlag,
}

#[derive(Args)]
pub struct Target {
    /// The image's name, its file or folder, or the ID of the process [default: the only one that runs]
    #[arg(value_name = "NAME|PATH|PID")]
    pub image: Option<String>,
}

fn domain(text: &str) -> Result<String, &'static str> {
    pinnace_settings::check_domain(text).map(|()| text.into())
}

/// Makes a port or an address the URL that a route would have, and checks it.
fn upstream(text: &str) -> Result<String, String> {
    let url = match text.trim_start_matches(':') {
        port if port.bytes().all(|it| it.is_ascii_digit()) => format!("http://localhost:{port}"),
        _ if text.contains("://") || text.starts_with("unix:") => text.into(),
        _ => format!("http://{text}"),
    };
    let route = Route { proxy: Some(url.as_str().into()), ..Route::default() };
    route.action().map(|_| url).map_err(|mistake| mistake.remedy)
}

#[derive(Args)]
pub struct LinkFlag {
    /// Also pack what symbolic links point to outside the site's folder
    #[arg(long, help_heading = "Packing a folder")]
    pub follow_links: bool,
}

impl LinkFlag {
    pub fn links(&self) -> Links {
        if self.follow_links { Links::Anywhere } else { Links::Inside }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// An axum router
    Axum,
    /// Pinnace's own handler API, which is the fastest
    Handler,
}

#[derive(Subcommand)]
pub enum NicCommand {
    /// Show each PCI NIC with its driver and its IOMMU group
    List,
    /// Take a NIC from the kernel, so that a user can run images on it; needs root
    Bind {
        /// The NIC's PCI address
        #[arg(value_name = "PCIADDR")]
        address: PciAddress,
        /// The user who may use the NIC [default: whoever ran sudo, or root]
        #[arg(long, value_name = "NAME|UID")]
        user: Option<String>,
        /// Bind the NIC even if the host has routes through it
        #[arg(long)]
        force: bool,
    },
    /// Give a NIC back to the driver that had it; needs root
    Unbind {
        /// The NIC's PCI address
        #[arg(value_name = "PCIADDR")]
        address: PciAddress,
    },
    /// Test the driver on a bound NIC, in loopback, sending nothing on its wire
    Check {
        /// The NIC's PCI address
        #[arg(value_name = "PCIADDR")]
        address: PciAddress,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// The image, for `pinnace run`, PVH and multiboot2
    Elf,
    /// The image and GRUB, for BIOS and UEFI, as a CD or a disk
    Iso,
    /// A disk with the image, GRUB and a partition for state, for clouds
    Raw,
    /// The same disk as a sparse file, for Proxmox, libvirt and OpenStack
    Qcow2,
    /// The image and a static tender, for container runtimes
    Oci,
}

#[derive(Args)]
pub struct BuildArguments {
    /// A folder of files, one with pinnace.toml, or one with MirageOS's config.ml
    #[arg(value_name = "SRC")]
    pub source: PathBuf,
    /// The file to write. For MirageOS, a name that ends in .spt or .hvt
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The kind of file to write
    #[arg(long, default_value = "elf")]
    pub format: Format,
    /// A guest program of your own, in place of the stock unikernel
    #[arg(long, value_name = "ELF")]
    pub unikernel: Option<PathBuf>,
    /// Get a certificate for this name, and renew it, as `domains` in [https] would; may be repeated
    #[arg(long, value_name = "NAME", value_parser = domain)]
    pub domain: Vec<String>,
    /// Put the certificates of pinnace.toml and their private keys into the image, for a machine with no operating system
    #[arg(long)]
    pub bake_keys: bool,
    /// For an ISO or a disk: an address for the machine, up to three times [default: dhcp]
    #[arg(long, value_name = "CIDR|dhcp", value_parser = address)]
    pub ip: Vec<Address>,
    /// For an ISO or a disk: the machine's default router, once for IPv4 and once for IPv6
    #[arg(long, value_name = "IP")]
    pub gateway: Vec<IpAddr>,
    /// For an ISO or a disk: more words for its command line, such as "on_fault=reboot mtu=1460"
    #[arg(long, value_name = "WORDS", value_parser = boot_words)]
    pub append: Vec<String>,
    /// Compress quickly, as `pinnace run` does, and not as small as can be
    #[arg(long)]
    pub quick: bool,
    /// Neither read nor fill the cache of compressed files
    #[arg(long)]
    pub no_cache: bool,
    #[command(flatten)]
    pub links: LinkFlag,
}

/// Checks that words reach the guest through GRUB as they are.
fn boot_words(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" =:./,_@[]-".contains(&byte);
    match text.bytes().all(is_plain) && text.len() <= 2048 {
        true => Ok(text.into()),
        false => Err("write at most 2048 letters, digits, spaces and characters of =:./,_@[]-"),
    }
}
