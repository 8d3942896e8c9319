//! The ways in which a supervisor can break the protocol.

/// Something that an honest supervisor never sends. Each ends the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    /// A frame's header announced more than the host accepts.
    FrameTooLong,
    /// A frame's body was not exactly one message.
    MalformedFrame,
    /// The supervisor speaks this other version of the protocol.
    OtherVersion(u32),
    /// A message of the handshake came out of turn, or another message came during the handshake.
    OutOfTurn,
    /// No running command has that id.
    UnknownCommand,
    /// No unanswered file request has that id.
    UnknownFileRequest,
    /// A command that had started was reported as started, or as not started.
    AlreadyStarted,
    /// A piece of output had no bytes.
    EmptyOutput,
    /// More output came than the host had given credit for.
    OutputBeyondWindow,
    /// More input was acknowledged than the host had sent.
    InputBeyondWindow,
    /// A tunnel was opened by a sandbox that has no gateway.
    NoGateway,
    /// A new tunnel's id was in use, or was one of the host's.
    BadTunnelId,
    /// More tunnels were opened than the host serves at once.
    TooManyTunnels,
    /// A piece of a tunnel was longer than the protocol allows.
    TunnelPieceTooLong,
    /// More of a tunnel came than the host had given credit for, or more was acknowledged than it had sent.
    TunnelBeyondWindow,
    /// A tunnel was reported as connected twice, or had data after its end.
    UnrequestedTunnelEvent,
    /// A command that was not to leave daemons was reported to have left some.
    UnrequestedDaemons,
}

impl Violation {
    /// The caller only learns that the sandbox was lost, so the reason goes to the trace.
    pub(crate) fn trace(self) {
        tracing::warn!(reason = ?self, "a sandbox broke the protocol");
    }
}
