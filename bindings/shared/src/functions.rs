//! The calls that have no target.

use std::net::IpAddr;
use std::sync::Arc;

use plimsoll::assure::{Acceptance, Policy, Review, Verifier};
use plimsoll::image::Store;
use plimsoll::options::{Finding, KubernetesOptions, PeriodOptions};
use plimsoll::{Builder, Error, ExecutionResult, Floor, Plimsoll, Result, Sandbox, Tier};
use plimsoll_core::internal::run_blocking;
use serde_json::json;

use crate::arguments::Arguments;
use crate::object::{Outcome, no_method};
use crate::reply::Answer;
use crate::targets::Runner;

type Backends = Vec<Arc<dyn Sandbox>>;

pub(crate) async fn call(method: &str, mut arguments: Arguments) -> Result<Outcome> {
    let answer = match method {
        "open" => return Ok(Outcome::object(Answer::of(()), Runner::new(open(arguments).await?))),
        "doctor" => {
            let backends = backends(&mut arguments)?.1.into_iter();
            let sandbox = backends.fold(Plimsoll::builder(Tier::Process), Builder::backend).build();
            Answer::of(Finding::list(sandbox.check().await))
        }
        "require" => {
            let text: String = arguments.take("result")?;
            let unreadable =
                |cause| Error::invalid(format!("that is no result of Plimsoll's: {cause}"));
            let result: ExecutionResult = serde_json::from_str(&text).map_err(unreadable)?;
            Answer::of(result.require(floor(&mut arguments)?).map(drop)?)
        }
        "accept" => accept(arguments).await?,
        "report" => {
            let (_, backends) = backends(&mut arguments)?;
            let period =
                PeriodOptions { since: arguments.take("since")?, until: arguments.take("until")? };
            let review = Review::new(&policy(&mut arguments).await?, backends);
            Answer::of(period.apply(review)?.page().await?)
        }
        "check_policy" => {
            let policy = policy(&mut arguments).await?;
            run_blocking(move || Ok(describe(&policy))).await?
        }
        "verify" => run_blocking(move || verify(arguments)).await?,
        _ => {
            let method = method.to_owned();
            run_blocking(move || on_store(&method, arguments)).await?
        }
    };
    Ok(answer.into())
}

async fn open(mut arguments: Arguments) -> Result<Plimsoll> {
    let mut builder = Plimsoll::builder(floor(&mut arguments)?);
    builder = backends(&mut arguments)?.1.into_iter().fold(builder, Builder::backend);
    if let Some((open, queued)) = arguments.take("capacity")? {
        builder = builder.capacity(open, queued);
    }
    if let Some(path) = arguments.take::<Option<std::path::PathBuf>>("policy")? {
        builder = builder.policy(&run_blocking(|| Policy::load(path)).await?);
    }
    arguments.finish().map(|()| builder.build())
}

/// The name that was given, if any, and the backends that it chooses.
fn backends(arguments: &mut Arguments) -> Result<(Option<String>, Backends)> {
    let name: Option<String> = arguments.take("backend")?;
    let kubernetes: Option<KubernetesOptions> = arguments.take("kubernetes")?;
    let backends =
        kubernetes.unwrap_or_default().backends(name.as_deref(), Plimsoll::built_in())?;
    Ok((name, backends))
}

fn floor(arguments: &mut Arguments) -> Result<Floor> {
    let tier: Tier = arguments.take::<String>("floor")?.parse()?;
    arguments.with_controls(tier)
}

async fn policy(arguments: &mut Arguments) -> Result<Policy> {
    let path = arguments.path("policy")?;
    run_blocking(|| Policy::load(path)).await
}

fn describe(policy: &Policy) -> Answer {
    let classes = policy.classes().into_iter().map(|class| {
        json!({
            "name": class.name(),
            "floor": class.floor().tier(),
            "requires_acceptance": class.requires_acceptance(),
            "terms": class.terms(),
        })
    });
    let (classes, log): (Vec<_>, _) = (classes.collect(), policy.audit_log());
    Answer::of(
        json!({"classes": classes, "audit_log": log.to_string_lossy(), "doubts": policy.doubts()}),
    )
}

async fn accept(mut arguments: Arguments) -> Result<Answer> {
    let (name, backends) = backends(&mut arguments)?;
    let mut test = Acceptance::new(&policy(&mut arguments).await?, backends);
    if let Some(class) = arguments.take::<Option<String>>("class")? {
        test = test.class(class);
    }
    if let Some(backend) = name {
        test = test.backend(backend);
    }
    if let Some(address) = arguments.take::<Option<IpAddr>>("listen")? {
        test = test.listen_on(address);
    }
    arguments.finish()?;
    Ok(Answer::of(test.run().await?))
}

fn verify(mut arguments: Arguments) -> Result<Answer> {
    let (path, mut verifier) = (arguments.path("path")?, Verifier::new(floor(&mut arguments)?));
    if let Some(class) = arguments.take::<Option<String>>("class")? {
        verifier = verifier.class(&class);
    }
    if let Some(hash) = arguments.take::<Option<String>>("head")? {
        verifier = verifier.head(&hash);
    }
    if let Some(key) = arguments.take::<Option<std::path::PathBuf>>("key")? {
        verifier = verifier.key(key)?;
    }
    arguments.finish()?;
    Ok(Answer::of(verifier.check_file(path)?))
}

fn on_store(method: &str, mut arguments: Arguments) -> Result<Answer> {
    let mut store = Store::open_default()?;
    if method == "list_images" {
        return Ok(Answer::of(store.list()?));
    }
    if method == "list_snapshots" {
        return Ok(Answer::of(store.snapshots()?));
    }
    if method == "export_image" {
        return Ok(Answer::of(
            store.export(&arguments.take::<String>("name")?, arguments.path("archive")?)?,
        ));
    }
    if let Some(bytes) = arguments.size("max_size")? {
        store = store.max_size(bytes);
    }
    let name: String = arguments.take("name")?;
    let source = (method == "import_image").then(|| arguments.path("source")).transpose()?;
    arguments.finish()?;
    Ok(match (method, source) {
        ("pull_image", _) => Answer::of(store.pull(&name)?.digest()),
        ("remove_image", _) => Answer::of(store.remove(&name)?),
        ("remove_snapshot", _) => Answer::of(store.remove_snapshot(&name)?),
        (_, Some(source)) => Answer::of(store.import(source, &name)?.digest()),
        _ => return Err(no_method(method)),
    })
}
