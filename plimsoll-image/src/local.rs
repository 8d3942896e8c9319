//! An OCI layout, or what `docker save` writes, in a folder.

use std::io::{self, Read};
use std::path::Path;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde::Deserialize;

use crate::digest::Digest;
use crate::error::{if_present, invalid_data, with_context};
use crate::folder;
use crate::layer::resolve;
use crate::manifest::{self, Document, SelectedImage, Source};

const NAME_ANNOTATIONS: [&str; 2] =
    ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// Each one's configuration is read to learn its platform.
const MAX_PLATFORMS: usize = 64;

pub(crate) struct Layout<'a> {
    path: &'a Path,
    /// Files are opened through this, so a link that is swapped in cannot lead out of the folder.
    handle: Dir,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerSaveEntry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

impl Layout<'_> {
    pub(crate) fn open(path: &Path) -> io::Result<Layout<'_>> {
        Ok(Layout { path, handle: Dir::open_ambient_dir(path, ambient_authority())? })
    }

    /// `None` if the folder is neither. Of several images, it takes the one that has this `name`.
    pub(crate) fn choose(&mut self, name: &str) -> io::Result<Option<SelectedImage>> {
        let find = |name| if_present(self.path.join(name).metadata());
        let has = |name| find(name).map(|found| found.is_some_and(|found| found.is_file()));
        // Docker writes both forms, and its index can list platforms that it left out.
        if has("manifest.json")? && find("usr")?.is_none() {
            let saved: Vec<DockerSaveEntry> =
                manifest::parse(&manifest::read(self.blob("manifest.json")?)?)?;
            let saved = pick(saved, name, |saved| saved.repo_tags.clone().unwrap_or_default())?;
            return self.choose_saved(saved).map(Some);
        }
        if !has("oci-layout")? {
            return Ok(None);
        }
        let mut index: Document = manifest::parse(&manifest::read(self.blob("index.json")?)?)?;
        index.manifests.retain(manifest::is_image);
        index.manifests = pick(index.manifests, name, |entry| {
            let annotations = entry.annotations().iter();
            annotations
                .flat_map(|all| NAME_ANNOTATIONS.map(|key| all.get(key).cloned()))
                .flatten()
                .collect()
        })?;
        let digests: Vec<_> = index.best().map(|entry| entry.digest()).collect();
        if digests.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(ambiguous());
        }
        index.choose(self).map(Some)
    }

    fn choose_saved(&mut self, entries: Vec<DockerSaveEntry>) -> io::Result<SelectedImage> {
        if entries.len() > MAX_PLATFORMS {
            return Err(ambiguous());
        }
        let mut best = None;
        for saved in entries {
            let configuration = self.configuration(&saved)?;
            let runs = manifest::runs_here(&configuration)?;
            match &best {
                Some((true, other, _)) if runs && *other != configuration => {
                    return Err(ambiguous());
                }
                Some((true, ..)) => {}
                // One for another platform is kept for the refusal to name.
                _ => best = Some((runs, configuration, saved.layers)),
            }
        }
        let (_, configuration, layers) = best.ok_or_else(|| invalid_data("it holds no image"))?;
        SelectedImage::new(&configuration, layers.into_iter().map(|file| (file, None)).collect())
    }

    fn configuration(&mut self, saved: &DockerSaveEntry) -> io::Result<Vec<u8>> {
        let configuration = manifest::read(self.blob(&saved.config)?)?;
        // The file is named after its digest.
        let stem = Path::new(&saved.config).file_stem().unwrap_or_default().to_string_lossy();
        if let Ok(digest) = Digest::parse(&format!("sha256:{stem}")) {
            digest.verify(&Digest::of(&configuration))?;
        }
        Ok(configuration)
    }
}

impl Source for Layout<'_> {
    fn blob(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        let file = Digest::parse(name)
            .map_or(name.to_owned(), |digest| format!("blobs/sha256/{}", digest.hex()));
        let real = resolve(self.path, file.as_ref())?;
        let name = real.strip_prefix(self.path).map_err(io::Error::other)?;
        match if_present(folder::open_file(&self.handle, name)) {
            Ok(Some(opened)) => Ok(Box::new(opened)),
            Ok(None) => Err(invalid_data(format!("{file:?} is missing from it"))),
            Err(cause) => Err(with_context(format!("{file:?}"), cause)),
        }
    }
}

fn ambiguous() -> io::Error {
    invalid_data(
        "it holds several images that no name or platform tells apart: save only one, or name each",
    )
}

/// Several entries of one name are one image's platforms.
fn pick<T>(
    mut entries: Vec<T>,
    wanted: &str,
    names: impl Fn(&T) -> Vec<String>,
) -> io::Result<Vec<T>> {
    let is_one = |entries: &[T]| entries.windows(2).all(|pair| names(&pair[0]) == names(&pair[1]));
    if is_one(&entries) {
        return Ok(entries);
    }
    let offered: Vec<_> = entries.iter().flat_map(&names).collect();
    // The whole name is best, then the name without its registry, then the tag alone. A name
    // without a tag stands for `latest`.
    let fit = |entry: &T| {
        let fits = names(entry).into_iter().filter_map(|name| {
            let ways = [
                name == wanted,
                name.ends_with(&format!("/{wanted}")),
                wanted.ends_with(&format!(":{name}")),
                name == format!("{wanted}:latest"),
                name.ends_with(&format!("/{wanted}:latest")),
            ];
            ways.iter().position(|fits| *fits)
        });
        fits.min()
    };
    let best = entries.iter().filter_map(fit).min();
    entries.retain(|entry| best.is_some() && fit(entry) == best);
    match entries.is_empty() || !is_one(&entries) {
        true => Err(invalid_data(format!(
            "it holds several images: import it under one of the names {offered:?}"
        ))),
        false => Ok(entries),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use oci_spec::image::Arch;
    use serde_json::json;

    use super::*;

    #[test]
    fn unnamed_images_are_refused_unless_a_platform_separates_them() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, content: String| fs::write(folder.path().join(name), content).unwrap();
        let choose = |name, content: serde_json::Value| {
            write(name, content.to_string());
            Layout::open(folder.path())
                .unwrap()
                .choose("tools")
                .map(drop)
                .map_err(|cause| cause.to_string())
        };
        let refused = Err(ambiguous().to_string());

        write("oci-layout", String::new());
        let index = |contents: [&[u8]; 2]| {
            let kind = manifest::DOCUMENT_TYPES[1];
            let digests = contents.map(|content| Digest::of(content).to_string());
            json!({"manifests": digests.map(|d| json!({"mediaType": kind, "digest": d, "size": 1}))})
        };
        assert_eq!(choose("index.json", index([b"a", b"b"])), refused);
        assert!(choose("index.json", index([b"a", b"a"])).unwrap_err().contains("missing"));

        for (name, os) in [("a", "linux"), ("b", "linux"), ("c", "windows")] {
            let content =
                json!({"os": os, "architecture": Arch::default(), "rootfs": {}, "author": name});
            write(name, content.to_string());
        }
        let saved = |names: [&str; 2]| json!(names.map(|n| json!({"Config": n, "Layers": []})));
        assert_eq!(choose("manifest.json", saved(["a", "b"])), refused);
        for names in [["a", "a"], ["a", "c"], ["c", "a"]] {
            assert_eq!(choose("manifest.json", saved(names)), Ok(()));
        }
    }

    #[test]
    fn the_closest_name_is_picked_and_a_tie_is_refused() {
        let pick = |wanted| {
            super::pick(
                vec!["a/tools:1", "b/tools:1", "tools:2", "a/tools:2", "a/x:latest"],
                wanted,
                |name| vec![name.to_string()],
            )
        };
        assert_eq!(pick("tools:2").unwrap(), ["tools:2"]);
        assert_eq!(pick("b/tools:1").unwrap(), ["b/tools:1"]);
        assert_eq!(pick("x").unwrap(), ["a/x:latest"]);
        assert!(pick("tools:1").is_err() && pick("other").is_err());
    }
}
