//! What is particular to a pod, on each runtime.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use plimsoll::egress::Egress;
use plimsoll::{
    Cell, Command, Control, Enforcement, ErrorKind, KubernetesSandbox, Language, Output,
    PoolConfig, Request, Sandbox, Spec, Termination, Tier,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::Value;

use crate::cluster::{self, BRIDGE, IMAGE, WAIT, admin, apply, on, pod_name, sh, try_admin};

const NETWORK: &str = include_str!("network.py");

pub(crate) fn add(suite: Suite, runtime: &str, backend: KubernetesSandbox) -> Suite {
    let backend: Arc<dyn Sandbox> = Arc::new(backend);
    checks!(suite, format!("pods::{runtime}"), backend;
        brief_the_result_says_where_it_ran_and_what_was_enforced,
        brief_the_network_is_closed_though_no_policy_is_enforced,
        brief_the_allow_list_and_a_pool_go_over_the_one_stream,
        it_is_restricted_and_has_no_token,
        an_image_needs_no_shell,
        a_slow_reader_gets_all_of_the_output,
        the_code_cannot_write_to_the_node_or_to_the_stream,
        stopping_plimsolls_processes_does_not_lift_a_limit,
        time_in_a_pool_does_not_count_against_the_limit,
    )
}

fn own_backend(subject: &Subject) -> KubernetesSandbox {
    if subject.tier() == Tier::Kernel { cluster::gvisor() } else { cluster::runc() }
}

/// A backend that stopped declaring a control would switch the suite's checks of that control off.
async fn brief_the_result_says_where_it_ran_and_what_was_enforced(subject: Subject) -> Outcome {
    // The image sets the first variable.
    let result = subject
        .run(sh("echo $GIT_CONFIG_NOSYSTEM; env | grep -c KUBERNETES").cpus(0.5).cpu_time(WAIT))
        .await;
    assert_eq!((result.tier(), result.stdout()), (subject.tier(), &b"true\n0\n"[..]));
    assert_eq!(result.controls(), subject.declared.controls());
    let names = Vec::from_iter(result.controls().iter().map(|(control, _)| control.as_str()));
    let expected = "cpu_time cpus daemons disk egress file_access filesystem forks memory merge_stderr network \
                    output ports private_view processes snapshots syscalls tasks terminal wall_time";
    assert_eq!(names.join(" "), expected);

    let node = &result.evidence()["node"];
    let runtime =
        admin(&format!("kubectl get node {node} -o jsonpath={{..containerRuntimeVersion}}"));
    assert!(result.runtime_version().contains(&runtime.replace("://", " ")), "{result:?}");
    let images = admin(&format!("node run {node} ctr --namespace k8s.io images list --quiet"));
    assert!(images.contains(result.image().unwrap()), "{result:?}");
    subject.runner.drain().await;
    assert!(
        try_admin(&format!("kubectl get pod {}", pod_name(&result)))
            .unwrap_err()
            .contains("NotFound")
    );
    Ok(())
}

async fn brief_the_network_is_closed_though_no_policy_is_enforced(subject: Subject) -> Outcome {
    let name = format!("deny-all-{}", subject.tier());
    let _policy = apply(&format!(
        "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: {name}}}, \
          spec: {{podSelector: {{}}, policyTypes: [Ingress, Egress]}}}}"
    ));
    let tcp = TcpListener::bind((BRIDGE, 0)).unwrap();
    let udp = UdpSocket::bind(tcp.local_addr().unwrap()).unwrap();
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    let port = tcp.local_addr().unwrap().port().to_string();
    let mut backends = vec![own_backend(&subject)];
    backends.extend(
        (subject.tier() == Tier::Kernel)
            .then(|| cluster::runc().runtime_class("gvisor-host-network")),
    );
    for backend in backends {
        let session = on(backend).session(Spec::new()).await.unwrap();
        let tried = session
            .run(Command::new("python3").args(["-c", NETWORK, BRIDGE, &port]))
            .await
            .unwrap();
        assert!(tried.success() && tried.stdout().is_empty(), "{tried:?}");
        assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err());

        // The control: a process in the very same pod, without the supervisor's wall, gets out in every way.
        let pod = pod_name(&tried);
        let open = admin(&format!(
            "kubectl exec -i {pod} -- python3 - {BRIDGE} {port} << 'END'\n{NETWORK}\nEND"
        ));
        assert!(open.starts_with("tcp\nuntied\nmapped\nudp"), "{open}");
        assert!(tcp.incoming().map_while(Result::ok).count() == 3 && udp.recv(&mut [0]).is_ok());
        while udp.recv(&mut [0]).is_ok() {}

        // Nor does anything get in, but through the stream.
        if session.boundary().controls().get(&Control::PORTS) != Enforcement::Absent {
            let server = Command::new("python3").args(["-m", "http.server", "8000"]);
            session.background(server).await.unwrap().wait_for_port(8000, WAIT).await.unwrap();
            let address = admin(&format!("kubectl get pod {pod} -o jsonpath={{.status.podIP}}"));
            assert!(TcpStream::connect((&*address, 8000)).is_err());
        }
        session.close().await.unwrap();
    }
    Ok(())
}

async fn brief_the_allow_list_and_a_pool_go_over_the_one_stream(subject: Subject) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        assert!(stream.read(&mut [0; 1000]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello").unwrap();
    });
    let spec = Spec::new().network(Egress::new().allow_host(&address.to_string()).unwrap());
    let pool = subject.runner.pool(spec.clone(), PoolConfig::new(1)).await.unwrap();
    let script = format!(
        "curl -s http://{address}/; curl -so /dev/null -w ' %{{http_code}}' http://127.0.0.1:1/"
    );
    let result =
        subject.run(Request::from_parts(spec, Command::new("sh").args(["-c", &script]))).await;
    assert_eq!(
        (&*result.stdout_text(), &*result.evidence()["launch"]),
        ("hello 403", "from a pool")
    );
    pool.close().await;
    Ok(())
}

async fn it_is_restricted_and_has_no_token(subject: Subject) -> Outcome {
    // The controls: the namespace does enforce that standard, and a plain pod does get a token there.
    let plain = try_admin(&format!("kubectl run plain --image {IMAGE} --dry-run=server"));
    assert!(plain.unwrap_err().contains("restricted"));
    let plain =
        format!("kubectl run plain -n kube-system --image {IMAGE} --dry-run=server -o json");
    assert!(admin(&plain).contains("/var/run/secrets"));
    let session = subject.session(Spec::new().memory(100 << 20).cpus(0.25)).await;
    let looked = session.run(Command::new("ls").arg("/var/run/secrets")).await.unwrap();
    assert!(looked.stderr_text().contains("No such file"), "{looked:?}");
    let pod = admin(&format!("kubectl get pod {} -o json", pod_name(&looked)));
    let pod: Value = serde_json::from_str(&pod).unwrap();
    let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
    let mebibytes: u64 = if subject.tier() == Tier::Kernel { 164 } else { 108 };
    assert!(
        limits["cpu"] == "250m" && limits["memory"] == *(mebibytes << 20).to_string(),
        "{limits}"
    );
    session.close().await.unwrap();
    Ok(())
}

async fn an_image_needs_no_shell(subject: Subject) -> Outcome {
    let session =
        on(own_backend(&subject).image("lab.test/pause:1")).session(Spec::new()).await.unwrap();
    assert_eq!(session.run(Command::new("/pause").arg("say")).await.unwrap().stdout(), b"alone\n");
    session.write_file("note", "kept").await.unwrap();
    assert_eq!(session.read_file("note").await.unwrap(), b"kept");
    let error = session.run(Command::new("sh")).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::ProgramNotFound && error.to_string().contains("an image"),
        "{error}"
    );
    session.close().await.unwrap();
    Ok(())
}

async fn a_slow_reader_gets_all_of_the_output(subject: Subject) -> Outcome {
    let mut child = subject.runner.spawn(sh("head -c 10M /dev/zero")).await.unwrap();
    let mut count = 0;
    while let Some(Output::Stdout(bytes)) = child.read().await {
        count += bytes.len();
        tokio::time::sleep(Duration::from_nanos(300) * bytes.len() as u32).await;
    }
    assert!(child.wait().await.success() && count == 10 << 20);
    Ok(())
}

async fn the_code_cannot_write_to_the_node_or_to_the_stream(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let script = r#"
        relays=$(grep -l sandbox-relay /proc/[0-9]*/comm) && echo found
        for comm in $relays; do echo x > ${comm%comm}fd/1 && echo stream; done
        sh -c 'echo own > /proc/$PPID/fd/1'
        head -c 1M /dev/zero > /run/lock/filled && echo volume
        echo x >> /dev/termination-log"#;
    let tried = session.run(Command::new("sh").args(["-c", script])).await.unwrap();
    // The same write reaches a process of the code's own. On gVisor, the code cannot even see the relay.
    let expected = if subject.tier() == Tier::Kernel { "own\n" } else { "found\nown\n" };
    assert_eq!(tried.stdout_text(), expected, "{tried:?}");
    // The control: without the wall, that file and the image's volume are the node's, and can be written.
    let control = "cat /dev/termination-log; ls /run/lock; touch /run/lock/filled && \
                   echo open >> /dev/termination-log; cat /dev/termination-log";
    assert_eq!(admin(&format!("kubectl exec {} -- sh -c '{control}'", pod_name(&tried))), "open");
    session.close().await.unwrap();
    Ok(())
}

async fn stopping_plimsolls_processes_does_not_lift_a_limit(subject: Subject) -> Outcome {
    let script = "kill -STOP 1 $(grep -l sandbox-relay /proc/[0-9]*/comm | cut -d / -f 3); while :; do :; done";
    let result = subject.run(sh(script).cpu_time(Duration::from_secs(1))).await;
    assert!(
        [Termination::CpuLimit, Termination::SandboxLost].contains(&result.termination()),
        "{result:?}"
    );
    // That is less than it takes to miss the heartbeats.
    assert!(result.usage().wall() < Duration::from_secs(22), "{result:?}");

    // Without its keeper, a command's processes could pass for Plimsoll's own.
    let script =
        "kill -STOP $(cut -d ' ' -f 4 /proc/$PPID/stat); kill -KILL $PPID; while :; do :; done";
    let result = subject.run(sh(script).cpu_time(Duration::from_secs(1))).await;
    assert!(!result.success() && result.usage().wall() < Duration::from_secs(15), "{result:?}");
    Ok(())
}

async fn time_in_a_pool_does_not_count_against_the_limit(subject: Subject) -> Outcome {
    let spec = Spec::new().cpu_time(Duration::from_secs(3));
    let config = PoolConfig::new(1).interpreter(Language::Python, ["json"]);
    let pool = subject.runner.pool(spec.clone(), config).await.unwrap();
    let session = subject.session(spec).await;
    pool.close().await;
    let spin =
        "import time\nbegan = time.process_time()\nwhile time.process_time() < began + 2.9: pass";
    let fitted = session.eval(Cell::python(spin).timeout(WAIT)).await.unwrap().result;
    assert!(fitted.success(), "{fitted:?}");
    let over = session.eval(Cell::python(spin).timeout(WAIT)).await.unwrap().result;
    assert_eq!(over.termination(), Termination::CpuLimit);
    session.close().await.unwrap();
    Ok(())
}
