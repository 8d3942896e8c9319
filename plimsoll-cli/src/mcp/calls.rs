//! What each tool does. Files move through commands, so a tool reaches just what the code can.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll::{Cell, Command, Error, ErrorKind, ExecutionResult, Language, Result};
use plimsoll_core::internal::lock;

use super::desk::{Bench, Desk};
use super::reply::Reply;
use super::tools::{Call, CheckJob, ListFiles, ReadFile, RunCode, RunCommand, WriteFile};

const MOST_JOBS: usize = 32;
const READ: &str =
    r#"[ -f "$1" ] || { echo "$1: no such regular file" >&2; exit 1; }; exec cat < "$1""#;
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$1")" && exec cat > "$1""#;

pub(super) async fn perform(desk: &Desk, call: Call) -> Result<Reply> {
    if let Call::ResetSession(_) = call {
        desk.reset().await;
    }
    let bench = desk.bench().await?;
    match carry_out(desk, &bench, &call).await {
        // It has expired or been lost, or the policy has changed. Nothing ran, so it is safe to try again.
        Err(error)
            if matches!(error.kind(), ErrorKind::Closed | ErrorKind::NotAccepted)
                && !error.may_have_run() =>
        {
            desk.forget(&bench).await;
            let reply = carry_out(desk, &desk.bench().await?, &call).await;
            let reply = reply.unwrap_or_else(|error| Reply::refusal(&error));
            Ok(reply.note("The earlier sandbox had ended. This is a new one, without its files, variables or jobs."))
        }
        outcome => outcome,
    }
}

async fn carry_out(desk: &Desk, bench: &Arc<Bench>, call: &Call) -> Result<Reply> {
    let (session, room) = (&bench.session, desk.max_reply);
    let script = async |script: &str, path: &str, input: Vec<u8>| -> Result<ExecutionResult> {
        let command = Command::new("sh").args(["-c", script, "sh", path]).stdin(input);
        session.run(desk.timeout(None)?.into_iter().fold(command, Command::timeout)).await
    };
    let eval = async |cell: Cell, seconds| {
        session.eval(desk.timeout(seconds)?.into_iter().fold(cell, Cell::timeout)).await
    };
    Ok(match call {
        Call::RunCode(RunCode { code, language, timeout_seconds }) => {
            let language = language.as_deref().map_or(Ok(Language::Python), str::parse)?;
            Reply::evaluated(
                eval(Cell::new(language, code), *timeout_seconds).await?,
                language,
                room,
            )
        }
        Call::RunCommand(RunCommand { command, background: false, timeout_seconds }) => {
            Reply::ran(&eval(Cell::shell(command), *timeout_seconds).await?.result, room)
        }
        Call::RunCommand(RunCommand { command, timeout_seconds, .. }) => {
            if lock(&bench.jobs).len() >= MOST_JOBS {
                return Err(Error::invalid(format!(
                    "there are {MOST_JOBS} jobs: end one with check_job"
                )));
            }
            let timeout = timeout_seconds.and(desk.timeout(*timeout_seconds)?);
            let command =
                timeout.into_iter().fold(Cell::shell(command), Cell::timeout).try_into()?;
            let job = session.background(command).await?;
            let last = desk.next_job.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            lock(&bench.jobs).insert(last, job);
            Reply::at(session.boundary().tier(), &format!("job {last} has started"))
                .with("job", last)
        }
        Call::CheckJob(CheckJob { job: number, kill }) => {
            let ((stdout, stderr), ended) = {
                let jobs = &mut lock(&bench.jobs);
                let job = jobs
                    .get(number)
                    .ok_or_else(|| Error::invalid(format!("there is no job {number}")))?;
                let is_over = *kill || !job.is_running();
                kill.then(|| job.kill());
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
                .section("stdout", &stdout, room)
                .section("stderr", &stderr, room)
        }
        Call::ReadFile(ReadFile { path }) => match script(READ, path, Vec::new()).await? {
            result if result.success() => Reply::file(&result, room),
            result => Reply::ran(&result, room),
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
                result => Reply::ran(&result, room),
            }
        }
        Call::ListFiles(ListFiles { path }) => Reply::ran(
            &script(r#"exec ls -lAp -- "$1""#, path.as_deref().unwrap_or("."), Vec::new()).await?,
            room,
        ),
        Call::ResetSession(_) => {
            Reply::at(session.boundary().tier(), "the sandbox is new and empty")
        }
    })
}
