//! `allow`, `auth` and `rate`.

use base64ct::{Base64, Base64Bcrypt, Encoding};
use pinnace_runtime::time;
use pinnace_settings::User;

use crate::harness::{Connection, MARGIN, Project, Upstream, http2::Peer, seconds, simulate};

/// A user whose hash another implementation has made.
fn user(name: &str, password: &str, cost: u8) -> User {
    let text = bcrypt::hash(password, cost.into()).unwrap();
    let [salt, hash] = [&text[7..29], &text[29..]].map(|it| Base64Bcrypt::decode_vec(it).unwrap());
    User { name: name.into(), cost, salt: salt.try_into().unwrap(), hash: hash.try_into().unwrap() }
}

fn login(path: &str, credentials: &str) -> String {
    format!("GET {path}\nAuthorization: basic {}", Base64::encode_string(credentials.as_bytes()))
}

fn with_users(settings: &str, users: Vec<User>) -> Project {
    let mut project = Project::new(settings);
    project.config.users =
        vec![("users".into(), users), ("others".into(), vec![user("bob", "b", 4)])];
    project
}

#[test]
fn no_spelling_of_a_path_gets_round_a_rule_in_either_version() {
    let settings = "http.h2c = true
    route = [
        { clean_urls = true },
        { path = '/app', proxy = 'http://10.0.0.1:3000' },
        { path = '/admin', allow = '192.0.2.0/24' },
        { path = '/app/admin', allow = [] },
        { path = '/app/status', exact = true, allow = [] },
        { path = '/page.html', allow = [] },
        { path = '/data.json.gz', allow = [] },
        { path = '/clean', allow = [] },
        { path = '/top/index.html', allow = [] },
        { path = '/only/', exact = true, allow = [] },
        { path = '/open', allow = ['192.0.2.1', '10.0.0.0/8'] },
    ]";
    let files = [
        "admin/a",
        "page.html",
        "page.html.gz",
        "clean.html",
        "data.json",
        "top/index.html",
        "only/index.html",
        "only/a",
        "open",
    ];
    files.iter().fold(Project::new(settings), |it, path| it.file(path, "a")).simulate(async |_| {
        let (mut listener, mut peer) = (Upstream::listen(), Peer::open(false).await);
        let denied = "/admin /admin/a //admin/a /./admin/a /x/../admin/a /%61dmin/a /admin%2fa /x/..%2fadmin/a /page /page.html.gz \
            /clean.html /top/ /top/. /only/index.html /app/admin /app//admin/ /app/ADMIN /app/admin;x /app/;x/admin /app/.;/admin \
            /app/%5cadmin /app/admin%5cx /app/admin/../x /app/%61dmin /app/status/ /app/Status?a \
            /app/;x%2fy/admin /app/;%5cy/admin/a /data.json";
        let cases = denied.split_whitespace().map(|it| (it, 403)).chain([("/open", 200), ("/only/a", 200), ("/admins", 404)]);
        for (target, status) in cases {
            assert_eq!(Connection::fetch(&format!("GET {target}")).await.status, status, "{target}");
            let stream = peer.send_get(target).await;
            assert_eq!(peer.read_response(stream).await.0, status, "{target}");
        }
        assert_eq!(Connection::fetch("GET http://b.test/admin/a").await.status, 403);
        assert!(listener.try_accept().await.is_none());
    });
}

#[test]
fn a_password_must_be_right_for_every_route_that_matches() {
    let long = "é".repeat(50);
    let users = vec![
        user("ann", "a:b", 4),
        user("bob", "b", 5),
        user("empty", "", 4),
        user("zoë", &long, 4),
    ];
    with_users("route = [{ auth = 'users' }, { path = '/b', auth = 'others' }]", users).simulate(
        async move |_| {
            let challenge = Connection::fetch("GET /").await;
            assert_eq!(
                (challenge.status, &challenge.header("www-authenticate")[..12]),
                (401, "Basic realm=")
            );
            for (path, credentials, status) in [
                ("/", "ann:a:b", 200),
                ("/", "empty:", 200),
                ("/", &format!("zoë:{long}"), 200),
                ("/", "ann:a", 401),
                ("/", "ann:a:b\0a:b", 401),
                ("/", "Ann:a:b", 401),
                ("/", "bob:a:b", 401),
                ("/", "empty", 401),
                ("/", ":", 401),
                ("/b", "ann:a:b", 401),
                ("/b", "bob:b", 404),
            ]
            .repeat(2)
            {
                assert_eq!(
                    Connection::fetch(&login(path, credentials)).await.status,
                    status,
                    "{credentials}"
                );
            }
            assert_eq!(Connection::fetch("GET /\nAuthorization: Basic !").await.status, 401);
        },
    );
}

#[test]
fn guesses_hold_up_no_request_and_take_as_long_for_any_user() {
    let settings = "http.trusted_proxies = '10.0.0.1'\nroute = [{ path = '/a', auth = 'users' }]";
    with_users(settings, vec![user("ann", "a", 4), user("bob", "b", 8)]).simulate(async |server| {
        server.guest.set_iteration_time(pinnace_runtime::sim::LATENCY);
let mut client = Connection::http().await;
        let mut time_of = async |request: String| {
            let start = time::now();
            client.send_request(&request).await;
            (client.read_response().await.status, time::now().since(start))
        };
        // Each of bcrypt's rounds is an iteration of the event loop.
        let (plain, wrong) =
            (time_of("GET /".into()).await.1, time_of(login("/a", "bob:x")).await.1);
        assert!(wrong > 50 * plain);
        for credentials in ["ann:x", "nobody:x"] {
            assert!(matches!(time_of(login("/a", credentials)).await, (401, time) if time.abs_diff(wrong) <= plain));
        }
        assert_eq!(time_of(login("/a", "bob:b")).await.0, 404);

        let mut guessers = Vec::new();
        for _ in 0..140 {
            guessers.push(Connection::http().await);
        }
        for guesser in &mut guessers {
            guesser.send_request(&(login("/a", "bob:x") + "\nX-Forwarded-For: 192.0.2.1")).await;
        }
        time::sleep(wrong / 2).await;
        assert_eq!(server.metric("http_route_responses_total{route=\"none\",code=\"429\"}"), 140 - 128);
        assert!(time_of("GET /".into()).await.1 < 3 * plain);
        assert!(time_of(login("/a", "bob:b")).await.1 < 3 * plain);
        assert!(matches!(time_of(login("/a", "ann:a")).await, (404, time) if time < 3 * wrong));
        guessers.into_iter().for_each(Connection::abort);
    });
}

#[test]
fn right_credentials_count_only_under_the_basic_scheme() {
    with_users("route = [{ auth = 'users' }]", vec![user("ann", "a", 4)]).simulate(async |_| {
        let mut client = Connection::http().await;
        for (scheme, status) in [("Bearer", 401), ("BASIC", 200), ("Digest", 401)] {
            client.send_request(&login("/", "ann:a").replace("basic", scheme)).await;
            assert_eq!(client.read_response().await.status, status, "{scheme}");
        }
    });
}

#[test]
fn the_access_log_names_a_user_only_with_the_right_password() {
    for (format, named) in [("combined", r#" - a\x22n ["#), ("json", r#","user":"a\u0022n"}"#)] {
        let settings = format!("http.access_log = '{format}'\nroute = [{{ auth = 'users' }}]");
        with_users(&settings, vec![user("a\"n", "a", 4)]).simulate(async move |server| {
            let mut client = Connection::http().await;
            for credentials in ["a\"n:a", "a\"n:wrong", "a\"n:a"] {
                client.send_request(&login("/", credentials)).await;
                client.read_response().await;
            }
            let are_named = server.access_log().into_iter().map(|line| line.contains(named));
            assert_eq!(Vec::from_iter(are_named), [true, false, true], "{format}");
        });
    }
}

#[test]
fn half_of_the_password_queue_is_kept_for_new_clients_who_are_served_in_order() {
    let settings = "http.trusted_proxies = '10.0.0.1'\nroute = [{ auth = 'users' }]";
    with_users(settings, vec![user("bob", "b", 10)]).simulate(async |server| {
        server.guest.set_iteration_time(pinnace_runtime::sim::LATENCY);
        let mut guessers = Vec::new();
        for _ in 0..1200 {
            guessers.push(Connection::http().await);
        }
        let refused = || server.metric("http_route_responses_total{route=\"none\",code=\"429\"}");
        // Five clients guess 120 times each, and then 600 others once each.
        for (half, clients, expected) in [(0, 5, 600 - 512), (1, 600, 1200 - 1024)] {
            for (number, guesser) in guessers[half * 600..][..600].iter_mut().enumerate() {
                let from =
                    format!("172.{half}.{}.{}", number % clients / 200, number % clients % 200);
                guesser
                    .send_request(&format!("{}\nX-Forwarded-For: {from}", login("/", "bob:x")))
                    .await;
            }
            time::sleep(100 * pinnace_runtime::sim::LATENCY).await;
            assert_eq!(refused(), expected);
        }
        assert_eq!(guessers[0].read_response().await.status, 401);
        assert_eq!(server.metric("http_route_responses_total{route=\"none\",code=\"401\"}"), 1);
        guessers.into_iter().for_each(Connection::abort);
    });
}

const RATES: &str = "memory = 16
    http.trusted_proxies = '10.0.0.1'
    route = [{ rate = '10/s', burst = 20 }, { path = '/slow', rate = '2/Minute' }]";

async fn count_allowed(client: &mut Connection, path: &str, from: &str, count: usize) -> usize {
    let mut allowed = 0;
    for _ in 0..count {
        client.send_request(&format!("GET {path}\nX-Forwarded-For: {from}")).await;
        allowed += usize::from(client.read_response().await.status != 429);
    }
    allowed
}

#[test]
fn each_client_gets_its_burst_and_then_its_rate() {
    simulate(RATES, async |_| {
        let client = &mut Connection::http().await;
        assert_eq!(count_allowed(client, "/", "192.0.2.1", 30).await, 21);
        assert_eq!(count_allowed(client, "/", "::ffff:192.0.2.1", 1).await, 0);
        time::sleep(seconds(1) + MARGIN).await;
        assert_eq!(count_allowed(client, "/", "192.0.2.1", 30).await, 10);
        // A refused request counts against no rule.
        assert_eq!(count_allowed(client, "/slow", "2001:db8::1", 30).await, 2);
        assert_eq!(count_allowed(client, "/", "2001:db8::2:3", 30).await, 19);
        assert_eq!(count_allowed(client, "/", "2001:db8:0:1::1", 30).await, 21);
        assert_eq!(
            Connection::fetch("GET /slow\nX-Forwarded-For: 2001:db8::1")
                .await
                .header("retry-after"),
            "30"
        );
    });
}

#[test]
fn a_crowd_takes_no_memory_and_frees_no_limited_client() {
    simulate(RATES, async |server| {
        let client = &mut Connection::http().await;
        assert_eq!(count_allowed(client, "/slow", "192.0.2.1", 3).await, 2);
        let used = server.used_kib();
        for number in 0..8000 {
            assert_eq!(count_allowed(client, "/", &format!("2001:db8:{number:x}::"), 1).await, 1);
        }
        assert_eq!(count_allowed(client, "/slow", "192.0.2.1", 1).await, 0);
        assert!(server.used_kib() < used + 16);
    });
}
