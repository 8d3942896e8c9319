//! `plimsoll mcp`: the server. The operator's flags make the sandbox, and no tool can change it.

mod calls;
mod conversations;
mod copies;
mod decode;
mod envelope;
mod files;
mod instructions;
mod jobs;
mod leave;
mod pictures;
mod progress;
mod reply;
mod session;
mod structured;
mod tools;
mod transport;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use plimsoll::options::FileOptions;
use plimsoll::{Error, ErrorKind, Request, Result, Tier};
use plimsoll_core::internal::{SessionFiles, outline, units, with_template};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::error::failed;
use crate::options::{SandboxOptions, TemplateOption};
use crate::signals::Signals;
use crate::stdio::Stream;
use conversations::Conversations;
use leave::Leave;
use session::Settings;
use structured::StructuredContent;
use transport::LineTransport;

#[derive(Args)]
#[command(mut_arg("explain", |arg| arg.default_missing_value("model").help(
    "When a command fails, tell the model what the wall denied it. With =caller, the notes also tell what the host has"
)))]
pub(crate) struct Mcp {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Elapsed time of one call. The model can ask for less [default: 30s, and 30m with --project]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Close the sandbox after this long without a call [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    idle_timeout: Option<Duration>,
    /// Close the sandbox this long after it was opened [default: 24h]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    lifetime: Option<Duration>,
    #[command(flatten)]
    template: TemplateOption,
    #[command(flatten)]
    leave: Leave,
    /// Copy a file, or a folder's contents, into the working folder of each new sandbox
    #[arg(long, value_name = "[NAME=]HOST_PATH", help_heading = "Files")]
    copy: Vec<PathBuf>,
    /// Leave matching paths out of copied folders
    #[arg(long, value_name = "GLOB", requires = "copy", help_heading = "Files")]
    exclude: Vec<String>,
    /// Copy matching regular files out of the working folder, after each call that changes them
    #[arg(long, value_name = "GLOB", requires = "into", help_heading = "Files")]
    collect: Vec<String>,
    /// Where collected files go. A named session has a folder of its name there
    #[arg(long, value_name = "DIR", requires = "collect", help_heading = "Files")]
    into: Option<PathBuf>,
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
    conversations: Arc<Conversations>,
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
        let mut sandbox = self.sandbox.isolation.plimsoll(Tier::Container)?.as_ref().clone();
        let mut terms = self.sandbox.terms()?;
        if let Some(imports) = self.template.imports {
            terms.extend(imports.iter().map(|name| format!("has {name} imported in Python")));
            sandbox = with_template(&sandbox, imports)?;
        }
        // The server starts on any host. If this fails, so does each call, and says why.
        let outline = outline(&sandbox, spec.clone()).await.ok();
        let timeout = self.timeout.or(outline.as_ref().map(|outline| outline.timeout));
        let instructions = instructions::write(
            &terms,
            outline.as_ref(),
            timeout.unwrap_or_default(),
            &self.collect,
        );
        let Mcp { copy, exclude, collect, into, leave, .. } = self;
        let files = FileOptions { copy, exclude, collect, into, save_image: None }
            .add_to(Request::new("any"))?;
        SessionFiles::check(
            &files,
            outline.as_ref().map_or(u64::MAX, |outline| outline.limits.disk()),
            outline.as_ref().map_or(&[], |outline| &outline.grants),
        )
        .await?;

        let settings =
            Settings { sandbox, spec, files, timeout, max_reply: self.max_reply as usize, leave };
        let idle_timeout = outline.map(|outline| outline.idle_timeout).unwrap_or_default();
        let conversations = Arc::new(Conversations::new(settings, idle_timeout));
        let server = Server {
            conversations: conversations.clone(),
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
        conversations.close_all().await;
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
        all.retain(|tool| self.conversations.settings.leave.offers(&tool.name));
        Ok(ListToolsResult::with_all_items(all))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (mut arguments, settings) =
            (request.arguments.unwrap_or_default(), &self.conversations.settings);
        let session = arguments.remove("session");
        let held = hold_timeout(&mut arguments, settings.timeout);
        let Some(call) = tools::Call::read(&request.name, arguments)
            .filter(|_| settings.leave.offers(&request.name))
        else {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:?}", request.name),
                None,
            ));
        };
        let performing = async {
            let (call, sessions) = (call?, self.conversations.find(session)?);
            let reply = calls::perform(&sessions, call).await;
            self.conversations.touch(&sessions);
            Ok(held.iter().fold(reply?.check_pictures().await, |reply, note| reply.note(note)))
        };
        // Dropping the call stops its code, and keeps the session.
        let outcome = tokio::select! {
            outcome = performing => outcome,
            never = progress::report(&context) => never,
            () = context.ct.cancelled() => Err(Error::new(ErrorKind::Closed, "the call was cancelled")),
        };
        let reply = outcome.unwrap_or_else(|error| reply::Reply::refusal(&error));
        let client_name = context.client_info().map(|client| client.name).unwrap_or_default();
        let is_structured = self.structured_content.is_sent(&client_name, reply.has_attachments());
        Ok(reply.finish(is_structured).into())
    }
}

/// Lowers a call's timeout to the operator's, and says so.
fn hold_timeout(arguments: &mut JsonObject, max: Option<Duration>) -> Option<String> {
    let (asked, max) = (arguments.get_mut("timeout_seconds")?, max?);
    asked.as_f64().filter(|seconds| *seconds > max.as_secs_f64())?;
    *asked = max.as_secs_f64().into();
    Some(format!(
        "The timeout was held to the operator's {}. A background job without one can run for longer.",
        units::Time(max)
    ))
}
