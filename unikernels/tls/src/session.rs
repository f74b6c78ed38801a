//! A connection after its handshake: data, alerts and key updates (RFC 8446, 4.6.3, 5 and 6).

use rustls::{
    AlertDescription, ExtractedSecrets, ProtocolVersion, kernel::KernelConnection,
    server::ServerConnectionData,
};

use crate::{
    Buffers, Error,
    buffers::{HEADER_LEN, MAX_DATA, MAX_RECORD},
    protection::{APPLICATION_DATA, Protection},
};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
/// The message that asks for no answer. One that does ends in 1.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
/// Records without data in a row. They cost work, and bring the client no nearer to an answer.
const MAX_HOLLOW: u8 = 32;

struct Direction {
    protection: Protection,
    /// Of the next record.
    number: u64,
}

/// The keys of a connection.
pub struct Session {
    inward: Direction,
    outward: Direction,
    secrets: KernelConnection<ServerConnectionData>,
    /// The number of the record before which the outward key must change.
    update_at: u64,
    /// How much of a key update has come.
    update_len: usize,
    hollow: u8,
    is_closed: bool,
}

impl Session {
    pub(crate) fn new(
        ExtractedSecrets { tx, rx }: ExtractedSecrets,
        secrets: KernelConnection<ServerConnectionData>,
    ) -> Option<Self> {
        let tls_13 = secrets.protocol_version() == ProtocolVersion::TLSv1_3;
        let direction = |(number, secrets)| {
            Protection::new(secrets, tls_13).map(|protection| Direction { protection, number })
        };
        Some(Self {
            inward: direction(rx)?,
            outward: direction(tx)?,
            secrets,
            update_at: crate::provider::RECORDS_PER_KEY,
            update_len: 0,
            hollow: 0,
            is_closed: false,
        })
    }

    /// Opens records until there is [data](Buffers::data). False if that takes more bytes from
    /// the wire. True with no data is the end of the stream.
    #[inline]
    pub fn receive(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        while buffers.data.is_empty() && !self.is_closed {
            match self.open(buffers) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => return Err(self.fail(buffers, error)),
            }
        }
        Ok(true)
    }

    fn open(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        let len = match buffers.record_len(0) {
            Some(len) if len > MAX_RECORD => return Err(Error::Overflow),
            Some(len) if len <= buffers.unread.len() => len,
            _ => return Ok(false),
        };
        let start = buffers.unread.start;
        buffers.unread.start += len;
        let (header, body) = buffers.input[start..start + len].split_at_mut(HEADER_LEN);
        let (kind, data) = self.inward.protection.open(self.inward.number, header[0], body)?;
        self.inward.number += 1;
        self.hollow =
            if kind == APPLICATION_DATA && !data.is_empty() { 0 } else { self.hollow + 1 };
        let tls_13 = self.inward.protection.tls_13;
        match (kind, &body[data.clone()]) {
            _ if self.hollow > MAX_HOLLOW => return Err(Error::Unexpected),
            (HANDSHAKE, piece @ [_, ..]) if tls_13 => self.hear_update(piece)?,
            _ if self.update_len > 0 => return Err(Error::Unexpected),
            (APPLICATION_DATA, _) => {
                buffers.data = start + HEADER_LEN + data.start..start + HEADER_LEN + data.end
            }
            (ALERT, &[level, description]) => match description.into() {
                AlertDescription::CloseNotify => self.is_closed = true,
                AlertDescription::UserCanceled => {}
                _ if level == 1 && !tls_13 => {}
                _ => return Err(Error::Alert(description)),
            },
            _ => return Err(Error::Unexpected),
        }
        Ok(true)
    }

    /// The only handshake message that a client may still send. It must end its record.
    #[cold]
    fn hear_update(&mut self, piece: &[u8]) -> Result<(), Error> {
        let rest = &KEY_UPDATE[self.update_len..];
        let fixed = &rest[..rest.len() - 1];
        match piece.strip_prefix(fixed) {
            _ if fixed.starts_with(piece) => self.update_len += piece.len(),
            Some(&[wants_answer @ (0 | 1)]) => {
                let secrets = self.secrets.update_rx_secret().ok();
                (self.inward, self.update_len) = (renewed(secrets)?, 0);
                if wants_answer == 1 {
                    self.update_at = 0;
                }
            }
            _ => return Err(Error::Unexpected),
        }
        Ok(())
    }

    /// Adds some of `bytes` to the record that is being made, and says how many. None are
    /// taken while something is [outgoing](Buffers::outgoing).
    #[inline]
    pub fn write(&mut self, buffers: &mut Buffers, bytes: &[u8]) -> Result<usize, Error> {
        if buffers.ready.end > 0 || bytes.is_empty() {
            return Ok(0);
        } else if buffers.output.is_empty() && self.outward.number >= self.update_at {
            return self.update(buffers).map(|()| 0);
        }
        let start = HEADER_LEN + self.outward.protection.margins().0;
        if buffers.output.is_empty() {
            buffers.output.resize(start, 0);
        }
        let len = bytes.len().min(start + MAX_DATA - buffers.output.len());
        buffers.output.extend_from_slice(&bytes[..len]);
        if buffers.output.len() == start + MAX_DATA {
            self.flush(buffers);
        }
        Ok(len)
    }

    /// Ends the record that is being made.
    #[inline]
    pub fn flush(&mut self, buffers: &mut Buffers) {
        if buffers.output.len() > buffers.ready.end {
            self.seal(buffers, APPLICATION_DATA);
        }
    }

    /// Ends the stream, so that the client can tell that it was not cut short.
    pub fn close(&mut self, buffers: &mut Buffers) {
        self.send(buffers, ALERT, &[1, AlertDescription::CloseNotify.into()]);
    }

    #[cold]
    fn update(&mut self, buffers: &mut Buffers) -> Result<(), Error> {
        let outward = renewed(self.secrets.update_tx_secret().ok())?;
        self.send(buffers, HANDSHAKE, &KEY_UPDATE);
        (self.outward, self.update_at) = (outward, crate::provider::RECORDS_PER_KEY);
        Ok(())
    }

    #[cold]
    fn fail(&mut self, buffers: &mut Buffers, error: Error) -> Error {
        let description = match error {
            Error::Alert(_) => None,
            Error::Forged => Some(AlertDescription::BadRecordMac),
            Error::Overflow => Some(AlertDescription::RecordOverflow),
            _ => Some(AlertDescription::UnexpectedMessage),
        };
        description.into_iter().for_each(|it| self.send(buffers, ALERT, &[2, it.into()]));
        self.is_closed = true;
        error
    }

    fn send(&mut self, buffers: &mut Buffers, kind: u8, message: &[u8]) {
        self.flush(buffers);
        let start = buffers.ready.end + HEADER_LEN + self.outward.protection.margins().0;
        buffers.output.resize(start, 0);
        buffers.output.extend_from_slice(message);
        self.seal(buffers, kind);
    }

    fn seal(&mut self, Buffers { output, ready, .. }: &mut Buffers, kind: u8) {
        let Direction { protection, number } = &mut self.outward;
        output.resize(output.len() + protection.margins().1, 0);
        let (header, body) = output[ready.end..].split_at_mut(HEADER_LEN);
        match protection.seal(*number, kind, body).zip(u16::try_from(body.len()).ok()) {
            Some((kind, len)) => {
                let [high, low] = len.to_be_bytes();
                header.copy_from_slice(&[kind, 3, 3, high, low]);
            }
            // No record is that long. If one were, it must not leave in the clear.
            None => output.truncate(ready.end),
        }
        (*number, ready.end) = (*number + 1, output.len());
    }
}

fn renewed(secrets: Option<(u64, rustls::ConnectionTrafficSecrets)>) -> Result<Direction, Error> {
    let (number, secrets) = secrets.ok_or(Error::Exhausted)?;
    Ok(Direction { protection: Protection::new(secrets, true).ok_or(Error::Exhausted)?, number })
}

#[cfg(test)]
mod tests;
