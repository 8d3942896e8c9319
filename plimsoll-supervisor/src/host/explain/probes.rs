//! The paths that programs try, and then do without.

use std::path::Path;

/// Each stands for all paths that start with it.
#[rustfmt::skip]
const OPTIONAL: &[&str] = &[
    "/proc/", "/sys/", "/dev/", "/.dockerenv", "/run/.containerenv", "/run/systemd/", "/var/run/nscd/", "/var/lib/sss/",
    "/var/cache/fontconfig", "/etc/ld.so.", "/etc/ld-musl", "/etc/selinux", "/etc/machine-id", "/etc/sysconfig/",
    "/etc/xdg", "/etc/mtab", "/etc/login.defs", "/etc/system-fips",
    // Names, certificates and ciphers.
    "/etc/resolv.conf", "/etc/host.conf", "/etc/hosts", "/etc/gai.conf", "/etc/nsswitch.conf", "/etc/netsvc.conf",
    "/etc/svc.conf", "/etc/ssl/openssl.cnf", "/etc/ssl/private", "/etc/pki/", "/etc/crypto-policies", "/etc/gnutls/",
    "/etc/gcrypt/", "/etc/krb5.conf", "/etc/gss/", "/etc/ssh/ssh_config", "/etc/pkcs11",
    // Languages, time zones and terminals.
    "/etc/locale", "/etc/default/locale", "/etc/timezone", "/etc/inputrc", "/etc/terminfo", "/etc/magic", "/etc/papersize",
    // The settings of single programs.
    "/etc/bash", "/etc/profile", "/etc/zsh", "/etc/vim", "/etc/git", "/etc/wgetrc", "/etc/python", "/etc/pip.conf",
    "/etc/npmrc", "/etc/perl", "/etc/apache", "/etc/httpd", "/etc/dpkg/", "/etc/apt/", "/etc/mavenrc", "/etc/uv/",
];

pub(super) fn is_optional(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let names_release = path.parent() == Some("/etc".as_ref())
        && ["-release", "_version"].iter().any(|end| text.ends_with(end));
    ["/", "/etc", "/proc", "/sys", "/dev"].contains(&&*text)
        || names_release
        || OPTIONAL.iter().any(|start| text.starts_with(start))
        || path.iter().any(|name| name == "__pycache__")
}

/// Whether `later` asks for the same name as `earlier`, in a folder above, as a search for `.git` or `.cargo/config` does.
pub(super) fn is_next_step_up(earlier: &Path, later: &Path) -> bool {
    let (mut low, mut high) = (earlier.components(), later.components());
    (0..2)
        .map_while(|_| {
            let is_same = low.next_back()? == high.next_back()?;
            is_same.then(|| {
                low.as_path() != high.as_path() && low.as_path().starts_with(high.as_path())
            })
        })
        .any(|is_above| is_above)
}
