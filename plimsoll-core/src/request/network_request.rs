use serde::{Deserialize, Serialize};

/// One request that code made of its [`Network`](crate::Network). The code chose the texts, so show them as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetworkRequest {
    /// Whether it was let through.
    pub allowed: bool,
    /// Its HTTP method. `CONNECT` opens a tunnel, as for HTTPS, whose content the host does not see.
    pub method: String,
    /// The host and port that it named, or for a service, the path without its query.
    pub target: String,
    /// The service that it called.
    pub service: Option<String>,
    /// Why it was denied.
    pub reason: Option<String>,
    /// For Plimsoll's own crates: whether it was denied because the allow-list lacks its target.
    #[doc(hidden)]
    #[serde(skip)]
    pub unlisted: bool,
}
