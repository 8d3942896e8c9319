//! What the host and the supervisor say to each other. Both compile this source.
//!
//! A frame is a 32-bit little-endian length and then one message. The first messages of both ends
//! carry [`PROTOCOL_VERSION`], and neither end accepts another.

#[macro_use]
mod codec;
mod archive;
mod broker;
mod files;
mod filter;
mod handshake;
mod message;
mod monitor;
mod plan;
mod pod;
mod step;
mod template;
mod trace;

pub use archive::*;
pub use broker::*;
pub use codec::{
    HEADER, MAX_FRAME_BYTES, Wire, count_appended, frame, frame_length, parse, parse_first,
};
pub use files::*;
pub use filter::*;
pub use handshake::*;
pub use message::*;
pub use monitor::*;
pub use plan::*;
pub use pod::*;
pub use step::Step;
pub use template::*;
pub use trace::*;

/// The longest message that the supervisor accepts. A plan grows with the number of grants.
pub const MAX_PLAN_BYTES: usize = 256 << 20;
/// The most bytes of a stream or a file in one message.
pub const CHUNK: usize = 256 << 10;
/// How much output of one command may be on its way to the caller.
pub const OUTPUT_WINDOW: usize = 1 << 20;
/// What a piece of output costs beyond its bytes, so that tiny pieces fill the window too.
pub const PIECE_COST: usize = 64;
/// How much is taken from each pipe of a command that has ended, whatever the window.
pub const LAST_OUTPUT: usize = 8 << 20;
/// How much input for one command may be waiting in the supervisor.
pub const INPUT_WINDOW: usize = 2 * CHUNK;
/// How many connections to the gateway are served at once. Each takes a file descriptor in the
/// supervisor and one in the host, and both may have only 1,024.
pub const MAX_TUNNELS: usize = 256;
/// The tunnels that the host opens are numbered from here. It may have [`MAX_TUNNELS`] of its own.
pub const FIRST_HOST_TUNNEL: u64 = 1 << 63;
/// The most bytes of a tunnel in one message.
pub const TUNNEL_PIECE: usize = 256 << 10;
/// How much of a tunnel may be on its way in each direction.
pub const TUNNEL_WINDOW: usize = 2 * TUNNEL_PIECE;

/// The host's vsock port that a guest's init calls.
pub const VSOCK_PORT: u32 = 52;
/// The folder of a guest's initramfs whose modules are loaded, in the order of their names.
pub const MODULES: &str = "/modules";
/// Where a guest's drives are mounted: the image, and the grants.
pub const DRIVES: [&str; 2] = ["/drives/image", "/drives/grants"];
/// Where a guest mounts the grants' drive with a writable layer over it.
pub const CHANGEABLE_GRANTS: &str = "/drives/changeable";
/// Where the drive is mounted that holds a guest's scratch space, if that is on disk.
pub const SCRATCH_DRIVE: &str = "/drives/scratch";
