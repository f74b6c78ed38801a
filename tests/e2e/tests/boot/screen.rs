//! What the screen shows.

use pinnace_e2e::{OVMF, Testbed, eventually};

use crate::harness::{MONITOR, bed, query_qemu_monitor};

/// The text of a VGA's 25 rows.
fn text_mode(bed: &Testbed) -> Vec<String> {
    query_qemu_monitor(bed, "pmemsave 0xb8000 4000 screen");
    let rows = bed.read("screen");
    rows.chunks(160)
        .map(|row| row.iter().step_by(2).map(|&byte| char::from(byte)).collect())
        .collect()
}

/// The text in a screenshot, read back with the font that it was drawn in.
fn pixels(bed: &Testbed) -> Vec<String> {
    query_qemu_monitor(bed, "screendump screen");
    let file = bed.read("screen");
    let mut fields = file.splitn(5, u8::is_ascii_whitespace);
    let width: usize = str::from_utf8(fields.nth(1).unwrap()).unwrap().parse().unwrap();
    let pixels = fields.nth(2).unwrap();
    let character = |column: usize, row: usize| {
        let is_lit = |x: usize, y: usize| {
            pixels.get(3 * ((16 * row + 2 * y) * width + 8 * column + x)) > Some(&127)
        };
        let glyph: [u8; 8] =
            std::array::from_fn(|y| (0..8).map(|x| u8::from(is_lit(x, y)) << x).sum());
        let matches = |&byte: &u8| {
            [glyph, glyph.map(|line| !line)]
                .contains(&font8x8::legacy::BASIC_LEGACY[usize::from(byte)])
        };
        char::from((b' '..=b'~').find(matches).unwrap_or(b'?'))
    };
    (0..25).map(|row| (0..80).map(|column| character(column, row)).collect()).collect()
}

#[test]
fn the_address_and_the_reason_for_a_refusal_are_on_the_screen_with_bios_and_with_uefi() {
    let bed = bed();
    bed.run_ok("pinnace build site --format iso -o site.iso --ip 10.0.0.2/24 --ip fd00::2/64");
    for (firmware, read) in [("", text_mode as fn(&Testbed) -> Vec<String>), (OVMF, pixels)] {
        let flags = format!("-M q35 -m 256 -vga std {firmware} -cdrom site.iso {MONITOR}");
        for (cpu, status, message) in [
            ("max", "10.0.0.2  fd00::2", "Listening on TCP port 80"),
            ("qemu64", "Pinnace", "Proxmox: set"),
        ] {
            let guest = bed.qemu(&format!("{flags} -cpu {cpu}"), "virtio-net-pci,romfile=", None);
            guest.wait_for(message);
            eventually("the screen", || {
                let rows = read(&bed);
                (rows[0].contains(status) && rows.iter().any(|row| row.contains(message)))
                    .then_some(())
            });
        }
    }
}
