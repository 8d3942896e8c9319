use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::command::Command;
use super::explain::Explain;
use super::image::Image;
use super::network::Network;
use super::port::PortMapping;
use super::snapshot::Snapshot;
use super::spec::Spec;
use super::storage::{ImageTarget, Storage};
use super::terminal_size::TerminalSize;
use super::toolchain::Toolchain;
use super::transfers::{Input, Transfers};
use crate::isolation::{Danger, Floor};

/// One command in a sandbox of its own: a [`Spec`], a [`Command`], and files in and out.
///
/// ```
/// # use plimsoll_core::Request;
/// # use std::time::Duration;
/// let request = Request::new("python3")
///     .arg("plot.py")
///     .copy("scripts/plot.py")
///     .file("data.csv", "x,y\n1,2\n")
///     .collect("*.png")
///     .timeout(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) spec: Spec,
    pub(crate) command: Command,
    pub(crate) transfers: Transfers,
    pub(crate) save: Option<ImageTarget>,
}

macro_rules! forward {
    ($field:ident: $owner:ident { $($method:ident($($arg:ident: $kind:ty),*);)* }) => {$(
        #[doc = concat!("See [`", stringify!($owner), "::", stringify!($method), "`].")]
        #[must_use]
        pub fn $method(mut self, $($arg: $kind),*) -> Request {
            self.$field = self.$field.$method($($arg),*);
            self
        }
    )*};
}

impl Request {
    /// Runs `program` with the default view and limits.
    pub fn new(program: impl Into<OsString>) -> Request {
        Request::from_parts(Spec::new(), Command::new(program))
    }

    /// Runs `command` in a new sandbox of this `spec`.
    pub fn from_parts(spec: Spec, command: Command) -> Request {
        Request { spec, command, transfers: Transfers::default(), save: None }
    }

    /// Puts a file with these bytes into the working folder.
    #[must_use]
    pub fn file(mut self, name: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Request {
        self.transfers.inputs.push(Input::Bytes { name: name.into(), bytes: bytes.into() });
        self
    }

    /// Copies a host file, or a host folder's contents, into the working folder.
    ///
    /// Links inside a folder are copied as links. Sockets, FIFOs and devices are left out.
    #[must_use]
    pub fn copy(mut self, source: impl Into<PathBuf>) -> Request {
        self.transfers.inputs.push(Input::Host { name: None, source: source.into() });
        self
    }

    /// Like [`copy`](Request::copy), under this name in the working folder.
    #[must_use]
    pub fn copy_as(mut self, name: impl Into<PathBuf>, source: impl Into<PathBuf>) -> Request {
        self.transfers.inputs.push(Input::Host { name: Some(name.into()), source: source.into() });
        self
    }

    /// Leaves matching paths out of copied folders. A glob with no `/` matches at any depth.
    #[must_use]
    pub fn exclude(mut self, glob: impl Into<String>) -> Request {
        self.transfers.excludes.push(glob.into());
        self
    }

    /// Takes matching regular files out of the working folder, also after a failure.
    ///
    /// `*` stays within one folder and `**` crosses folders. A matching folder is taken whole.
    #[must_use]
    pub fn collect(mut self, glob: impl Into<String>) -> Request {
        self.transfers.collects.push(glob.into());
        self
    }

    /// Collects at most this many bytes in all. The default is the limit on scratch space.
    #[must_use]
    pub fn max_collected(mut self, bytes: u64) -> Request {
        self.transfers.room = Some(bytes);
        self
    }

    /// Writes collected files into this host folder, instead of keeping them on the result.
    #[must_use]
    pub fn collect_into(mut self, folder: impl Into<PathBuf>) -> Request {
        self.transfers.into = Some(folder.into());
        self
    }

    /// If the command succeeds, keeps the root with its changes as an image of this name.
    ///
    /// It turns on [`writable_root`](Request::writable_root). The result has the new image's
    /// [digest](crate::ExecutionResult::saved_image), or else a note that says why not.
    #[must_use]
    pub fn save_image(mut self, store: &impl Storage, name: impl Into<String>) -> Request {
        self.save = Some(ImageTarget { store: store.shared(), name: name.into() });
        self.writable_root()
    }

    forward!(command: Command {
        arg(arg: impl Into<OsString>);
        args(args: impl IntoIterator<Item = impl Into<OsString>>);
        env(name: impl Into<OsString>, value: impl Into<OsString>);
        cwd(folder: impl Into<PathBuf>);
        user(name: impl Into<String>);
        stdin(bytes: impl Into<Vec<u8>>);
        timeout(time: Duration);
        max_output(bytes: u64);
        output_ceiling(bytes: u64);
        merge_stderr();
        tty(size: TerminalSize);
    });

    forward!(spec: Spec {
        floor(floor: impl Into<Floor>);
        class(name: impl Into<String>);
        label(name: impl Into<String>, value: impl Into<String>);
        image(image: Image);
        writable_root();
        snapshot(snapshot: Snapshot);
        read_only(path: impl Into<PathBuf>);
        writable(path: impl Into<PathBuf>);
        hide(path: impl Into<PathBuf>);
        python(interpreter: impl Into<PathBuf>);
        project(folder: impl Into<PathBuf>);
        toolchain(toolchain: Toolchain);
        explain(reader: Explain);
        network(network: impl Into<Network>);
        publish(mapping: impl Into<PortMapping>);
        memory(bytes: u64);
        tasks(count: u32);
        disk(bytes: u64);
        scratch_on_disk();
        cpu_time(time: Duration);
        cpus(count: f64);
        danger(danger: Danger);
    });
}
