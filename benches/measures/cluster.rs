//! Pods on the lab's cluster, against what `kubectl` takes there.

use std::io::{BufRead, BufReader};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use plimsoll::{Command, KubernetesSandbox, Plimsoll, PoolConfig, Request, Sandbox, Spec};
use serde_json::json;

use super::{AMPLE, Fallible, Group, Rig, Sampler, peers, timed};

const IMAGE: &str = "lab.test/debian:1";

/// A kubelet that is still removing one pod is slower to start the next. It also looks at its containers only once a
/// second, so a fixed pause would give each measure a luck of its own.
fn settling_time() -> Duration {
    Duration::from_millis(fastrand::u64(1000..2000))
}

pub(super) fn pods(rig: &Rig, group: &mut Group) -> Fallible<()> {
    // It must never reach for a cluster of the developer's own.
    let Ok(admin) = std::env::var("LAB_ADMIN") else {
        eprintln!(
            "the kubernetes group is left out: `lab/run kubernetes-bench` gives it a cluster"
        );
        return Ok(());
    };
    for (runtime, class) in [("runc", None), ("gVisor", Some("gvisor"))] {
        let sandbox = || {
            let backend = KubernetesSandbox::new().image(IMAGE);
            let backend = class.into_iter().fold(backend, KubernetesSandbox::runtime_class);
            Plimsoll::builder(backend.tier()).backend(backend).build()
        };
        let (cold, pooled) = (sandbox(), sandbox());
        let session = rig.runtime.block_on(cold.session(Spec::new()))?;
        let pod = session.boundary().evidence()["pod"].replace("plimsoll/", "");
        let exec =
            peers::plain(&["kubectl", "--kubeconfig", &admin, "exec", &pod, "--", "/bin/true"]);
        group.add(format!("{runtime}, kubectl exec"), exec);
        group.add(format!("{runtime}, a bare pod"), bare_pod(admin.clone(), class));

        let command = || Command::new("/bin/true").timeout(AMPLE);
        let in_session = async move || timed(session.run(command())).await;
        group.add(format!("{runtime}, in a session"), rig.sampler(in_session));
        let run = async move |sandbox: &Plimsoll| {
            let took = timed(sandbox.run(Request::from_parts(Spec::new(), command()))).await;
            sandbox.drain().await;
            took
        };
        let pool = rig.runtime.block_on(pooled.pool(Spec::new(), PoolConfig::new(2)))?;
        let from_pool = async move || {
            let took = run(&pooled).await;
            pool.filled().await?;
            tokio::time::sleep(settling_time()).await;
            took
        };
        group.add(format!("{runtime}, from a pool"), rig.sampler(from_pool));
        let launched =
            async move || (run(&cold).await, tokio::time::sleep(settling_time()).await).0;
        group.add(format!("{runtime}, cold"), rig.sampler(launched));
    }
    Ok(())
}

/// From when a watch first sees the pod until it sees it running, so that none of `kubectl`'s own time counts.
fn bare_pod(admin: String, class: Option<&'static str>) -> Sampler {
    Box::new(move || {
        let kubectl = |words: &str| {
            let mut command = process::Command::new("kubectl");
            command.args(["--kubeconfig", &admin, "--namespace", "default"]).args(words.split(' '));
            command.stdout(Stdio::piped()).stderr(Stdio::null());
            command
        };
        let name = format!("bare-{}", fastrand::u32(..));
        let phases = r#"--output=jsonpath={.status.phase}{"\n"}"#;
        let mut watch =
            kubectl(&format!("get pods --watch --selector=run={name} {phases}")).spawn()?;
        std::thread::sleep(Duration::from_millis(300));
        let overrides = json!({"spec": {"runtimeClassName": class, "dnsPolicy": "Default"}});
        let run = format!(
            "run {name} --image={IMAGE} --restart=Never --overrides={overrides} --command -- sleep 60"
        );
        let mut create = kubectl(&run).spawn()?;
        let mut phases = BufReader::new(watch.stdout.take().ok_or("no output")?).lines();
        phases.next();
        let began = Instant::now();
        let last = phases.map_while(Result::ok).find(|phase| phase != "Pending");
        let took = began.elapsed();
        watch.kill().and(watch.wait()).and(create.wait())?;
        kubectl(&format!("delete pod {name} --grace-period=0 --force")).output()?;
        std::thread::sleep(Duration::from_secs(1) + settling_time());
        if last.as_deref() == Some("Running") {
            Ok(took)
        } else {
            Err(format!("the pod was {last:?}").into())
        }
    })
}
