//! Printing that survives a closed pipe.

/// Prints a line. Unlike `println!` it survives a closed pipe, as a server must.
#[macro_export]
macro_rules! say {
    ($stream:ident, $($argument:tt)*) => {{
        let line = format!("{}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::$stream(), line.as_bytes());
    }};
}
