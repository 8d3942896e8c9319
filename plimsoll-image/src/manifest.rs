//! From an index or a manifest to the layers for this machine.

use std::io::{self, Read};

use oci_spec::image::{Arch, Descriptor, Os};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;
use crate::error::invalid_data;

const MAX_DOCUMENT_BYTES: u64 = 8 << 20;

/// The media types of an index and of a manifest.
pub(crate) const DOCUMENT_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const CONFIGURATION_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

/// Where an image's parts come from.
pub(crate) trait Source {
    /// The content of a manifest or an index.
    fn manifest(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        self.blob(name)
    }

    /// The content of a layer whose size the manifest gives.
    fn layer(&mut self, name: &str, _size: u64) -> io::Result<Box<dyn Read>> {
        self.blob(name)
    }

    /// The content of a configuration, or of any other part.
    fn blob(&mut self, name: &str) -> io::Result<Box<dyn Read>>;
}

/// An image that has been chosen, and whose configuration has been verified.
pub(crate) struct SelectedImage {
    /// The configuration's digest. It covers the layers' content, however they are compressed.
    pub(crate) digest: Digest,
    pub(crate) env: Vec<String>,
    pub(crate) layers: Vec<Layer>,
}

pub(crate) struct Layer {
    pub(crate) name: String,
    /// `None` if the source does not describe the blob.
    pub(crate) stored: Option<StoredBlob>,
    pub(crate) content: Digest,
}

/// A layer as it is stored, which is usually compressed.
pub(crate) struct StoredBlob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

/// An index or a manifest, in OCI's form or in Docker's.
#[derive(Deserialize)]
pub(crate) struct Document {
    #[serde(default)]
    pub(crate) manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

/// How well an index's entry suits this machine, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit<'a> {
    Baseline,
    Unstated,
    /// One such as amd64/v3 may need more than this CPU has.
    Variant(&'a str),
}

#[derive(Deserialize)]
struct Configuration {
    architecture: Arch,
    os: Os,
    config: Option<Process>,
    rootfs: Rootfs,
}

#[derive(Deserialize)]
struct Process {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<String>>,
}

impl Document {
    pub(crate) fn choose(mut self, source: &mut dyn Source) -> io::Result<SelectedImage> {
        for _ in 0..4 {
            if let Some(config) = &self.config {
                let digest = Digest::parse(config.digest().as_ref())?;
                let bytes = read(source.blob(&digest.to_string())?)?;
                digest.verify(&Digest::of(&bytes))?;
                let layers = self.layers.iter().map(|layer| {
                    let digest = Digest::parse(layer.digest().as_ref())?;
                    Ok((digest.to_string(), Some(StoredBlob { digest, size: layer.size() })))
                });
                return SelectedImage::new(&bytes, layers.collect::<io::Result<_>>()?);
            }
            let digest = Digest::parse(self.for_this_machine()?.digest().as_ref())?;
            let bytes = read(source.manifest(&digest.to_string())?)?;
            digest.verify(&Digest::of(&bytes))?;
            self = parse(&bytes)?;
        }
        Err(invalid_data("its indexes are nested too deeply"))
    }

    /// The entries that suit this machine best, and equally well.
    pub(crate) fn best(&self) -> impl Iterator<Item = &Descriptor> {
        let best = self.manifests.iter().filter_map(fit).min();
        self.manifests.iter().filter(move |entry| best.is_some() && fit(entry) == best)
    }

    fn for_this_machine(&self) -> io::Result<&Descriptor> {
        self.best().next().ok_or_else(|| {
            let platforms = self.manifests.iter().filter_map(|entry| entry.platform().as_ref());
            let offered: Vec<_> =
                platforms.map(|p| format!("{}/{}", p.os(), p.architecture())).collect();
            invalid_data(format!("it has no image for linux/{}, only {offered:?}", Arch::default()))
        })
    }
}

impl SelectedImage {
    pub(crate) fn new(
        configuration: &[u8],
        layers: Vec<(String, Option<StoredBlob>)>,
    ) -> io::Result<SelectedImage> {
        let Configuration { architecture, os, config, rootfs } = parse(configuration)?;
        if !is_this_machine(&os, &architecture) {
            let platform = format!("{os}/{architecture}");
            return Err(invalid_data(format!(
                "it is for {platform:?}, and this is linux/{}",
                Arch::default()
            )));
        }
        let contents = rootfs.diff_ids.unwrap_or_default();
        if contents.len() != layers.len() || layers.len() > 1024 {
            return Err(invalid_data(
                "its manifest and its configuration list different layers, or over 1024",
            ));
        }
        let layers = layers.into_iter().zip(contents).map(|((name, stored), content)| {
            Ok(Layer { name, stored, content: Digest::parse(&content)? })
        });
        let env = config.and_then(|process| process.env).unwrap_or_default();
        Ok(SelectedImage {
            digest: Digest::of(configuration),
            env,
            layers: layers.collect::<io::Result<_>>()?,
        })
    }
}

/// An index can also list signatures, and kinds of content that are unknown here.
pub(crate) fn is_image(entry: &Descriptor) -> bool {
    // Some tools give a plain image its configuration's media type as the artifact type.
    DOCUMENT_TYPES.contains(&entry.media_type().as_ref())
        && entry
            .artifact_type()
            .as_ref()
            .is_none_or(|kind| CONFIGURATION_TYPES.contains(&kind.as_ref()))
}

pub(crate) fn runs_here(configuration: &[u8]) -> io::Result<bool> {
    parse(configuration)
        .map(|Configuration { os, architecture, .. }| is_this_machine(&os, &architecture))
}

fn fit(entry: &Descriptor) -> Option<Fit<'_>> {
    match entry.platform() {
        _ if !is_image(entry) => None,
        None => Some(Fit::Unstated),
        Some(platform) if !is_this_machine(platform.os(), platform.architecture()) => None,
        Some(platform) => match platform.variant().as_deref() {
            None | Some("" | "v1" | "v8") => Some(Fit::Baseline),
            Some(variant) => Some(Fit::Variant(variant)),
        },
    }
}

fn is_this_machine(os: &Os, architecture: &Arch) -> bool {
    *os == Os::Linux && *architecture == Arch::default()
}

pub(crate) fn read(document: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match document.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_DOCUMENT_BYTES => Ok(bytes),
        _ => Err(invalid_data("one of its JSON documents is longer than 8 MiB")),
    }
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    serde_json::from_str(&text).map_err(|cause| {
        invalid_data(format!("a JSON document is malformed: {}", cause.to_string().escape_debug()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_baseline_image_is_preferred_and_artifacts_are_skipped() {
        let entry = |key: &str, value: Value| {
            let digest = Digest::of(b"").to_string();
            let mut entry = json!({"mediaType": DOCUMENT_TYPES[1], "digest": digest, "size": 0});
            entry[key] = value;
            serde_json::from_value::<Descriptor>(entry).unwrap()
        };
        let variant = |name| {
            entry(
                "platform",
                json!({"os": "linux", "architecture": Arch::default(), "variant": name}),
            )
        };
        let manifests = vec![
            entry("mediaType", json!("text/plain")),
            entry("artifactType", json!("text/plain")),
        ];
        let mut index = Document { manifests, config: None, layers: vec![] };
        assert!(index.for_this_machine().is_err());
        let unstated = entry("artifactType", json!(CONFIGURATION_TYPES[0]));
        for better in [variant("v3"), variant("v2"), unstated, variant("v1")] {
            index.manifests.push(better.clone());
            assert_eq!(index.for_this_machine().unwrap(), &better);
        }
    }
}
