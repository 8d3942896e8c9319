//! `plimsoll mcp`: the server. The operator's flags make the sandbox, and no tool can change it.

mod calls;
mod copies;
mod decode;
mod envelope;
mod files;
mod jobs;
mod leave;
mod pictures;
mod reply;
mod session;
mod structured;
mod tools;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use plimsoll::{Error, ErrorKind, Result, Tier};
use plimsoll_core::internal::units;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::error::failed;
use crate::options::SandboxOptions;
use crate::signals::Signals;
use crate::stdio::Stream;
use leave::Leave;
use session::SessionManager;
use structured::StructuredContent;
use transport::LineTransport;

#[derive(Args)]
pub(crate) struct Mcp {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Elapsed time of one call. The model can ask for less [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Close the sandbox after this long without a call [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    idle_timeout: Option<Duration>,
    /// Close the sandbox this long after it was opened [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    lifetime: Option<Duration>,
    #[command(flatten)]
    leave: Leave,
    /// Cut each stream or file in a reply to its head and tail, this much in all
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "16KiB", help_heading = "Limits")]
    max_reply: u64,
    /// Which replies have structuredContent. Claude Code and Codex show no picture beside it, so auto means unless-pictures for them, and always for other clients
    #[arg(long, value_name = "WHEN", default_value = "auto", help_heading = "Replies")]
    structured_content: StructuredContent,
    /// Internal: the server starts a copy of itself to check each picture
    #[arg(long, hide = true)]
    decode_picture: bool,
}

struct Server {
    sessions: Arc<SessionManager>,
    instructions: String,
    structured_content: StructuredContent,
}

impl Mcp {
    pub(crate) async fn perform(self) -> Result<u8> {
        if self.decode_picture {
            return pictures::decode_standard_input();
        }
        let mut spec = self.sandbox.spec()?;
        if let Some(time) = self.idle_timeout {
            spec = spec.idle_timeout(time);
        }
        if let Some(time) = self.lifetime {
            spec = spec.lifetime(time);
        }
        // A class has a timeout of its own, which the policy applies.
        let timeout = self.timeout.or(self
            .sandbox
            .isolation
            .policy
            .is_none()
            .then_some(Duration::from_secs(30)));
        let sandbox = self.sandbox.isolation.plimsoll(Tier::Container)?;
        let instructions = tools::instructions(&self.sandbox.terms()?);

        let sessions = Arc::new(SessionManager::new(
            sandbox,
            spec,
            timeout,
            self.max_reply as usize,
            self.leave,
        ));
        let server = Server {
            sessions: sessions.clone(),
            instructions,
            structured_content: self.structured_content,
        };
        let streams = Stream::stdin().and_then(|input| Ok((input, Stream::stdout()?)));
        let (input, output) = streams.map_err(|cause| failed("use the standard streams", cause))?;
        let transport = LineTransport::new(input.in_background(), output.in_background());
        let failure = transport.failure();
        let serving = async {
            let lost = |cause: &dyn std::fmt::Display| {
                Error::new(ErrorKind::Closed, format!("MCP: {cause}"))
            };
            let served = match server.serve(transport).await {
                // The client has left, as it may at any time.
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                Err(cause) => Err(lost(&cause)),
                Ok(running) => running.waiting().await.map(drop).map_err(|cause| lost(&cause)),
            };
            failure.get().map_or(served, |cause| Err(lost(cause)))
        };
        let mut signals = Signals::stopping()?;
        let outcome = tokio::select! {
            served = serving => served.map(|()| 0),
            signal = signals.stop() => Ok(128 | signal as u8),
        };
        sessions.close_all().await;
        outcome
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("plimsoll", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut all = tools::list();
        all.retain(|tool| self.sessions.leave.offers(&tool.name));
        Ok(ListToolsResult::with_all_items(all))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = tools::Call::read(&request.name, request.arguments.unwrap_or_default());
        let Some(call) = call.filter(|_| self.sessions.leave.offers(&request.name)) else {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:?}", request.name),
                None,
            ));
        };
        // Dropping the call stops its code, and keeps the session.
        let outcome = tokio::select! {
            outcome = async { Ok(calls::perform(&self.sessions, call?).await?.check_pictures().await) } => outcome,
            () = context.ct.cancelled() => Err(Error::new(ErrorKind::Closed, "the call was cancelled")),
        };
        let reply = outcome.unwrap_or_else(|error| reply::Reply::refusal(&error));
        let client_name = context.client_info().map(|client| client.name).unwrap_or_default();
        let is_structured = self.structured_content.is_sent(&client_name, reply.has_pictures());
        Ok(reply.finish(is_structured).into())
    }
}
