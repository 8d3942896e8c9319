//! What differs between Unix and other systems.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileExt, MetadataExt};

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;

    pub(crate) fn duplicate(stream: impl AsFd) -> io::Result<File> {
        stream.as_fd().try_clone_to_owned().map(File::from)
    }

    pub(crate) fn wait_to_read(file: &File) -> io::Result<()> {
        wait(file, PollFlags::IN)
    }

    pub(crate) fn wait_to_write(file: &File) -> io::Result<()> {
        wait(file, PollFlags::OUT)
    }

    fn wait(file: &File, until: PollFlags) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, until)], None)).map(drop)?)
    }

    /// `nohup` leaves an input that cannot be read, and a terminal that has hung up has ended.
    pub(crate) fn means_no_input(cause: &io::Error, is_terminal: bool) -> bool {
        let errno = Errno::from_io_error(cause);
        errno == Some(Errno::BADF) || is_terminal && errno == Some(Errno::IO)
    }

    pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(bytes, offset)
            .or_else(|e| if means_no_input(&e, false) { Ok(0) } else { Err(e) })
    }

    pub(crate) fn is_same_file(one: &File, other: &File) -> bool {
        let identity = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
        identity(one).is_some_and(|one| Some(one) == identity(other))
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::os::windows::io::AsHandle;

    pub(crate) fn duplicate(stream: impl AsHandle) -> io::Result<File> {
        stream.as_handle().try_clone_to_owned().map(File::from)
    }

    pub(crate) fn wait_to_read(_: &File) -> io::Result<()> {
        Err(io::ErrorKind::WouldBlock.into())
    }

    pub(crate) use wait_to_read as wait_to_write;

    pub(crate) fn means_no_input(_: &io::Error, _: bool) -> bool {
        false
    }

    pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(bytes, offset)
    }

    pub(crate) fn is_same_file(_: &File, _: &File) -> bool {
        false
    }
}
