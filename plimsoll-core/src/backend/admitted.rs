use std::net::SocketAddrV4;
use std::path::Path;
use std::time::Duration;

use crate::isolation::{Danger, Floor, Placement};
use crate::request::{Explain, GATEWAY_ADDRESS, Grant, Image, Limits, TemplateStep};
use crate::resolve::{Checkpoint, Resolved};

/// A [`Spec`](crate::Spec) that has passed the floor check for one backend. Only core can make one.
#[derive(Debug)]
pub struct Admitted(pub(crate) Resolved, pub(crate) Placement);

impl Admitted {
    /// The floor in force.
    pub fn floor(&self) -> &Floor {
        &self.0.floor
    }

    /// The image to show instead of the host's programs.
    pub fn image(&self) -> Option<&Image> {
        self.0.image.as_ref()
    }

    /// Whether the code is to be able to change the image's files.
    pub fn writable_root(&self) -> bool {
        self.0.writable_root
    }

    /// Whether commands may name their user.
    pub fn has_users(&self) -> bool {
        self.0.has_users
    }

    /// For Plimsoll's own backends: the running sandbox that this one is to be a copy of.
    #[doc(hidden)]
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.0.checkpoint.as_ref()
    }

    /// For Plimsoll's own backends: whether this sandbox prepares a template, or is a copy of one.
    #[doc(hidden)]
    pub fn template(&self) -> Option<TemplateStep> {
        self.0.template.as_ref().map(|template| template.step)
    }

    /// For Plimsoll's own backends: the nodes of a cluster that the sandbox may be put on.
    #[doc(hidden)]
    pub fn placement(&self) -> &Placement {
        &self.1
    }

    /// For the acceptance test, which chooses the node.
    #[doc(hidden)]
    #[must_use]
    pub fn on_node(mut self, name: &str) -> Admitted {
        self.1.only.get_or_insert_with(|| [name.into()].into()).retain(|node| node == name);
        self
    }

    /// For Plimsoll's own backends: how long a session may last.
    #[doc(hidden)]
    pub fn lifetime(&self) -> Duration {
        self.0.lifetimes.total()
    }

    /// The rules for host paths, parents first.
    pub fn grants(&self) -> &[Grant] {
        &self.0.grants
    }

    /// A granted folder that goes first on `PATH`.
    pub fn first_on_path(&self) -> Option<&Path> {
        self.0.first_on_path.as_deref()
    }

    /// For Plimsoll's own backends, in a project: the name and the address that git is to commit with, unless a
    /// repository has its own.
    #[doc(hidden)]
    pub fn git_identity(&self) -> Option<&[String; 2]> {
        self.0.project.as_ref().map(|project| &project.identity)
    }

    /// For [`Control::EXPLAIN`](crate::Control::EXPLAIN): who will read the notes on what the wall denied.
    pub fn explain(&self) -> Option<Explain> {
        self.0.explain
    }

    /// Where on its own loopback the sandbox listens for [`Instance::accept`](super::Instance::accept), if it has a network.
    pub fn gateway(&self) -> Option<SocketAddrV4> {
        self.0.network.as_ref().map(|_| GATEWAY_ADDRESS)
    }

    /// The sandbox's limits.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Whether scratch space is to be on the host's disk.
    pub fn scratch_on_disk(&self) -> bool {
        self.0.scratch_on_disk
    }

    /// Whether the caller opted in to `danger`.
    pub fn allows(&self, danger: &Danger) -> bool {
        self.0.dangers.contains(danger)
    }
}
