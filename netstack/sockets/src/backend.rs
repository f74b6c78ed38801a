//! Dispatches a socket's methods to the userspace stack, or to the kernel for local traffic.

pub enum Backend<U, K> {
    Userspace(U),
    Kernel(K),
}

/// Defines methods that call the method of the same name on either backend.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("Behaves as `", stringify!($name), "` does on a socket of the kernel.")]
        pub fn $name(&self, $($argument: $kind),*) -> std::io::Result<$result> {
            match &self.0 {
                $crate::backend::Backend::Userspace(it) => it.$name($($argument),*),
                $crate::backend::Backend::Kernel(it) => it.$name($($argument),*),
            }
        }
    )+};
}

/// Defines the methods for timeouts and non-blocking mode, and `try_clone`.
macro_rules! blocking_methods {
    () => {
        $crate::backend::blocking_methods!(read_timeout, set_read_timeout, Read);
        $crate::backend::blocking_methods!(write_timeout, set_write_timeout, Write);
        $crate::backend::blocking_methods!(set_nonblocking);
    };
    (set_nonblocking) => {
        /// Makes calls fail with `WouldBlock` where they would wait.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            match &self.0 {
                $crate::backend::Backend::Userspace(it) => {
                    it.blocking.nonblocking.store(nonblocking, std::sync::atomic::Ordering::Relaxed)
                }
                $crate::backend::Backend::Kernel(it) => it.set_nonblocking(nonblocking)?,
            }
            Ok(())
        }

        /// Returns another handle to the same socket, which shares its options.
        pub fn try_clone(&self) -> std::io::Result<Self> {
            Ok(Self(match &self.0 {
                $crate::backend::Backend::Userspace(it) => {
                    $crate::backend::Backend::Userspace(std::sync::Arc::clone(it))
                }
                $crate::backend::Backend::Kernel(it) => {
                    $crate::backend::Backend::Kernel(it.try_clone()?)
                }
            }))
        }
    };
    ($get:ident, $set:ident, $direction:ident) => {
        /// Returns the timeout for calls in this direction. `None` means that they wait for ever.
        pub fn $get(&self) -> std::io::Result<Option<std::time::Duration>> {
            match &self.0 {
                $crate::backend::Backend::Userspace(it) => {
                    Ok(it.blocking.timeout($crate::wait::Direction::$direction))
                }
                $crate::backend::Backend::Kernel(it) => it.$get(),
            }
        }

        /// Sets the timeout for calls in this direction. A timeout of zero is an error.
        pub fn $set(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            match &self.0 {
                $crate::backend::Backend::Userspace(it) => {
                    it.blocking.set_timeout($crate::wait::Direction::$direction, timeout)
                }
                $crate::backend::Backend::Kernel(it) => it.$set(timeout),
            }
        }
    };
}

pub(crate) use blocking_methods;
pub(crate) use forward;
