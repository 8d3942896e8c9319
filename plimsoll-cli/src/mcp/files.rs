//! The tools for files. They reach just what the code can, and need no program in the sandbox.

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll::{Command, EntryKind, Error, ErrorKind, Lines, Note, Result, Session};

use super::reply::{CUT_MARK, Reply};
use super::session::SessionManager;
use super::tools::{EditFile, ListFiles, ReadFile, WriteFile};

/// Of a longer file, only a head and a tail are read.
const MAX_READ_BYTES: u64 = 16 << 20;

pub(super) async fn read(
    sessions: &SessionManager,
    session: &Session,
    call: &ReadFile,
) -> Result<Reply> {
    let path = locate(session, &call.path)?;
    if call.offset.or(call.limit).is_some() {
        return finish(
            sessions,
            session,
            read_lines(session, &path, call, sessions.settings.max_reply),
        )
        .await;
    }
    let reading = async {
        let mut bytes = session.read_range(&path, 0, MAX_READ_BYTES + 1).await?;
        let is_cut = bytes.len() as u64 > MAX_READ_BYTES;
        if is_cut && let EntryKind::File { size, .. } = *session.stat(&path).await?.kind() {
            let half = MAX_READ_BYTES / 2;
            bytes.truncate(half as usize);
            bytes.extend(session.read_range(&path, size.saturating_sub(half), half).await?);
        }
        Ok(Reply::file(
            session.boundary().tier(),
            &path,
            bytes,
            is_cut,
            sessions.settings.max_reply,
        ))
    };
    finish(sessions, session, reading).await
}

async fn read_lines(
    session: &Session,
    path: &Path,
    call: &ReadFile,
    max_bytes: usize,
) -> Result<Reply> {
    let (first, limit) = (call.offset.unwrap_or(1).max(1), call.limit.unwrap_or(u64::MAX));
    if limit == 0 {
        return Err(Error::invalid("`limit` is a number of lines, from 1 on"));
    }
    let Lines { bytes, count, has_more, .. } =
        session.read_lines(path, first, limit, max_bytes as u64).await?;
    let next = first.saturating_add(count.max(1));
    let what = match (count, has_more) {
        (0, false) => format!("the file has fewer than {first} lines"),
        (0, true) => format!(
            "read only the start of line {first}, which is too long. The next is at offset {next}"
        ),
        (_, true) => {
            format!("read lines {first} to {}. The file goes on at offset {next}", next - 1)
        }
        (_, false) => format!("read lines {first} to {}, the last", next - 1),
    };
    let reply =
        Reply::at(session.boundary().tier(), &what).with("next_offset", has_more.then_some(next));
    Ok(reply.content(&bytes, usize::MAX))
}

pub(super) async fn edit(
    sessions: &SessionManager,
    session: &Session,
    call: &EditFile,
) -> Result<Reply> {
    let editing = async {
        session.edit_file(locate(session, &call.path)?, &call.old, &call.new).await?;
        Ok(Reply::at(session.boundary().tier(), "the text is replaced"))
    };
    finish(sessions, session, editing).await
}

pub(super) async fn write(
    sessions: &SessionManager,
    session: &Session,
    call: &WriteFile,
) -> Result<Reply> {
    let bytes = match call.base64 {
        true => STANDARD
            .decode(call.content.replace(['\r', '\n'], ""))
            .map_err(|_| Error::invalid("`content` is not base64"))?,
        false => call.content.clone().into(),
    };
    let writing = async {
        let path = locate(session, &call.path)?;
        if call.content.contains(CUT_MARK[0])
            && let Ok(entry) = session.stat(&path).await
            && let EntryKind::File { size, .. } = entry.kind()
            && call.content.contains(&CUT_MARK.join(&size.to_string()))
        {
            return Err(Error::invalid(
                "`content` is this file as read_file cut it, so its middle would be lost: use edit_file",
            ));
        }
        session.write_file(path, &bytes).await?;
        Ok(Reply::at(session.boundary().tier(), &format!("wrote {} bytes", bytes.len())))
    };
    finish(sessions, session, writing).await
}

/// Programs read the lines of `ls`, so that is used wherever the sandbox has it.
pub(super) async fn list(
    sessions: &SessionManager,
    session: &Session,
    call: &ListFiles,
) -> Result<Reply> {
    let path = call.path.as_deref().unwrap_or(".");
    let folder = locate(session, path)?;
    let mut command = Command::new("ls").args(["-lApH", "--", path]);
    if let Some(timeout) = sessions.timeout(None)? {
        command = command.timeout(timeout);
    }
    match session.run(command).await {
        Err(error) if error.kind() == ErrorKind::ProgramNotFound => {}
        ran => return Ok(Reply::ran(&ran?, sessions.settings.max_reply)),
    }
    let listing = async {
        let (entries, mut lines) = (session.list(folder).await?, String::new());
        for entry in &entries {
            let name = entry.path().file_name().unwrap_or_default().display();
            let mode = entry.mode().unwrap_or_default();
            let written = match entry.kind() {
                EntryKind::File { size, .. } => writeln!(lines, "{mode:04o} {size} {name}"),
                EntryKind::Folder => writeln!(lines, "{mode:04o} - {name}/"),
                EntryKind::Link(target) => {
                    writeln!(lines, "{mode:04o} - {name} -> {}", target.display())
                }
                _ => writeln!(lines, "{mode:04o} - {name}"),
            };
            written.expect("a String takes any text");
        }
        let reply =
            Reply::at(session.boundary().tier(), &format!("listed {} names", entries.len()));
        Ok(reply.section("stdout", lines.as_bytes(), sessions.settings.max_reply))
    };
    finish(sessions, session, listing).await
}

/// A folder named `~` is a trap for whoever tries to remove it.
fn locate(session: &Session, path: &str) -> Result<PathBuf> {
    if path == "~" || path.starts_with("~/") {
        return Err(Error::invalid(
            "only a shell knows `~`: give the absolute path, which `echo $HOME` shows",
        ));
    }
    Ok(session.cwd().join(path))
}

fn cause(error: &Error) -> &'static str {
    match error.io_kind() {
        Some(io::ErrorKind::NotFound) => "not_found",
        Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => {
            "permission_denied"
        }
        Some(io::ErrorKind::IsADirectory) => "is_a_directory",
        Some(io::ErrorKind::NotADirectory) => "not_a_directory",
        Some(io::ErrorKind::StorageFull) => "storage_full",
        _ => "other",
    }
}

/// Holds a request to the time limit of a call. What the sandbox's kernel refuses is told as a command tells it.
async fn finish(
    sessions: &SessionManager,
    session: &Session,
    request: impl Future<Output = Result<Reply>>,
) -> Result<Reply> {
    let limit = sessions.timeout(None)?.unwrap_or(Duration::MAX);
    let late = |_| Err(Error::new(ErrorKind::FileTransfer, "the sandbox gave no answer in time"));
    let reply = match tokio::time::timeout(limit, request).await.unwrap_or_else(late) {
        Err(error) if error.kind() == ErrorKind::FileTransfer => {
            Reply::at(session.boundary().tier(), "failed")
                .failed()
                .with("cause", cause(&error))
                .section("stderr", error.to_string().as_bytes(), sessions.settings.max_reply)
        }
        reply => reply?,
    };
    Ok(reply.with("result_notes", Vec::<Note>::new()))
}
