//! The processes that outlive a command's first one.

use std::ffi::CStr;
use std::fs;

use super::{signal_relay, tracer};
use crate::process_tree;
use crate::wire::Leftovers;

const MAX_NAMED: usize = 5;

/// Says what is about to become of them.
pub(super) fn find(keeps_daemons: bool) -> Leftovers {
    if keeps_daemons {
        return Leftovers::Kept;
    }
    let read_name = |pid| fs::read(format!("/proc/{pid}/comm")).ok();
    let mut names: Vec<_> = process_tree::descendants().into_iter().filter_map(read_name).collect();
    let helpers = [signal_relay::NAME, tracer::NAME].map(CStr::to_bytes);
    names.retain(|name| !helpers.contains(&name.trim_ascii_end()));
    if names.is_empty() {
        return Leftovers::None;
    }
    let text = |name: &Vec<u8>| String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
    let first_names = names.iter().take(MAX_NAMED).map(text).collect();
    Leftovers::Killed { count: names.len() as u32, first_names }
}
