//! A link that code leaves in a writable grant gains it nothing when the same paths are looked up again.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use plimsoll::{Command, ContainerSandbox, Error, ErrorKind, ForkOptions, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};
use tempfile::TempDir;

use crate::firm::{Firm, sh};

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "links", container;
        a_turned_link_is_granted_to_no_fork_template_or_later_run,
        files_are_not_copied_or_collected_through_a_link_that_leads_out,
        no_class_is_granted_a_link_that_a_class_can_replace,
    )
}

/// `work/link` leads to `data`. Nothing grants `canary`.
struct Layout(TempDir);

impl Layout {
    fn new() -> Layout {
        let layout = Layout(open_folder());
        for name in ["work", "work/inner", "work/hidden", "data", "canary"] {
            fs::create_dir(layout.path(name)).unwrap();
            fs::write(layout.path(name).join("file"), name).unwrap();
        }
        layout.turn("../data");
        layout
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn turn(&self, target: &str) {
        let _ = fs::remove_file(self.path("work/link"));
        symlink(target, self.path("work/link")).unwrap();
    }

    fn spec(&self) -> Spec {
        Spec::new()
            .writable(self.path("work"))
            .hide(self.path("work/hidden"))
            .cwd(self.path("work"))
    }
}

fn assert_names_the_link(error: Error) {
    assert!(
        !error.may_have_run() && error.to_string().contains("work/link\" lies where"),
        "{error}"
    );
}

async fn a_turned_link_is_granted_to_no_fork_template_or_later_run(subject: Subject) -> Outcome {
    subject.needs_programs(&["python3"]).await?;
    let layout = Layout::new();
    let spec = layout.spec().read_only(layout.path("work/link"));
    let template = subject.runner.template(spec.clone(), ["json"]).await.unwrap();
    let session = subject.session(spec.clone()).await;
    let read = || Command::new("cat").arg("link/file");
    assert_eq!(session.run(read()).await.unwrap().stdout_text(), "data");

    for target in ["../canary", "hidden/file"] {
        layout.turn(target);
        assert_names_the_link(
            session.fork_with(ForkOptions::new().share_writable()).await.unwrap_err(),
        );
        assert_names_the_link(template.session().await.unwrap_err());
        assert_names_the_link(subject.runner.session(spec.clone()).await.unwrap_err());
    }
    layout.turn("inner");
    assert_eq!(subject.session(spec).await.run(read()).await.unwrap().stdout_text(), "work/inner");
    Ok(())
}

async fn files_are_not_copied_or_collected_through_a_link_that_leads_out(
    subject: Subject,
) -> Outcome {
    let layout = Layout::new();
    let request = |script| {
        let (work, hidden) = (layout.path("work"), layout.path("work/hidden"));
        sh(script).writable(work).hide(hidden)
    };
    let copy = |name| request("cat file").copy(layout.path(name));
    let collect =
        || request("echo made > new").collect("new").collect_into(layout.path("work/link/out"));
    let open = fs::File::open(layout.path("work")).unwrap();
    let by_handle = || request("true").copy(format!("/proc/self/fd/{}/link", open.as_raw_fd()));
    for target in ["../canary", "hidden"] {
        layout.turn(target);
        for request in [copy("work/link"), copy("work/link/file"), by_handle(), collect()] {
            assert_names_the_link(subject.runner.run(request).await.unwrap_err());
        }
        assert!(!layout.path("work/link/out").exists());
    }

    layout.turn("inner");
    assert_eq!(subject.output(copy("work/link")).await, "work/inner");
    assert_eq!(subject.output(copy("work/link/file")).await, "work/inner");
    subject.output(collect()).await;
    assert_eq!(fs::read_to_string(layout.path("work/inner/out/new")).unwrap(), "made\n");
    Ok(())
}

async fn no_class_is_granted_a_link_that_a_class_can_replace(subject: Subject) -> Outcome {
    let layout = Layout::new();
    let [work, link] = ["work", "work/link"].map(|name| layout.path(name));
    let firm = Firm::new(
        &subject.backend,
        &format!("ro = [{link:?}]\n[class.other]\nfloor = 'process'\nro = [{work:?}]"),
    );
    assert_eq!(firm.output(sh("cat $0/file").arg(&link)).await, "data");

    firm.edit("'process'\nro", "'process'\nrw");
    let refusal = firm.refusal(sh("true")).await;
    assert_eq!(refusal.kind(), ErrorKind::NotAllowed);
    assert_names_the_link(refusal);
    Ok(())
}
