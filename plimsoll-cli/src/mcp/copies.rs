//! The tools for snapshots, forks and saved images.

use plimsoll::image::Store;
use plimsoll::{Control, Enforcement, Error, ForkOptions, Result};
use plimsoll_core::internal::lock;

use super::reply::Reply;
use super::session::{OpenSession, SessionManager};

/// Each can take as much of the host's disk as the sandbox has.
const MAX_SNAPSHOTS: usize = 32;
const MAX_SESSIONS: usize = 8;

pub(super) async fn take_snapshot(sessions: &SessionManager, open: &OpenSession) -> Result<Reply> {
    let mut taken = sessions.snapshots.lock().await;
    if taken.len() == MAX_SNAPSHOTS {
        return Err(Error::invalid(format!(
            "this conversation has taken its {MAX_SNAPSHOTS} snapshots: use one of those"
        )));
    }
    let snapshot = open.session.snapshot(&Store::open_default()?).await?;
    let id = snapshot.id().to_owned();
    taken.push(snapshot);
    Ok(Reply::at(open.session.boundary().tier(), &format!("the snapshot is {id}"))
        .with("snapshot", id))
}

/// The model gets only its own snapshots. The store may hold those of other work.
pub(super) async fn restore_snapshot(sessions: &SessionManager, id: &str) -> Result<Reply> {
    let found =
        sessions.snapshots.lock().await.iter().find(|snapshot| snapshot.id() == id.trim()).cloned();
    let snapshot = found.ok_or_else(|| {
        Error::invalid("there is no such snapshot: use an id that take_snapshot gave")
    })?;
    let open = sessions.restore(snapshot).await?;
    Ok(Reply::at(open.session.boundary().tier(), "the sandbox is new, with the snapshot's files"))
}

pub(super) async fn fork(sessions: &SessionManager, open: &OpenSession) -> Result<Reply> {
    let mut others = sessions.others.lock().await;
    if others.len() + 1 == MAX_SESSIONS {
        return Err(Error::invalid(format!(
            "there are {MAX_SESSIONS} forks: close one with switch_session"
        )));
    }
    let options = if sessions.settings.leave.share_writable {
        ForkOptions::new().share_writable()
    } else {
        ForkOptions::new()
    };
    let copy = sessions.adopt(open.session.fork_with(options).await?, false).await?;
    for (number, job) in &*lock(&open.jobs) {
        lock(&copy.jobs).extend(copy.session.forked_job(job.id()).map(|job| (*number, job.into())));
    }
    let wall = copy.session.boundary();
    let memory = wall.controls().get(&Control::MEMORY_FORKS) != Enforcement::Absent;
    let kept = if memory {
        "files, variables, shell and running jobs, without their earlier output"
    } else {
        "files, and none of its variables, shell or jobs"
    };
    let text =
        format!("you are in fork {}. Fork {} is a copy with its {kept}", open.number, copy.number);
    let reply = Reply::at(wall.tier(), &text)
        .with("fork", copy.number)
        .with("parent", open.number)
        .with("memory", memory);
    others.push(copy);
    Ok(reply)
}

pub(super) async fn switch(
    sessions: &SessionManager,
    number: usize,
    closes: bool,
) -> Result<Reply> {
    let open = sessions.switch(number, closes).await?;
    Ok(Reply::at(open.session.boundary().tier(), &format!("you are in fork {number}"))
        .with("fork", number))
}

pub(super) async fn save_image(sessions: &SessionManager, open: &OpenSession) -> Result<Reply> {
    let name = sessions.settings.leave.save_image.clone().unwrap_or_default();
    let digest = open.session.save_image(&Store::open_default()?, &name).await?;
    Ok(Reply::at(open.session.boundary().tier(), &format!("the image {name} is saved"))
        .with("saved_image", digest))
}
