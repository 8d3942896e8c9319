//! What each tool does. Files move through commands, so a tool reaches just what the code can.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll::{Cell, Command, Error, ErrorKind, ExecutionResult, Language, Result};
use plimsoll_core::internal::lock;

use super::reply::Reply;
use super::session::{OpenSession, SessionManager};
use super::tools::{Call, CheckJob, ListFiles, ReadFile, RunCode, RunCommand, WriteFile};

const MAX_JOBS: usize = 32;
const READ: &str =
    r#"[ -f "$1" ] || { echo "$1: no such regular file" >&2; exit 1; }; exec cat < "$1""#;
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && exec cat > "$1""#;

pub(super) async fn perform(sessions: &SessionManager, call: Call) -> Result<Reply> {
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
    let session = &current.session;
    let max_bytes = sessions.max_reply;
    let script = async |script: &str, path: &str, input: Vec<u8>| -> Result<ExecutionResult> {
        let mut command = Command::new("sh").args(["-c", script, "sh", path]).stdin(input);
        if let Some(timeout) = sessions.timeout(None)? {
            command = command.timeout(timeout);
        }
        session.run(command).await
    };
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
        Call::RunCommand(RunCommand { command, background: false, timeout_seconds }) => {
            Reply::ran(&eval(Cell::shell(command), *timeout_seconds).await?.result, max_bytes)
        }
        Call::RunCommand(RunCommand { command, timeout_seconds, .. }) => {
            if lock(&current.jobs).len() >= MAX_JOBS {
                return Err(Error::invalid(format!(
                    "there are {MAX_JOBS} jobs: end one with check_job"
                )));
            }
            let mut cell = Cell::shell(command);
            // A job has a timeout only if the call asks for one.
            if let Some(timeout) = timeout_seconds.and(sessions.timeout(*timeout_seconds)?) {
                cell = cell.timeout(timeout);
            }
            let job = session.background(cell.try_into()?).await?;
            let number = sessions.next_job.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            lock(&current.jobs).insert(number, job);
            Reply::at(session.boundary().tier(), &format!("job {number} has started"))
                .with("job", number)
        }
        Call::CheckJob(CheckJob { job: number, kill }) => {
            let ((stdout, stderr), ended) = {
                let jobs = &mut lock(&current.jobs);
                let job = jobs
                    .get(number)
                    .ok_or_else(|| Error::invalid(format!("there is no job {number}")))?;
                let is_over = *kill || !job.is_running();
                if *kill {
                    job.kill();
                }
                (job.take_output(), if is_over { jobs.remove(number) } else { None })
            };
            let is_running = ended.is_none();
            let reply = match ended {
                Some(job) => Reply::ended(&job.wait().await?).expected(*kill),
                None => Reply::at(session.boundary().tier(), &format!("job {number} is running")),
            };
            reply
                .with("job", number)
                .with("running", is_running)
                .section("stdout", &stdout, max_bytes)
                .section("stderr", &stderr, max_bytes)
        }
        Call::ReadFile(ReadFile { path }) => match script(READ, path, Vec::new()).await? {
            result if result.success() => Reply::file(&result, max_bytes),
            result => Reply::ran(&result, max_bytes),
        },
        Call::WriteFile(WriteFile { path, content, base64 }) => {
            let bytes = match base64 {
                true => STANDARD
                    .decode(content.replace(['\r', '\n'], ""))
                    .map_err(|_| Error::invalid("`content` is not base64"))?,
                false => content.clone().into(),
            };
            let wrote = format!("wrote {} bytes", bytes.len());
            match script(WRITE, path, bytes).await? {
                result if result.success() => Reply::at(result.tier(), &wrote).notes_of(&result),
                result => Reply::ran(&result, max_bytes),
            }
        }
        Call::ListFiles(ListFiles { path }) => Reply::ran(
            &script(r#"exec ls -lAp -- "$1""#, path.as_deref().unwrap_or("."), Vec::new()).await?,
            max_bytes,
        ),
        Call::ResetSession(_) => {
            Reply::at(session.boundary().tier(), "the sandbox is new and empty")
        }
    })
}
