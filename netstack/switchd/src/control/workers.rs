//! Gives a command to an uplink's workers, so that they agree on the endpoints and their rules, and
//! merges their replies.

use std::{collections::BTreeMap, os::fd::BorrowedFd};

use pinnace_switch::{EndpointChange, EndpointConfig, Report, Rule};

use super::process::{Outcome, PacketProcesses};
use crate::{
    error::Error,
    packets::messages::{Command, EndpointId, LinkKind, Message},
};

impl PacketProcesses {
    /// Adds an endpoint. Its own worker is told last, so that the others know it by its first frame.
    pub fn attach(
        &mut self,
        id: EndpointId,
        config: EndpointConfig,
        rules: Vec<Rule>,
        link: LinkKind,
        descriptors: &[BorrowedFd<'_>],
    ) -> Outcome {
        let (worker, serial) = (self.placement.add(id, &config), (id & 0xffff_ffff) as u32);
        let config = EndpointConfig { worker, serial, ..config };
        let command = Command::Attach { id, config, rules, link };
        let outcome = self.all_or_none(id, &command, &Command::Detach(id), descriptors)?;
        Ok(outcome.inspect_err(|_| self.placement.remove(id)))
    }

    /// Sends a command to the workers that it concerns, and waits for their replies.
    pub fn execute(&mut self, command: &Command, descriptors: &[BorrowedFd<'_>]) -> Outcome {
        let mut workers = Vec::from_iter(0..self.lines.len());
        match *command {
            Command::Claim(id, rule) => {
                return self.all_or_none(id, command, &Command::UndoClaim(id, rule), descriptors);
            }
            Command::ConnectVm(id) => workers = vec![self.placement.worker(id)],
            Command::ListeningPorts => workers.truncate(1),
            Command::Detach(id) => {
                // The others then find the endpoint's last frames waiting.
                workers.swap(0, self.placement.worker(id));
                self.placement.remove(id);
            }
            _ => {}
        }
        let mut merged = Ok(Message::Done);
        for worker in workers {
            let reply = self.ask(worker, command, descriptors)?;
            merged = merged.and_then(|sum| reply.map(|(message, _)| merge(sum, message)));
        }
        Ok(merged.map(|message| (message, None)))
    }

    /// Tells the other workers what one has learned about an endpoint, unless that has left.
    pub fn broadcast_change(
        &mut self,
        from: usize,
        id: EndpointId,
        change: EndpointChange,
    ) -> Result<(), Error> {
        let mut others = (0..self.lines.len()).filter(|&it| it != from);
        others.try_for_each(|it| self.ask(it, &Command::Apply(id, change), &[]).map(drop))
    }

    /// Sends a command that any one worker may refuse, since only it knows which ports its flows
    /// use. Those that have carried it out then `undo` it. The endpoint's own worker gets the descriptors.
    fn all_or_none(
        &mut self,
        id: EndpointId,
        command: &Command,
        undo: &Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Outcome {
        let own = self.placement.worker(id);
        let order = Vec::from_iter((0..self.lines.len()).filter(|&it| it != own).chain([own]));
        let mut reply = Ok((Message::Done, None));
        for (done, &worker) in order.iter().enumerate() {
            reply = self.ask(worker, command, if worker == own { descriptors } else { &[] })?;
            if reply.is_err() {
                order[..done].iter().try_for_each(|&it| self.ask(it, undo, &[]).map(drop))?;
                break;
            }
        }
        Ok(reply)
    }
}

/// Adds one worker's reply to those of the workers before it.
fn merge(sum: Message, reply: Message) -> Message {
    let add = |mut sum: BTreeMap<String, u64>, more: BTreeMap<String, u64>| {
        more.into_iter().for_each(|(name, count)| *sum.entry(name).or_default() += count);
        sum
    };
    match (sum, reply) {
        (Message::Totals(counters, drops), Message::Totals(more_counters, more_drops)) => {
            Message::Totals(add(counters, more_counters), add(drops, more_drops))
        }
        (Message::Ports(mut ports), Message::Ports(more)) => {
            ports.extend(more);
            ports.sort_unstable();
            ports.dedup();
            Message::Ports(ports)
        }
        (Message::Report(mut report), Message::Report(mut more)) => {
            report.flows += more.flows;
            report.frames_from += more.frames_from;
            report.frames_to += more.frames_to;
            more.ports_in_use.retain(|it| !report.ports_in_use.contains(it));
            report.ports_in_use.extend(more.ports_in_use);
            report.ports_in_use.truncate(Report::MAX_LISTED);
            Message::Report(report)
        }
        (_, reply) => reply,
    }
}
