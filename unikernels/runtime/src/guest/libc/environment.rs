//! The environment variables, which are set once before the first task runs.

use std::{
    ffi::{CStr, CString, c_char},
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicPtr, Ordering::Relaxed},
    },
};

/// The list of `NAME=VALUE` strings, which ends with a null pointer. Null means that there are none.
#[unsafe(no_mangle)]
static pinnace_environ: AtomicPtr<*const c_char> = AtomicPtr::new(ptr::null_mut());

static VARIABLES: OnceLock<Vec<CString>> = OnceLock::new();

/// Sets the variables, each of which is `NAME=VALUE`.
pub fn set<'a>(variables: impl Iterator<Item = &'a [u8]>) {
    let variables =
        variables.filter(|it| it.contains(&b'=')).filter_map(|it| CString::new(it).ok());
    let pointers = VARIABLES.get_or_init(|| variables.collect()).iter().map(|it| it.as_ptr());
    pinnace_environ
        .store(Vec::from_iter(pointers.chain([ptr::null()])).leak().as_mut_ptr(), Relaxed);
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn pinnace_getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let mut variables = VARIABLES.get().into_iter().flatten().rev();
    let value =
        variables.find_map(|it| it.as_bytes_with_nul().strip_prefix(name)?.strip_prefix(b"="));
    value.map_or(ptr::null(), |value| value.as_ptr().cast())
}
