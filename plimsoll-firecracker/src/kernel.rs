//! Gets from a distribution's kernel file to the plain image that Firecracker loads.

use std::io::{self, Read};

const MAX_KERNEL_BYTES: u64 = 1 << 30;
const LZ4_LEGACY: [u8; 4] = [0x02, 0x21, 0x4c, 0x18];

/// Returns the image and its release.
pub(crate) fn unpack(file: Vec<u8>) -> io::Result<(Vec<u8>, String)> {
    let image = match bzimage_payload(&file) {
        Some(payload) => expand(payload)?,
        None => expand(&file)?,
    };
    let is_arm = image.get(56..60) == Some(b"ARM\x64");
    let is_x86 = image.starts_with(b"\x7fELF") && image.get(18..20) == Some(&[62, 0]);
    if if cfg!(target_arch = "aarch64") { !is_arm } else { !is_x86 } {
        return Err(io::Error::other(
            "it is not for this architecture: give a bzImage or vmlinux on x86_64, or an Image on aarch64",
        ));
    }
    let releases = after(&image, b"Linux version ").map(|rest| until(rest, b' '));
    let is_release =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('/');
    let release = releases
        .flatten()
        .find(is_release)
        .ok_or_else(|| io::Error::other("it is no Linux kernel"))?
        .to_owned();
    Ok((image, release))
}

/// Undoes gzip, xz, zstd or LZ4. What follows the stream is ignored: a kernel has its length there.
pub(crate) fn expand(packed: &[u8]) -> io::Result<Vec<u8>> {
    let stream: Box<dyn Read> = match packed {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(packed)),
        [0xfd, b'7', b'z', ..] => Box::new(lzma_rust2::XzReader::new(packed, false)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(zstd::Decoder::with_buffer(packed)?.single_frame())
        }
        _ if packed.starts_with(&LZ4_LEGACY) => return expand_lz4(packed),
        _ => Box::new(packed),
    };
    read_whole(stream)
}

pub(crate) fn read_whole(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    stream.take(MAX_KERNEL_BYTES + 1).read_to_end(&mut plain)?;
    check_size(&plain).map(|()| plain)
}

fn check_size(plain: &[u8]) -> io::Result<()> {
    match plain.len() as u64 <= MAX_KERNEL_BYTES {
        true => Ok(()),
        false => {
            Err(io::Error::other("it holds more than 1 GiB: give one without debug information"))
        }
    }
}

/// What follows each place where `mark` stands.
pub(crate) fn after<'a>(bytes: &'a [u8], mark: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let starts =
        (0..bytes.len()).filter(|at| bytes[*at] == mark[0] && bytes[*at..].starts_with(mark));
    starts.map(|at| &bytes[at + mark.len()..])
}

/// The short, printable text before `end`.
pub(crate) fn until(bytes: &[u8], end: u8) -> Option<&str> {
    let text = &bytes[..bytes.iter().take(512).position(|byte| *byte == end)?];
    str::from_utf8(text).ok().filter(|text| text.chars().all(|c| c.is_ascii_graphic()))
}

/// The fields are those of the x86 boot protocol, from version 2.08.
fn bzimage_payload(file: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let setup_sectors = file.get(0x1f1).filter(|_| file.get(0x202..0x206) == Some(b"HdrS"))?;
    let protected_mode =
        (usize::from(if *setup_sectors == 0 { 4 } else { *setup_sectors }) + 1) * 512;
    file.get(protected_mode + word(0x248)?..)?.get(..word(0x24c)?)
}

/// The legacy format is a row of blocks, each with its packed length first and 8 MiB at the most.
fn expand_lz4(mut rest: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut block = vec![0; 8 << 20];
    while let Some((length, after)) =
        rest.split_first_chunk().filter(|(_, after)| !after.is_empty())
    {
        rest = after;
        if *length != LZ4_LEGACY {
            let packed = rest.split_off(..u32::from_le_bytes(*length) as usize);
            let packed = packed.ok_or(io::ErrorKind::UnexpectedEof)?;
            let count =
                lz4_flex::block::decompress_into(packed, &mut block).map_err(io::Error::other)?;
            plain.extend_from_slice(&block[..count]);
            check_size(&plain)?;
        }
    }
    Ok(plain)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::unpack;

    #[test]
    fn a_bzimage_gives_its_kernel_and_any_cut_of_it_an_error() {
        let plain =
            b"\x7fELF..............\x3e\0 Linux version %s Linux version 6.1.0-9 (x)".to_vec();
        let packed = [zstd::encode_all(&plain[..], 1).unwrap(), vec![9; 4]].concat();
        let mut file = vec![0; 1024 + 16];
        (file[0x1f1], file[0x248], file[0x24c]) = (1, 16, packed.len() as u8);
        file[0x202..0x206].copy_from_slice(b"HdrS");
        file.extend(packed);
        assert_eq!(unpack(file.clone()).unwrap(), (plain.clone(), "6.1.0-9".into()));
        assert_eq!(unpack(plain).unwrap().1, "6.1.0-9");
        assert!((0..file.len()).all(|end| unpack(file[..end].to_vec()).is_err()));
    }
}
