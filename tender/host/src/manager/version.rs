//! One version of what is served, and the process that fetches the next.

use std::{
    fs::File,
    io,
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, fchown},
    },
    time::SystemTime,
};

use pinnace_image::Image;
use pinnace_linux::Waiter;
use pinnace_sandbox::{Child, Signals};

use crate::{
    helper::HelperSocket,
    options::Network,
    site,
    source::{Guest, Source},
    ticket_keys::TicketKeys,
};

/// The most characters of an image's name that are shown.
const MAX_NAME: usize = 64;
/// An image of up to this many bytes is kept as a copy, which writing to its file does not change.
const MAX_COPY: u64 = 8 << 20;

/// What the manager keeps of an image, in order to describe it and to start it again.
pub struct Version {
    pub file: File,
    pub environment: Vec<u8>,
    pub name: String,
    pub hash: String,
    /// In seconds since the Unix epoch.
    pub start_time: u64,
    pub published_ports: usize,
    pub is_solo5: bool,
    pub is_exclusive: bool,
}

impl Version {
    pub fn of(guest: &Guest) -> io::Result<Self> {
        let (name, hash, environment) = match guest {
            Guest::Native { image, options, .. } => {
                (&image.manifest.description.name, image.hash()?, options.environment.clone())
            }
            Guest::Solo5 { file, name, .. } => {
                (name, pinnace_image::solo5::hash(file)?, Vec::new())
            }
        };
        Ok(Self {
            file: keep(guest.file())?,
            environment,
            name: name.chars().take(MAX_NAME).collect(),
            hash,
            start_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            published_ports: match guest.kept_network() {
                Some(Network::Published(ports)) => ports.len(),
                _ => 0,
            },
            is_solo5: matches!(guest, Guest::Solo5 { .. }),
            is_exclusive: guest.is_exclusive(),
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.hash, &self.environment) == (&other.hash, &other.environment)
    }

    /// Reads the image again from the file that it came from, even if that has been replaced since.
    pub fn prepare(&self, source: &dyn Source) -> Result<Guest, String> {
        let file = self.file.try_clone().map_err(|error| error.to_string())?;
        source.prepare(file, self.environment.clone())
    }

    /// Whether the copy that is kept fails its checksum. The first image is started without that check.
    pub fn is_damaged(&self) -> bool {
        let is_small = self.file.metadata().is_ok_and(|it| it.len() <= MAX_COPY);
        let check = |file| Image::open(file).and_then(|image| image.check_archive());
        is_small && !self.is_solo5 && self.file.try_clone().is_ok_and(|file| check(file).is_err())
    }
}

fn keep(file: &File) -> io::Result<File> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_COPY || site::is_own_temporary_file(file)? {
        return file.try_clone();
    }
    let copy = site::sealed_copy("pinnace-image", file, 0..metadata.len())?;
    // A rollback copies this mode and owner to the file that it writes. Only root may change the owner.
    copy.set_permissions(metadata.permissions())?;
    let _ = fchown(&copy, Some(metadata.uid()), Some(metadata.gid()));
    Ok(copy)
}

/// A child that opens the image or packs the folder, while the manager goes on.
pub struct Fetcher {
    socket: HelperSocket,
    _child: Child,
}

impl Fetcher {
    pub fn start(source: &dyn Source, waiter: &Waiter, keys: &mut TicketKeys) -> io::Result<Self> {
        let (socket, theirs) = HelperSocket::pair()?;
        let child = Child::fork(|| {
            keys.erase();
            // A compiler that this starts must be able to get Ctrl-C.
            Signals::unblock();
            pinnace_output::forget_inherited();
            let closed = pinnace_sandbox::close_own_except(&[theirs.as_fd()]);
            let fetched = closed.map_err(|error| error.to_string()).and_then(|()| source.fetch());
            pinnace_output::finish();
            let failure = fetched.as_ref().err().map(|why| HelperSocket::truncate(why));
            let files = Vec::from_iter(fetched.iter().map(AsFd::as_fd));
            theirs.send_descriptors(&failure, &files).is_err().into()
        })?;
        waiter.watch(&socket, 0)?;
        Ok(Self { socket, _child: child })
    }

    /// The image file, once it is there.
    pub fn poll(&self) -> Option<Result<File, String>> {
        match self.socket.receive_descriptors::<Option<String>>() {
            Some((why, mut files)) => {
                Some(files.pop().map(File::from).ok_or(why.unwrap_or_default()))
            }
            None => {
                self.socket.is_closed().then(|| Err("reading the image was interrupted".into()))
            }
        }
    }
}
