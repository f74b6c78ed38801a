//! Printing that survives a closed pipe, and that does not block a server.

/// Prints a line on `stdout` or `stderr`, through [`output::print`](crate::output::print).
#[macro_export]
macro_rules! say {
    (stdout, $($argument:tt)*) => {
        $crate::output::print($crate::output::Stream::Stdout, &format!($($argument)*))
    };
    (stderr, $($argument:tt)*) => {
        $crate::output::print($crate::output::Stream::Stderr, &format!($($argument)*))
    };
}
