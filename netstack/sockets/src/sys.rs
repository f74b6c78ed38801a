//! The crate's unsafe code: moving the stack between threads, and a hook at exit.

/// Makes a value `Send` by keeping it apart from everything else that is not.
///
/// A stack and its link are not `Send`, since they share packet pools and mappings through
/// non-atomic reference counts. It is sound to move such a value to another thread if every handle
/// to those counts moves with it. This type has the compiler check that. The value is made and used
/// only by closures that are `Send` and return what is `Send`, so they can neither bring an `Rc` or
/// a packet in, nor take one out.
///
/// ```compile_fail,E0277
#[doc = concat!("# #[path = \"", env!("CARGO_MANIFEST_DIR"), "/src/sys.rs\"] mod sys;")]
/// # use {std::rc::Rc, sys::Isolated};
/// let (mut count, ()) = Isolated::new(|| Ok::<_, ()>((Rc::new(1), ()))).unwrap();
/// let escaped = count.with(|count| Rc::clone(count));
/// ```
///
/// ```compile_fail,E0277
#[doc = concat!("# #[path = \"", env!("CARGO_MANIFEST_DIR"), "/src/sys.rs\"] mod sys;")]
/// # use {std::rc::Rc, sys::Isolated};
/// let outside = Rc::new(1);
/// let shared = Isolated::new(|| Ok::<_, ()>((Rc::clone(&outside), ())));
/// ```
///
/// ```
#[doc = concat!("# #[path = \"", env!("CARGO_MANIFEST_DIR"), "/src/sys.rs\"] mod sys;")]
/// # use {std::rc::Rc, sys::Isolated};
/// let (mut count, ()) = Isolated::new(|| Ok::<_, ()>((Rc::new(1), ()))).unwrap();
/// let copy = std::thread::spawn(move || count.with(|count| **count));
/// assert_eq!(copy.join().unwrap(), 1);
/// ```
pub struct Isolated<T>(T);

// SAFETY: the bounds on the methods below keep every handle to the value's reference counts inside
// the value, so one thread at a time has them all. What the bounds cannot exclude is a value that is
// tied to its thread, or a handle in a thread-local. The stack is `no_std`, the links hold only
// descriptors and memory, and both of this crate's thread-locals have types that are `Send`.
unsafe impl<T> Send for Isolated<T> {}

impl<T> Isolated<T> {
    /// Isolates the first thing that `make` returns, and passes the second on.
    pub fn new<R: Send, E: Send>(
        make: impl FnOnce() -> Result<(T, R), E> + Send,
    ) -> Result<(Self, R), E> {
        make().map(|(value, rest)| (Self(value), rest))
    }

    /// Runs `work` on the value.
    pub fn with<R: Send>(&mut self, work: impl FnOnce(&mut T) -> R + Send) -> R {
        work(&mut self.0)
    }

    /// Runs `work` on the value, and lends it a callback that need not be `Send`.
    pub fn with_callback<C: Callback + ?Sized, R: Send>(
        &mut self,
        callback: &mut C,
        work: impl FnOnce(&mut T, &mut C) -> R + Send,
    ) -> R {
        work(&mut self.0, callback)
    }
}

/// A program's closure that consumes received bytes, and returns how many.
pub type ReadCallback<'a> = dyn FnMut(&[u8]) -> usize + 'a;
/// A program's closure that fills a send buffer, and returns how many bytes it wrote.
pub type WriteCallback<'a> = dyn FnMut(&mut [u8]) -> usize + 'a;

/// A closure through which only bytes and a length can pass, or `()` for none.
#[expect(private_bounds, reason = "another implementation could make `Isolated` unsound")]
pub trait Callback: Sealed {}

impl<C: Sealed + ?Sized> Callback for C {}

trait Sealed {}

impl Sealed for () {}
impl Sealed for ReadCallback<'_> {}
impl Sealed for WriteCallback<'_> {}

/// Registers `handler` to run when `main` returns, or the process calls `exit`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `atexit` only stores the pointer, which is to a function of the right type.
    unsafe { libc::atexit(handler) };
}
