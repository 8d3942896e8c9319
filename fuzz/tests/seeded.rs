//! Each target on its seeds and traps, and on a fixed series of changes to the seeds.
#![cfg(target_os = "linux")]

use fastrand::Rng;
use plimsoll_fuzz::TARGETS;

fn try_changes(name: &str, count: u64) {
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        panic!("no {name}")
    };
    let (seeds, mut valid) = ((target.seeds)(), 0);
    for (number, seed) in seeds.iter().enumerate() {
        assert!((target.feed)(seed), "seed {number} is not valid");
    }
    for trap in (target.traps)() {
        (target.feed)(&trap);
    }
    for number in 0..count {
        let rng = &mut Rng::with_seed(number);
        let mut bytes = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.u8(1..4) {
            let (at, other) = (rng.usize(..=bytes.len()), &seeds[rng.usize(..seeds.len())]);
            let (length, new) = match rng.u8(..6) {
                0 => (rng.usize(..20), Vec::new()),
                1 => (
                    0,
                    other
                        .iter()
                        .skip(rng.usize(..other.len()))
                        .take(rng.usize(..60))
                        .copied()
                        .collect(),
                ),
                2 => (8, vec![0xff; 8]),
                3 => (1, vec![b"\0\x01\x02/.\x1b"[rng.usize(..6)]]),
                _ => (1, vec![rng.u8(..)]),
            };
            bytes.splice(at..bytes.len().min(at + length), new);
        }
        let fed = std::panic::catch_unwind(|| (target.feed)(&bytes));
        valid +=
            u64::from(fed.unwrap_or_else(|_| panic!("change {number}: {}", bytes.escape_ascii())));
    }
    assert!(0 < valid && valid < count, "only one side is tested: {valid} were valid");
}

#[test]
fn a_frame_has_one_reading_or_none() {
    try_changes("codec", 10_000);
}

#[test]
fn the_host_survives_a_supervisor_that_sends_anything() {
    try_changes("frames", 1500);
}

#[test]
fn only_what_draws_passes_the_terminal_filter() {
    try_changes("terminal", 1000);
}

#[test]
fn a_cells_reply_does_not_depend_on_how_it_is_split() {
    try_changes("cells", 300);
}

#[test]
fn the_broker_reads_paths_and_addresses_as_the_kernel_does() {
    try_changes("broker", 1500);
}

#[test]
fn an_archive_changes_nothing_outside_its_destination() {
    try_changes("archive", 300);
}

#[test]
fn writing_back_changes_only_what_is_writable() {
    try_changes("write_back", 400);
}

#[test]
fn what_is_found_in_a_project_adds_no_access() {
    try_changes("project", 100);
}

#[test]
fn a_git_index_names_nothing_outside_a_hidden_folder() {
    try_changes("git_index", 300);
}

#[test]
fn the_gateway_allows_only_what_is_on_its_list() {
    try_changes("proxy", 3000);
}

#[test]
fn a_changed_log_is_caught_or_still_meets_the_floor() {
    try_changes("log", 400);
}

#[test]
fn a_damaged_kernel_is_an_error() {
    try_changes("kernel", 1000);
}
