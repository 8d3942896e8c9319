//! The proxy that the host's own environment variables name.

use std::sync::Arc;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use plimsoll_core::{Error, Result};

use crate::rules::allow_list::Destination;

#[derive(Debug)]
pub(crate) struct HostProxy {
    for_http: Option<Proxy>,
    for_tunnels: Option<Proxy>,
    /// Intercepts whatever `no_proxy` does not exempt.
    not_exempt: Matcher,
}

#[derive(Debug)]
pub(crate) struct Proxy {
    pub(crate) destination: Destination,
    pub(crate) is_tls: bool,
    /// The value of `Proxy-Authorization`. It is marked as sensitive, so `Debug` hides it.
    pub(crate) login: Option<HeaderValue>,
}

impl HostProxy {
    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Arc<HostProxy>> {
        // A CGI program gets `HTTP_PROXY` from a header of the request that it serves.
        let is_cgi = variable("REQUEST_METHOD").is_some();
        let first_set = |names: &[&'static str]| {
            names.iter().filter(|name| !(is_cgi && **name == "HTTP_PROXY")).find_map(|name| {
                let value = variable(name)?.trim().to_owned();
                (!value.is_empty()).then_some((*name, value))
            })
        };
        let proxy = |lower, upper| match first_set(&[lower, upper, "all_proxy", "ALL_PROXY"]) {
            None => Ok(None),
            // The value is not quoted, since it may have a password in it.
            Some((name, url)) => Proxy::parse(&url).map(Some).ok_or_else(|| {
                Error::invalid(format!(
                    "cannot use the host's proxy in {name}: give an http or https URL, such as \
                     http://proxy.example.com:3128"
                ))
            }),
        };
        let mut exempt = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default().1;
        // The matcher takes `*` for all names, but not for addresses.
        if exempt.split(',').any(|entry| entry.trim() == "*") {
            exempt += ",0.0.0.0/0,::/0";
        }
        Ok(Arc::new(HostProxy {
            for_http: proxy("http_proxy", "HTTP_PROXY")?,
            for_tunnels: proxy("https_proxy", "HTTPS_PROXY")?,
            not_exempt: Matcher::builder().all("proxy").no(exempt.replace("*.", ".")).build_lossy(),
        }))
    }

    /// `None` if the host connects directly. To a proxy, loopback would mean its own machine.
    pub(crate) fn route(&self, destination: &Destination, is_plain_http: bool) -> Option<&Proxy> {
        let proxy = if is_plain_http { &self.for_http } else { &self.for_tunnels };
        let is_exempt = format!("http://{destination}")
            .parse()
            .is_ok_and(|uri: Uri| self.not_exempt.intercept(&uri).is_none());
        proxy.as_ref().filter(|_| !is_exempt && !destination.host.is_loopback())
    }
}

impl Proxy {
    fn parse(url: &str) -> Option<Proxy> {
        let parsed =
            Matcher::builder().all(url).build_lossy().intercept(&Uri::from_static("http://any"))?;
        let is_tls = match parsed.uri().scheme_str()? {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let destination = Destination::of(parsed.uri(), Some(if is_tls { 443 } else { 80 }))?;
        Some(Proxy { destination, is_tls, login: parsed.basic_auth().cloned() })
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    /// Takes `NAME=VALUE` words.
    fn read(variables: &str) -> Result<Arc<HostProxy>> {
        HostProxy::read(|name| {
            let mut words = variables.split(' ').filter_map(|word| word.split_once('='));
            words.find(|(own, _)| *own == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn the_variables_pick_the_proxy() {
        for (variables, url, expected) in [
            ("", "http://a.test", "direct"),
            ("http_proxy=p:1 https_proxy=q:2", "http://a.test", "p:1"),
            ("http_proxy=p:1 https_proxy=https://q/", "https://a.test", "q:443"),
            ("http_proxy=p:1", "https://a.test", "direct"),
            ("HTTP_PROXY=q:2 http_proxy=p:1", "http://a.test", "p:1"),
            ("https_proxy= ALL_PROXY=http://me:word@[::1]:3", "https://a.test", "[::1]:3"),
            ("http_proxy=p:1 https_proxy=p:1 all_proxy=socks5://q", "http://a.test", "p:1"),
            ("HTTP_PROXY=p:1 REQUEST_METHOD=GET", "http://a.test", "direct"),
            ("all_proxy=p:1", "http://localhost", "direct"),
            ("all_proxy=p:1", "https://[::1]", "direct"),
            ("all_proxy=p:1 NO_PROXY=a.test", "https://b.a.test", "direct"),
            ("all_proxy=p:1 no_proxy=*.a.test", "https://b.a.test", "direct"),
            ("all_proxy=p:1 no_proxy=a.test", "https://ba.test", "p:1"),
            ("all_proxy=p:1 no_proxy=10.0.0.0/8", "https://10.1.2.3", "direct"),
            ("all_proxy=p:1 no_proxy=*", "https://10.1.2.3", "direct"),
        ] {
            let destination = Destination::of(&url.parse().unwrap(), Some(1)).unwrap();
            let settings = read(variables).unwrap();
            let proxy = settings.route(&destination, url.starts_with("http:"));
            let chosen = proxy.map_or("direct".into(), |proxy| proxy.destination.to_string());
            assert_eq!(chosen, expected, "{variables} {url}");
        }
    }

    #[test]
    fn an_unusable_proxy_is_an_error_and_no_login_is_shown() {
        for url in ["socks5://me:word@p", "ftp://p", "http://me:word@p:x", "http://"] {
            let error = read(&format!("HTTPS_PROXY={url}")).unwrap_err().to_string();
            assert!(error.contains("HTTPS_PROXY") && !error.contains("word"), "{error}");
        }
        let shown = format!("{:?}", read("all_proxy=http://me:word@p").unwrap());
        assert!(!shown.contains("word") && !shown.contains("bWU6d29yZA"), "{shown}");
    }
}
