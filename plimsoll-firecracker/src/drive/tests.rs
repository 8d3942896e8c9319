use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use backhand::{FilesystemReader, InnerNode};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use tempfile::TempDir;

use super::*;

#[test]
fn an_image_that_cannot_be_read_whole_gets_no_drive() {
    let (_guard, top) = folder();
    let root = top.join("root");
    let lease = File::open(&top).unwrap();
    let image = plimsoll_core::internal::image(
        "sha256:0".into(),
        None,
        root.clone(),
        vec![],
        lease,
        std::path::Path::new("/").into(),
    );
    assert_eq!(of_image(&image).unwrap_err().kind(), io::ErrorKind::NotFound);

    bury(&root);
    assert_eq!(of_image(&image).unwrap_err().kind(), io::ErrorKind::InvalidFilename);
    assert!(!top.join("root.squashfs").exists());

    fs::rename(root.join("deep"), top.join("deep")).unwrap();
    fs::write(root.join("file"), "whole").unwrap();
    fs::set_permissions(root.join("file"), Permissions::from_mode(0o644)).unwrap();
    let drive = File::open(of_image(&image).unwrap()).unwrap();
    assert_eq!(contents(drive), [("/file".into(), b"whole".into())].into());
}

#[test]
fn a_grant_that_cannot_be_read_whole_is_an_error() {
    let (_guard, top) = folder();
    bury(&top.join("grant"));
    let error = packed(&[share(&top.join("grant"), Access::ReadOnly)]).unwrap_err();
    assert!(error.to_string().contains("grant/deep/"), "{error}");
}

#[test]
fn a_grant_whose_parent_became_a_link_is_refused() {
    let (_guard, top) = folder();
    for parent in ["parent", "outside"] {
        fs::create_dir(top.join(parent)).unwrap();
    }
    fs::write(top.join("parent/grant"), "").unwrap();
    symlink("secret", top.join("outside/grant")).unwrap();
    let grant = share(&top.join("parent/grant"), Access::ReadOnly);

    fs::rename(top.join("parent"), top.join("moved")).unwrap();
    symlink("outside", top.join("parent")).unwrap();
    let error = packed(&[grant]).unwrap_err();
    assert!(error.to_string().contains("was replaced"), "{error}");
}

#[test]
fn a_folder_that_is_swapped_with_a_link_shows_nothing_from_outside() {
    let (_guard, top) = folder();
    let (sub, other) = (top.join("grant/sub"), top.join("other"));
    for (folder, target) in [(&sub, "own"), (&top.join("outside"), "secret")] {
        fs::create_dir_all(folder).unwrap();
        for number in 0..100 {
            symlink(target, folder.join(number.to_string())).unwrap();
        }
    }
    symlink(top.join("outside"), &other).unwrap();
    let grants = [share(&top.join("grant"), Access::ReadOnly)];

    let is_over = AtomicBool::new(false);
    let drives: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                renameat2(AT_FDCWD, &sub, AT_FDCWD, &other, RenameFlags::RENAME_EXCHANGE).unwrap();
            }
        });
        let drives = std::iter::repeat_with(|| packed(&grants)).flatten().take(500).collect();
        is_over.store(true, SeqCst);
        drives
    });
    for drive in drives {
        assert!(!contents(drive).values().any(|content| content == b"secret"));
    }
}

#[test]
fn names_that_are_not_utf8_are_kept_and_can_be_hidden() {
    let (_guard, top) = folder();
    let grant = top.join(OsStr::from_bytes(b"caf\xe9"));
    let [shown, hidden, link] =
        [b"\xfd", b"\xfe", b"\xff"].map(|n| grant.join(OsStr::from_bytes(n)));
    fs::create_dir(&grant).unwrap();
    fs::write(&shown, "shown").unwrap();
    fs::write(&hidden, "hidden").unwrap();
    symlink(OsStr::from_bytes(b"\xfd"), &link).unwrap();

    let drive = packed(&[share(&grant, Access::ReadOnly), share(&hidden, Access::Hidden)]).unwrap();
    let expected = [(shown, b"shown".into()), (hidden, Vec::new()), (link, b"\xfd".into())];
    assert_eq!(contents(drive), expected.into());
}

/// A new folder, and its real path.
fn folder() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let real = folder.path().canonicalize().unwrap();
    (folder, real)
}

/// Makes `top/deep`, whose innermost folders have paths too long to open. Root cannot read them either.
fn bury(top: &Path) {
    let half = format!("{}/", "n".repeat(200)).repeat(12);
    for name in ["deep", "rest"] {
        fs::create_dir_all(top.join(name).join(&half)).unwrap();
    }
    fs::rename(top.join("rest"), top.join("deep").join(&half).join("rest")).unwrap();
}

fn share(path: &Path, access: Access) -> Share {
    Share::follow(path, access).unwrap()
}

fn packed(grants: &[Share]) -> io::Result<File> {
    let drive = tempfile::tempfile()?;
    fill(&drive, grants, Ids { uid: 1000, gid: 1000 }, None, false)?;
    Ok(drive)
}

/// Each file's content and each link's target.
fn contents(mut drive: File) -> BTreeMap<PathBuf, Vec<u8>> {
    io::Seek::rewind(&mut drive).unwrap();
    let reader = FilesystemReader::from_reader(io::BufReader::new(drive)).unwrap();
    let mut contents = BTreeMap::new();
    for node in reader.files() {
        let mut bytes = Vec::new();
        match &node.inner {
            InnerNode::File(file) => {
                reader.file(file).reader().read_to_end(&mut bytes).unwrap();
            }
            InnerNode::Symlink(link) => bytes.extend(link.link.as_os_str().as_bytes()),
            _ => continue,
        }
        contents.insert(node.fullpath.clone(), bytes);
    }
    contents
}
