//! The command line.

use std::{net::IpAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use pinnace_attach::DEFAULT_SOCKET;
use pinnace_launch::{Run, address};
use pinnace_tender::{Address, PciAddress};

/// Builds and runs memory-safe network appliances
#[derive(Parser)]
#[command(name = "pinnace", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Pack a site and its unikernel into one image, or build a MirageOS project
    Build(Build),
    /// Check an image, and show its manifest, files and sizes
    Inspect {
        /// The image
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    Run(Box<Run>),
    /// Share a network card and its address between images, VMs and the host; needs root
    Switch(crate::switch::Switch),
    /// Show a switch's endpoints, rules and counters
    Status {
        /// The switch's socket
        #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
        socket: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show network cards, and lend them to images
    #[command(subcommand)]
    Nic(Nic),
    /// Check what this machine can do, and say how to mend the rest
    Doctor,
    /// Make a project for a unikernel of your own, in Rust
    New {
        /// Its folder, and so its name
        #[arg(value_name = "NAME")]
        folder: PathBuf,
    },
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Manual {
        /// The folder
        folder: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Nic {
    /// Show each PCI network card with its driver and its IOMMU group
    List,
    /// Take a card from the kernel, so that a user can run images on it; needs root
    Bind {
        /// The card
        #[arg(value_name = "PCIADDR")]
        address: PciAddress,
        /// Who may use it [default: whoever ran sudo, or root]
        #[arg(long, value_name = "NAME|UID")]
        user: Option<String>,
        /// Take it even if the host has routes through it
        #[arg(long)]
        force: bool,
    },
    /// Give a card back to the driver that had it; needs root
    Unbind {
        /// The card
        #[arg(value_name = "PCIADDR")]
        address: PciAddress,
    },
    /// Test the driver on a bound card, in loopback, sending nothing on its wire
    Check {
        /// The card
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
    /// The image and a static tender, for container runtimes
    Oci,
}

#[derive(Args)]
pub struct Build {
    /// A folder of files, one with pinnace.toml, or one with MirageOS's config.ml
    #[arg(value_name = "SRC")]
    pub source: PathBuf,
    /// The file to write. For MirageOS, a name that ends in .spt or .hvt
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The kind of file to write
    #[arg(long, default_value = "elf")]
    pub format: Format,
    /// A guest program of your own, in place of the web unikernel
    #[arg(long, value_name = "ELF")]
    pub unikernel: Option<PathBuf>,
    /// Put the certificates of pinnace.toml and their private keys into the image, for bare metal
    #[arg(long)]
    pub bake_keys: bool,
    /// For an ISO: an address for the machine, up to three times [default: dhcp]
    #[arg(long, value_name = "CIDR|dhcp", value_parser = address)]
    pub ip: Vec<Address>,
    /// For an ISO: its default router, once for IPv4 and once for IPv6
    #[arg(long, value_name = "IP")]
    pub gateway: Vec<IpAddr>,
}
