//! Turns a source into an unpacked root, in a private folder.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use crate::digest::{Digest, Hashing};
use crate::error::{invalid_data, with_context};
use crate::folder;
use crate::layer::{self, Ending, Root};
use crate::limited_reader::LimitedReader;
use crate::local::Layout;
use crate::manifest::{Layer, SelectedImage, Source, StoredBlob};

/// How far an import or a pull has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, such as `fetching layer 2 of 5`.
    pub step: &'a str,
    /// Bytes of this step so far.
    pub done: u64,
    /// Bytes of this step in all, if known.
    pub total: Option<u64>,
}

pub(crate) type Listener = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// What was built in the `root` of the work folder.
#[derive(Debug)]
pub(crate) struct Built {
    pub(crate) digest: Digest,
    /// Its environment variables, each as `NAME=VALUE`.
    pub(crate) env: Vec<String>,
}

pub(crate) struct Builder<'a> {
    pub(crate) work: &'a Path,
    pub(crate) limit: u64,
    pub(crate) listener: &'a Listener,
    /// Whether the store has this image already, in which case it is not unpacked again.
    pub(crate) is_stored: &'a dyn Fn(&Digest) -> bool,
}

impl Builder<'_> {
    pub(crate) fn import(&self, source: &Path, name: &str) -> io::Result<Built> {
        let from_layout = |folder| {
            let mut layout = Layout::open(folder)?;
            layout.choose(name)?.map(|chosen| self.unpack(chosen, &mut layout)).transpose()
        };
        if source.is_dir() {
            if self.work.starts_with(source.canonicalize()?) {
                return Err(invalid_data(
                    "the store lies inside it: name another store in PLIMSOLL_STORE",
                ));
            }
            if let Some(built) = from_layout(source)? {
                return Ok(built);
            }
            let digest = folder::copy(source, &mut self.root("root")?)?;
            return Ok(Built { digest, env: Vec::new() });
        }

        let file = File::open(source)?;
        let mut outer = self.root("archive")?;
        let total = Some(file.metadata()?.len()).filter(|length| *length > 0);
        let archive = self.with_progress("reading the archive", total, file);
        let (digest, ending) = self
            .apply(&mut outer, &self.stream_limit(), archive)
            .map_err(|cause| with_context("as a tar archive", cause))?;
        if ending == Ending::Unpadded {
            return Err(invalid_data("the archive is cut short: copy it or pack it again"));
        }
        if let Some(built) = from_layout(&outer.path)? {
            return Ok(built);
        }
        // It is a root file system itself, as `docker export` writes.
        let unpacked = std::mem::replace(&mut outer.path, self.work.join("root"));
        fs::rename(unpacked, &outer.path)?;
        outer.finish().map(|()| Built { digest, env: Vec::new() })
    }

    pub(crate) fn unpack(
        &self,
        chosen: SelectedImage,
        source: &mut dyn Source,
    ) -> io::Result<Built> {
        if !(self.is_stored)(&chosen.digest) {
            let sizes = chosen.layers.iter().filter_map(|layer| Some(layer.stored.as_ref()?.size));
            if sizes.fold(0, u64::saturating_add) > self.limit {
                return Err(layer::too_large(self.limit));
            }
            let mut root = self.root("root")?;
            let remaining = self.stream_limit();
            for (number, layer) in (1..).zip(&chosen.layers) {
                let which = format!("layer {number} of {}", chosen.layers.len());
                let applied = self.unpack_layer(layer, &which, source, &mut root, &remaining);
                applied.map_err(|cause| with_context(which, cause))?;
            }
            root.finish()?;
        }
        Ok(Built { digest: chosen.digest, env: chosen.env })
    }

    fn unpack_layer(
        &self,
        layer: &Layer,
        which: &str,
        source: &mut dyn Source,
        root: &mut Root,
        remaining: &Cell<u64>,
    ) -> io::Result<()> {
        let total = layer.stored.as_ref().map(|stored| stored.size);
        let mut blob = match total {
            Some(size) => source.layer(&layer.name, size)?,
            None => source.blob(&layer.name)?,
        };
        // A blob is verified whole before any parser sees it.
        if let Some(StoredBlob { digest, size }) = &layer.stored {
            let step = format!("fetching {which}");
            let mut copy = tempfile::tempfile_in(self.work)?;
            let mut fetched = Hashing::new(self.with_progress(&step, total, blob.take(*size)));
            io::copy(&mut fetched, &mut copy)?;
            digest.verify(&fetched.finish()?)?;
            copy.rewind()?;
            blob = Box::new(copy);
        }
        let step = format!("unpacking {which}");
        // The digest shows that nothing is missing, however the stream ends.
        let (digest, _) = self.apply(root, remaining, self.with_progress(&step, total, blob))?;
        layer.content.verify(&digest)
    }

    /// Returns the digest of the uncompressed stream, and how it ended.
    fn apply(
        &self,
        root: &mut Root,
        remaining: &Cell<u64>,
        stream: impl Read,
    ) -> io::Result<(Digest, Ending)> {
        let inner = layer::decompress(stream)?;
        let limit_error = &|| layer::too_large(self.limit);
        let mut content = Hashing::new(LimitedReader { inner, remaining, limit_error });
        let ending = root.apply(&mut content)?;
        Ok((content.finish()?, ending))
    }

    /// What one image's streams may decompress to in all, with room for headers and padding.
    fn stream_limit(&self) -> Cell<u64> {
        Cell::new(self.limit.saturating_mul(2))
    }

    fn root(&self, name: &str) -> io::Result<Root> {
        Root::new(self.work.join(name), self.limit)
    }

    fn with_progress<'a, R>(
        &'a self,
        step: &'a str,
        total: Option<u64>,
        inner: R,
    ) -> ProgressReader<'a, R> {
        ProgressReader {
            inner,
            progress: Progress { step, done: 0, total },
            listener: self.listener,
        }
    }
}

struct ProgressReader<'a, R> {
    inner: R,
    progress: Progress<'a>,
    listener: &'a Listener,
}

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.progress.done += count as u64;
        (self.listener)(self.progress);
        Ok(count)
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    const PADDING: &[u8] = &[0; 6000];

    struct Padding;

    impl Source for Padding {
        fn blob(&mut self, _: &str) -> io::Result<Box<dyn Read>> {
            Ok(Box::new(PADDING))
        }
    }

    #[test]
    fn layers_share_one_allowance() {
        let (work, listener): (_, Listener) = (tempfile::tempdir().unwrap(), Arc::new(|_| ()));
        let builder =
            Builder { work: work.path(), limit: 4096, listener: &listener, is_stored: &|_| false };
        let layer = || Layer { name: String::new(), stored: None, content: Digest::of(PADDING) };
        let chosen =
            SelectedImage { digest: Digest::of(b""), env: vec![], layers: vec![layer(), layer()] };
        let refusal = builder.unpack(chosen, &mut Padding).unwrap_err();
        assert_eq!(refusal.to_string(), format!("layer 2 of 2: {}", layer::too_large(4096)));
    }
}
