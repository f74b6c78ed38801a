//! A socket of the stack's, or of the kernel's for local traffic.

pub enum Either<O, K> {
    Ours(O),
    Kernel(K),
}

/// Methods that both kinds have under one name.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)+) => {$(
        #[doc = "As in std."]
        pub fn $name(&self, $($argument: $kind),*) -> std::io::Result<$result> {
            match &self.0 {
                $crate::either::Either::Ours(it) => it.$name($($argument),*),
                $crate::either::Either::Kernel(it) => it.$name($($argument),*),
            }
        }
    )+};
}

/// The methods that say how long a socket waits.
macro_rules! patience {
    () => {
        $crate::either::patience!(read_timeout, set_read_timeout, Read);
        $crate::either::patience!(write_timeout, set_write_timeout, Write);
        $crate::either::patience!(set_nonblocking);
    };
    (set_nonblocking) => {
        #[doc = "As in std."]
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            match &self.0 {
                $crate::either::Either::Ours(it) => {
                    it.patience.nonblocking.store(nonblocking, std::sync::atomic::Ordering::Relaxed)
                }
                $crate::either::Either::Kernel(it) => it.set_nonblocking(nonblocking)?,
            }
            Ok(())
        }

        /// Another handle to the same socket, with the same settings.
        pub fn try_clone(&self) -> std::io::Result<Self> {
            Ok(Self(match &self.0 {
                $crate::either::Either::Ours(it) => {
                    $crate::either::Either::Ours(std::sync::Arc::clone(it))
                }
                $crate::either::Either::Kernel(it) => {
                    $crate::either::Either::Kernel(it.try_clone()?)
                }
            }))
        }
    };
    ($get:ident, $set:ident, $direction:ident) => {
        #[doc = "As in std."]
        pub fn $get(&self) -> std::io::Result<Option<std::time::Duration>> {
            match &self.0 {
                $crate::either::Either::Ours(it) => {
                    Ok(it.patience.timeout($crate::wait::Direction::$direction))
                }
                $crate::either::Either::Kernel(it) => it.$get(),
            }
        }

        #[doc = "As in std."]
        pub fn $set(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            match &self.0 {
                $crate::either::Either::Ours(it) => {
                    it.patience.set_timeout($crate::wait::Direction::$direction, timeout)
                }
                $crate::either::Either::Kernel(it) => it.$set(timeout),
            }
        }
    };
}

pub(crate) use forward;
pub(crate) use patience;
