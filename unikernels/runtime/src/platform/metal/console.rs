//! The console with no tender: text goes to the screen and to the serial port.

use std::fmt::{self, Write};

use super::{screen, serial};

/// Prints `text`. Returns false if the serial port stopped taking bytes.
pub fn print(text: fmt::Arguments<'_>) -> bool {
    let mut console = Escaped { serial: Ok(()) };
    let outcome = console.write_fmt(text);
    screen::refresh();
    outcome.and(console.serial).is_ok()
}

/// Prints `text` and a newline. Returns false if the serial port stopped taking bytes.
pub fn print_line(text: fmt::Arguments<'_>) -> bool {
    print(format_args!("{text}\n"))
}

/// A writer that escapes control characters, so that a client's text cannot control the terminal.
/// Elsewhere the tender does that.
struct Escaped {
    /// A serial port that has failed is not waited for again within one text.
    serial: fmt::Result,
}

impl Write for Escaped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if character.is_control() && !matches!(character, '\n' | '\t') {
                write!(self, "{}", character.escape_default())?;
                continue;
            }
            screen::put(character);
            let mut bytes = [0; 4];
            let encoded =
                if character == '\n' { "\r\n" } else { character.encode_utf8(&mut bytes) };
            self.serial = self.serial.and_then(|()| serial::send(encoded));
        }
        Ok(())
    }
}
