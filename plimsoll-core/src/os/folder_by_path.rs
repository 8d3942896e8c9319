//! Stands in for folder handles on systems other than Linux, where no built-in backend runs code.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn open(named: &Path) -> io::Result<Folder> {
        named.canonicalize().map(Folder)
    }

    pub(crate) fn open_beneath(&self, path: &Path) -> io::Result<Folder> {
        Folder::open_real(&self.0.join(path), false)
    }

    pub(crate) fn open_real(path: &Path, create: bool) -> io::Result<Folder> {
        if let Some(link) = path.ancestors().find(|folder| folder.is_symlink()) {
            return Err(io::Error::other(format!("{link:?} is a link")));
        }
        if create {
            fs::create_dir_all(path)?;
        }
        Ok(Folder(path.to_owned()))
    }

    pub(crate) fn open_named_file(named: &Path) -> io::Result<File> {
        match named.metadata()?.is_file() {
            true => File::open(named),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        Ok(fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())))
    }

    pub(crate) fn metadata(&self, name: &OsStr) -> io::Result<Metadata> {
        self.0.join(name).symlink_metadata()
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        self.0.join(name).read_link()
    }

    pub(crate) fn open_file(&self, name: &OsStr) -> io::Result<File> {
        match self.metadata(name)?.is_file() {
            true => File::open(self.0.join(name)),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    #[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix has modes"))]
    pub(crate) fn create_new(&self, name: &OsStr, executable: bool) -> io::Result<File> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if executable { 0o777 } else { 0o666 },
        );
        options.write(true).create_new(true).open(self.0.join(name))
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}
