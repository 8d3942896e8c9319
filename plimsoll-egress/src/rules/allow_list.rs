//! The allow-list.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hyper::Uri;

const DEFAULT_PORTS: [u16; 2] = [80, 443];
/// The names by which code calls its own sandbox. The last is the sandbox's host name.
pub(crate) const OWN_NAMES: [&str; 5] = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox"];
const FORM: &str = "write HOST or HOST:PORT, such as pypi.org, *.example.com or 10.0.0.7:8080";

/// A host and a port that code has named.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    /// In lower case, without a final dot.
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    destination: Destination,
    is_for_subdomains: bool,
}

impl Host {
    fn parse(text: &str) -> Option<Host> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Host::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // A resolver takes the likes of `0x7f.1` for an address.
        let is_number = name.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_digit());
        (name.len() <= 253 && name.split('.').all(is_label) && !is_number)
            .then_some(Host::Name(name))
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Host::Name(name) => name == "localhost",
            Host::Address(address) => address.is_loopback(),
        }
    }

    /// The addresses on the sandbox's own loopback that it stands for there.
    pub(crate) fn in_the_sandbox(&self) -> Vec<IpAddr> {
        let v4 = Ipv4Addr::LOCALHOST.into();
        let v6 = Ipv6Addr::LOCALHOST.into();
        match self {
            Host::Name(name) if name == "localhost" => vec![v4, v6],
            Host::Name(name) if name == "sandbox" => vec![Ipv4Addr::new(127, 0, 1, 1).into()],
            Host::Address(address) if address.is_loopback() => vec![*address],
            Host::Address(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => vec![v4],
            Host::Address(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => vec![v6],
            _ => Vec::new(),
        }
    }
}

impl Destination {
    /// `default_port` applies if the URI has none.
    pub(crate) fn of(uri: &Uri, default_port: Option<u16>) -> Option<Destination> {
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?;
        let port = if authority.as_str() == authority.host() {
            default_port
        } else {
            authority.port_u16()
        };
        Some(Destination {
            host: Host::parse(authority.host())?,
            port: port.filter(|port| *port != 0)?,
        })
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Destination {
        Destination { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl Rule {
    /// One for each port.
    pub(crate) fn parse(text: &str) -> Result<Vec<Rule>, String> {
        let text = text.trim();
        let (is_for_subdomains, rest) =
            text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let (host, ports) = match (Host::parse(rest), rest.rsplit_once(':')) {
            (Some(host), _) => (host, DEFAULT_PORTS.to_vec()),
            _ if text.contains('/') => {
                return Err(format!("leave out the scheme and the path: {FORM}"));
            }
            _ if !text.is_ascii() => return Err("write the name in its xn-- form".into()),
            (None, Some((host, port))) => {
                let port =
                    port.parse().ok().filter(|port| *port != 0).ok_or("a port is 1 to 65535")?;
                (Host::parse(host).ok_or(FORM)?, vec![port])
            }
            (None, None) => return Err(FORM.into()),
        };
        if is_for_subdomains && matches!(host, Host::Address(_)) {
            return Err("an address has no subdomains".into());
        }
        let rule = |port| Rule {
            destination: Destination { host: host.clone(), port },
            is_for_subdomains,
        };
        Ok(ports.into_iter().map(rule).collect())
    }

    pub(crate) fn allows(&self, asked: &Destination) -> bool {
        let own = &self.destination;
        own.port == asked.port
            && match (&own.host, &asked.host) {
                (Host::Name(own), Host::Name(asked)) if self.is_for_subdomains => {
                    asked.strip_suffix(own).is_some_and(|front| front.ends_with('.'))
                }
                (own, asked) => own == asked,
            }
    }

    /// Whether it allows all that `other` does.
    pub(crate) fn covers(&self, other: &Rule) -> bool {
        match other.is_for_subdomains {
            true => {
                self.is_for_subdomains
                    && (self.destination == other.destination || self.allows(&other.destination))
            }
            false => self.allows(&other.destination),
        }
    }

    /// Whether this entry of `no_proxy` would keep a client from the rule's host. Some clients match
    /// any name that ends with the entry.
    pub(crate) fn is_bypassed_by(&self, entry: &str) -> bool {
        match &self.destination.host {
            Host::Name(name) => name.ends_with(entry),
            address => Host::parse(entry).as_ref() == Some(address),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{name}:{}", self.port),
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_for_subdomains { "*." } else { "" }, self.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rule: &str, asked: &str) -> bool {
        let asked = asked.parse().ok().and_then(|uri| Destination::of(&uri, None));
        asked.is_some_and(|asked| Rule::parse(rule).unwrap().iter().any(|rule| rule.allows(&asked)))
    }

    #[test]
    fn a_rule_allows_its_own_host_and_ports_alone() {
        for (rule, asked) in [
            (" Example.COM. ", "EXAMPLE.com.:443"),
            ("example.com", "example.com:80"),
            ("*.example.com:22", "a.b.example.com:22"),
            ("[::1]:8", "[0::1]:8"),
            ("10.0.0.7", "[::ffff:10.0.0.7]:80"),
        ] {
            assert!(allows(rule, asked), "{rule} {asked}");
        }
        for (rule, asked) in [
            ("example.com", "example.com:22"),
            ("example.com", "example.com:65979"),
            ("example.com", "a.example.com:443"),
            ("example.com", "example.com.evil.test:443"),
            ("example.com", "example.com@evil.test:443"),
            ("example.com", "evil.test@example.com:443"),
            ("*.example.com", "example.com:443"),
            ("*.example.com", "badexample.com:443"),
            ("*.example.com", ".example.com:443"),
            ("127.0.0.1", "2130706433:80"),
        ] {
            assert!(!allows(rule, asked), "{rule} {asked}");
        }
        for bad in [
            "",
            "*",
            "*.",
            "a.*.com",
            "https://a.com",
            "a.com:0",
            "a.com:x",
            "*.1",
            "*.1.2.3.4",
            "é.com",
        ] {
            assert!(Rule::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn no_proxy_must_leave_out_the_end_of_a_listed_name() {
        let is_bypassed = |rule, entry| Rule::parse(rule).unwrap()[0].is_bypassed_by(entry);
        assert!(is_bypassed("api.sandbox", "sandbox") && is_bypassed("[::1]:8", "::1"));
        assert!(!is_bypassed("sandbox.test", "sandbox") && !is_bypassed("10.0.0.0", "0.0.0.0"));
    }

    #[test]
    fn a_rule_covers_only_narrower_ones() {
        let covers =
            |a: &str, b: &str| Rule::parse(a).unwrap()[0].covers(&Rule::parse(b).unwrap()[0]);
        assert!(
            covers("*.a.com", "*.a.com")
                && covers("*.a.com", "*.b.a.com")
                && covers("*.a.com", "b.a.com")
        );
        assert!(
            !covers("*.a.com", "a.com")
                && !covers("a.com", "*.a.com")
                && !covers("*.a.com", "*.com")
        );
    }
}
