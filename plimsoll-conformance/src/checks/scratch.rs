//! Scratch space on the host's disk.

use std::sync::Arc;

use plimsoll_core::{Control, Enforcement, Sandbox, Spec};

use super::{MIB, WAIT, line, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        it_holds_more_than_the_memory_limit,
        the_disk_limit_bounds_it_and_the_result_says_how,
        files_move_in_and_out_and_programs_run_from_it,
    )
}

async fn it_holds_more_than_the_memory_limit(subject: Subject) -> Outcome {
    subject.needs(Control::SCRATCH_ON_DISK)?;
    subject.needs(Control::MEMORY)?;
    let script = r#"for place in . "$HOME" "$TMPDIR"; do
        dd if=/dev/zero of="$place/big" bs=1M count=64 conv=fsync 2> /dev/null
    done
    cat big "$HOME/big" "$TMPDIR/big" | wc -c"#;
    let result =
        subject.run(sh(script).scratch_on_disk().memory(128 * MIB).timeout(5 * WAIT)).await;
    assert!(result.success() && result.stdout_text() == format!("{}\n", 192 * MIB), "{result:?}");
    assert!(result.evidence()["scratch"].contains("disk"), "{result:?}");
    Ok(())
}

async fn the_disk_limit_bounds_it_and_the_result_says_how(subject: Subject) -> Outcome {
    subject.needs(Control::SCRATCH_ON_DISK)?;
    let session = subject.session(Spec::new().scratch_on_disk().disk(8 * MIB)).await;
    let fits = session.run(line("head -c 4M /dev/zero > one")).await.unwrap();
    assert!(fits.success() && fits.limits_reached().is_empty(), "{fits:?}");
    let over =
        session.run(line("head -c 6M /dev/zero > \"$TMPDIR/two\"").timeout(WAIT)).await.unwrap();
    assert!(!over.success() && over.limits_reached().contains(&Control::DISK), "{over:?}");
    let is_polled = over.termination() == plimsoll_core::Termination::DiskLimit;
    let how = if is_polled { Enforcement::Monitored } else { Enforcement::Enforced };
    assert_eq!(over.controls().get(&Control::DISK), how);
    assert!(session.run(line("rm \"$TMPDIR/two\"")).await.unwrap().success());
    assert_eq!(session.read_file("one").await.unwrap().len() as u64, 4 * MIB);
    session.close().await.unwrap();
    Ok(())
}

async fn files_move_in_and_out_and_programs_run_from_it(subject: Subject) -> Outcome {
    subject.needs(Control::SCRATCH_ON_DISK)?;
    let script = "ls -A . \"$TMPDIR\" | grep -vc ':$\\|^$'; chmod +x tool && ./tool > out";
    let request = sh(script).scratch_on_disk().file("tool", "#!/bin/sh\necho made").collect("out");
    let result = subject.run(request).await;
    assert_eq!(
        (result.stdout(), result.file("out")),
        (&b"1\n"[..], Some(&b"made\n"[..])),
        "{result:?}"
    );
    Ok(())
}
