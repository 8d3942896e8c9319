use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use tar::EntryType::{
    Char, Directory, Fifo, GNULongLink, GNULongName, Link, Regular, Symlink, XHeader,
};
use tempfile::TempDir;

use super::*;

/// A kind, a name, and a target or a content.
type Item<'a> = (EntryType, &'a str, &'a str);

/// The most parts that are generated for a name or a target.
const PARTS: usize = 2;
/// More than a name can climb with the 40 links that Linux follows, should the code be wrong.
const NESTING: usize = PARTS * 41 + 1;

#[test]
fn a_long_or_deep_name_is_refused() {
    let (long, deep) = ("a/".repeat(500_000) + ".wh.x", "a/".repeat(MAX_DEPTH) + ".wh.x");
    for (name, saying) in [(&long, "longer than 4096"), (&deep, "folders deep")] {
        for item in [(Regular, name.as_str(), ""), (Link, "hard", name)] {
            let message = refusal(&[item]);
            assert!(message.contains(saying) && message.len() < 512, "{message}");
        }
    }
    applied(&[&[(Regular, &format!("./{}f", "a/".repeat(MAX_DEPTH - 1)), "")]]).unwrap();

    let far = "x/".repeat(1500);
    let items =
        [(Symlink, "a", &*format!("b/{far}")), (Symlink, "b", &far), (Regular, "a/.wh.x", "")];
    assert!(refusal(&items).contains("longer than 4096"));
}

#[test]
fn repeated_whiteouts_spare_their_own_layer() {
    let lower = [(Regular, "a/old", ""), (Regular, "a/b/old", "")];
    let upper = [
        (Regular, "a/b/one", ""),
        (Regular, ".wh.a", ""),
        (Regular, "a/two", ""),
        (Regular, "a/.wh..wh..opq", ""),
    ];
    let folder = applied(&[&lower, &upper]).unwrap();
    let has = |name| folder.path().join("root/a").join(name).exists();
    assert_eq!(["old", "b/old", "b/one", "two"].map(has), [false, false, true, true]);
}

#[test]
fn a_pax_sparse_file_is_refused() {
    let items = [(XHeader, "x", "22 GNU.sparse.major=1\n"), (Regular, "a", "")];
    assert!(refusal(&items).contains("--format=gnu"));
}

#[test]
fn a_hard_link_to_itself_or_to_what_was_dropped_is_skipped() {
    let lower = [
        (Regular, "a", "kept"),
        (Link, "a", "./a"),
        (Char, "null", ""),
        (Fifo, "pipe", ""),
        (Regular, "b", ""),
    ];
    let upper = [(Link, "b", "null"), (Link, "c", "pipe"), (Link, "d", "c")];
    let folder = applied(&[&lower, &upper]).unwrap();
    assert_eq!(fs::read(folder.path().join("root/a")).unwrap(), b"kept");
    assert_eq!(fs::read_dir(folder.path().join("root")).unwrap().count(), 1);
    for target in ["a", "never"] {
        assert!(refusal(&[(Link, "a", target)]).contains("No such file"));
    }
}

#[test]
fn no_path_leaves_the_root() {
    let folder = tempfile::tempdir().unwrap();
    let parent = folder.path().join("n/".repeat(NESTING)).join("parent");
    let config = ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let layers = vec(vec(any_item(parent.to_str().unwrap()), 1..5), 2..7);
    let outcome = TestRunner::new(config).run(&layers, |layers| {
        whiteout::remove(&parent)?;
        for outside in [parent.clone(), parent.join("canary")] {
            fs::create_dir_all(outside.join("b"))?;
            fs::write(outside.join("a"), "kept")?;
        }
        let mut root = Root::new(parent.join("root"), 1 << 30)?;
        let before = snapshot(&parent, &root.path);
        for layer in &layers {
            let items: Vec<_> =
                layer.iter().map(|(kind, name, text)| (*kind, &**name, &**text)).collect();
            let _ = root.apply(&archive(&items)[..]);
        }
        prop_assert!(root.path.symlink_metadata()?.is_dir());
        prop_assert_eq!(snapshot(&parent, &root.path), before);
        Ok(())
    });
    outcome.unwrap();
}

/// An absolute path starts at `parent` or at the canary, so that a fault harms nothing else.
fn any_item(parent: &str) -> impl Strategy<Value = (EntryType, String, String)> + use<> {
    let path = |relative: u32, parts: &'static [&'static str]| {
        let absolute = select(vec![format!("{parent}/"), format!("{parent}/canary/")]);
        let start = prop_oneof![relative => Just(String::new()), 1 => absolute];
        (start, vec(select(parts), 1..=PARTS)).prop_map(|(start, parts)| start + &parts.join("/"))
    };
    // A name with `..` ends its layer, so it is rare.
    let name = path(8, &["a", "a", "a", "a", "a", "b", "b", "b", ".", ".."]);
    let target = path(2, &["a", "b", ".", "..", "..", "canary"]);
    let kind = select(vec![
        (Regular, ""),
        (Directory, ""),
        (Symlink, ""),
        (Symlink, ""),
        (Link, ""),
        (Regular, "/.wh.a"),
        (Regular, "/.wh..wh..opq"),
    ]);
    (kind, name, target).prop_map(|((kind, end), name, target)| (kind, name + end, target))
}

/// The mode, link count and content of each name in `top`, but for those of `root`.
fn snapshot(top: &Path, root: &Path) -> BTreeMap<PathBuf, (u32, u64, Vec<u8>)> {
    let (mut seen, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let found = path.symlink_metadata().unwrap();
        if found.is_dir() {
            let children = fs::read_dir(&path).unwrap().map(|child| child.unwrap().path());
            pending.extend(children.filter(|child| child != root));
        }
        let content = if found.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        seen.insert(path.strip_prefix(top).unwrap().into(), (found.mode(), found.nlink(), content));
    }
    seen
}

fn refusal(items: &[Item<'_>]) -> String {
    applied(&[items]).unwrap_err().to_string()
}

fn applied(layers: &[&[Item<'_>]]) -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let mut root = Root::new(folder.path().join("root"), 1 << 30)?;
    layers.iter().try_for_each(|items| root.apply(&archive(items)[..]).map(drop))?;
    Ok(folder)
}

/// Names go in as GNU long names, which the tar writer does not check.
fn archive(items: &[Item<'_>]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |kind, content: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    };
    for &(kind, name, text) in items {
        if kind != XHeader {
            append(GNULongName, name);
        }
        if matches!(kind, Link | Symlink) {
            append(GNULongLink, text);
        }
        append(kind, if matches!(kind, Regular | XHeader) { text } else { "" });
    }
    archive.into_inner().unwrap()
}
