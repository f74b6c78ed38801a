//! Fuzzes the parsers of Pinnace images, guest programs, Solo5 images and archives with one file.

use pinnace_abi::archive::{Archive, Encoding};
use pinnace_image::{Access, Description, Image, Program, Segment, executable_headers, solo5};

use crate::{
    Input,
    input::{contents, file},
};

pub fn run(input: &mut Input<'_>) {
    let bytes = input.rest();
    if let Ok(program) = Program::parse(bytes) {
        let segments = program.segments();
        assert!(
            segments.is_sorted_by(|(a, _), (b, _)| a.address + a.memory_len <= b.address),
            "segments overlap"
        );
        assert!(segments.iter().all(|(it, bytes)| bytes.len() as u64 <= it.memory_len));
    }
    if let Ok(image) = Image::open(file(bytes)) {
        let _ = image.check_archive();
        assert!(image.archive.file.end <= bytes.len() as u64);
    }
    let _ = solo5::Image::open(&file(bytes));
    if let Ok(archive) = Archive::open_index(bytes) {
        for entry in archive.files() {
            assert!(entry.encoded(Encoding::Gzip).unwrap_or_default().len() <= bytes.len());
            archive.find(entry.path);
        }
    }
}

fn note(name: &[u8; 8], name_len: u32, kind: u32, description: &[u8]) -> Vec<u8> {
    let numbers = [name_len, description.len().try_into().unwrap(), kind].map(u32::to_le_bytes);
    [numbers.as_flattened(), name, description].concat()
}

/// A page of headers and notes, and a little code.
fn program(notes: &[u8]) -> Vec<u8> {
    let code =
        Segment { address: 32 << 20, memory_len: 16, file: 4096..4112, access: Access::Execute };
    let mut bytes = executable_headers(code.address, &[code], Some(512..512 + notes.len() as u64));
    bytes.resize(512, 0);
    bytes.extend(notes);
    bytes.resize(4112, 0);
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let ours = program(&note(b"Pinnace\0", 8, 1, &1u32.to_le_bytes()));
    let archive = [
        &pinnace_abi::archive::MAGIC[..],
        [152u64, 1, 0, 0].map(u64::to_le_bytes).as_flattened(),
        &[0; 112],
    ]
    .concat();
    let image = file(b"");
    pinnace_image::write(
        &Program::parse(&ours).unwrap(),
        Description::default(),
        &file(&archive),
        &image,
    )
    .unwrap();
    let whole = contents(&image);
    let mut manifest = [&[0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0][..], &[0; 2 * 104]].concat();
    // A placeholder, and a net device with a name.
    (manifest[83], manifest[116], manifest[184]) = (0x40, b'n', 2);
    let solo5 = [(b"ABI1", &[2, 0, 0, 0, 2, 0, 0, 0][..]), (b"MFT1", &manifest)];
    let solo5 = program(
        &solo5.map(|(kind, it)| note(b"Solo5\0\0\0", 6, u32::from_le_bytes(*kind), it)).concat(),
    );
    assert!(
        solo5::Image::open(&file(&solo5)).is_ok_and(|it| it.is_some())
            && Image::open(file(&whole)).is_ok()
    );
    vec![ours, whole, archive, solo5]
}
