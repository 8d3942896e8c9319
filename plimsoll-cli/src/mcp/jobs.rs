//! The tools for background jobs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use plimsoll::{Cell, Command, Error, ErrorKind, Job, Result, Session, TerminalSize};
use plimsoll_core::internal::{check_pattern, lock};

use super::reply::Reply;
use super::session::{OpenSession, SessionManager};
use super::tools::{CheckJob, RunCommand, SendInput};

const MAX_JOBS: usize = 32;
const CLOSED_INPUT: &str = "its input is closed. Only a running job that was started with `tty` or `keep_stdin_open` takes any";
const COLUMNS: u16 = 120;
const ROWS: u16 = 40;
/// For a wait under a class, whose own timeout is for commands.
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// How long a program gets to answer input, if the call waits for nothing in particular.
const ANSWER_DELAY: Duration = Duration::from_millis(300);

pub(super) async fn start(
    sessions: &SessionManager,
    open: &OpenSession,
    session: &Session,
    call: &RunCommand,
) -> Result<Reply> {
    if lock(&open.jobs).len() >= MAX_JOBS {
        return Err(Error::invalid(format!("there are {MAX_JOBS} jobs: end one with check_job")));
    }
    let mut command = Command::try_from(Cell::shell(&call.command))?;
    // A job has a timeout only if the call asks for one.
    if let Some(timeout) = call.timeout_seconds.and(sessions.timeout(call.timeout_seconds)?) {
        command = command.timeout(timeout);
    }
    if call.tty {
        command = command.tty(TerminalSize::new(COLUMNS, ROWS));
    } else if call.keep_stdin_open {
        command = command.keep_stdin_open();
    }
    let job = session.background(command).await?;
    let number = sessions.next_job.fetch_add(1, Relaxed);
    lock(&open.jobs).insert(number, Arc::new(job));
    let tier = open.session.boundary().tier();
    Ok(Reply::at(tier, &format!("job {number} has started")).with("job", number))
}

pub(super) async fn check(
    sessions: &SessionManager,
    open: &OpenSession,
    call: &CheckJob,
) -> Result<Reply> {
    let limit = sessions.timeout(call.timeout_seconds)?.unwrap_or(DEFAULT_WAIT);
    let (job, began, mut missed) = (find(open, call.job)?, Instant::now(), None);
    if let Some(pattern) = &call.wait_for_output {
        missed = miss(job.wait_for_output(pattern, limit).await)?;
    }
    if let Some(port) = call.wait_for_port.filter(|_| missed.is_none()) {
        let left = if call.wait_for_output.is_some() {
            limit.saturating_sub(began.elapsed())
        } else {
            limit
        };
        missed = miss(job.wait_for_port(port, left).await)?;
    }
    if call.kill {
        job.kill();
    }
    Ok(report(sessions, open, call.job, call.kill).await?.failed_with(missed))
}

pub(super) async fn send_input(
    sessions: &SessionManager,
    open: &OpenSession,
    call: &SendInput,
) -> Result<Reply> {
    let limit = sessions.timeout(call.timeout_seconds)?.unwrap_or(DEFAULT_WAIT);
    let job = find(open, call.job)?;
    // Nothing is sent for a bad pattern, and a prompt from before does not pass for the answer.
    if let Some(pattern) = &call.wait_for_output {
        check_pattern(pattern)?;
        job.skip_output();
    }
    let mut missed = match tokio::time::timeout(limit, job.write(&call.text)).await {
        Ok(written) => miss(written)?.map(|_| CLOSED_INPUT.into()),
        Err(_) => Some("it does not read its input, and has got only a part of the text".into()),
    };
    if missed.is_none() {
        if call.close_stdin {
            job.close_stdin().await;
        }
        match &call.wait_for_output {
            Some(pattern) => missed = miss(job.wait_for_output(pattern, limit).await)?,
            None => tokio::time::sleep(ANSWER_DELAY).await,
        }
    }
    Ok(report(sessions, open, call.job, false).await?.failed_with(missed))
}

fn find(open: &OpenSession, number: usize) -> Result<Arc<Job>> {
    lock(&open.jobs)
        .get(&number)
        .cloned()
        .ok_or_else(|| Error::invalid(format!("there is no job {number}")))
}

/// The job's state and its new output. Once its end has been reported, the job is forgotten.
async fn report(
    sessions: &SessionManager,
    open: &OpenSession,
    number: usize,
    was_killed: bool,
) -> Result<Reply> {
    let job = find(open, number)?;
    let is_running = !was_killed && job.is_running();
    let reply = if is_running {
        Reply::at(open.session.boundary().tier(), &format!("job {number} is running"))
    } else {
        let result = job.wait_shared().await?;
        lock(&open.jobs).remove(&number);
        Reply::ended(&result).expected(was_killed)
    };
    let (screen, (stdout, stderr)) = (job.screen().await, job.take_output());
    let (reply, max_bytes) =
        (reply.with("job", number).with("running", is_running), sessions.settings.max_reply);
    Ok(match screen {
        Some(screen) => reply.section("screen", screen.as_bytes(), max_bytes),
        None => reply.section("stdout", &stdout, max_bytes).section("stderr", &stderr, max_bytes),
    })
}

/// Why the job did not do what was waited for. That is told beside its output, and is no refusal.
fn miss<T>(outcome: Result<T>) -> Result<Option<String>> {
    match outcome {
        Ok(_) => Ok(None),
        Err(error)
            if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Closed)
                && error.may_have_run() =>
        {
            Ok(Some(error.to_string()))
        }
        Err(error) => Err(error),
    }
}
