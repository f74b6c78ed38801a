//! The two things that safe Rust cannot say.

use crate::engine::Core;

// SAFETY: it is not `Send` only for its reference counts and packet buffers. They are all made for
// it and stay inside it: nothing that a stack or a link returns to this crate's callers holds one.
// So they move between threads together, under the engine's lock.
unsafe impl Send for Core {}

/// Has `handler` run when `main` returns, or the process calls `exit`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it only keeps the pointer, which is to a function of the right type.
    unsafe { libc::atexit(handler) };
}
