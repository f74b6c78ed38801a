//! A connection after its handshake: data, alerts and key updates (RFC 8446, 4.6.3, 5 and 6).

use rustls::{
    AlertDescription, ExtractedSecrets, ProtocolVersion, kernel::KernelConnection,
    server::ServerConnectionData,
};

use crate::{
    Buffers, Error,
    buffers::{HEADER_LEN, MAX_PLAINTEXT, MAX_RECORD},
    record::{APPLICATION_DATA, HANDSHAKE, RecordCipher},
};

const ALERT: u8 = 21;
/// A KeyUpdate message with `update_not_requested`. One with `update_requested` ends in 1.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
/// The most consecutive records without application data. They cost work and make no progress.
const MAX_EMPTY_RECORDS: u8 = 32;

/// The state for sending records, or for receiving them.
struct Direction {
    cipher: RecordCipher,
    /// The sequence number of the next record.
    sequence: u64,
}

/// The record layer of a connection whose handshake is complete.
pub struct Session {
    rx: Direction,
    tx: Direction,
    secrets: KernelConnection<ServerConnectionData>,
    /// The sequence number at which the sending key must be updated.
    update_at: u64,
    /// How many bytes of a KeyUpdate message have arrived.
    update_len: usize,
    empty_records: u8,
    is_closed: bool,
}

impl Session {
    pub(crate) fn new(
        ExtractedSecrets { tx, rx }: ExtractedSecrets,
        secrets: KernelConnection<ServerConnectionData>,
    ) -> Option<Self> {
        let is_tls_13 = secrets.protocol_version() == ProtocolVersion::TLSv1_3;
        let direction = |(sequence, secrets)| {
            RecordCipher::new(secrets, is_tls_13).map(|cipher| Direction { cipher, sequence })
        };
        Some(Self {
            rx: direction(rx)?,
            tx: direction(tx)?,
            secrets,
            update_at: crate::provider::RECORDS_PER_KEY,
            update_len: 0,
            empty_records: 0,
            is_closed: false,
        })
    }

    /// Decrypts records until there is [plaintext](Buffers::plaintext). Returns false if that needs
    /// more input. True with no plaintext is the end of the stream.
    #[inline]
    pub fn receive(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        while buffers.plaintext.is_empty() && !self.is_closed {
            match self.open(buffers) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => return Err(self.fail(buffers, error)),
            }
        }
        Ok(true)
    }

    /// Decrypts and handles one record. False if no whole record has arrived.
    fn open(&mut self, buffers: &mut Buffers) -> Result<bool, Error> {
        let len = match buffers.record_len(0) {
            Some(len) if len > MAX_RECORD => return Err(Error::Overflow),
            Some(len) if len <= buffers.unread.len() => len,
            _ => return Ok(false),
        };
        let start = buffers.unread.start;
        buffers.unread.start += len;
        let (header, body) = buffers.input[start..start + len].split_at_mut(HEADER_LEN);
        let (content_type, data) = self.rx.cipher.open(self.rx.sequence, header[0], body)?;
        self.rx.sequence += 1;
        self.empty_records = if content_type == APPLICATION_DATA && !data.is_empty() {
            0
        } else {
            self.empty_records + 1
        };
        let is_tls_13 = self.rx.cipher.is_tls_13;
        match (content_type, &body[data.clone()]) {
            _ if self.empty_records > MAX_EMPTY_RECORDS => return Err(Error::Unexpected),
            (HANDSHAKE, fragment @ [_, ..]) if is_tls_13 => self.receive_key_update(fragment)?,
            _ if self.update_len > 0 => return Err(Error::Unexpected),
            (APPLICATION_DATA, _) => {
                buffers.plaintext = start + HEADER_LEN + data.start..start + HEADER_LEN + data.end
            }
            (ALERT, &[level, description]) => match description.into() {
                AlertDescription::CloseNotify => self.is_closed = true,
                AlertDescription::UserCanceled => {}
                _ if level == 1 && !is_tls_13 => {}
                _ => return Err(Error::Alert(description)),
            },
            _ => return Err(Error::Unexpected),
        }
        Ok(true)
    }

    /// Takes a fragment of a KeyUpdate, the only handshake message that a client may still send.
    /// The message must end its record.
    #[cold]
    fn receive_key_update(&mut self, fragment: &[u8]) -> Result<(), Error> {
        let rest = &KEY_UPDATE[self.update_len..];
        let fixed = &rest[..rest.len() - 1];
        match fragment.strip_prefix(fixed) {
            _ if fixed.starts_with(fragment) => self.update_len += fragment.len(),
            Some(&[update_requested @ (0 | 1)]) => {
                let secrets = self.secrets.update_rx_secret().ok();
                (self.rx, self.update_len) = (updated_direction(secrets)?, 0);
                if update_requested == 1 {
                    self.update_at = 0;
                }
            }
            _ => return Err(Error::Unexpected),
        }
        Ok(())
    }

    /// Adds some of `bytes` to the unfinished record, and returns how many. None are
    /// taken while something is [outgoing](Buffers::outgoing).
    #[inline]
    pub fn write(&mut self, buffers: &mut Buffers, bytes: &[u8]) -> Result<usize, Error> {
        if buffers.ready.end > 0 || bytes.is_empty() {
            return Ok(0);
        } else if buffers.output.is_empty() && self.tx.sequence >= self.update_at {
            return self.update_tx_key(buffers).map(|()| 0);
        }
        let start = HEADER_LEN + self.tx.cipher.overhead().0;
        if buffers.output.is_empty() {
            buffers.output.resize(start, 0);
        }
        let len = bytes.len().min(start + MAX_PLAINTEXT - buffers.output.len());
        // Growing by itself, the buffer would double once more for the tag of a full record.
        buffers.output.reserve_exact(len + self.tx.cipher.overhead().1);
        buffers.output.extend_from_slice(&bytes[..len]);
        if buffers.output.len() == start + MAX_PLAINTEXT {
            self.flush(buffers);
        }
        Ok(len)
    }

    /// Encrypts as much of `bytes` as fits into `room` as one record, which saves the copy through
    /// the buffers. Returns how many of `bytes` it took, and how much of `room`. Call it only while
    /// nothing is [unsent](Buffers::unsent_len). If it takes nothing, use [`write`](Self::write).
    #[inline]
    pub fn write_into(&mut self, room: &mut [u8], bytes: &[u8]) -> (usize, usize) {
        let (before, after) = self.tx.cipher.overhead();
        let overhead = HEADER_LEN + before + after;
        let len = bytes.len().min(MAX_PLAINTEXT).min(room.len().saturating_sub(overhead));
        if len == 0 || self.tx.sequence >= self.update_at {
            return (0, 0);
        }
        let record = &mut room[..len + overhead];
        record[HEADER_LEN + before..][..len].copy_from_slice(&bytes[..len]);
        self.tx.seal(record, APPLICATION_DATA).map_or((0, 0), |()| (len, len + overhead))
    }

    /// Encrypts the unfinished record, which makes it [outgoing](Buffers::outgoing).
    #[inline]
    pub fn flush(&mut self, buffers: &mut Buffers) {
        if buffers.output.len() > buffers.ready.end {
            self.seal(buffers, APPLICATION_DATA);
        }
    }

    /// Queues a close_notify alert, so that the client can tell that the stream is complete.
    pub fn close(&mut self, buffers: &mut Buffers) {
        self.send(buffers, ALERT, &[1, AlertDescription::CloseNotify.into()]);
    }

    #[cold]
    fn update_tx_key(&mut self, buffers: &mut Buffers) -> Result<(), Error> {
        let tx = updated_direction(self.secrets.update_tx_secret().ok())?;
        self.send(buffers, HANDSHAKE, &KEY_UPDATE);
        (self.tx, self.update_at) = (tx, crate::provider::RECORDS_PER_KEY);
        Ok(())
    }

    /// Queues the fatal alert for `error`, and closes the session.
    #[cold]
    fn fail(&mut self, buffers: &mut Buffers, error: Error) -> Error {
        let description = match error {
            Error::Alert(_) => None,
            Error::BadRecordMac => Some(AlertDescription::BadRecordMac),
            Error::Overflow => Some(AlertDescription::RecordOverflow),
            _ => Some(AlertDescription::UnexpectedMessage),
        };
        description.into_iter().for_each(|it| self.send(buffers, ALERT, &[2, it.into()]));
        self.is_closed = true;
        error
    }

    /// Queues `message` as a record of its own.
    fn send(&mut self, buffers: &mut Buffers, content_type: u8, message: &[u8]) {
        self.flush(buffers);
        let start = buffers.ready.end + HEADER_LEN + self.tx.cipher.overhead().0;
        buffers.output.resize(start, 0);
        buffers.output.extend_from_slice(message);
        self.seal(buffers, content_type);
    }

    fn seal(&mut self, Buffers { output, ready, .. }: &mut Buffers, content_type: u8) {
        output.resize(output.len() + self.tx.cipher.overhead().1, 0);
        if self.tx.seal(&mut output[ready.end..], content_type).is_none() {
            // No record is that long. If one were, it must not leave in the clear.
            output.truncate(ready.end);
        }
        ready.end = output.len();
    }
}

impl Direction {
    /// Encrypts a record in place, and fills in its header.
    #[inline]
    fn seal(&mut self, record: &mut [u8], content_type: u8) -> Option<()> {
        let (header, body) = record.split_at_mut(HEADER_LEN);
        let sequence = self.sequence;
        self.sequence += 1;
        let content_type = self.cipher.seal(sequence, content_type, body)?;
        let [high, low] = u16::try_from(body.len()).ok()?.to_be_bytes();
        header.copy_from_slice(&[content_type, 3, 3, high, low]);
        Some(())
    }
}

fn updated_direction(
    secrets: Option<(u64, rustls::ConnectionTrafficSecrets)>,
) -> Result<Direction, Error> {
    let (sequence, secrets) = secrets.ok_or(Error::KeyExhausted)?;
    Ok(Direction { cipher: RecordCipher::new(secrets, true).ok_or(Error::KeyExhausted)?, sequence })
}

#[cfg(test)]
mod tests;
