//! The reader of a guest's kernel file. It is private to its crate, so its source is compiled here too.

use std::io::{Read, Write};

#[path = "../../plimsoll-firecracker/src/kernel.rs"]
mod reader;

/// The least that passes for a kernel, on either architecture.
const PLAIN: &[u8] = b"\x7fELF..............\x3e\0....................................ARMd Linux version 6.1.0-9 (x)";

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let Ok((_, release)) = reader::unpack(bytes.into()) else { return false };
    // The release becomes a part of a path, and is shown.
    assert!(
        !release.contains('/') && !release.starts_with('.') && !release.contains(char::is_control)
    );
    true
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(PLAIN, Default::default()).read_to_end(&mut gzip).unwrap();
    let block = lz4_flex::block::compress(PLAIN);
    let lz4 = [b"\x02\x21\x4c\x18", &(block.len() as u32).to_le_bytes(), &block[..]].concat();
    let mut xz =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    xz.write_all(PLAIN).unwrap();
    let packed = [gzip, lz4, zstd::encode_all(PLAIN, 1).unwrap(), xz.finish().unwrap()];
    let bzimage = |payload: &Vec<u8>| {
        let mut file = vec![0; 1024];
        (file[0x1f1], file[0x24c]) = (1, payload.len() as u8 + 4);
        file[0x202..0x206].copy_from_slice(b"HdrS");
        [&file[..], payload, &[9; 4]].concat()
    };
    packed.iter().map(bzimage).chain(packed.clone()).chain([PLAIN.into()]).collect()
}
