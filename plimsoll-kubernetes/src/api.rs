//! Requests to the API server, as JSON, and their errors.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::Stream;
use hyper::{Method, Request};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::WatchEvent;
use kube::{Client, Config};
use plimsoll_core::internal::{clip, lock};
use plimsoll_core::{Error, ErrorKind, Result};
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

use crate::settings::Settings;

/// For one request, with its waits after a 429.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A new node can take this long to serve `exec`, and an API server to come back.
const PATIENCE: Duration = Duration::from_secs(30);
/// An API server answers before it has loaded its roles, and until then forbids everything.
const ROLES_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const PAGE_SIZE: u32 = 500;

pub(crate) struct Api {
    client: Mutex<Client>,
    /// When a request last got no answer.
    last_outage: Mutex<Option<Instant>>,
    settings: Settings,
    server: String,
    pub(crate) namespace: String,
}

impl Api {
    pub(crate) async fn new(settings: &Settings) -> Result<Api> {
        let config = read_config(settings).await.map_err(|cause| {
            let why = format!(
                "found no cluster: {}. Give it a kubeconfig, as for kubectl",
                quote(&cause)
            );
            Error::new(ErrorKind::Unavailable, why)
        })?;
        let (server, usual) = (config.cluster_url.to_string(), config.default_namespace.clone());
        let client = make_client(config).map_err(|cause| {
            let why = format!("cannot use the kubeconfig's account: {}", quote(&cause.to_string()));
            Error::new(ErrorKind::Unavailable, why)
        })?;
        let namespace = settings.namespace.clone().unwrap_or(usual);
        let (client, settings) = (client.into(), settings.clone());
        Ok(Api { client, last_outage: Mutex::default(), settings, server, namespace })
    }

    /// The path of a collection of the core group.
    pub(crate) fn in_namespace(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.namespace)
    }

    pub(crate) async fn get(&self, path: &str) -> kube::Result<Value> {
        self.call(Method::GET, path, None).await
    }

    /// If the object is there already, as after a request whose answer was lost, it returns that one.
    pub(crate) async fn create(&self, collection: &str, object: &Value) -> kube::Result<Value> {
        let path = format!("{collection}?fieldValidation=Strict");
        loop {
            match self.call(Method::POST, &path, Some(object)).await {
                Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {
                    let name = object["metadata"]["name"].as_str().unwrap_or_default();
                    return self.get(&format!("{collection}/{name}")).await;
                }
                // Many launches at once collide on a quota's counters.
                Err(kube::Error::Api(status)) if status.reason == "Conflict" => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                made => return made,
            }
        }
    }

    /// Every item of a collection.
    pub(crate) async fn list(&self, collection: &str) -> kube::Result<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let mut page =
                self.get(&format!("{collection}?limit={PAGE_SIZE}&continue={next}")).await?;
            items.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> kube::Result<Value> {
        let answer = self.send(|| {
            let (client, request) = (self.client(), request(method.clone(), path, body));
            async move { client.request(request?).await }
        });
        let late = format!("no answer within {CALL_TIMEOUT:?}, or only 429 (too many requests)");
        tokio::time::timeout(CALL_TIMEOUT, answer)
            .await
            .map_err(|_| kube::Error::Service(late.into()))?
    }

    pub(crate) async fn watch(
        &self,
        path: &str,
    ) -> kube::Result<impl Stream<Item = kube::Result<WatchEvent<Value>>> + use<>> {
        self.send(|| {
            let (client, request) = (self.client(), request(Method::GET, path, None));
            async move { client.request_events(request?).await }
        })
        .await
    }

    pub(crate) async fn upgrade(&self, path: &str) -> kube::Result<kube::client::Connection> {
        self.client().connect(request(Method::GET, path, None)?).await
    }

    /// `step` is worded to follow "cannot".
    pub(crate) fn failed(&self, step: &str, error: &kube::Error) -> Error {
        let kube::Error::Api(status) = error else {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let why = format!("cannot {step}: cannot reach {}: {}", self.server, quote(&cause));
            return Error::new(ErrorKind::Unavailable, why);
        };
        let (kind, fix) = match status.code {
            401 => (ErrorKind::Unavailable, ". Log in to the cluster again"),
            // Admission answers with 403 too, and gives no other sign of which part refused.
            403 => (
                ErrorKind::SetupFailed,
                ". Give the account the rights in deploy/kubernetes.yaml, or meet the quota or the rule that is named",
            ),
            400 | 422 => {
                (ErrorKind::InvalidRequest, ". Correct the pod template or the backend's settings")
            }
            429 => (ErrorKind::Capacity, ". Start fewer sandboxes at once"),
            _ => (ErrorKind::SetupFailed, ""),
        };
        Error::new(kind, format!("cannot {step}: {}{fix}", quote(&status.message)))
    }

    fn client(&self) -> Client {
        lock(&self.client).clone()
    }

    /// Repeats a request that was denied for a reason that may pass. A denied request has done nothing.
    async fn send<T, F: Future<Output = kube::Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> kube::Result<T> {
        let mut has_reloaded = false;
        loop {
            let error = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            // A short-lived certificate or token may have been replaced.
            if has_code(&error, 401) && !has_reloaded && self.reload().await {
                has_reloaded = true;
            } else if has_code(&error, 403) && self.may_be_starting() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            } else {
                if !matches!(error, kube::Error::Api(_)) {
                    *lock(&self.last_outage) = Some(Instant::now());
                }
                return Err(error);
            }
        }
    }

    fn may_be_starting(&self) -> bool {
        lock(&self.last_outage).is_some_and(|outage| outage.elapsed() < ROLES_TIMEOUT)
    }

    async fn reload(&self) -> bool {
        let config = read_config(&self.settings).await.ok();
        let config = config.filter(|config| config.cluster_url.to_string() == self.server);
        let client = config.and_then(|config| make_client(config).ok());
        client.map(|client| *lock(&self.client) = client).is_some()
    }
}

/// For every object that Plimsoll makes.
pub(crate) fn labels() -> Value {
    json!({"app.kubernetes.io/managed-by": "plimsoll"})
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Whether the same request may well succeed in a moment.
pub(crate) fn is_passing(error: &kube::Error) -> bool {
    !matches!(error, kube::Error::Api(status) if status.code < 500 && status.code != 429)
}

/// Repeats a request that does no harm twice, while it fails in a way that may pass.
pub(crate) async fn patiently<T, F: Future<Output = kube::Result<T>>>(
    request: impl Fn() -> F,
) -> kube::Result<T> {
    let began = Instant::now();
    loop {
        match request().await {
            Err(error) if is_passing(&error) && began.elapsed() < PATIENCE => {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

/// A string, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list, or none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What the cluster said, as one line of text.
pub(crate) fn quote(said: &str) -> String {
    clip(said.trim().trim_end_matches('.'), 1000).replace(char::is_control, " ")
}

fn request(method: Method, path: &str, body: Option<&Value>) -> kube::Result<Request<Vec<u8>>> {
    let kind =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder().method(method).uri(path).header("content-type", kind);
    let request = request.header("user-agent", concat!("plimsoll/", env!("CARGO_PKG_VERSION")));
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    request.body(body).map_err(kube::Error::HttpError)
}

async fn read_config(settings: &Settings) -> Result<Config, String> {
    let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
    let read = match &settings.kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|cause| cause.to_string())?;
            Config::from_custom_kubeconfig(file, &options).await
        }
        None if options.context.is_some() => Config::from_kubeconfig(&options).await,
        None => return Config::infer().await.map_err(|cause| cause.to_string()),
    };
    read.map_err(|cause| cause.to_string())
}

/// It waits as long as a 429 asks, and then tries again.
fn make_client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    // kube's own client leaves Nagle's algorithm on, which delays a command in a session by 40 ms.
    let mut connector = legacy::connect::HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // As kube's does. It fails if the program has chosen a provider already.
    let _ = aws_lc_rs::default_provider().install_default();
    let http: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(RetryPolicy::server_retry()))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Its server gives each status in turn. For `None`, it hangs up.
    fn answering(statuses: Vec<Option<u16>>) -> Api {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for status in statuses {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                let Some(code) = status else { continue };
                let body = json!({"kind": "Status", "code": code});
                write!(stream, "HTTP/1.0 {code} Any\r\n\r\n{body}").unwrap();
            }
        });
        Api {
            client: make_client(Config::new(server.parse().unwrap())).unwrap().into(),
            last_outage: Mutex::default(),
            settings: Settings::from_environment(),
            server,
            namespace: String::new(),
        }
    }

    #[tokio::test]
    async fn a_denial_is_final_unless_the_server_has_just_come_back() {
        for is_watch in [false, true] {
            let api = answering(vec![Some(403), None, Some(403), Some(200)]);
            let ask = async || match is_watch {
                true => api.watch("/").await.map(drop),
                false => api.get("/").await.map(drop),
            };
            assert!(has_code(&ask().await.unwrap_err(), 403));
            assert!(is_passing(&ask().await.unwrap_err()));
            ask().await.unwrap();
        }
    }
}
