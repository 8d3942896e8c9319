//! The made-up files of `/etc`.

use std::fs;
use std::io::Read;
use std::path::Path;

use plimsoll_core::Image;
use plimsoll_core::backend::Admitted;

use super::layout::Layout;

const PASSWD: [&str; 3] = [
    "root:x:0:0::/:/bin/false\n",
    "sandbox:x:1000:1000::/sandbox/home:/bin/sh\n",
    "nobody:x:65534:65534::/:/bin/false\n",
];
const GROUP: [&str; 3] = ["root:x:0:\n", "sandbox:x:1000:\n", "nogroup:x:65534:\n"];
const HOSTS: &str = "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost\n";
const NSSWITCH: &str = "passwd: files\ngroup: files\nhosts: files";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The accounts and the host names of a sandbox whose image the host cannot read, by their names in `/etc`.
pub fn made_up_etc() -> [(&'static str, String); 4] {
    // It may have no IPv6, and many programs try only the first address that they are given.
    let hosts = HOSTS.split_inclusive('\n').filter(|line| !line.starts_with("::")).collect();
    let order = "precedence ::ffff:0:0/96 100\n".into();
    [("passwd", PASSWD.concat()), ("group", GROUP.concat()), ("hosts", hosts), ("gai.conf", order)]
}

impl Layout {
    /// Adds them. Where commands can name their user, the accounts are those of `image`, with any that it lacks.
    pub fn accounts(&mut self, admitted: &Admitted, image: Option<&Image>) {
        let image = image.filter(|_| admitted.has_users());
        for (name, own) in [("passwd", PASSWD), ("group", GROUP)] {
            let mut text = image.and_then(|image| read_etc(image, name)).unwrap_or_default();
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            for entry in own {
                let is_same = |line: &str, column| {
                    line.split(':').nth(column) == entry.split(':').nth(column)
                };
                if !text.lines().any(|line| is_same(line, 0) || is_same(line, 2)) {
                    text += entry;
                }
            }
            self.file(Path::new("/etc").join(name), text);
        }
        self.file("/etc/hosts", HOSTS);
        // No name server answers, but a tracer learns the name from the query.
        let dns = if admitted.explain().is_some() { " dns" } else { "" };
        self.file("/etc/nsswitch.conf", format!("{NSSWITCH}{dns}\n"));
    }

    /// Keeps apt from becoming a user of its own. It checks that it has, which pretence does not survive.
    pub fn keep_apt_as_root(&mut self, image: &Image) {
        let folder = Path::new("etc/apt/apt.conf.d");
        if folder.ancestors().all(|part| {
            image.root().join(part).symlink_metadata().is_ok_and(|found| found.is_dir())
        }) {
            self.file(
                Path::new("/").join(folder).join("00plimsoll"),
                "APT::Sandbox::User \"root\";\n",
            );
        }
    }
}

/// A link in an image would lead to the host's own file.
fn read_etc(image: &Image, name: &str) -> Option<String> {
    let folder = image.root().join("etc");
    let path = folder.join(name);
    if !folder.symlink_metadata().ok()?.is_dir() || !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    fs::File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
