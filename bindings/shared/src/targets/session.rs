use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use plimsoll::backend::async_trait;
use plimsoll::image::Store;
use plimsoll::{
    Entry, EntryKind, Error, ErrorKind, ForkOptions, Job, Language, Result, Script, Session, Tier,
};
use plimsoll_core::internal::lock;
use serde_json::json;

use super::child::SharedChild;
use super::connection::SharedConnection;
use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

const MAX_LINES_BYTES: u64 = 64 << 20;

pub(super) struct SharedSession {
    /// It is dropped once it is closed, with its last file descriptor.
    session: Mutex<Option<Arc<Session>>>,
}

impl SharedSession {
    pub(super) fn outcome(session: Session) -> Outcome {
        let wall = session.boundary();
        let facts = json!({
            "tier": wall.tier(),
            "runtime_version": wall.runtime_version(),
            "controls": wall.controls(),
            "evidence": wall.evidence(),
        });
        let answer = Answer::of(facts).with([bytes(&session.cwd())]);
        Outcome::object(answer, SharedSession { session: Some(Arc::new(session)).into() })
    }

    async fn end(&self) -> Result<()> {
        let Some(session) = lock(&self.session).clone() else { return Ok(()) };
        let closed = session.close().await;
        *lock(&self.session) = None;
        closed
    }

    async fn on_file(session: &Session, method: &str, mut arguments: Arguments) -> Result<Answer> {
        let path = arguments.path("path")?;
        let (offset, length): (Option<u64>, Option<u64>) =
            (arguments.take("offset")?, arguments.take("length")?);
        let (is_program, is_recursive) =
            (arguments.flag("executable")?, arguments.flag("recursive")?);
        let data = (method == "write_file")
            .then(|| arguments.bytes("data"))
            .transpose()?
            .unwrap_or_default();
        let to =
            (method == "rename").then(|| arguments.path("to")).transpose()?.unwrap_or_default();
        let edit: [Option<String>; 2] = [arguments.take("old")?, arguments.take("new")?];
        let limit: Option<u64> = arguments.take("limit")?;
        let as_user = arguments
            .take::<Option<String>>("user")?
            .map(|name| session.as_user(name))
            .transpose()?;
        let session = as_user.as_ref().unwrap_or(session);
        arguments.finish()?;
        Ok(match method {
            "read_file" if offset.or(length).is_none() => {
                Answer::bytes(session.read_file(path).await?)
            }
            "read_file" => Answer::bytes(
                session.read_range(path, offset.unwrap_or(0), length.unwrap_or(u64::MAX)).await?,
            ),
            "write_file" if is_program => Answer::of(session.write_program(path, data).await?),
            "write_file" => Answer::of(session.write_file(path, data).await?),
            "read_lines" => {
                let lines = session
                    .read_lines(
                        path,
                        offset.unwrap_or(1),
                        limit.unwrap_or(u64::MAX),
                        MAX_LINES_BYTES,
                    )
                    .await?;
                if lines.has_more && Some(lines.count) != limit {
                    return Err(Error::invalid(
                        "those lines are longer than 64 MiB: read fewer, or a range of bytes",
                    ));
                }
                Answer::bytes(lines.bytes)
            }
            "edit_file" => {
                let [old, new] = edit.map(Option::unwrap_or_default);
                Answer::of(session.edit_file(path, &old, &new).await?)
            }
            "list" => entries(&session.list(path).await?),
            "stat" => entries(&[session.stat(path).await?]),
            "create_dir" => Answer::of(session.create_dir(path).await?),
            "remove" if is_recursive => Answer::of(session.remove_all(path).await?),
            "remove" => Answer::of(session.remove(path).await?),
            "rename" => Answer::of(session.rename(path, to).await?),
            _ => return Err(no_method(method)),
        })
    }
}

#[async_trait]
impl Object for SharedSession {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        let Some(session) = &lock(&self.session).clone() else {
            return match method {
                "close" => Ok(Answer::of(()).into()),
                "published" => Ok(Answer::of([(); 0]).into()),
                _ => Err(Error::new(ErrorKind::Closed, "the session is closed").nothing_ran()),
            };
        };
        let _turn = arguments.turn().await;
        let answer = match method {
            "run" | "spawn" | "background" => {
                let command = arguments.command()?;
                arguments.finish()?;
                match method {
                    "run" => Answer::of(session.run(command).await?),
                    "spawn" => return Ok(SharedChild::outcome(session.spawn(command).await?)),
                    _ => return Ok(job(session.background(command).await?)),
                }
            }
            "eval" => {
                let cell = arguments.cell()?;
                arguments.finish()?;
                Answer::evaluation(session.eval(cell).await?)
            }
            "shell" => Answer::of(session.shell(script(arguments)?).await?),
            "reset" => Answer::of(session.reset(arguments.language()?).await),
            "connect" => {
                return Ok(SharedConnection::outcome(
                    session.connect(arguments.take("port")?).await?,
                ));
            }
            "publish" => Answer::of(session.publish(arguments.mapping("port")?).await?),
            "unpublish" => Answer::of(session.unpublish(arguments.take("port")?).await),
            "published" => Answer::of(session.published()),
            "as_user" => {
                return Ok(SharedSession::outcome(
                    session.as_user(arguments.take::<String>("name")?)?,
                ));
            }
            "snapshot" => Answer::of(session.snapshot(&Store::open_default()?).await?.id()),
            "save_image" => Answer::of(
                session
                    .save_image(&Store::open_default()?, arguments.take::<String>("name")?)
                    .await?,
            ),
            "fork" => {
                return Ok(SharedSession::outcome(
                    session.fork_with(fork_options(arguments)?).await?,
                ));
            }
            "forked_job" => {
                let missing = || {
                    Error::invalid(
                        "that job did not come with this session: only a fork with memory keeps the jobs that run",
                    )
                };
                return Ok(job(session.forked_job(arguments.take("id")?).ok_or_else(missing)?));
            }
            "close" => Answer::of(self.end().await?),
            _ => Self::on_file(session, method, arguments).await?,
        };
        Ok(answer.into())
    }

    fn queue(&self, method: &str, arguments: &Arguments) -> Option<String> {
        let language = arguments.peek("language").map_or(Ok(Language::Python), str::parse);
        match (method, language) {
            ("shell", _) => Some(method.into()),
            // Shell cells share no state.
            ("eval", Ok(language)) if language != Language::Shell => Some(language.to_string()),
            _ => None,
        }
    }

    async fn close(&self) {
        // Nobody is left to tell. The next launch removes what this could not.
        let _ = self.end().await;
    }
}

fn job(job: Job) -> Outcome {
    Outcome::object(Answer::of(job.id()), job)
}

fn fork_options(mut arguments: Arguments) -> Result<ForkOptions> {
    let tier = arguments.take::<Option<Tier>>("floor")?.unwrap_or(Tier::Process);
    let options = ForkOptions::new().floor(arguments.with_controls(tier)?);
    let options =
        if arguments.flag("share_writable")? { options.share_writable() } else { options };
    arguments.finish().map(|()| options)
}

fn script(mut arguments: Arguments) -> Result<Script> {
    let mut script = Script::new(arguments.take::<String>("code")?);
    if let Some(time) = arguments.time("timeout")? {
        script = script.timeout(time);
    }
    if let Some(bytes) = arguments.size("max_output")? {
        script = script.max_output(bytes);
    }
    arguments.finish().map(|()| script)
}

/// Each entry has two byte strings: its path, and what it points at.
fn entries(entries: &[Entry]) -> Answer {
    let (mut written, mut paths) = (Vec::new(), Vec::new());
    for entry in entries {
        let (kind, size, target) = match entry.kind() {
            EntryKind::File { size, .. } => ("file", Some(*size), Path::new("")),
            EntryKind::Folder => ("folder", None, Path::new("")),
            EntryKind::Link(target) => ("link", None, target.as_path()),
            _ => ("other", None, Path::new("")),
        };
        let modified = entry.modified().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let modified = modified.map(|time| time.as_secs_f64());
        written
            .push(json!({"kind": kind, "size": size, "mode": entry.mode(), "modified": modified}));
        paths.extend([bytes(entry.path()), bytes(target)]);
    }
    Answer::of(written).with(paths)
}

fn bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_encoded_bytes().into()
}
