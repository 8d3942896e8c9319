//! A stopped process's mappings, and their content.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::sys;
use crate::sys::abi::{EINVAL, EIO, PROT_EXEC, PROT_READ, PROT_WRITE};
use crate::sys::process::Pid;
use crate::wire::{SAVE_REPORT_BYTES, Span};

pub(super) const PAGE: u64 = 4096;
/// A shorter run of untouched pages is stored as zeros, which spares each copy two mappings.
const MIN_HOLE_BYTES: u64 = 64 * PAGE;
const PIECE_BYTES: u64 = 1 << 20;

/// One entry of `/proc/PID/smaps`.
pub(super) struct Mapping {
    pub(super) span: Span,
    pub(super) protection: u64,
    pub(super) name: String,
    pub(super) is_anonymous: bool,
    /// A write to it would reach a file, or another process.
    pub(super) is_shared: bool,
    pub(super) grows_down: bool,
    pub(super) is_wiped_on_fork: bool,
    /// Whether it has pages that no file backs.
    pub(super) is_touched: bool,
}

/// A range of memory with one protection, and where the file has its content. Without that it is zeros.
pub(super) struct Piece {
    pub(super) span: Span,
    pub(super) protection: u64,
    pub(super) offset: Option<u64>,
}

/// Appends whole pages to the file.
pub(super) struct Writer<'a> {
    file: &'a File,
    pub(super) end: u64,
    max_bytes: u64,
}

impl Mapping {
    pub(super) fn list(process: Pid) -> io::Result<Vec<Mapping>> {
        let mut mappings = Vec::new();
        for line in String::from_utf8_lossy(&fs::read(format!("/proc/{process}/smaps"))?).lines() {
            let words = Vec::from_iter(line.split_whitespace());
            match (&words[..], mappings.last_mut()) {
                (["Anonymous:" | "Swap:", size, ..], Some(Mapping { is_touched, .. })) => {
                    *is_touched |= *size != "0"
                }
                (["VmFlags:", flags @ ..], Some(mapping)) => {
                    mapping.is_shared = flags.contains(&"ms") && flags.contains(&"mw");
                    mapping.grows_down = flags.contains(&"gd");
                    mapping.is_wiped_on_fork = flags.contains(&"wf");
                }
                ([key, ..], _) if key.ends_with(':') => {}
                _ => mappings.push(Mapping::parse(&words).ok_or(sys::error(EINVAL))?),
            }
        }
        // The first is at the same place in every process, and the kernel makes the second again if it needs it.
        mappings.retain(|mapping| !["[vsyscall]", "[uprobes]"].contains(&&*mapping.name));
        Ok(mappings)
    }

    /// The vDSO and its data. A copy has its own, and moves them here.
    pub(super) fn is_the_kernels(&self) -> bool {
        self.name == "[vdso]" || self.name.starts_with("[vvar")
    }

    fn parse(words: &[&str]) -> Option<Mapping> {
        let [range, access, _offset, _device, inode, name @ ..] = words else { return None };
        let (start, end) = range.split_once('-')?;
        let rights = [('r', PROT_READ), ('w', PROT_WRITE), ('x', PROT_EXEC)];
        Some(Mapping {
            span: Span {
                start: u64::from_str_radix(start, 16).ok()?,
                end: u64::from_str_radix(end, 16).ok()?,
            },
            protection: rights
                .iter()
                .filter(|(letter, _)| access.contains(*letter))
                .map(|(_, bit)| bit)
                .sum(),
            name: name.join(" "),
            is_anonymous: *inode == "0",
            is_shared: false,
            grows_down: false,
            is_wiped_on_fork: false,
            is_touched: false,
        })
    }

    /// The parts that may hold anything but zeros.
    fn filled(&self, pagemap: &File) -> io::Result<Vec<Span>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        if !self.is_anonymous && (self.protection != 0 || self.is_touched) {
            return Ok(vec![self.span]);
        }
        let mut filled: Vec<Span> = Vec::new();
        for part in parts(self.span, 512 * PIECE_BYTES).filter(|_| self.is_touched) {
            let mut entries = vec![[0; 8]; (part.bytes() / PAGE) as usize];
            pagemap.read_exact_at(entries.as_flattened_mut(), part.start / PAGE * 8)?;
            let pages = parts(part, PAGE).zip(entries);
            for (page, _) in
                pages.filter(|(_, entry)| u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED != 0)
            {
                match filled.last_mut() {
                    Some(last) if page.start - last.end < MIN_HOLE_BYTES => last.end = page.end,
                    _ => filled.push(page),
                }
            }
        }
        if let Some(first) =
            filled.first_mut().filter(|first| first.start - self.span.start < MIN_HOLE_BYTES)
        {
            first.start = self.span.start;
        }
        if let Some(last) =
            filled.last_mut().filter(|last| self.span.end - last.end < MIN_HOLE_BYTES)
        {
            last.end = self.span.end;
        }
        Ok(filled)
    }
}

impl<'a> Writer<'a> {
    pub(super) fn new(file: &'a File, max_bytes: u64) -> Writer<'a> {
        Writer { file, end: SAVE_REPORT_BYTES as u64, max_bytes }
    }

    pub(super) fn append(&mut self, pages: &[u8]) -> io::Result<()> {
        if self.end + pages.len() as u64 > self.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(pages, self.end)?;
        self.end += pages.len() as u64;
        Ok(())
    }
}

/// Writes the content of all mappings, the libraries' too, so that a copy opens no file. The stack is dead below
/// `stack_top`.
pub(super) fn write(
    process: Pid,
    mappings: &[Mapping],
    stack_top: u64,
    writer: &mut Writer<'_>,
) -> io::Result<Vec<Piece>> {
    let (memory, pagemap) = (
        File::open(format!("/proc/{process}/mem"))?,
        File::open(format!("/proc/{process}/pagemap"))?,
    );
    let (mut pieces, mut buffer) = (Vec::new(), vec![0; PIECE_BYTES as usize]);
    for mapping in mappings.iter().filter(|mapping| !mapping.is_the_kernels()) {
        let Mapping { span: whole, protection, .. } = *mapping;
        let filled = match mapping.grows_down {
            true => vec![Span {
                start: (stack_top / PAGE * PAGE).clamp(whole.start, whole.end),
                ..whole
            }],
            false => mapping.filled(&pagemap)?,
        };
        let mut done = whole.start;
        for span in filled {
            pieces.push(Piece {
                span: Span { start: done, end: span.start },
                protection,
                offset: None,
            });
            pieces.push(Piece { span, protection, offset: Some(writer.end) });
            for part in parts(span, PIECE_BYTES) {
                let bytes = &mut buffer[..part.bytes() as usize];
                bytes.fill(0);
                match memory.read_exact_at(bytes, part.start) {
                    // A mapping can reach past the end of its file.
                    Err(cause) if !mapping.is_anonymous && sys::errno(&cause) == EIO => {}
                    read => read?,
                }
                writer.append(bytes)?;
            }
            done = span.end;
        }
        pieces.push(Piece { span: Span { start: done, end: whole.end }, protection, offset: None });
    }
    pieces.retain(|piece| piece.span.bytes() > 0);
    Ok(pieces)
}

fn parts(whole: Span, bytes: u64) -> impl Iterator<Item = Span> {
    (whole.start..whole.end)
        .step_by(bytes as usize)
        .map(move |start| Span { start, end: whole.end.min(start + bytes) })
}
