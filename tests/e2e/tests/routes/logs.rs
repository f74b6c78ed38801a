//! The access log on real descriptors: at full rate, when writes fail, and when nobody reads it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    thread,
    time::Duration,
};

use pinnace_e2e::{
    Client, GUEST, P256, Process, TAP_FLAGS, Testbed, assert_idle, eventually, resident_mib,
    switch::{HostPair, SHARED, SWITCH_FLAGS},
    target_path,
};
use rustix::{
    fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl},
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags},
    process::{Pid, Signal, kill_process},
    pty::{self, OpenptFlags},
};
use serde_json::Value;

use crate::monitoring::sample;

/// The number of requests that [`send_batch`] pipelines.
const BATCH: u64 = 50;

/// The kinds of stream that have a reader.
#[derive(Clone, Copy, Debug)]
enum Medium {
    Pipe,
    UnixSocket,
    TcpSocket,
    Terminal,
}

impl Medium {
    const ALL: [Self; 4] = [Self::Pipe, Self::UnixSocket, Self::TcpSocket, Self::Terminal];

    /// The reader's end and the writer's.
    fn open(self) -> (File, File) {
        let ends: (OwnedFd, OwnedFd) = match self {
            Self::Pipe => io::pipe().map(|(one, other)| (one.into(), other.into())).unwrap(),
            Self::UnixSocket => {
                UnixStream::pair().map(|(one, other)| (one.into(), other.into())).unwrap()
            }
            Self::TcpSocket => {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                rustix::net::sockopt::set_socket_send_buffer_size(&writer, 64 << 10).unwrap();
                (listener.accept().unwrap().0.into(), writer.into())
            }
            Self::Terminal => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                let reader = pty::openpt(flags).unwrap();
                pty::unlockpt(&reader).unwrap();
                let writer = pty::ioctl_tiocgptpeer(&reader, flags).unwrap();
                (reader, writer)
            }
        };
        (ends.0.into(), ends.1.into())
    }

    /// Both ends of a stream that is full of empty lines.
    fn open_full(self) -> (File, File) {
        let (reader, mut writer) = self.open();
        let flags = fcntl_getfl(&writer).unwrap();
        fcntl_setfl(&writer, flags | OFlags::NONBLOCK).unwrap();
        // The server would find room by enlarging a pipe.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, 1 << 20);
        while writer.write(&[b'\n'; 512]).is_ok() {}
        fcntl_setfl(&writer, flags).unwrap();
        (reader, writer)
    }
}

/// Reads until every writer has gone, which a terminal reports as an error.
fn read_in_background(mut reader: File) -> thread::JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut text = Vec::new();
        let _ = reader.read_to_end(&mut text);
        text
    })
}

/// Starts a site with a log of this format, and with metrics on the host's port 9300.
fn start(bed: &Testbed, format: &str, flags: &str, output: File, errors: Option<File>) -> Process {
    bed.write("site/pinnace.toml", format!("[http]\naccess_log = {format:?}\n"));
    let mut command = bed.command(&format!("pinnace run site --metrics 9300 {flags}"));
    Process::with_output(&mut command, output.into(), errors.map(Into::into))
}

fn connect(address: &str) -> Client {
    eventually("the server", || TcpStream::connect((address, 80)).ok());
    Client::connect((address, 80))
}

/// Pipelines [`BATCH`] requests whose lines take about 2,500 bytes each, and reads the responses.
fn send_batch(client: &mut Client) -> u64 {
    let (query, agent) = ("q".repeat(1900), "a".repeat(390));
    let request = format!("GET /?{query} HTTP/1.1\r\nHost: a\r\nUser-Agent: {agent}\r\n\r\n");
    client.send(&request.repeat(BATCH.try_into().unwrap()));
    (0..BATCH).for_each(|_| assert_eq!(client.read_response().status, 200));
    BATCH
}

/// The lines that the replica with this number has lost.
#[track_caller]
fn dropped(bed: &Testbed, replica: u16) -> u64 {
    let response = bed.curl(&format!("127.0.0.1:{}/metrics", 9300 + replica));
    sample(response.status_and_text().1, "console_lines_dropped_total")
}

/// Sends requests until lines are lost, and returns how many it sent.
fn send_until_dropped(bed: &Testbed, client: &mut Client) -> u64 {
    let mut sent = 0;
    eventually("lost lines", || {
        sent += (0..4).map(|_| send_batch(client)).sum::<u64>();
        (dropped(bed, 0) > 0).then_some(sent)
    })
}

/// Counts the whole lines of [`send_batch`]'s requests, and the starts of lines that were cut
/// short. Apart from messages, nothing else may be in the log.
#[track_caller]
fn count_lines(log: &[u8]) -> (u64, u64) {
    let (mut whole, mut cut) = (0, 0);
    let messages = ["Metrics at ", "Serving on ", "Finishing ", "warning: "];
    for line in str::from_utf8(log).unwrap().lines().filter(|line| !line.is_empty()) {
        let has_one_start = line.matches("{\"time\"").count() + line.matches(" - - [").count() == 1;
        let is_whole = match line.starts_with('{') {
            true => serde_json::from_str::<Value>(line).is_ok(),
            false => line.starts_with("10.0.0.1 - - [") && line.ends_with("aaaa\""),
        };
        if messages.iter().any(|it| line.starts_with(it)) && !line.contains("qqq") {
            continue;
        }
        assert!(has_one_start && (is_whole || line.starts_with("{\"time\"")), "mixed: {line}");
        *(if is_whole { &mut whole } else { &mut cut }) += 1;
    }
    (whole, cut)
}

#[track_caller]
fn assert_stops_with_one_warning(server: Process, cause: &str) {
    let output = server.stop();
    output.assert(0, &[cause, "console_lines_dropped"]);
    assert_eq!(output.text.matches("warning").count(), 1, "{}", output.text);
}

fn signal_supervisor(server: &Process, signal: Signal) {
    kill_process(Pid::from_raw(server.child("pinnace-super").cast_signed()).unwrap(), signal)
        .unwrap();
}

#[test]
fn no_line_is_lost_to_a_file_while_the_supervisor_has_no_core() {
    for format in ["json", "combined"] {
        let bed = Testbed::new();
        let server = start(&bed, format, TAP_FLAGS, File::create(bed.path("log")).unwrap(), None);
        let (mut client, mut sent) = (connect(GUEST), 0);
        for _ in 0..5 {
            signal_supervisor(&server, Signal::STOP);
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(50));
                    signal_supervisor(&server, Signal::CONT);
                });
                // These lines are five times the size of the console's ring.
                sent += (0..10).map(|_| send_batch(&mut client)).sum::<u64>();
            });
        }
        assert_eq!(dropped(&bed, 0), 0);
        assert!(!server.stop().text.contains("warning"));
        assert_eq!(count_lines(&bed.read("log")), (sent, 0));
    }
}

#[test]
fn a_supervisor_that_stays_stopped_costs_lines_and_no_request() {
    let bed = Testbed::new();
    let server = start(&bed, "json", TAP_FLAGS, File::create(bed.path("log")).unwrap(), None);
    let mut client = connect(GUEST);
    signal_supervisor(&server, Signal::STOP);
    let sent: u64 = (0..40).map(|_| send_batch(&mut client)).sum();
    signal_supervisor(&server, Signal::CONT);
    let lost = dropped(&bed, 0);
    server.stop().assert(0, &[]);
    assert!(lost > 0);
    assert_eq!(count_lines(&bed.read("log")), (sent - lost, 0));
}

#[test]
fn the_lines_of_replicas_never_mix() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    for medium in Medium::ALL.map(Some).into_iter().chain([None]) {
        pair.host.enter();
        let (reader, writer) = match medium {
            Some(medium) => medium.open(),
            None => {
                let log = File::create(pair.host.path("log")).unwrap();
                (File::open("/dev/null").unwrap(), log)
            }
        };
        let (flags, errors) = (format!("{SWITCH_FLAGS} --replicas 3"), writer.try_clone().ok());
        let (server, reader) =
            (start(&pair.host, "json", &flags, writer, errors), read_in_background(reader));
        eventually("the replicas", || {
            (pair.status()["endpoints"].as_array().unwrap().len() == 4).then_some(())
        });
        pair.remote.enter();
        let clients = Vec::from_iter((0..12).map(|_| connect(SHARED)).map(|mut client| {
            thread::spawn(move || (0..10).map(|_| send_batch(&mut client)).sum::<u64>())
        }));
        let sent: u64 = clients.into_iter().map(|it| it.join().unwrap()).sum();
        // On a loaded machine the reader may fall behind.
        let lost: u64 = (0..3).map(|replica| dropped(&pair.host, replica)).sum();
        server.stop().assert(0, &[]);
        let piped = reader.join().unwrap();
        let log = if medium.is_some() { piped } else { pair.host.read("log") };
        assert_eq!(count_lines(&log), (sent - lost, 0), "{medium:?}");
        assert!(lost == 0 || medium.is_some());
    }
}

#[test]
fn replicas_warn_of_a_failed_write_once_between_them() {
    let pair = HostPair::new();
    let _switch = pair.start_switch("--uplink xdp:eth0");
    let (flags, full) = (format!("{SWITCH_FLAGS} --replicas 3"), File::create("/dev/full"));
    let server = start(&pair.host, "json", &flags, full.unwrap(), None);
    eventually("the replicas", || {
        (pair.status()["endpoints"].as_array().unwrap().len() == 4).then_some(())
    });
    pair.remote.enter();
    let sent: u64 = (0..12).map(|_| send_batch(&mut connect(SHARED))).sum();
    assert_eq!((0..3).map(|replica| dropped(&pair.host, replica)).sum::<u64>(), sent);
    assert_stops_with_one_warning(server, "No space left");
}

#[test]
fn every_line_to_a_full_device_or_a_closed_pipe_is_counted() {
    let bed = Testbed::new();
    let (reader, closed) = Medium::Pipe.open();
    drop(reader);
    for (output, cause) in
        [(File::create("/dev/full").unwrap(), "No space left"), (closed, "Broken pipe")]
    {
        let server = start(&bed, "combined", TAP_FLAGS, output, None);
        let mut client = connect(GUEST);
        let sent: u64 = (0..10).map(|_| send_batch(&mut client)).sum();
        assert_eq!(dropped(&bed, 0), sent);
        assert_idle(&[server.child("pinnace-super")], 0.005);
        assert_stops_with_one_warning(server, cause);
    }
}

/// Makes these files on a new file system of 256 KiB, which is mounted nowhere.
fn files_on_small_disk<const N: usize>(names: [&str; N]) -> [File; N] {
    let context = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC).unwrap();
    mount::fsconfig_set_string(&context, "size", "256k").unwrap();
    mount::fsconfig_create(&context).unwrap();
    let root = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
    let root = root.unwrap();
    names.map(|name| rustix::fs::openat(&root, name, flags, Mode::RUSR).unwrap().into())
}

fn read_from_start(file: &File) -> Vec<u8> {
    fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap()
}

#[test]
fn the_log_resumes_on_a_new_line_when_a_full_disk_has_room() {
    let bed = Testbed::new();
    let [log, mut other] = files_on_small_disk(["log", "other"]);
    other.write_all(&[0; 192 << 10]).unwrap();
    let server = start(&bed, "json", TAP_FLAGS, log.try_clone().unwrap(), None);
    let mut client = connect(GUEST);
    let sent = send_until_dropped(&bed, &mut client);
    let lost = dropped(&bed, 0);
    other.set_len(0).unwrap();
    send_batch(&mut client);
    assert_eq!(dropped(&bed, 0), lost);
    assert_eq!(count_lines(&read_from_start(&log)), (sent + BATCH - lost, 1));

    // A log that is emptied while the disk is full has no line to end.
    send_batch(&mut client);
    assert!(dropped(&bed, 0) > lost);
    log.set_len(0).unwrap();
    send_batch(&mut client);
    assert_stops_with_one_warning(server, "No space left");
    let text = read_from_start(&log);
    assert_eq!((text[0], count_lines(&text)), (b'{', (BATCH, 0)));
}

#[test]
fn a_limit_on_file_size_ends_no_process_and_its_warning_waits_for_room() {
    let bed = Testbed::new();
    // The limit also applies to the tender's files in memory, so it cannot be small.
    const FILLER: usize = 16 << 20;
    bed.write("log", vec![b'\n'; FILLER]);
    bed.write("site/pinnace.toml", "[http]\naccess_log = \"json\"\n");
    let log = || File::options().append(true).open(bed.path("log")).unwrap().into();
    let mut command = bed.command(&format!("prlimit --fsize={}", FILLER + 100_000));
    command.arg(target_path("release/pinnace"));
    command.args(format!("run site {TAP_FLAGS} --metrics 9300").split(' '));
    let server = Process::with_output(&mut command, log(), Some(log()));
    let mut client = connect(GUEST);
    let sent = send_until_dropped(&bed, &mut client);
    let lost = dropped(&bed, 0);
    bed.write("log", &bed.read("log")[FILLER..]);
    send_batch(&mut client);
    server.stop().assert(0, &[]);
    let text = String::from_utf8(bed.read("log")).unwrap();
    assert_eq!(count_lines(text.as_bytes()), (sent + BATCH - lost, 1));
    assert_eq!(text.matches("\nwarning: cannot write to standard output: File too").count(), 1);
}

#[test]
fn a_reader_that_comes_back_gets_every_line_that_was_not_counted() {
    let bed = Testbed::new();
    for medium in Medium::ALL {
        let (reader, writer) = medium.open();
        let server = start(&bed, "json", TAP_FLAGS, writer.try_clone().unwrap(), None);
        let mut client = connect(GUEST);
        let memory = || resident_mib(&[server.child("pinnace-super")], "RssAnon");
        let (idle_memory, sent) = (memory(), send_until_dropped(&bed, &mut client));
        let lost = dropped(&bed, 0);
        assert!(!fcntl_getfl(&writer).unwrap().contains(OFlags::NONBLOCK));
        assert_idle(&[server.child("pinnace-super")], 0.005);
        drop(writer);
        let reader = read_in_background(reader);
        eventually("the queue to be freed", || (memory() < idle_memory + 0.25).then_some(()));
        send_batch(&mut client);
        assert_stops_with_one_warning(server, "not read fast enough");
        assert_eq!(count_lines(&reader.join().unwrap()), (sent + BATCH - lost, 0), "{medium:?}");
    }
}

#[test]
fn streams_that_nobody_reads_hold_up_no_signal_and_no_exit() {
    let bed = Testbed::new();
    for (index, medium) in Medium::ALL.into_iter().enumerate() {
        // Standard error is the same stream, or another that is full too.
        let ((_reader, output), (_other_reader, other)) = (medium.open_full(), medium.open_full());
        let errors = if index % 2 == 0 { output.try_clone().unwrap() } else { other };
        bed.issue_certificate("tls", "first.test,IP:10.0.0.2", P256, 30);
        bed.write(
            "site/pinnace.toml",
            "[http]\naccess_log = \"json\"\n[https]\nredirect = false\n",
        );
        let flags = "--metrics 9300 --grace 1 --cert tls";
        let server = Process::with_output(
            &mut bed.command(&format!("pinnace run site {TAP_FLAGS} {flags}")),
            output.into(),
            Some(errors.into()),
        );
        let mut client = connect(GUEST);
        send_until_dropped(&bed, &mut client);
        bed.issue_certificate("tls", "second.test,IP:10.0.0.2", P256, 30);
        server.signal(Signal::HUP);
        eventually("the new certificate", || {
            let metrics = bed.curl("127.0.0.1:9300/metrics");
            metrics.status_and_text().1.contains("second.test").then_some(())
        });
        // Half of the runs have a guest that outlasts the grace, and so an error to print.
        let is_cut = index < 2;
        if is_cut {
            let guest = Pid::from_raw(server.child("pinnace-guest").cast_signed());
            kill_process(guest.unwrap(), Signal::STOP).unwrap();
        }
        assert_eq!(server.stop().status, Some(is_cut.into()), "{medium:?}");
    }
}

#[test]
fn the_switch_waits_for_the_reader_of_neither_its_output_nor_its_capture() {
    let pair = HostPair::new();
    pair.build_site("a", 80);
    pair.host.run_ok("mkfifo capture");
    let _capture = File::options().read(true).write(true).open(pair.host.path("capture")).unwrap();
    let (mut reader, writer) = Medium::Pipe.open_full();
    let switch = Process::with_output(
        &mut pair
            .host
            .command("pinnace switch --socket switch.socket --uplink xdp:eth0 --pcap capture"),
        writer.try_clone().unwrap().into(),
        Some(writer.into()),
    );
    eventually("the switch", || {
        (pair.host.run("pinnace status --socket switch.socket").status == Some(0)).then_some(())
    });
    let _server = pair.host.serve(&format!("a.img {SWITCH_FLAGS}"));
    for _ in 0..2 {
        assert_eq!(pair.remote.curl(&format!("{SHARED}/large.bin")).body.len(), 4 << 20);
    }
    reader.read_exact(&mut vec![0; 1 << 20]).unwrap();
    let mut first = [0; 8];
    reader.read_exact(&mut first).unwrap();
    assert_eq!(&first, b"Sharing ");
    switch.stop().assert(0, &[]);
}

#[test]
fn a_solo5_guest_runs_to_its_end_though_nobody_reads_its_console() {
    let bed = Testbed::new();
    pinnace_e2e::solo5::write(&bed, "guest.spt", &[]);
    for medium in Medium::ALL {
        let (_reader, writer) = medium.open_full();
        let mut command = bed.command("pinnace run guest.spt -- flood");
        let output = Process::with_output(&mut command, writer.into(), None).wait();
        output.assert(0, &["warning: standard output is not read"]);
    }
}
