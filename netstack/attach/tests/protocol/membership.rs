//! An endpoint against a scripted switch that ends and starts again.

use std::{
    fs,
    net::Ipv4Addr,
    os::{fd::AsFd, unix::net::UnixDatagram},
    path::PathBuf,
    thread,
    time::Duration,
};

use pinnace_attach::{
    Attach, Error, Line, Membership, MembershipEvent as Event, Network, Order, Protocol, Reply,
    Request, Rule, receive_from,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::TempDir;

const HTTP: Rule = Rule::new(Protocol::TCP, 80);
const HTTPS: Rule = Rule::new(Protocol::TCP, 443);
const DNS: Rule = Rule::new(Protocol::UDP, 53);

struct MockSwitch {
    folder: TempDir,
    socket: UnixDatagram,
}

impl MockSwitch {
    /// A switch, an endpoint that has joined it, and the switch's end of their connection.
    fn with_endpoint() -> (Self, Membership, Line) {
        let folder = TempDir::new().expect("a folder");
        let socket = UnixDatagram::bind(folder.path().join("switch")).expect("a socket");
        let switch = Self { folder, socket };
        let fd = switch.socket.as_fd();
        let (joined, _, line) = switch
            .answer(&welcome(), || Membership::join(switch.path(), Attach::default(), fd, fd));
        (switch, joined.expect("a welcome"), line)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("switch")
    }

    /// Answers the one request that `client` makes.
    fn answer<T>(&self, reply: &Reply, client: impl FnOnce() -> T) -> (T, Attach, Line) {
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let timeout = Timespec { tv_sec: 30, tv_nsec: 0 };
                poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&timeout))
                    .expect("a wait");
                let mut message = receive_from(&self.socket, 4000).expect("a request");
                assert_eq!(message.descriptors.len(), 3);
                let line = Line::adopt(message.descriptors.remove(0)).expect("a line");
                line.send(reply, &[self.socket.as_fd()]).expect("a reply");
                match serde_json::from_slice(&message.bytes) {
                    Ok(Request::Attach(attach)) => (attach, line),
                    other => panic!("{other:?}"),
                }
            });
            let result = client();
            let (attach, line) = server.join().expect("the mock");
            (result, attach, line)
        })
    }

    /// Any descriptor serves as ring and bell, since the mock only counts them.
    fn poll(&self, endpoint: &mut Membership) -> Result<Option<Event>, Error> {
        endpoint.poll(self.socket.as_fd(), self.socket.as_fd())
    }

    fn has_request(&self) -> bool {
        receive_from(&self.socket, 4000).is_ok()
    }
}

fn welcome() -> Reply {
    Reply::Welcome(Network {
        mac: [2; 6],
        mtu: 1500,
        addresses: Vec::new(),
        gateways: Vec::new(),
        alias: Ipv4Addr::LOCALHOST,
    })
}

/// Gives an order whose reply is already waiting.
fn order(endpoint: &mut Membership, line: &Line, order: Order, reply: Reply) -> Result<(), Error> {
    line.send(&reply, &[]).expect("a reply");
    let result = endpoint.order(&order);
    line.receive::<Order>().expect("the order");
    result
}

#[test]
fn an_attached_endpoint_needs_no_timer() {
    let (switch, mut endpoint, _line) = MockSwitch::with_endpoint();
    assert!(matches!(switch.poll(&mut endpoint), Ok(None)));
    assert_eq!(endpoint.timeout(), None);
    assert!(!switch.has_request());
}

#[test]
fn rejoins_with_the_ports_that_it_still_holds() {
    let (switch, mut endpoint, line) = MockSwitch::with_endpoint();
    order(&mut endpoint, &line, Order::Claim(HTTP), Reply::Done).expect("a claim");
    order(&mut endpoint, &line, Order::Claim(DNS), Reply::Done).expect("a claim");
    let refused = order(&mut endpoint, &line, Order::Claim(HTTPS), Reply::Refused("taken".into()));
    assert!(matches!(refused, Err(Error::Refused(_))));

    drop(line);
    assert!(matches!(switch.poll(&mut endpoint), Ok(Some(Event::Lost))));
    assert_eq!(endpoint.timeout(), Some(Duration::ZERO));
    assert!(matches!(endpoint.order(&Order::Release(DNS)), Err(Error::Absent(_))));
    assert!(matches!(endpoint.order(&Order::Claim(HTTPS)), Err(Error::Absent(_))));

    let (event, request, _line) = switch.answer(&welcome(), || switch.poll(&mut endpoint));
    assert!(matches!(event, Ok(Some(Event::Rejoined { old })) if old.check().is_err()));
    assert_eq!(request.rules, [HTTP]);
    assert!(endpoint.connection().check().is_ok());
    assert_eq!(endpoint.timeout(), None);
}

#[test]
fn retries_quietly_until_a_switch_listens() {
    let (mut switch, mut endpoint, line) = MockSwitch::with_endpoint();
    drop(line);
    fs::remove_file(switch.path()).expect("the socket's file");
    assert!(matches!(switch.poll(&mut endpoint), Ok(Some(Event::Lost))));
    for _ in 0..2 {
        assert!(matches!(switch.poll(&mut endpoint), Ok(None)));
        assert_eq!(endpoint.timeout(), Some(Duration::from_millis(100)));
    }
    switch.socket = UnixDatagram::bind(switch.path()).expect("a socket");
    let (event, ..) = switch.answer(&welcome(), || switch.poll(&mut endpoint));
    assert!(matches!(event, Ok(Some(Event::Rejoined { .. }))));
}

#[test]
fn reports_each_refusal_once() {
    let (switch, mut endpoint, line) = MockSwitch::with_endpoint();
    drop(line);
    assert!(matches!(switch.poll(&mut endpoint), Ok(Some(Event::Lost))));
    let reported = ["taken", "taken", "full"].map(|reason| {
        match switch.answer(&Reply::Refused(reason.into()), || switch.poll(&mut endpoint)).0 {
            Ok(Some(Event::Refused(Error::Refused(reason)))) => Some(reason),
            Ok(None) => None,
            other => panic!("{other:?}"),
        }
    });
    assert_eq!(reported, [Some("taken".into()), None, Some("full".into())]);
}

#[test]
fn does_not_rejoin_after_leaving_its_group() {
    let (switch, mut endpoint, line) = MockSwitch::with_endpoint();
    order(&mut endpoint, &line, Order::Leave, Reply::Done).expect("leaving");
    drop(line);
    assert!(matches!(switch.poll(&mut endpoint), Ok(Some(Event::Lost))));
    assert_eq!(endpoint.timeout(), None);
    assert!(matches!(switch.poll(&mut endpoint), Ok(None)));
    assert!(!switch.has_request());
}

#[test]
fn eviction_is_final_even_when_it_comes_in_place_of_a_reply() {
    for during_order in [false, true] {
        let (switch, mut endpoint, line) = MockSwitch::with_endpoint();
        let notice = Reply::Evicted("corrupt ring".into());
        if during_order {
            assert!(order(&mut endpoint, &line, Order::Claim(HTTP), notice).is_err());
        } else {
            line.send(&notice, &[]).expect("a notice");
        }
        drop(line);
        for _ in 0..2 {
            assert!(matches!(switch.poll(&mut endpoint), Err(Error::Evicted(_))));
        }
        assert!(!switch.has_request());
    }
}
