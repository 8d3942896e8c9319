//! The host's half of writing back, given lists that no honest guest would send. `tests/vm.rs` has the whole.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

fn send(writer: &mut WriteBack, members: &[(Kind, &Path, &str)]) -> Option<Note> {
    let mut bytes = Vec::new();
    for (kind, path, data) in members {
        let header = Header {
            kind: *kind,
            mode: 0o6755,
            uid: 0,
            gid: 0,
            modified_ns: 1,
            name_bytes: 0,
            data_bytes: data.len() as u64,
        };
        header.write(path.strip_prefix("/").unwrap(), &mut bytes).unwrap();
        bytes.extend(data.as_bytes());
    }
    writer.apply(&mut &bytes[..])
}

#[test]
fn a_guest_that_was_taken_over_changes_only_what_is_granted() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let [grant, kept, outside] = ["grant", "grant/kept", "outside"].map(|name| top.join(name));
    for folder in [&grant, &kept, &outside] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("canary"), "safe").unwrap();
    }
    symlink(&outside, grant.join("link")).unwrap();
    let shares = [(&grant, Access::Writable), (&kept, Access::ReadOnly)]
        .map(|(path, access)| Share::follow(path, access).unwrap());
    let names = [&grant, &kept, &kept.join("canary"), &grant.join("link")];
    let found = names.map(|path| (path.clone(), path.symlink_metadata().unwrap()));
    let mut writer = WriteBack::new(shares.into(), found.into(), None, &top.join("state"));

    let note = send(
        &mut writer,
        &[
            (Kind::File, &outside.join("canary"), "changed"),
            (Kind::File, &kept.join("canary"), "changed"),
            (Kind::Removed, &kept, ""),
            (Kind::File, &grant.join("link/canary"), "changed"),
            (Kind::SymbolicLink, &grant.join("new"), outside.to_str().unwrap()),
            (Kind::File, &grant.join("new/canary"), "changed"),
            (Kind::File, &grant.join("canary"), "never shown to the guest"),
            (Kind::File, &grant.join("program"), "#!/bin/sh"),
            (Kind::SymbolicLink, &grant, "/"),
        ],
    );
    assert_eq!(note.unwrap().kind, NoteKind::NOT_WRITTEN_BACK);
    for folder in [&grant, &kept, &outside] {
        assert_eq!(fs::read(folder.join("canary")).unwrap(), b"safe", "{folder:?}");
    }
    assert!(grant.symlink_metadata().unwrap().is_dir());
    assert_eq!(grant.join("program").metadata().unwrap().mode() & 0o7777, 0o755);
    assert!(
        send(&mut writer, &[(Kind::File, &grant.join("../outside/canary"), "changed")]).is_some()
    );
    assert_eq!(fs::read(outside.join("canary")).unwrap(), b"safe");
}

#[test]
fn a_read_only_folder_is_written_to_and_only_the_newest_conflict_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let [grant, both, new] = ["grant", "grant/both", "grant/new"].map(|name| top.join(name));
    fs::create_dir(&grant).unwrap();
    let found = vec![(grant.clone(), grant.metadata().unwrap())];
    let shares = vec![Share::follow(&grant, Access::Writable).unwrap()];
    let mut writer = WriteBack::new(shares, found, None, &top.join("state"));
    fs::write(&both, "the host's").unwrap();
    let set_mode = |mode| fs::set_permissions(&grant, PermissionsExt::from_mode(mode)).unwrap();
    set_mode(0o555);

    for text in ["first", "second"] {
        writer.in_guest.clear();
        assert!(
            send(&mut writer, &[(Kind::File, &both, text), (Kind::File, &new, text)]).is_some()
        );
    }
    let kept = writer.aside.join(both.strip_prefix("/").unwrap());
    assert_eq!(
        [both, new, kept].map(|path| fs::read_to_string(path).unwrap()),
        ["the host's", "second", "second"]
    );
    assert_eq!(
        (fs::read_dir(top).unwrap().count(), grant.metadata().unwrap().mode() & 0o777),
        (2, 0o555)
    );
    set_mode(0o755);
}
