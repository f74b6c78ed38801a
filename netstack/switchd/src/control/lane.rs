//! The control process's hold on one packet process.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use pinnace_attach::{Line, Network};
use pinnace_linux::Interface;
use pinnace_sandbox::Child;
use rustix::net::{Shutdown, shutdown};

use crate::{
    Error, Options, Uplink,
    error::failed,
    journal::{Change, Journal},
    options::Device,
    packets::{
        self,
        messages::{News, Order},
    },
    plan::{Plan, macvtap_name},
};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Lane {
    pub uplink: Uplink,
    pub network: Network,
    /// The name of the host's TAP.
    pub host_tap: Option<String>,
    line: Line,
    /// What it said of itself while an answer was awaited.
    unheard: VecDeque<News>,
    _child: Child,
}

impl Lane {
    pub fn start(
        options: &Options,
        plan: &Plan,

        pcap: Option<&File>,
        journal: &mut Journal,
    ) -> Result<Self, Error> {
        let is_macvtap = matches!(plan.uplink.device, Device::Macvtap(_));
        for lower in plan
            .interface
            .iter()
            .filter(|_| is_macvtap)
            .chain(plan.vms.iter().filter_map(|(_, tap)| tap.as_ref()))
        {
            // What is journalled is deleted, so it must not be another switch's.
            if Interface::find(&macvtap_name(lower))
                .map_err(failed("ask about an interface"))?
                .is_some()
            {
                return Err(Error::Interface(lower.name.clone(), "is in use by a switch; stop that one, or if it has died run it with --clean-up".into()));
            }
            journal.note(Change::Interface(macvtap_name(lower)))?;
        }
        match &plan.uplink.device {
            Device::Xdp(_) if journal.has_pin(&plan.pin()) => {}
            Device::Xdp(name) if plan.pin().exists() => {
                return Err(Error::Interface(
                    name.clone(),
                    "is kept shut by a switch with another --socket; run that one with --clean-up"
                        .into(),
                ));
            }
            Device::Xdp(_) if options.fail_closed => journal.note(Change::Pin(plan.pin()))?,
            Device::Tap(name) => journal.note(Change::Offloads(name.clone()))?,
            _ => {}
        }
        let (line, theirs) = Line::pair().map_err(failed("make a socket pair"))?;
        let pcap =
            pcap.map(File::try_clone).transpose().map_err(failed("share the capture file"))?;
        let child = Child::fork(|| packets::life(options, plan, theirs, pcap))
            .map_err(failed("start a packet process"))?;
        let uplink = plan.uplink.clone();
        match check(&uplink, line.wait(PATIENCE))? {
            (News::Ready(network, host_tap), _) => Ok(Self {
                uplink,
                network,
                host_tap,
                line,
                unheard: VecDeque::new(),
                _child: child,
            }),
            _ => Err(Error::Uplink(uplink.name(), "its packet process spoke out of turn".into())),
        }
    }

    /// A client that asks which interface has the default route finds the host's TAP.
    pub fn is_called(&self, name: &str) -> bool {
        self.uplink.is_called(name) || self.host_tap.as_deref() == Some(name)
    }

    /// Gives an order. The inner error is the reason why it was refused.
    pub fn ask(
        &mut self,
        order: &Order,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Result<(News, Option<OwnedFd>), String>, Error> {
        // A client can cause this, as by filling the host with descriptors in flight.
        if let Err(error) = self.line.send(order, descriptors) {
            return Ok(Err(error.to_string()));
        }
        loop {
            match check(&self.uplink, self.line.wait(PATIENCE))? {
                (news @ (News::Notice(_) | News::Unplugged(..)), _) => self.unheard.push_back(news),
                (News::Refused(why), _) => return Ok(Err(why)),
                (news, mut descriptors) => return Ok(Ok((news, descriptors.pop()))),
            }
        }
    }

    pub fn next_news(&mut self) -> Result<Option<News>, Error> {
        if let Some(news) = self.unheard.pop_front() {
            return Ok(Some(news));
        }
        match self.line.receive() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            other => check(&self.uplink, other).map(|(news, _)| Some(news)),
        }
    }
}

fn check(
    uplink: &Uplink,
    heard: io::Result<(News, Vec<OwnedFd>)>,
) -> Result<(News, Vec<OwnedFd>), Error> {
    match heard {
        Ok((News::Failed(why), _)) => Err(Error::Uplink(uplink.name(), why)),
        Err(error) => Err(Error::Uplink(
            uplink.name(),
            format!("its packet process has died or hung ({error})"),
        )),
        Ok(heard) => Ok(heard),
    }
}

impl AsFd for Lane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }
}

impl Drop for Lane {
    /// Lets the process stop its uplink and finish its capture, before it is killed.
    fn drop(&mut self) {
        let _ = shutdown(&self.line, Shutdown::Write);
        while self.line.wait::<News>(Duration::from_secs(5)).is_ok() {}
    }
}
