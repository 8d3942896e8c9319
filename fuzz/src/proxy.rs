//! One connection to the gateway. Its log fails for every request that is allowed, so none is sent.

use std::sync::{Arc, LazyLock, Mutex};

use plimsoll_core::backend::async_trait;
use plimsoll_core::internal::{Gateway, RequestLog};
use plimsoll_core::{Error, NetworkRequest, Result};
use plimsoll_egress::{Egress, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const SECRET: &str = "k9-never-shown";

#[derive(Default)]
struct Allowed(Mutex<Vec<NetworkRequest>>);

static RULES: LazyLock<Arc<Egress>> = LazyLock::new(|| {
    let rules = || {
        let service = Service::new("crm", "https://crm.invalid")?.secret("Key", "", SECRET)?;
        let service = service.allow("GET", "/one/*")?.allow("POST", "/all/**")?;
        Egress::new().allow_host("*.a.invalid")?.allow_host("[::1]:9")?.service(service)
    };
    Arc::new(rules().unwrap())
});

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let (allowed, mut replies) = (Arc::new(Allowed::default()), Vec::new());
    crate::finish(async {
        let (mut inside, tunnel) = tokio::io::duplex(bytes.len().max(1 << 20));
        let gate = RULES.clone().open("127.0.0.2:61080".parse().unwrap(), allowed.clone(), None);
        inside.write_all(bytes).await.unwrap();
        // A request whose body never ends is waited for until the sandbox ends.
        let served =
            tokio::time::timeout(std::time::Duration::from_secs(600), gate.serve(Box::new(tunnel)));
        tokio::join!(served, inside.read_to_end(&mut replies)).1.unwrap();
    });
    let shows = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(SECRET);
    assert!(!shows(&replies) || shows(&bytes.to_ascii_lowercase()));
    let allowed = allowed.0.lock().unwrap();
    allowed.iter().for_each(|request| assert!(is_on_the_list(request), "{request:?}"));
    !allowed.is_empty()
}

/// The log has only the start of a long path.
fn is_on_the_list(NetworkRequest { method, target, service, .. }: &NetworkRequest) -> bool {
    if service.is_none() {
        let name = target.strip_suffix(".a.invalid:80").or(target.strip_suffix(".a.invalid:443"));
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        return target == "[::1]:9" || name.is_some_and(|name| name.split('.').all(is_label));
    }
    let parts = Vec::from_iter(target.strip_suffix('/').unwrap_or(target).split('/').skip(1));
    let is_plain = |part: &&str| {
        !["", ".", ".."].contains(part)
            && !["%2F", "%5C", "%2E", "%25"].iter().any(|code| part.contains(code))
    };
    parts.iter().all(is_plain)
        && matches!((&**method, &parts[..]), ("GET", ["one", _]) | ("POST", ["all", ..]))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "CONNECT b.a.invalid:443 HTTP/1.1\r\nHost: b\r\n\r\n",
        "GET http://[::1]:9/a?b HTTP/1.1\r\nConnection: a, b\r\n\r\nGET http://u@B.a.invalid./ HTTP/1.0\r\n\r\n",
        "GET https://b.a.invalid/a HTTP/1.1\r\nHost: b\r\n\r\n",
        "GET /crm/all/../one/%61?a=1&b HTTP/1.1\r\nContent-Length: 1\r\n\r\na",
        "POST http://127.0.0.2:61080/crm/all/./a//%c3%a9/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    ];
    seeds.map(Into::into).into()
}

pub(crate) fn traps() -> Vec<Vec<u8>> {
    ["POST /crm/all/../other HTTP/1.1\r\n\r\n", "POST /crm/all/%2e%2e%2fother HTTP/1.1\r\n\r\n"]
        .map(Into::into)
        .into()
}

#[async_trait]
impl RequestLog for Allowed {
    async fn note(&self, request: NetworkRequest) -> Result<()> {
        self.0.lock().unwrap().extend(request.allowed.then_some(request));
        Err(Error::invalid("nothing may leave"))
    }
}
