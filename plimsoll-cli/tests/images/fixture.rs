//! Small images, written as OCI layouts.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

const OCI: &str = "application/vnd.oci.image";

/// One name in a layer: its kind, and its content or its target. Nothing about it is checked.
pub(crate) type Item = (String, EntryType, Vec<u8>);

pub(crate) fn file(name: &str, content: &str) -> Item {
    (name.into(), EntryType::Regular, content.into())
}

pub(crate) fn link(kind: EntryType, name: &str, target: &str) -> Item {
    (name.into(), kind, target.into())
}

/// The host's `sh`, `cat` and `ls`, with their libraries.
pub(crate) fn programs() -> Vec<Item> {
    let programs = ["/bin/sh", "/bin/cat", "/bin/ls"];
    let listed =
        String::from_utf8(Command::new("ldd").args(programs).output().unwrap().stdout).unwrap();
    let libraries =
        listed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let paths: std::collections::BTreeSet<_> = libraries.chain(programs).collect();
    paths
        .into_iter()
        .map(|path| (path[1..].into(), EntryType::Regular, fs::read(path).unwrap()))
        .collect()
}

pub(crate) fn tar(items: &[Item]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, kind, content) in items {
        let mut header = tar::Header::new_ustar();
        let (content, target) =
            if kind.is_file() { (&content[..], &[][..]) } else { (&[][..], &content[..]) };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target);
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4700);
        header.set_mtime(1);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) struct Written {
    pub(crate) digest: String,
    pub(crate) layer_files: Vec<PathBuf>,
}

/// Writes an index in which this machine's image comes second. With `zstd`, so is each second layer.
pub(crate) fn write(folder: &Path, layers: &[Vec<Item>], zstd: bool) -> Written {
    write_tars(folder, &Vec::from_iter(layers.iter().map(|items| tar(items))), zstd)
}

pub(crate) fn write_tars(folder: &Path, tars: &[Vec<u8>], zstd: bool) -> Written {
    fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
    let path = |descriptor: &Value| {
        folder.join("blobs/sha256").join(&descriptor["digest"].as_str().unwrap()[7..])
    };
    let put = |kind: &str, bytes: &[u8]| {
        let descriptor = json!({"mediaType": format!("{OCI}.{kind}"), "digest": digest(bytes), "size": bytes.len()});
        fs::write(path(&descriptor), bytes).unwrap();
        descriptor
    };
    let packed = tars.iter().enumerate().map(|(number, tar)| {
        if zstd && number % 2 == 1 {
            return put("layer.v1.tar+zstd", &zstd::encode_all(&tar[..], 1).unwrap());
        }
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(tar).unwrap();
        put("layer.v1.tar+gzip", &packed.finish().unwrap())
    });
    let packed: Vec<_> = packed.collect();

    let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let [(other, _), (manifest, config)] = ["s390x", own].map(|architecture| {
        let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(tars.iter().map(|tar| digest(tar)))});
        let env = json!({"Env": ["PATH=/bin", "FROM_IMAGE=yes", "HOME=/root", "NODE_OPTIONS=--own"]});
        let config = json!({"architecture": architecture, "os": "linux", "config": env, "rootfs": rootfs});
        let config = put("config.v1+json", config.to_string().as_bytes());
        let manifest = json!({"schemaVersion": 2, "mediaType": format!("{OCI}.manifest.v1+json"), "config": config, "layers": packed});
        let mut manifest = put("manifest.v1+json", manifest.to_string().as_bytes());
        manifest["platform"] = json!({"architecture": architecture, "os": "linux"});
        (manifest, config)
    });
    let index = json!({"schemaVersion": 2, "mediaType": format!("{OCI}.index.v1+json"), "manifests": [other, manifest]});
    let top = json!({"schemaVersion": 2, "manifests": [put("index.v1+json", index.to_string().as_bytes())]});
    fs::write(folder.join("index.json"), top.to_string()).unwrap();
    fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
    Written {
        digest: config["digest"].as_str().unwrap().into(),
        layer_files: packed.iter().map(path).collect(),
    }
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}
