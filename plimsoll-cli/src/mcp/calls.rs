//! What each tool does.

use std::sync::Arc;

use plimsoll::{
    Cell, Control, Enforcement, Error, ErrorKind, Language, PortMapping, Result, Script, Session,
};

use super::reply::Reply;
use super::session::{OpenSession, SessionManager};
use super::tools::{Call, PublishPort, RunCode, RunCommand, Shell};
use super::{copies, files, jobs};

const MAX_PUBLISHED: usize = 32;

/// The sandbox may expire at any time, so the operator's files are collected after each call that could change them.
pub(super) async fn perform(sessions: &SessionManager, call: Call) -> Result<Reply> {
    let only_reads = matches!(call, Call::ReadFile(_) | Call::ListFiles(_));
    let reply = in_living_session(sessions, call).await?;
    let missed = if only_reads { Vec::new() } else { sessions.collect().await };
    Ok(missed.iter().fold(reply, |reply, why| reply.note(why)))
}

async fn in_living_session(sessions: &SessionManager, call: Call) -> Result<Reply> {
    if let Call::ResetSession(_) = call {
        sessions.reset().await;
    }
    let current = sessions.current().await?;
    match dispatch(sessions, &current, &call).await {
        // It has expired or been lost, or the policy has changed. Nothing ran, so it is safe to try again.
        Err(error)
            if matches!(error.kind(), ErrorKind::Closed | ErrorKind::NotAccepted)
                && !error.may_have_run() =>
        {
            sessions.forget(&current).await;
            let reply = dispatch(sessions, &sessions.current().await?, &call).await;
            let reply = reply.unwrap_or_else(|error| Reply::refusal(&error));
            Ok(reply.note("The earlier sandbox had ended. This is a new one, without its files, variables or jobs."))
        }
        outcome => outcome,
    }
}

async fn dispatch(
    sessions: &SessionManager,
    current: &Arc<OpenSession>,
    call: &Call,
) -> Result<Reply> {
    let root = current.session.boundary().controls().get(&Control::WRITABLE_ROOT);
    let session = &*match call.user() {
        None => current.session.clone(),
        Some(name) if root != Enforcement::Absent => current.as_user(name)?,
        Some(_) => {
            return Err(Error::invalid(
                "the operator has given the sandbox one user: leave out `user`",
            ));
        }
    };
    let max_bytes = sessions.settings.max_reply;
    let eval = async |mut cell: Cell, seconds| {
        if let Some(timeout) = sessions.timeout(seconds)? {
            cell = cell.timeout(timeout);
        }
        session.eval(cell).await
    };
    Ok(match call {
        Call::RunCode(RunCode { code, language, timeout_seconds }) => {
            let language = language.as_deref().map_or(Ok(Language::Python), str::parse)?;
            Reply::evaluated(
                eval(Cell::new(language, code), *timeout_seconds).await?,
                language,
                max_bytes,
            )
        }
        Call::RunCommand(RunCommand {
            command,
            background: false,
            tty: false,
            keep_stdin_open: false,
            timeout_seconds,
            ..
        }) => Reply::ran(&eval(Cell::shell(command), *timeout_seconds).await?.result, max_bytes),
        Call::Shell(Shell { command, timeout_seconds, .. }) => {
            let mut script = Script::new(command);
            if let Some(timeout) = sessions.timeout(*timeout_seconds)? {
                script = script.timeout(timeout);
            }
            Reply::ran(&session.shell(script).await?, max_bytes)
        }
        Call::RunCommand(call) => jobs::start(sessions, current, session, call).await?,
        Call::CheckJob(call) => jobs::check(sessions, current, call).await?,
        Call::SendInput(call) => jobs::send_input(sessions, current, call).await?,
        Call::PublishPort(PublishPort { port }) => publish(session, *port).await?,
        Call::ReadFile(call) => files::read(sessions, session, call).await?,
        Call::WriteFile(call) => files::write(sessions, session, call).await?,
        Call::EditFile(call) => files::edit(sessions, session, call).await?,
        Call::ListFiles(call) => files::list(sessions, session, call).await?,
        Call::TakeSnapshot(_) => copies::take_snapshot(sessions, current).await?,
        Call::RestoreSnapshot(call) => copies::restore_snapshot(sessions, &call.snapshot).await?,
        Call::ForkSession(_) => copies::fork(sessions, current).await?,
        Call::SwitchSession(call) => copies::switch(sessions, call.fork, call.close).await?,
        Call::SaveImage(_) => copies::save_image(sessions, current).await?,
        Call::ResetSession(_) => {
            Reply::at(session.boundary().tier(), "the sandbox is new, and has none of your changes")
        }
    })
}

/// The host picks its port, so that a model cannot take one that another program is expected at.
async fn publish(session: &Session, port: u16) -> Result<Reply> {
    let all = session.published();
    let address = match all.iter().find(|published| published.port == port) {
        Some(published) => published.address,
        None if all.len() >= MAX_PUBLISHED => {
            return Err(Error::invalid(format!(
                "{MAX_PUBLISHED} ports are published: use one of those"
            )));
        }
        None => session.publish(PortMapping::new(port).host_port(0)).await?.address,
    };
    let url = format!("http://{address}");
    let reply = Reply::at(session.boundary().tier(), &format!("port {port} is published at {url}"));
    Ok(reply.with("port", port).with("address", address).with("url", url))
}
