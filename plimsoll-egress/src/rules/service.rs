//! A service as the caller declares it.

use std::fmt;
use std::sync::Arc;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, Uri};
use plimsoll_core::{Error, Result};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use crate::rules::allow_list::Destination;
use crate::rules::path::Path;
use crate::rules::secret::SecretScanner;
use crate::rules::trust::Trust;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// An HTTP API that code may call without ever holding its secret.
///
/// The code calls a plain local URL, which it finds in a variable. The host checks the method and the
/// path, adds the secret, and speaks TLS.
#[derive(Clone)]
#[must_use]
pub struct Service {
    pub(crate) name: String,
    pub(crate) variable: String,
    pub(crate) destination: Destination,
    pub(crate) authority: HeaderValue,
    /// Without a final slash.
    pub(crate) base: String,
    /// `None` for plain HTTP.
    pub(crate) trust: Option<Arc<Trust>>,
    pub(crate) allowed: Vec<(Method, Path)>,
    pub(crate) secrets: Vec<SecretHeader>,
    pub(crate) max_calls: u32,
}

/// A header that the host adds to each call.
#[derive(Clone)]
pub(crate) struct SecretHeader {
    pub(crate) name: HeaderName,
    pub(crate) value: HeaderValue,
    /// Finds the secret in a reply.
    pub(crate) scanner: SecretScanner,
}

impl Service {
    /// A service at `url`, which is HTTPS unless it is on loopback. Its variable is `NAME_URL`.
    pub fn new(name: &str, url: &str) -> Result<Service> {
        let refuse =
            |why: &str| Error::invalid(format!("cannot declare the service {name:?}: {why}"));
        let is_word =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_word || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > 64 {
            return Err(refuse("its name is a letter, and then up to 63 letters, digits, - or _"));
        }
        // The URL is not quoted, since a mistaken one may have a password in it.
        let malformed =
            || refuse("give a URL such as https://api.example.com/v1, with no password or query");
        let uri: Uri = url
            .trim()
            .parse()
            .ok()
            .filter(|uri: &Uri| uri.query().is_none())
            .ok_or_else(malformed)?;
        let is_tls = match &*uri.scheme_str().unwrap_or("").to_ascii_lowercase() {
            scheme @ ("http" | "https") => scheme == "https",
            _ => return Err(malformed()),
        };
        let destination =
            Destination::of(&uri, Some(if is_tls { 443 } else { 80 })).ok_or_else(malformed)?;
        if !is_tls && !destination.host.is_loopback() {
            return Err(refuse("its secret would travel in the clear: use https"));
        }
        let authority = uri.authority().and_then(|authority| authority.as_str().parse().ok());
        Ok(Service {
            name: name.to_ascii_lowercase(),
            variable: format!("{}_URL", name.to_ascii_uppercase().replace('-', "_")),
            destination,
            authority: authority.ok_or_else(malformed)?,
            base: uri.path().trim_end_matches('/').into(),
            trust: is_tls.then(Trust::of_system),
            allowed: Vec::new(),
            secrets: Vec::new(),
            max_calls: 1000,
        })
    }

    /// Allows a method on a path below the URL. `*` is any one segment, and a final `**` any number.
    pub fn allow(mut self, method: &str, path: &str) -> Result<Service> {
        let refuse =
            |why: &str| Error::invalid(format!("cannot allow {method:?} on {path:?}: {why}"));
        let known = METHODS.iter().find(|known| known.eq_ignore_ascii_case(method.trim()));
        let known = known.and_then(|known| known.parse().ok());
        let known = known.ok_or_else(|| refuse(&format!("use one of {}", METHODS.join(", "))))?;
        let pattern = Path::normalise(path.trim()).map_err(refuse)?;
        if !path.trim().starts_with('/') || !pattern.is_pattern() {
            return Err(refuse(
                "start with /, and let * stand for a whole segment, or a final ** for the rest",
            ));
        }
        self.allowed.push((known, pattern));
        Ok(self)
    }

    /// Adds a header whose value is `prefix` and `secret`. A reply that has the secret is withheld.
    pub fn secret(mut self, header: &str, prefix: &str, secret: &str) -> Result<Service> {
        let refuse = |why| {
            Error::invalid(format!("cannot use the secret of the service {:?}: {why}", self.name))
        };
        let name = header
            .trim()
            .parse()
            .map_err(|_| refuse(format!("{header:?} cannot name a header")))?;
        let secret = secret.trim();
        let value =
            HeaderValue::try_from(format!("{prefix}{secret}")).ok().filter(|_| !secret.is_empty());
        let mut value =
            value.ok_or_else(|| refuse("it is empty, or is not one line of text".into()))?;
        value.set_sensitive(true);
        self.secrets.push(SecretHeader {
            name,
            value,
            scanner: SecretScanner::of(secret.as_bytes()),
        });
        Ok(self)
    }

    /// Allows each sandbox this many calls. The default is 1000.
    pub fn max_calls(self, count: u32) -> Service {
        Service { max_calls: count, ..self }
    }

    /// Gives the code the local URL in this variable.
    pub fn variable(self, name: impl Into<String>) -> Service {
        Service { variable: name.into(), ..self }
    }

    /// For `plimsoll-assure`: the variable in which the code finds the local URL.
    #[doc(hidden)]
    pub fn get_variable(&self) -> &str {
        &self.variable
    }

    /// Trusts these certificate authorities, given as PEM, and not the system's.
    pub fn trust(self, pem: impl AsRef<[u8]>) -> Result<Service> {
        let roots: Option<Vec<_>> =
            CertificateDer::pem_slice_iter(pem.as_ref()).map(|root| root.ok()).collect();
        let trust =
            roots.filter(|_| self.trust.is_some()).and_then(Trust::of_roots).ok_or_else(|| {
                Error::invalid(format!(
                    "the service {:?} needs an https URL and certificates in PEM",
                    self.name
                ))
            })?;
        Ok(Service { trust: Some(trust), ..self })
    }
}

// It holds secrets, and `Debug` ends up in logs.
impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("name", &self.name)
            .field("at", &self.authority)
            .finish_non_exhaustive()
    }
}
