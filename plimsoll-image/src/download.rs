//! A registry as the source of an image. A layer's download resumes if its connection is cut.

use std::io::{self, Read};
use std::time::Instant;

use ureq::http::StatusCode;

use crate::error::invalid_data;
use crate::manifest::Source;
use crate::registry::Registry;
use crate::retry::{Backoff, DOWNLOAD_TIMEOUT, Failure};

impl Source for Registry {
    fn manifest(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        self.document("manifests", name)
    }

    fn layer(&mut self, name: &str, size: u64) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(Download::new(self.clone(), name, size)))
    }

    fn blob(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        self.document("blobs", name)
    }
}

/// The caller verifies the digest of the whole, so it does not matter which answer a byte came from.
pub(crate) struct Download {
    registry: Registry,
    name: String,
    size: u64,
    received: u64,
    body: Option<Box<dyn Read>>,
    started: Instant,
}

impl Download {
    pub(crate) fn new(registry: Registry, name: &str, size: u64) -> Download {
        let name = name.to_owned();
        let started = Instant::now();
        Download { registry, name, size, received: 0, body: None, started }
    }

    fn read_once(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let mut body = match self.body.take() {
            Some(body) => body,
            None => self.request_rest()?,
        };
        match body.read(buffer) {
            // An answer that states no length just ends when its connection is cut.
            Ok(0) => Err(self.registry.cut(io::ErrorKind::UnexpectedEof.into())),
            Ok(count) => {
                self.received += count as u64;
                self.body = Some(body);
                Ok(count)
            }
            Err(cause) => Err(self.registry.cut(cause)),
        }
    }

    fn request_rest(&self) -> Result<Box<dyn Read>, Failure> {
        let response = self.registry.get("blobs", &self.name, self.received)?;
        // A server may ignore `Range`, and send the whole layer again.
        let repeated = match response.status() {
            StatusCode::PARTIAL_CONTENT => 0,
            StatusCode::RANGE_NOT_SATISFIABLE => {
                let why = format!("{} is corrupt: it is shorter than its manifest says", self.name);
                return Err(invalid_data(why).into());
            }
            _ => self.received,
        };
        let mut body = self.registry.body(response)?;
        let skipped = io::copy(&mut body.by_ref().take(repeated), &mut io::sink());
        skipped.map_err(|cause| self.registry.cut(cause))?;
        Ok(body)
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || self.received >= self.size {
            return Ok(0);
        }
        // Each call counts its failures afresh, so a download goes on for as long as it makes progress.
        let mut backoff = Backoff::default();
        loop {
            match self.read_once(buffer) {
                Ok(count) => return Ok(count),
                Err(Failure::Transient { cause, .. })
                    if self.started.elapsed() > DOWNLOAD_TIMEOUT =>
                {
                    return Err(io::Error::other(format!("it took over an hour, and {cause}")));
                }
                Err(failure) => backoff.wait(failure)?,
            }
        }
    }
}
