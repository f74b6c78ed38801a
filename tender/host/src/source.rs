//! What the manager needs from its caller: guests to run, and a way to get them anew.

use std::{fs::File, net::SocketAddr, os::fd::AsFd, path::PathBuf, time::Duration};

use pinnace_image::{Description, Image};

use crate::{
    error::Error,
    event::Event,
    key_reader::Secrets,
    options::{Network, Options},
    solo5,
};

/// The settings that hold for every guest of a run.
#[derive(Clone, Debug)]
pub struct RunOptions {
    /// How many guests run at once. More than one need a switch.
    pub replicas: u8,
    /// Whether a guest that dies is started again.
    pub restarts: bool,
    /// How long a guest that has been replaced may take to finish its work.
    pub grace: Duration,
    /// The host address at which to serve the first replica's metrics. The others take the next ports.
    pub metrics: Option<SocketAddr>,
    /// Whether another command of this user may serve its metrics at that address too.
    pub shares_metrics: bool,
    /// The image file or the folder that a reload reads.
    pub path: Option<PathBuf>,
}

/// An image that has been checked, and how to run it.
pub enum Guest {
    /// One of Pinnace's own images.
    Native {
        /// The image.
        image: Box<Image>,
        /// How to run it.
        options: Options,
        /// Where its keys come from, if it has any.
        secrets: Option<Box<dyn Secrets>>,
    },
    /// A Solo5 image.
    Solo5 {
        /// The image.
        image: pinnace_image::solo5::Image,
        /// How to run it.
        options: solo5::Options,
        /// The file that the image was read from.
        file: File,
        /// The name to show for it.
        name: String,
    },
}

impl Guest {
    pub(crate) fn file(&self) -> &File {
        match self {
            Self::Native { image, .. } => &image.file,
            Self::Solo5 { file, .. } => file,
        }
    }

    /// The network that the manager keeps open. A Solo5 guest's supervisor opens its own.
    pub(crate) fn kept_network(&self) -> Option<&Network> {
        if let Self::Native { options, .. } = self { Some(&options.network) } else { None }
    }

    /// Whether the guest has devices that a guest which replaces it cannot share.
    pub(crate) fn is_exclusive(&self) -> bool {
        matches!(self.kept_network(), None | Some(Network::Vfio(..)))
    }
}

/// Where guests come from, and where events go. An error is a message for the operator.
pub trait Source {
    /// Opens the image file anew, or packs the folder. This runs in a process of its own, and may take long.
    fn fetch(&self) -> Result<File, String>;

    /// Reads the guest's environment variables anew.
    fn environment(&self) -> Result<Vec<u8>, String>;

    /// Reads an image from a file that has been fetched, and applies the flags to it.
    fn prepare(&self, file: File, environment: Vec<u8>) -> Result<Guest, String>;

    /// Shows an event of a replica, which counts from 0. The manager's own events count as the first's.
    fn show(&self, event: Event<'_>, description: &Description, replica: u8);

    /// Shows why a supervisor has failed, and returns its exit status.
    fn report(&self, error: Error) -> u8;
}

/// Reports changes to the source. Its descriptor becomes readable when there are any.
pub trait Watcher: AsFd {
    /// Whether anything has changed since the last call.
    fn has_changed(&mut self) -> bool;

    /// Watches the folders that have been made since the last call.
    fn refresh(&mut self);
}
