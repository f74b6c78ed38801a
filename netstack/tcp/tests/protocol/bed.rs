//! A TCB with a simulated clock, and a text notation for segments.
//!
//! `"F. 1:11 ack 5 sack 20:30"` has FIN and ACK, and the ten bytes from number 1. Numbers count
//! from each side's SYN, and both wrap early. Only an incoming segment has its window and its other
//! options written: `win N`, `mss N`, `ws N`, `sackok` and `ts VALUE ECHO`.

use std::{task::Poll, time::Duration};

use pinnace_tcp::{
    BufferPool, DiscardReason, Error, Header, State, Tcb, TcbConfig, TimestampOption,
};
use pinnace_time::Instant;

pub const OURS: u32 = u32::MAX - 2500;
pub const THEIRS: u32 = u32::MAX / 2 - 1500;
/// Our timestamps are the milliseconds since the start.
pub const CONFIG: TcbConfig = TcbConfig {
    initial_seq: OURS,
    timestamp_offset: 0u32.wrapping_sub(1_000_000),
    mtu: 1500,
    ipv6: false,
};
pub const EPOCH: Instant = Instant::from_micros(1_000_000_000);

/// The stream's bytes from a sequence number on, in either direction.
pub fn bytes(from: u32, len: usize) -> Vec<u8> {
    (u64::from(from)..).map(|at| (at % 251) as u8).take(len).collect()
}

pub fn parse(text: &str) -> (Header, Vec<u8>) {
    let number = |word: Option<&str>| word.unwrap().parse::<i64>().unwrap().to_le_bytes();
    let number = |word| u32::from_le_bytes(*number(word).first_chunk().unwrap());
    let range = |word: Option<&'_ str>| {
        let mut ends = word.unwrap().split(':').map(|it| it.parse::<i64>().unwrap().to_le_bytes());
        let mut next = || ends.next().map(|it| u32::from_le_bytes(*it.first_chunk().unwrap()));
        let start = next().unwrap();
        (start, next().unwrap_or(start))
    };
    let mut words = text.split(' ');
    let (flags, (start, end)) = (words.next().unwrap(), range(words.next()));
    let [syn, fin, rst] = ['S', 'F', 'R'].map(|flag| flags.contains(flag));
    let mut header = Header {
        seq: THEIRS.wrapping_add(start),
        syn,
        fin,
        rst,
        window: 60_000,
        ..Header::default()
    };
    while let Some(word) = words.next() {
        match word {
            "ack" => header.ack = Some(OURS.wrapping_add(number(words.next()))),
            "win" => header.window = number(words.next()).try_into().unwrap(),
            "mss" => header.syn_options.mss = number(words.next()).try_into().ok(),
            "ws" => header.syn_options.scale = number(words.next()).try_into().ok(),
            "sackok" => header.syn_options.sack = true,
            "ts" => {
                header.timestamp = Some(TimestampOption {
                    value: number(words.next()),
                    echo: number(words.next()),
                })
            }
            "sack" => {
                let (start, end) = range(words.next());
                let free = header.sack_blocks.iter_mut().find(|it| it.is_none()).unwrap();
                *free = Some((OURS.wrapping_add(start), OURS.wrapping_add(end)));
            }
            _ => panic!("{word}"),
        }
    }
    (header, bytes(start, (end - start) as usize))
}

pub fn show(header: &Header, len: usize) -> String {
    let flags =
        [(header.syn, "S"), (header.fin, "F"), (header.rst, "R"), (header.ack.is_some(), ".")];
    let mut text: String = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
    let (start, theirs) =
        (header.seq.wrapping_sub(OURS) as usize, |it: u32| it.wrapping_sub(THEIRS));
    text += &if len == 0 { format!(" {start}") } else { format!(" {start}:{}", start + len) };
    text.extend(header.ack.map(|ack| format!(" ack {}", theirs(ack))));
    text.extend(
        header
            .sack_blocks
            .iter()
            .flatten()
            .map(|it| format!(" sack {}:{}", theirs(it.0), theirs(it.1))),
    );
    text
}

pub struct Bed {
    pub tcb: Tcb,
    pub pool: BufferPool,
    pub now: Instant,
    /// The last header that was sent.
    pub last: Header,
    pub frame_len: usize,
    /// How many bytes were sent by reference, without a copy.
    pub uncopied: usize,
    written: u32,
    read: u32,
}

impl Bed {
    pub fn new(tcb: Tcb) -> Self {
        let (pool, last) = (BufferPool::new(64 << 20), Header::default());
        Self { tcb, pool, now: EPOCH, last, frame_len: 0, uncopied: 0, written: 1, read: 1 }
    }

    pub fn connecting() -> Self {
        let mut bed = Self::new(Tcb::connect(CONFIG, EPOCH));
        bed.expect_output(["S 0"]);
        bed
    }

    pub fn accepting(options: &str) -> Self {
        let mut bed =
            Self::new(Tcb::accept(CONFIG, &parse(format!("S 0 {options}").trim()).0, EPOCH));
        bed.expect_output(["S. 0 ack 1"]);
        bed
    }

    /// An established connection with a round trip of 100 ms.
    pub fn with(options: &str) -> Self {
        let mut bed = Self::accepting(options);
        bed.wait(100);
        bed.answers(". 1 ack 1", []);
        assert_eq!(bed.tcb.state(), State::Established);
        bed
    }

    /// An established connection with SACK and an MSS of 1,000 bytes.
    pub fn open() -> Self {
        Self::with("mss 1000 sackok")
    }

    /// Encodes a segment, parses it again, and passes it to the TCB.
    pub fn input(&mut self, text: &str) -> Result<(), DiscardReason> {
        let (header, data) = parse(text);
        let mut wire = vec![0; header.wire_len().into()];
        header.emit([1, 2], &mut wire);
        wire.extend(data);
        let (ports, parsed, data) = Header::parse(&wire).unwrap();
        assert_eq!((ports, parsed), ([1, 2], header));
        self.tcb.input(&parsed, data, &mut self.pool, self.now)
    }

    /// The segments that the TCB sends now, as text. Their data is checked.
    pub fn output(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        while let Some(it) = self.tcb.output(self.frame_len, &mut self.pool, self.now) {
            let mut data = vec![0; it.len];
            it.copy_to(&mut data);
            assert!(data == bytes(it.header.seq.wrapping_sub(OURS), it.len) && all.len() < 10_000);
            assert!(data.ends_with(it.tail()));
            self.uncopied += it.tail().len();
            all.push(show(&it.header, it.len));
            self.last = it.header;
        }
        assert!(self.tcb.deadline() > self.now);
        all
    }

    #[track_caller]
    pub fn expect_output<const N: usize>(&mut self, segments: [&str; N]) {
        assert_eq!(self.output(), segments);
    }

    #[track_caller]
    pub fn answers<const N: usize>(&mut self, segment: &str, answers: [&str; N]) {
        assert_eq!(self.input(segment), Ok(()));
        self.expect_output(answers);
    }

    #[track_caller]
    pub fn drops<const N: usize>(&mut self, segment: &str, why: DiscardReason, answers: [&str; N]) {
        assert_eq!(self.input(segment), Err(why));
        self.expect_output(answers);
    }

    /// Lets time pass in which no timer is due.
    #[track_caller]
    pub fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        assert!(self.now < self.tcb.deadline(), "a timer is due");
    }

    /// Goes to the next deadline. Returns the milliseconds until then.
    pub fn expire(&mut self) -> u128 {
        let (due, before) = (self.tcb.deadline(), self.now);
        assert_ne!(due, Instant::NEVER);
        self.now = due;
        self.tcb.expire(&mut self.pool, due);
        due.since(before).as_millis()
    }

    #[track_caller]
    pub fn after<const N: usize>(&mut self, millis: u128, segments: [&str; N]) {
        assert_eq!((self.expire(), self.output()), (millis, segments.map(String::from).into()));
    }

    /// Writes up to `len` bytes, and returns how many the TCB took.
    pub fn write(&mut self, len: usize) -> usize {
        let (data, mut done) = (bytes(self.written, len), 0);
        while done < len {
            let copy =
                |mut room: &mut [u8]| std::io::Write::write(&mut room, &data[done..]).unwrap();
            let Poll::Ready(sent) = self.tcb.send(copy, &mut self.pool, self.now) else {
                break;
            };
            done += sent.unwrap();
        }
        self.written += u32::try_from(done).unwrap();
        done
    }

    pub fn write_static(&mut self, len: u32) {
        let data = bytes(self.written, len as usize).leak();
        assert_eq!(
            self.tcb.send_static(data, &mut self.pool, self.now),
            Poll::Ready(Ok(len as usize))
        );
        self.written += len;
    }

    /// Reads and checks at most `most` bytes. Returns how many, and the end if it has come.
    pub fn read(&mut self, most: usize) -> (usize, Option<Result<(), Error>>) {
        let mut done = 0;
        while done < most {
            let check = |data: &[u8]| {
                assert!(data == bytes(self.read, data.len()));
                data.len().min(most - done)
            };
            match self.tcb.receive(check, &mut self.pool, self.now) {
                Poll::Pending => break,
                Poll::Ready(Ok(len @ 1..)) => {
                    (done, self.read) = (done + len, self.read + u32::try_from(len).unwrap())
                }
                Poll::Ready(end) => return (done, Some(end.map(drop))),
            }
        }
        (done, None)
    }

    /// Lets a round trip of `millis` pass, and returns all that pacing lets out meanwhile.
    pub fn round(&mut self, millis: u64) -> Vec<String> {
        let (end, mut sent) = (self.now + Duration::from_millis(millis), self.output());
        while self.tcb.deadline() <= end {
            self.expire();
            sent.extend(self.output());
        }
        self.now = end;
        sent
    }

    pub fn shut_down(&mut self) {
        self.tcb.shut_down(&mut self.pool, self.now);
    }

    /// Sends a first window of ten segments, and lets a round trip pass.
    pub fn send_initial_window(&mut self, written: usize) {
        assert_eq!((self.write(written), self.output().len()), (written, 10));
        self.wait(100);
    }

    #[track_caller]
    pub fn expect_state(&self, state: State) {
        assert_eq!(self.tcb.state(), state);
    }
}
