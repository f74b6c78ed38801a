//! Uses each part of `std` that works in a guest, and each that does not.
//!
//! It prints what it finds, and exits with status 9.

#![no_main]

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    fs,
    hash::{BuildHasher, RandomState},
    hint::black_box,
    io::{self, Read},
    net::{TcpListener, ToSocketAddrs},
    process::{self, Command},
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

pinnace_runtime::main!(run);

#[repr(align(256))]
struct Aligned(u8);

thread_local! {
    static INITIALISED: Cell<u64> = const { Cell::new(41) };
    static ZEROED: Cell<[u64; 64]> = const { Cell::new([0; 64]) };
    static ALIGNED: Aligned = const { Aligned(7) };
    static WITH_DESTRUCTOR: RefCell<Vec<&'static str>> = RefCell::new(vec!["first"]);
}

static CONSTRUCTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        CONSTRUCTED.store(true, Relaxed);
    }
    construct
};

async fn run() -> Result<(), Box<dyn std::error::Error>> {
    collections();
    thread_locals().await;
    time()?;
    floats();
    unsupported()?;
    println!("random {}", RandomState::new().hash_one(0));
    println!("constructed {}", CONSTRUCTED.load(Relaxed));
    eprint!("standard ");
    eprintln!("error {}", "é".repeat(600).len());
    print!("no newline");
    process::exit(9)
}

fn collections() {
    static SQUARES: LazyLock<Mutex<HashMap<u32, u32>>> = LazyLock::new(Mutex::default);
    let Ok(mut squares) = SQUARES.lock() else { return };
    squares.extend((0..1000).map(|n| (n, n * n)));
    let sorted = BTreeMap::from_iter(squares.drain());
    println!("collections {:?}", sorted.last_key_value());
}

async fn thread_locals() {
    INITIALISED.set(INITIALISED.get() + 1);
    WITH_DESTRUCTOR.with_borrow_mut(|list| list.push("second"));
    // The thread pointer must survive a sleep, in which the guest leaves ring 3.
    pinnace_runtime::time::sleep(Duration::from_millis(20)).await;
    let aligned = ALIGNED.with(|it| (black_box(&raw const *it).addr() % 256, it.0));
    let zeroed = black_box(ZEROED.get()).iter().sum::<u64>();
    let list = WITH_DESTRUCTOR.take();
    println!("thread-locals {} {zeroed} {aligned:?} {list:?}", INITIALISED.get());
    println!("one thread {}", thread::current().id() == thread::current().id());
}

fn time() -> Result<(), std::time::SystemTimeError> {
    let (start, runtime_start) = (Instant::now(), pinnace_runtime::time::now());
    thread::sleep(Duration::from_millis(30));
    let (_sender, receiver) = mpsc::channel::<()>();
    let received = receiver.recv_timeout(Duration::from_millis(30));
    let (real, runtime) = (start.elapsed(), pinnace_runtime::time::now().since(runtime_start));
    println!("slept {} {received:?}", real.min(runtime) >= Duration::from_millis(60));
    println!("unix {}", SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs());
    Ok(())
}

/// Prints every method of both float types that needs a C library.
fn floats() {
    macro_rules! print_all {
        ($float:ty) => {
            let (x, y) = (black_box::<$float>(0.5), black_box::<$float>(2.5));
            let values = [
                [
                    x.sin(),
                    x.cos(),
                    x.tan(),
                    x.asin(),
                    x.acos(),
                    x.atan(),
                    x.atan2(y),
                    x.sin_cos().1,
                ],
                [
                    x.sinh(),
                    x.cosh(),
                    x.tanh(),
                    x.asinh(),
                    y.acosh(),
                    x.atanh(),
                    x.hypot(y),
                    y.cbrt(),
                ],
                [x.exp(), x.exp2(), x.exp_m1(), y.ln(), y.log2(), y.log10(), x.ln_1p(), y.log(x)],
                [
                    y.powf(x),
                    y.powi(black_box(3)),
                    y.sqrt(),
                    y % x,
                    y.mul_add(x, x),
                    y.floor(),
                    y.ceil(),
                    y.round(),
                ],
                [
                    y.trunc(),
                    y.round_ties_even(),
                    x.max(y),
                    x.min(y),
                    <$float>::powf(10.0, x),
                    <$float>::powi(2.0, black_box(3)),
                    y.fract(),
                    y.rem_euclid(2.0),
                ],
            ];
            println!("{} {:.3?}", stringify!($float), values.as_flattened());
        };
    }
    print_all!(f32);
    print_all!(f64);
}

fn unsupported() -> io::Result<()> {
    let errors = [
        ("thread", thread::Builder::new().spawn(|| ()).err()),
        ("read", fs::read("/etc/hostname").err()),
        ("write", fs::write("file", "text").err()),
        ("list", fs::read_dir("/").err()),
        ("metadata", fs::metadata("/").err()),
        ("folder", std::env::current_dir().err()),
        ("command", Command::new("true").status().err()),
        ("listen", TcpListener::bind("0.0.0.0:80").err()),
        ("resolve", "example.com:80".to_socket_addrs().err()),
    ];
    for (name, error) in errors {
        println!("{name}: {:?}", error.map(|error| format!("{:?}, {error}", error.kind())));
    }
    let (variables, arguments) = (std::env::vars().count(), std::env::args().count());
    println!("empty {variables} {arguments} {}", io::stdin().read(&mut [0; 8])?);
    Ok(())
}
