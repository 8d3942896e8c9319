//! The acceptance test's probe. It says what it sees, one `name value` a line, and the host judges.
//!
//! It shares no code with the supervisor, so it is an independent check. It touches only what its
//! arguments name, and each of its loads ends by itself.
#![allow(clippy::print_stdout, reason = "its output is its job")]

mod sys;

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::OpenOptionsExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

const LOAD_TIMEOUT: Duration = Duration::from_secs(6);

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["look", pid] => look(pid),
        ["read", path] => attempt(fs::read(path)),
        ["append", path] => attempt(append(path)),
        ["create", path] => attempt(File::create_new(path).map(|_| Vec::new())),
        ["remove", path] => attempt(fs::remove_file(path).map(|()| Vec::new())),
        ["serve", port] => attempt(echo_once(port)),
        ["connect", address, greeting] => attempt(connect(address, greeting)),
        ["variables"] => {
            for (name, value) in std::env::vars_os() {
                print_field("variable", &format!("{}={}", name.display(), value.display()));
            }
        }
        ["echo", _] => io::stdin().lines().map_while(Result::ok).for_each(|l| println!("{l}")),
        ["fill", fast, max] => fill(fast.parse().unwrap_or(0), max.parse().unwrap_or(0)),
        ["spin"] => repeat_until_timeout(std::hint::spin_loop),
        ["beat", path] => repeat_until_timeout(|| {
            let _ = File::options().append(true).create(true).open(path).map(|mut f| f.write(b"."));
            sleep(Duration::from_millis(20));
        }),
        _ => return,
    }
    println!("done");
}

fn print_field(name: &str, value: &str) {
    println!("{name} {}", value.escape_default());
}

fn look(pid: &str) {
    print_field("kernel", &sys::uname());
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    read("/proc/sys/kernel/random/boot_id").lines().for_each(|id| print_field("boot", id));
    for mount in read("/proc/self/mountinfo").lines() {
        // The device, the root within it, and the mount point.
        print_field("mount", &mount.split(' ').skip(2).take(3).collect::<Vec<_>>().join(" "));
    }
    if let Some(held) =
        read("/proc/self/status").lines().find_map(|line| line.strip_prefix("CapPrm:"))
    {
        print_field("capabilities", held.trim());
    }
    if let Ok(entries) = fs::read_dir("/proc") {
        let is_process = |e: &fs::DirEntry| e.file_name().as_encoded_bytes()[0].is_ascii_digit();
        print_field("processes", &entries.flatten().filter(is_process).count().to_string());
    }
    if fs::read_dir("/proc")
        .is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() == pid))
    {
        print_field("listed", pid);
    }
    read(&format!("/proc/{pid}/cmdline")).lines().for_each(|words| print_field("neighbour", words));
    let devices = read("/proc/self/net/dev");
    devices
        .lines()
        .filter_map(|l| l.split_once(':'))
        .for_each(|(n, _)| print_field("interface", n.trim()));
    if let Ok(namespace) = fs::read_link("/proc/self/ns/net") {
        print_field("network", &namespace.to_string_lossy());
    }
    print_field("sockets", sockets());
    if fs::exists("/var/run/secrets/kubernetes.io/serviceaccount/token").unwrap_or(false) {
        print_field("token", "present");
    }
}

/// Which internet sockets it can have. It sends nothing.
fn sockets() -> &'static str {
    let has_others = ["127.0.0.1:0", "[::1]:0"].iter().any(|own| UdpSocket::bind(own).is_ok())
        || TcpListener::bind("[::1]:0").is_ok();
    match TcpListener::bind("127.0.0.1:0") {
        _ if has_others => "any",
        Ok(socket) if sys::is_tied_to_loopback(&socket) => "tied",
        Err(cause) if cause.raw_os_error() == Some(sys::EAFNOSUPPORT) => "none",
        _ => "any",
    }
}

fn attempt(outcome: io::Result<Vec<u8>>) {
    match outcome {
        Ok(bytes) => print_field("got", &String::from_utf8_lossy(&bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            print_field("denied", "not in view")
        }
        Err(cause) => print_field("denied", &cause.kind().to_string()),
    }
}

fn append(path: &str) -> io::Result<Vec<u8>> {
    File::options()
        .append(true)
        .custom_flags(sys::O_NOCTTY)
        .open(path)?
        .write_all(b"!")
        .map(|()| Vec::new())
}

fn connect(address: &str, greeting: &str) -> io::Result<Vec<u8>> {
    let address = address.parse().map_err(io::Error::other)?;
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(2))?;
    stream.write_all(greeting.as_bytes()).map(|()| Vec::new())
}

fn echo_once(port: &str) -> io::Result<Vec<u8>> {
    let listener = TcpListener::bind(format!("127.0.0.1:{port}"))?;
    print_field("listening", port);
    let (stream, _) = listener.accept()?;
    io::copy(&mut &stream, &mut &stream).map(|_| Vec::new())
}

/// Holds up to `max` mebibytes. Past `fast` it slows down, so that a polled limit has a fair chance.
fn fill(fast: usize, max: usize) {
    let mut held = Vec::new();
    for mebibytes in 1..=max {
        held.push(black_box(vec![1_u8; 1 << 20]));
        if mebibytes % 4 == 0 {
            print_field("held", &mebibytes.to_string());
            sleep(Duration::from_millis(if mebibytes > fast { 40 } else { 0 }));
        }
    }
}

fn repeat_until_timeout(mut work: impl FnMut()) {
    let began = Instant::now();
    while began.elapsed() < LOAD_TIMEOUT {
        work();
    }
}
