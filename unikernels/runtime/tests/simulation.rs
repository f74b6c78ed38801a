//! The runtime's timers, sockets and ways to exit, on the simulated platform.

#![cfg(test)]

use std::{cell::RefCell, future::pending, net::SocketAddr, rc::Rc, time::Duration};

use pinnace_abi::ToGuest;
use pinnace_runtime::{
    is_draining, is_leaving,
    net::{Error, TcpListener, TcpStream, UdpSocket},
    println,
    sim::{self, GUEST_ADDRESS, Options, START_TIME},
    spawn, time,
};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Echoes each TCP connection on port 7, until the guest drains.
async fn echo() -> Result<(), Error> {
    let mut listener = TcpListener::bind(7, 8)?;
    while let Some(mut stream) = listener.accept().await {
        spawn(async move {
            let mut buffer = [0; 64];
            while let Ok(len @ 1..) = stream.read(&mut buffer).await {
                stream.write_all(&buffer[..len]).await.unwrap();
            }
        });
    }
    Ok(())
}

async fn connect() -> Result<TcpStream, Error> {
    TcpStream::connect((GUEST_ADDRESS, 7).into()).await
}

async fn assert_echoes(stream: &mut TcpStream) {
    let mut buffer = [0; 8];
    stream.write_all(b"ping").await.unwrap();
    assert_eq!((stream.read(&mut buffer).await, &buffer[..4]), (Ok(4), &b"ping"[..]));
}

#[test]
fn sleeping_tasks_wake_at_their_deadlines_and_in_that_order() {
    sim::run(async |_| {
        let (start, woken) = (time::now(), Rc::new(RefCell::new(Vec::new())));
        for count in [3600, 1, 60] {
            let woken = Rc::clone(&woken);
            spawn(async move {
                time::sleep(seconds(count)).await;
                woken.borrow_mut().push((count, time::now().since(start).as_millis()));
            });
        }
        time::sleep(seconds(3601)).await;
        assert_eq!(woken.take(), [(1, 1000), (60, 60_000), (3600, 3_600_000)]);
        assert_eq!(time::unix_time().as_secs(), START_TIME.as_secs() + 3601);
    });
}

#[test]
fn a_timeout_ends_with_its_future_or_at_its_deadline() {
    sim::run(async |_| {
        let start = time::now();
        assert_eq!(time::timeout(seconds(5), time::sleep(seconds(2))).await, Some(()));
        assert_eq!(time::now().since(start).as_millis(), 2000);
        assert_eq!(time::timeout(seconds(5), pending::<()>()).await, None);
        assert_eq!(time::now().since(start).as_millis(), 7000);
    });
}

#[test]
fn a_sleep_that_is_reset_ends_at_its_new_deadline() {
    sim::run(async |_| {
        for new in [2, 9] {
            let (start, mut sleep) = (time::now(), time::sleep(seconds(5)));
            assert_eq!(time::timeout(seconds(1), &mut sleep).await, None);
            sleep.reset(start + seconds(new));
            sleep.await;
            assert_eq!(time::now().since(start), seconds(new));
        }
    });
}

#[test]
fn a_drain_closes_listeners_and_waits_for_open_connections() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), echo);
        let mut stream = connect().await.unwrap();
        assert_echoes(&mut stream).await;
        guest.drain();
        time::sleep(seconds(100)).await;
        assert_eq!(connect().await.err(), Some(Error::Refused));
        assert_echoes(&mut stream).await;
        assert_eq!(guest.status(), None);
        drop(stream);
        assert_eq!(time::timeout(seconds(1), guest.exited()).await, Some(0));
    });
}

#[test]
fn a_guest_that_is_leaving_still_accepts_connections() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), echo);
        guest.send(ToGuest::Leave);
        guest.spawn(async { println!("leaving {}, draining {}", is_leaving(), is_draining()) });
        assert_echoes(&mut connect().await.unwrap()).await;
        assert_eq!(guest.console(), "leaving true, draining false\n");
    });
}

#[test]
fn a_guest_exits_only_when_what_it_wrote_has_been_delivered() {
    static DATA: [u8; 300_000] = [7; 300_000];
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), async || {
            let mut stream = TcpListener::bind(7, 1)?.accept().await.unwrap();
            std::future::poll_fn(|context| stream.poll_write_static(context, &DATA)).await?;
            println!("written");
            Ok::<_, Error>(())
        });
        let (mut stream, mut total) = (connect().await.unwrap(), 0);
        time::sleep(seconds(10)).await;
        assert_eq!((guest.console().as_str(), guest.status()), ("written\n", None));
        while let len @ 1.. = stream.read(&mut [0; 4096]).await.unwrap() {
            total += len;
        }
        assert_eq!((total, guest.exited().await), (DATA.len(), 0));
    });
}

#[test]
fn an_error_from_the_first_task_is_printed_and_gives_status_1() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), async || {
            let _first = TcpListener::bind(7, 1)?;
            TcpListener::bind(7, 1).map(drop)
        });
        assert_eq!(guest.exited().await, 1);
        assert_eq!(guest.console(), "error: port 7 is in use\n");
    });
}

#[test]
fn exit_ends_the_guest_with_its_status_while_other_tasks_wait() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), echo);
        let mut stream = connect().await.unwrap();
        assert_echoes(&mut stream).await;
        guest.spawn(async { pinnace_runtime::exit(42) });
        assert_eq!(guest.exited().await, 42);
    });
}

#[test]
fn a_bad_argument_is_named_and_gives_status_1() {
    sim::run(async |simulation| {
        let options = Options { arguments: "ip=10.0.0.2".into(), ..Options::default() };
        let guest = simulation.start(options, echo);
        assert_eq!(guest.exited().await, 1);
        assert!(guest.console().starts_with("error: cannot use the argument \"ip=10.0.0.2\""));
    });
}

#[test]
fn udp_works_over_both_ip_versions_until_a_drain() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), async || {
            let (mut socket, mut buffer) = (UdpSocket::bind(7)?, [0; 4]);
            while let Some((len, sender)) = socket.recv_from(&mut buffer).await {
                socket.send_to(&buffer[..len], sender)?;
            }
            Ok::<_, Error>(())
        });
        let (mut socket, mut buffer) = (UdpSocket::bind(0).unwrap(), [0; 16]);
        for address in ["10.0.0.2:7", "[fd00::2]:7"] {
            let address: SocketAddr = address.parse().unwrap();
            socket.send_to(b"cut to fit", address).unwrap();
            assert_eq!(socket.recv_from(&mut buffer).await, Some((4, address)));
            assert_eq!(&buffer[..4], b"cut ");
            assert!(matches!(socket.send_to(&[0; 1500], address), Err(Error::TooLarge { .. })));
        }
        guest.drain();
        assert_eq!(guest.exited().await, 0);
    });
}

#[test]
fn a_connection_survives_a_pulled_cable_for_less_than_tcps_120_seconds() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), echo);
        let (mut stream, mut buffer) = (connect().await.unwrap(), [0; 8]);
        assert_echoes(&mut stream).await;

        guest.set_connected(false);
        stream.write_all(b"late").await.unwrap();
        assert_eq!(time::timeout(seconds(30), stream.read(&mut buffer)).await, None);
        guest.set_connected(true);
        assert_eq!((stream.read(&mut buffer).await, &buffer[..4]), (Ok(4), &b"late"[..]));

        guest.set_connected(false);
        let start = time::now();
        stream.write_all(b"lost").await.unwrap();
        assert_eq!(stream.read(&mut buffer).await, Err(Error::TimedOut));
        assert_eq!(time::now().since(start).as_secs(), 120);
    });
}

#[test]
fn a_stalled_tender_is_waited_for_once_and_a_line_that_is_cut_short_is_ended() {
    sim::run(async |simulation| {
        let guest = simulation.start(Options::default(), async || {
            let start = time::now();
            (0..1000).for_each(|_| println!("{}", "x".repeat(3000)));
            time::sleep(Duration::from_millis(1)).await;
            println!("after {} ms", time::now().since(start).as_millis());
            pending::<Result<(), Error>>().await
        });
        time::sleep(seconds(1)).await;
        let console = guest.console();
        let [whole @ .., cut, "after 500 ms"] = &Vec::from_iter(console.lines())[..] else {
            panic!("{:?}", console.lines().last())
        };
        assert!(whole.iter().all(|line| line.len() == 3000) && cut.len() < 3000);
        guest.send(ToGuest::LinesLost(7));
        time::sleep(seconds(1)).await;
        let dropped = format!("pinnace_console_lines_dropped_total {}\n", 1007 - whole.len());
        assert!(guest.metrics().contains(&dropped), "{}", guest.metrics());
    });
}
