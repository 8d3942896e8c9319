use std::fs;

use proptest::prelude::*;

use super::*;
use crate::layer::Root;

type Item<'a> = (Kind, &'a str, &'a str);

fn archive(items: &[Item<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (kind, name, data) in items {
        let member = Member {
            kind: *kind,
            mode: 0o6777,
            uid: 0,
            gid: 0,
            modified_ns: u64::MAX,
            name: name.into(),
            data_bytes: data.len() as u64,
        };
        member.write(&mut bytes).unwrap();
        bytes.extend(data.as_bytes());
    }
    bytes
}

fn layer_of(changes: &[u8]) -> io::Result<Vec<u8>> {
    let mut layer = Vec::new();
    write_layer(changes, &Parent::default(), &mut layer, 1 << 20).map(|()| layer)
}

#[test]
fn only_a_well_formed_tree_becomes_a_layer() {
    use Kind::*;
    let deep = ["a"; 200].join("/");
    let hostile: [&[Item<'_>]; 11] = [
        &[(File, "../out", "x")],
        &[(File, "/etc/passwd", "x")],
        &[(SymbolicLink, "a", "/"), (File, "a/b", "x")],
        &[(File, "a", "x"), (Folder, "a", "")],
        &[(File, "unannounced/a", "x")],
        &[(HardLink, "a", "etc/passwd")],
        &[(File, "a", "x"), (HardLink, "b", "../a")],
        &[(File, ".wh.etc", "")],
        &[(Folder, "a", "data")],
        &[(Attributes, "a", "")],
        &[(Folder, &deep, "")],
    ];
    for items in hostile {
        assert_eq!(
            layer_of(&archive(items)).unwrap_err().kind(),
            io::ErrorKind::InvalidData,
            "{items:?}"
        );
    }
    let whole = archive(&[(File, "a", "content")]);
    assert!((1..whole.len()).all(|length| layer_of(&whole[..length]).is_err()));
    let large = "x".repeat(600 << 10);
    let refusal = layer_of(&archive(&[(File, "a", &large), (HardLink, "b", "a")])).unwrap_err();
    assert!(refusal.to_string().contains("larger than the limit"), "{refusal}");
}

proptest! {
    #[test]
    fn whatever_is_accepted_applies_and_stays_inside(
        items in prop::collection::vec((0..6_usize, "[ab](/[ab]){0,2}", "(\\.\\./)?(a|outside)"), 0..8),
    ) {
        use Kind::*;
        let kinds = [Folder, File, SymbolicLink, HardLink, Removed, Fifo];
        let has_data = |kind| matches!(kind, File | SymbolicLink | HardLink);
        let mut items: Vec<Item<'_>> = items.iter().map(|(kind, name, data)| (kinds[*kind], &**name, if has_data(kinds[*kind]) { &**data } else { "" })).collect();
        items.sort_by_key(|(_, name, _)| Path::new(*name));
        let Ok(layer) = layer_of(&archive(&items)) else { return Ok(()) };

        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("outside")).unwrap();
        let mut root = Root::new(top.path().join("root"), 1 << 20).unwrap();
        crate::os::symlink("../outside", root.path.join("b")).unwrap();
        root.apply(&layer[..]).unwrap();
        prop_assert_eq!(fs::read_dir(top.path().join("outside")).unwrap().count(), 0);
        prop_assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
    }
}

#[test]
fn a_record_that_cannot_be_read_costs_no_image() {
    use plimsoll_core::Storage;
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("root")).unwrap();
    fs::write(folder.path().join("root/file"), "").unwrap();
    let store = crate::Store::open(folder.path().join("store")).unwrap();
    let base = store.import(folder.path().join("root"), "base").unwrap();
    let saved =
        store.add_image(&base, "saved", &mut &archive(&[(Kind::File, "a", "x")])[..]).unwrap();
    drop(base);

    let record = store.image_folder(&Digest::parse(&saved).unwrap()).join("image.json");
    let whole = fs::read(&record).unwrap();
    fs::write(&record, r#"{"version": 2}"#).unwrap();
    store.remove("base").unwrap();
    fs::write(&record, whole).unwrap();
    assert!(store.get("saved").unwrap().root().join("file").exists());
}
