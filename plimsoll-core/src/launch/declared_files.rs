//! Tells whether the files that a wall depends on are still the same.

use std::path::PathBuf;

use crate::error::Result;
use crate::isolation::Boundary;
use crate::os::{FileId, run_blocking};

pub(crate) async fn file_ids(declared: &Boundary) -> Result<Vec<FileId>> {
    let tops: Vec<PathBuf> = declared.files().values().cloned().collect();
    if tops.is_empty() {
        return Ok(Vec::new());
    }
    run_blocking(move || {
        let inside =
            tops.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let all = inside.chain(tops.iter().cloned());
        Ok(all.flat_map(|path| path.metadata()).map(|found| FileId::of_content(&found)).collect())
    })
    .await
}
