//! From a VMM that has just started to a guest whose init is on the line.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::{MsgFlags, recv};
use plimsoll_supervisor::wire::VSOCK_PORT;
use plimsoll_supervisor::{Launch, StateFolder};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

use crate::api::Api;
use crate::jail;
use crate::machine::Shape;
use crate::templates::Start;

/// A panic ends the VMM at once. The console carries only the kernel's and init's complaints.
const ARGUMENTS: &str = "console=ttyS0 quiet reboot=k panic=-1 i8042.noaux i8042.nomux i8042.dumbkbd \
    swiotlb=noforce cryptomgr.notests";

/// The host's end of the VMM's `/run`, before the guest has been given any code.
pub(crate) struct Run {
    folder: File,
    listener: std::os::unix::net::UnixListener,
}

/// The same from then on. A VMM that the code has taken over can put anything into the folder.
pub(crate) struct Running {
    pub(crate) folder: File,
    pub(crate) api: Api,
    pub(crate) listener: UnixListener,
}

impl Run {
    pub(crate) fn open(path: &Path) -> io::Result<Run> {
        let folder = File::open(path)?;
        let socket = path_in(&folder, &format!("{}_{VSOCK_PORT}", jail::VSOCK));
        let listener = std::os::unix::net::UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        // The folder is closed to all but the VMM's user.
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        Ok(Run { folder, listener })
    }

    /// Also returns the channel, and the snapshot if one was taken.
    pub(crate) async fn start(
        self,
        launch: &Launch,
        start: &Start,
        shape: Shape,
        more_arguments: &str,
    ) -> io::Result<(Running, UnixStream, Option<StateFolder>)> {
        let listener = UnixListener::from_std(self.listener)?;
        let mut api = Api::connect(&path_in(&self.folder, jail::API)).await;
        let arguments = format!("{ARGUMENTS} {more_arguments} -- --machine");
        let mut template = None;
        let _first;
        match start {
            Start::Restore(_) | Start::Fork => api.restore().await?,
            Start::Boot => api.boot(shape, &arguments).await?,
            Start::BootAndKeep => {
                api.boot(shape, &arguments).await?;
                let first = greeted(&listener).await?;
                api.pause().await?;
                // Without a snapshot, this guest still serves.
                let taken = api.snapshot(true).await;
                // A snapshot resets the connection. Closed any sooner, the next one would be reset.
                _first = taken.is_ok().then_some(first);
                let taken = taken.and_then(|()| launch.host.make_folder());
                template =
                    taken.ok().filter(|_| jail::is_resident(&launch.processes())).filter(|kept| {
                        let take =
                            |name| fs::rename(path_in(&self.folder, name), kept.path().join(name));
                        jail::SNAPSHOT.into_iter().try_for_each(take).is_ok()
                    });
                api.resume().await?;
            }
        }
        let channel = greeted(&listener).await?;
        Ok((Running { folder: self.folder, api, listener }, channel, template))
    }
}

/// The next connection on which init has spoken. What it said is left to be read.
pub(crate) async fn greeted(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let (channel, _) = listener.accept().await?;
        // Only a byte shows that the guest holds the connection as established, and a snapshot
        // resets no other. Readiness alone can be a guess.
        let peek = || Ok(recv(channel.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK)?);
        if let Ok(1..) = channel.async_io(Interest::READABLE, peek).await {
            return Ok(channel);
        }
    }
}

/// A socket's path must be short, however long the state folder's is.
pub(crate) fn path_in(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_on_which_init_never_spoke_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        drop(UnixStream::connect(&path).await.unwrap());
        UnixStream::connect(&path).await.unwrap().write_u8(7).await.unwrap();
        assert_eq!(greeted(&listener).await.unwrap().read_u8().await.unwrap(), 7);
    }
}
