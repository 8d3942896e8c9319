//! The steps of a launch: create the pod, wait for it, reach its supervisor, and have that raise the wall.

use std::time::Duration;

use hyper::Method;
use plimsoll_core::backend::{Admitted, Instance, Limits};
use plimsoll_core::internal::{Node, random_id};
use plimsoll_core::{Error, ErrorKind, Result, Tier, message};
use plimsoll_supervisor::pod::{Pod, PodChannel, PodTerms};
use plimsoll_supervisor::{confirm, failed};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::api::{is_passing, patiently};
use crate::config::KubernetesSandbox;
use crate::manifest::{self, Manifest};
use crate::pod::PodHandle;
use crate::start::Start;
use crate::wall::Seen;
use crate::{admission, exec, nodes, plan};

pub(crate) async fn open(
    backend: &KubernetesSandbox,
    admitted: Admitted,
) -> Result<Box<dyn Instance>> {
    Box::pin(launch(backend, &admitted)).await.map_err(Error::nothing_ran)
}

/// The RuntimeClass and webhooks add selectors and tolerations, so it goes by a pod that is admitted as a dry run.
pub(crate) async fn nodes(backend: &KubernetesSandbox) -> Result<Vec<Node>> {
    let KubernetesSandbox { settings, state } = backend;
    settings.validate()?;
    let (template, connection) = (state.template(settings).await?, state.connect(settings).await?);
    let api = &connection.api;
    let asked = Manifest::new(&pod_name()?, settings, template, &Limits::default(), Duration::ZERO);
    let path = api.in_namespace("pods?dryRun=All&fieldValidation=Strict");
    let pod = api.call(Method::POST, &path, Some(&asked.0)).await;
    let pod = pod.map_err(|error| api.failed("create a pod", &error))?;
    let all = api.list("/api/v1/nodes").await.map_err(|e| api.failed("list the nodes", &e))?;
    Ok(all.iter().filter(|node| nodes::can_hold(node, &pod)).map(nodes::describe).collect())
}

async fn launch(backend: &KubernetesSandbox, admitted: &Admitted) -> Result<Box<dyn Instance>> {
    let KubernetesSandbox { settings, state } = backend;
    let deadline = Instant::now() + settings.start_timeout;
    let (name, template) = (pod_name()?, state.template(settings).await?);
    let mut asked =
        Manifest::new(&name, settings, template, admitted.limits(), admitted.lifetime());
    // The gate's refusals reach the backend only in this way.
    admitted.placement().avoided.iter().for_each(|node| state.suspect(node));
    asked.place(admitted.placement(), &state.suspects())?;
    let connection = in_time(deadline, state.connect(settings)).await?;
    let image = settings.image.as_deref().unwrap_or_default();
    let lease = in_time(deadline, connection.prepare(image)).await?;
    asked.0["metadata"]["ownerReferences"] = json!([lease.owner]);

    let handle = PodHandle::new(connection.clone(), name);
    let started = async {
        let pod = in_time(deadline, create(&handle, &asked)).await?;
        admission::check(&asked.0, &pod)?;
        let waits_for_room = admitted.placement().avoided.is_empty() || {
            let all = handle.api().list("/api/v1/nodes").await.unwrap_or_default();
            all.iter().any(|node| nodes::can_hold(node, &pod))
        };
        let mut start = Start { handle: &handle, pod, waits_for_room, was_throttled: false };
        let running = start.until_running(deadline).await;
        if let Some(node) = start.node().filter(|_| running.is_err()) {
            state.suspect(node);
        }
        running?;
        admission::check(&asked.0, &start.pod)?;
        let path = format!("/api/v1/nodes/{}", start.node().unwrap_or_default());
        let read_node = async {
            let read = patiently(|| handle.api().get(&path)).await;
            read.map_err(|error| handle.api().failed("read the pod's node", &error))
        };
        let both = async { tokio::try_join!(read_node, exec::relay(&handle)) };
        let (node, stream) = in_time(deadline, both).await?;
        Ok((start.pod, nodes::describe(&node), stream))
    };
    let (pod, node, stream) = match started.await {
        Ok(started) => started,
        Err(error) => {
            // The first failure is the one to report. The handle tries again as it is dropped.
            let _ = handle.delete().await;
            return Err(error);
        }
    };

    let (mut channel, node_name) = (PodChannel::new(stream, handle), node.name.clone());
    let terms = async {
        let memory = manifest::memory_limit(settings, admitted.limits());
        let seen = Seen { admitted, pod: &pod, node, facts: channel.hello().await?, memory };
        confirm([(
            !seen.facts.has_listeners,
            "something listened on the pod's loopback, and could lead out: keep its namespace out of the service mesh",
        )])?;
        let is_emulated = seen.tier() == Tier::Kernel;
        let plan = plan::plan(admitted, &seen.facts, is_emulated);
        let plan = plan.map_err(|cause| failed("compile the seccomp filter", cause))?;
        let boundary = seen.observe(&channel.apply(&plan).await?)?;
        Result::<_>::Ok(PodTerms { boundary, environment: seen.environment(), is_emulated })
    };
    let terms = terms.await;
    if terms.as_ref().map_or(true, |terms| terms.boundary.tier() < settings.tier()) {
        state.suspect(&node_name);
    }
    match terms {
        Ok(terms) => Ok(channel.into_instance(admitted, terms)),
        Err(error) => {
            let _ = channel.close().await;
            let message = message![format!("on the node {node_name:?}: "), error.message()];
            Err(Error::from_message(error.kind(), message))
        }
    }
}

async fn create(handle: &PodHandle, asked: &Manifest) -> Result<Value> {
    let api = handle.api();
    api.create(&api.in_namespace("pods"), &asked.0).await.map_err(|error| {
        if !is_passing(&error) {
            handle.forget();
        }
        api.failed("create a pod", &error)
    })
}

async fn in_time<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    let why = "the API server gave no answer within the start timeout, or only 429 (too many requests): start \
               fewer sandboxes at once, or raise that timeout";
    timeout_at(deadline, work).await.map_err(|_| Error::new(ErrorKind::Capacity, why))?
}

fn pod_name() -> Result<String> {
    Ok(format!("plimsoll-{}", &random_id()?[..16]))
}
