//! How the supervisor gets into a pod: as ConfigMaps, which each node fetches once. So the image needs nothing.

use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use plimsoll_core::{Error, ErrorKind, Result};
use plimsoll_supervisor::{PROGRAM, mounts};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{Api, has_code, labels};

/// Where they are mounted. The loader knows it too.
pub(crate) const FOLDER: &str = "/.plimsoll";
pub(crate) const COMMAND: &str = "/.plimsoll/loader";

static LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));
/// It leaves room for the loader in a ConfigMap's 1 MiB.
const PART_BYTES: usize = 960 << 10;
// The loader looks for four parts.
const _: () = assert!(LOADER.len() < 60 << 10 && PROGRAM.len() <= 4 * PART_BYTES);

/// They are named after their content, so each build of Plimsoll has its own.
pub(crate) fn names() -> &'static [String] {
    static NAMES: OnceLock<Vec<String>> = OnceLock::new();
    if let Some(names) = NAMES.get() {
        return names;
    }
    let mut hasher = Sha256::new().chain_update(LOADER).chain_update(PROGRAM);
    mounts::made_up_etc().iter().for_each(|(_, text)| hasher.update(text));
    let digest: String = hasher.finalize()[..10].iter().map(|byte| format!("{byte:02x}")).collect();
    let parts = 0..PROGRAM.len().div_ceil(PART_BYTES);
    let names = parts.map(|part| format!("plimsoll-supervisor-{digest}-{part}")).collect();
    NAMES.get_or_init(|| names)
}

/// Makes those that are missing, and checks those that are there.
pub(crate) async fn upload(api: &Api) -> Result<()> {
    let parts = names().iter().zip(PROGRAM.chunks(PART_BYTES)).enumerate();
    let uploads = parts.map(|(index, (name, part))| {
        let mut files = json!({index.to_string(): STANDARD.encode(part)});
        if index == 0 {
            files["loader"] = STANDARD.encode(LOADER).into();
            for (name, text) in mounts::made_up_etc() {
                files[name] = STANDARD.encode(text).into();
            }
        }
        upload_part(api, name, files)
    });
    try_join_all(uploads).await.map(drop)
}

async fn upload_part(api: &Api, name: &str, files: Value) -> Result<()> {
    let maps = api.in_namespace("configmaps");
    let found = match api.get(&format!("{maps}/{name}")).await {
        Err(error) if has_code(&error, 404) => {
            let metadata = json!({"name": name, "labels": labels()});
            let map = json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": true, "binaryData": files,
            });
            api.create(&maps, &map).await.map_err(|e| api.failed("create a ConfigMap", &e))?
        }
        found => found.map_err(|error| api.failed("read a ConfigMap", &error))?,
    };
    if found["binaryData"] == files && found["data"].is_null() && found["immutable"] == true {
        return Ok(());
    }
    let why = format!(
        "the ConfigMap {name} in the namespace {} does not hold Plimsoll's supervisor: find out who changed it, \
         and delete it",
        api.namespace
    );
    Err(Error::new(ErrorKind::SetupFailed, why))
}
