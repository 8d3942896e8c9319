//! What a class lets a caller do besides running commands: ports, a terminal, daemons, files, disk, root and copies.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use plimsoll_core::internal::Bounds;
use plimsoll_core::{Control, Spec};

use crate::document::{Parsed, Table, Value};

/// Returns them as terms.
pub(super) fn read_ports(table: &mut Table<'_>, bounds: &mut Bounds) -> Vec<String> {
    bounds.ports = table.list("publish", ports);
    let mut terms =
        Vec::from_iter(bounds.ports.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => format!("publishes port {first}"),
            (first, last) => format!("publishes ports {first}-{last}"),
        }));
    bounds.host_addresses = table.list("publish_addresses", address);
    terms.extend(bounds.host_addresses.iter().map(|address| format!("publishes on {address}")));
    terms
}

/// Adds to `terms` what differs from the defaults.
pub(super) fn read(table: &mut Table<'_>, bounds: &mut Bounds, terms: &mut Vec<String>) {
    let switches = [
        ("terminal", Control::TERMINAL),
        ("daemons", Control::DAEMONS),
        ("file_access", Control::FILE_ACCESS),
        ("explain", Control::EXPLAIN),
    ];
    for (key, control) in switches {
        if table.get(key, Value::flag) == Some(false) {
            terms.push(format!("no {key}"));
            bounds.forbidden.insert(control);
        }
    }
    let has_root = table.get("writable_root", Value::flag) == Some(true);
    let opt_ins = [
        (Control::WRITABLE_ROOT, has_root),
        (Control::USERS, table.get("users", Value::flag).unwrap_or(has_root)),
        (Control::SNAPSHOTS, table.get("snapshots", Value::flag) == Some(true)),
        (Control::FORKS, table.get("forks", Value::flag) == Some(true)),
        (Control::TEMPLATES, table.get("templates", Value::flag) == Some(true)),
    ];
    for (control, is_allowed) in opt_ins {
        if is_allowed {
            terms.push(format!("may use {control}"));
        } else {
            bounds.forbidden.insert(control);
        }
    }
    if table.get("scratch_on_disk", Value::flag) == Some(true) {
        terms.push("scratch space on disk".into());
        bounds.change(Spec::scratch_on_disk);
    }
}

fn ports(value: Value<'_>) -> Parsed<RangeInclusive<u16>> {
    let text = value.word().unwrap_or_default();
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => {
            Err("give a port of the sandbox from 1 to 65535, or a range such as \"8000-8099\""
                .into())
        }
    }
}

fn address(value: Value<'_>) -> Parsed<IpAddr> {
    value
        .text()?
        .trim()
        .parse()
        .map_err(|_| "give an IP address of the host, such as \"0.0.0.0\"".into())
}
