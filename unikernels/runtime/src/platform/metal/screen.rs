//! The screen: 80 by 25 characters, in VGA's text mode or drawn into UEFI's framebuffer.
//!
//! The top rows hold the machine's addresses, and messages scroll below them. Video memory is slow, so
//! only the characters that have changed are drawn. Nothing here needs the heap, since the first errors
//! come before there is one.

use std::{cell::RefCell, fmt::Write, net::IpAddr};

use font8x8::legacy::BASIC_LEGACY;
use pinnace_wire::address::is_link_local;

use super::space::Registers;
use crate::{
    firmware::{Display, Framebuffer},
    platform::port,
};

const COLUMNS: usize = 80;
const ROWS: usize = 25;
const STATUS_ROWS: usize = 2;

const TEXT_ADDRESS: u64 = 0xb_8000;
/// Grey on black, and for the status rows black on grey.
const TEXT_COLOURS: [u16; 2] = [0x0700, 0x7000];
const CRTC_INDEX: u16 = 0x3d4;
const CRTC_DATA: u16 = 0x3d5;
const CURSOR_START: u8 = 0x0a;
const CURSOR_OFF: u8 = 0x20;

type Grid = [[u8; COLUMNS]; ROWS];

struct Screen {
    display: Display,
    /// The video memory, while it is mapped.
    memory: Option<Registers>,
    wanted: Grid,
    /// What is drawn. Zero means that it is not known.
    shown: Grid,
    row: usize,
    column: usize,
}

thread_local! {
    static SCREEN: RefCell<Screen> = const {
        let (wanted, shown) = ([[b' '; COLUMNS]; ROWS], [[0; COLUMNS]; ROWS]);
        RefCell::new(Screen { display: Display::Unusable, memory: None, wanted, shown, row: STATUS_ROWS, column: 0 })
    };
}

/// Runs `work`, unless this is the report of a fault in the screen's own code.
fn with_screen(work: impl FnOnce(&mut Screen)) {
    SCREEN.with(|screen| screen.try_borrow_mut().map(|mut screen| work(&mut screen)).ok());
}

/// Takes over the screen.
///
/// # Safety
/// `boot.s`'s address space is in use, and [`remap`] is called as soon as it is left.
pub unsafe fn start(display: Display) {
    if display == Display::Text {
        port::write8(CRTC_INDEX, CURSOR_START);
        port::write8(CRTC_DATA, CURSOR_OFF);
        // Only a VGA remembers which of its registers is selected.
        if port::read8(CRTC_INDEX) != CURSOR_START {
            return;
        }
    }
    with_screen(|screen| {
        screen.display = display;
        // SAFETY: video memory is not part of the heap, and the caller ends this mapping's use in time.
        screen.memory =
            screen.region().and_then(|(start, len)| unsafe { Registers::early(start, len) });
        screen.set_status("");
    });
}

/// Maps the video memory in the real page tables.
pub fn remap() {
    with_screen(|screen| {
        screen.memory = screen.region().and_then(|(start, len)| Registers::map(start, len).ok())
    });
}

/// Adds a character, which shows after the next [`refresh`].
pub fn put(character: char) {
    with_screen(|screen| {
        if character == '\n' || screen.column == COLUMNS {
            screen.new_line();
        }
        if character != '\n' {
            let byte = if character == '\t' { ' ' } else { character };
            screen.wanted[screen.row][screen.column] =
                byte.try_into().ok().filter(u8::is_ascii).unwrap_or(b'?');
            screen.column += 1;
        }
    });
}

/// Draws what has changed.
pub fn refresh() {
    with_screen(Screen::draw);
}

/// Puts the machine's addresses into the status rows, IPv4 first.
pub fn show_addresses(addresses: &[IpAddr]) {
    let mut text = String::new();
    for is_ipv6 in [false, true] {
        for address in addresses.iter().filter(|&&it| it.is_ipv6() == is_ipv6 && !is_link_local(it))
        {
            let _ = write!(text, "  {address}");
        }
    }
    with_screen(|screen| {
        screen.set_status(if text.is_empty() { "  waiting for an address" } else { &text })
    });
    refresh();
}

impl Screen {
    /// The address and the length of the video memory.
    fn region(&self) -> Option<(u64, u64)> {
        match self.display {
            Display::Text => Some((TEXT_ADDRESS, 2 * (COLUMNS * ROWS) as u64)),
            Display::Pixels(it) => Some((it.address, it.pitch * it.height)),
            Display::Unusable => None,
        }
    }

    fn set_status(&mut self, text: &str) {
        let mut bytes = " Pinnace".bytes().chain(text.bytes());
        self.wanted[..STATUS_ROWS].as_flattened_mut().fill_with(|| bytes.next().unwrap_or(b' '));
    }

    fn new_line(&mut self) {
        if self.row + 1 < ROWS {
            self.row += 1;
        } else {
            self.wanted.copy_within(STATUS_ROWS + 1.., STATUS_ROWS);
            self.wanted[self.row].fill(b' ');
        }
        self.column = 0;
    }

    fn draw(&mut self) {
        let Some(memory) = self.memory else { return };
        let cells = self.wanted.as_flattened().iter().zip(self.shown.as_flattened_mut());
        for (index, (&wanted, shown)) in
            cells.enumerate().filter(|(_, (wanted, shown))| **wanted != **shown)
        {
            let is_status = index < STATUS_ROWS * COLUMNS;
            *shown = wanted;
            match self.display {
                Display::Pixels(framebuffer) => {
                    let glyph = BASIC_LEGACY[usize::from(wanted)]
                        .map(|line| if is_status { !line } else { line });
                    draw_glyph(memory, &framebuffer, glyph, [index % COLUMNS, index / COLUMNS]);
                }
                _ => memory.write(
                    2 * index as u64,
                    TEXT_COLOURS[usize::from(is_status)] | u16::from(wanted),
                ),
            }
        }
    }
}

/// Draws a glyph of 8 by 8 bits twice as tall as wide, and twice as large on a large screen.
fn draw_glyph(memory: Registers, screen: &Framebuffer, glyph: [u8; 8], [column, row]: [usize; 2]) {
    let scale = if screen.width >= 1600 && screen.height >= 800 { 2 } else { 1 };
    let (left, top) = (column as u64 * 8 * scale, row as u64 * 16 * scale);
    for y in (top..screen.height).take(if scale == 2 { 32 } else { 16 }) {
        let line = glyph[((y - top) / (2 * scale) % 8) as usize];
        for x in left..screen.width.min(left + 8 * scale) {
            let byte = if line >> ((x - left) / scale) & 1 == 0 { 0 } else { u8::MAX };
            let at = y * screen.pitch + x * screen.pixel_len;
            match screen.pixel_len {
                4 => memory.write(at, u32::from_ne_bytes([byte; 4])),
                len => (at..at + len).for_each(|at| memory.write(at, byte)),
            }
        }
    }
}
