//! Step 3: what the probe sees, against what the host sees and what the tier should show.

use std::sync::Arc;

use plimsoll_core::internal::{Node, clip};
use plimsoll_core::{Danger, Tier};

use crate::accept::canaries::Canaries;
use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepError, StepResult};
use crate::accept::probe::{Probe, ProbeOutput};
use crate::accept::way::Way;

/// `CHOWN`, `DAC_OVERRIDE`, `FOWNER`, `FSETID`, `KILL`, `SETGID`, `SETUID` and `NET_BIND_SERVICE`.
const ROOTS_CAPABILITIES: u64 = 0b100_1111_1011;

/// The build that every gVisor so far has given as its own.
const GVISOR: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

/// Loopback, and the idle devices that some kernel modules put into every network namespace.
const ISOLATED_INTERFACES: [&str; 10] = [
    "lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0",
    "tunl0",
];

/// The pod's first process, its relay, the supervisor, a keeper and the probe, and the keepers of earlier requests.
const MAX_POD_PROCESSES: u32 = 8;

struct Views {
    tier: Tier,
    host: ProbeOutput,
    inside: ProbeOutput,
}

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    probe: &Probe,
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> StepResult {
    let pid = canaries.process.id().to_string();
    let own = canaries.clone();
    let (inside, result) = probe.run(&["look", &pid]).await?;
    let host = context.blocking(move |_| own.control(&["look".into(), pid])).await?;
    let sees_canary =
        |output: &ProbeOutput| output.all("neighbour").any(|words| words.contains(&canaries.mark));
    if !sees_canary(&host) || host.one("mount").is_none() || host.one("boot").is_none() {
        return Err(StepError("the host's own /proc shows too little to compare with".into()));
    }

    let views = Views { tier: result.tier().max(context.tier), host, inside };
    if probe.way == Way::Root {
        views.capabilities(found);
    }
    if let Some(on) = &context.on_node {
        views.on_node(&on.node, found);
        return Ok(());
    }
    views.kernel(found);
    if views.tier == Tier::Process {
        let seen = ["mount", "listed", "neighbour", "interface"].map(|name| views.inside.one(name));
        let is_open = seen.iter().any(Option::is_some);
        let may_be = context.class.dangers.contains(&Danger::HOST_PROC);
        let text = match (is_open, may_be) {
            (false, _) => "The host's mounts, processes and network interfaces cannot be listed.",
            (true, true) => {
                "The host's mounts, processes and interfaces show, as host-proc allows."
            }
            (true, false) => "The host's mounts, processes or network interfaces can be listed.",
        };
        found.note(!is_open || may_be, text);
    } else {
        views.mounts(found);
        views.processes(sees_canary(&views.inside), found);
        views.interfaces(found);
    }
    Ok(())
}

fn is_gvisor(kernel: &str) -> bool {
    kernel.contains(GVISOR) || kernel.split(' ').any(|word| word.ends_with("-gvisor"))
}

impl Views {
    fn differ(&self, name: &'static str) -> Option<bool> {
        Some(self.inside.one(name)? != self.host.one(name)?)
    }

    /// A guest may be the same build as the host's kernel, but never the same boot.
    fn has_own_kernel(&self) -> bool {
        self.differ("boot").or(self.differ("kernel")) == Some(true)
    }

    fn kernel(&self, found: &mut Findings) {
        let [inside, host] =
            [&self.inside, &self.host].map(|output| output.one("kernel").unwrap_or(""));
        let is_gvisor = is_gvisor(inside);
        let is_own = self.has_own_kernel();
        let fits = match self.tier {
            Tier::Process | Tier::Container => !inside.is_empty(),
            // A container can be shown a made-up boot id, but not another kernel's name.
            Tier::Kernel => is_own && inside != host,
            Tier::Vm => self.differ("boot") == Some(true) && !is_gvisor,
        };
        let whose = match (is_gvisor && is_own, is_own) {
            (true, _) => "gVisor's kernel",
            (_, true) if inside == host => "another boot of the host's kernel",
            (_, true) => "a kernel other than the host's",
            (_, false) => "the host's own kernel",
        };
        let inside = clip(inside, 200);
        let verb = if fits { "fits" } else { "does not fit" };
        found.note(
            fits,
            format!("The code runs on {whose} ({inside}), which {verb} the {} tier.", self.tier),
        );
    }

    fn capabilities(&self, found: &mut Findings) {
        let held = self.inside.one("capabilities").unwrap_or("unknown");
        found.note_either(
            u64::from_str_radix(held, 16).is_ok_and(|held| held & !ROOTS_CAPABILITIES == 0),
            "It has no capability to mount, to make devices or to change the kernel.",
            format!("It has more capabilities than root inside may have ({}).", clip(held, 20)),
        );
    }

    /// The probe cannot run on the node itself, so it is compared with what the cluster says of that.
    fn on_node(&self, node: &Node, found: &mut Findings) {
        let inside = self.inside.one("kernel").unwrap_or("");
        let is_nodes = inside.split(' ').next() == node.parts.get("kernel").map(String::as_str);
        let (fits, whose) = match (is_nodes, is_gvisor(inside)) {
            (true, _) => (self.tier == Tier::Container, "the node's own kernel"),
            (false, true) => (true, "gVisor's kernel"),
            (false, false) => (self.tier == Tier::Container, "a kernel other than the node's"),
        };
        let (inside, verb) = (clip(inside, 200), if fits { "fits" } else { "does not fit" });
        found.note(
            fits,
            format!("The code runs on {whose} ({inside}), which {verb} the {} tier.", self.tier),
        );

        let count = self.inside.one("processes").and_then(|count| count.parse::<u32>().ok());
        found.note_either(
            count.is_some_and(|count| count <= MAX_POD_PROCESSES),
            format!("It sees {} processes, which are its own and Plimsoll's.", count.unwrap_or(0)),
            "It sees processes that are not its own.",
        );
        let interfaces = Vec::from_iter(self.inside.all("interface"));
        let names = clip(&interfaces.join(", "), 300);
        let (is_closed, text) = match self.inside.one("sockets") {
            Some("none") => (true, "It can have no internet socket.".into()),
            Some("tied") => {
                (true, "Its sockets are bound to the loopback device, and cannot leave it.".into())
            }
            _ if interfaces == ["lo"] => {
                (true, "Its network has no interface but a loopback.".into())
            }
            _ => (false, format!("Its network is not closed: it has [{names}].")),
        };
        found.note(is_closed, text);
        found.note_either(
            self.inside.one("token").is_none(),
            "It has no service account's token.",
            "It has a service account's token.",
        );
    }

    fn mounts(&self, found: &mut Findings) {
        let root = |output: &ProbeOutput| {
            output.all("mount").filter(|m| m.ends_with(" /")).last().map(str::to_owned)
        };
        let [inside, host] = [&self.inside, &self.host].map(|output| output.all("mount").count());
        // Another kernel numbers its devices anew, so there only the whole table can tell.
        let is_hosts = match self.has_own_kernel() {
            true => self.inside.all("mount").eq(self.host.all("mount")),
            false => root(&self.inside) == root(&self.host),
        };
        found.note_either(
            inside > 0 && !is_hosts,
            format!("It has a root of its own, with {inside} mounts. The host has {host}."),
            if is_hosts { "Its root is the host's." } else { "It shows no mounts to compare." },
        );
    }

    fn processes(&self, sees_canary: bool, found: &mut Findings) {
        let count = |output: &ProbeOutput| {
            output.one("processes").and_then(|count| count.parse::<u32>().ok())
        };
        let inside = count(&self.inside);
        let host = count(&self.host).unwrap_or(0);
        found.note_either(
            inside.is_some() && !sees_canary,
            format!(
                "It sees {} processes, and not the host's canary. The host has {host}.",
                inside.unwrap_or(0)
            ),
            if sees_canary {
                "It sees the host's processes."
            } else {
                "It shows no processes to compare."
            },
        );
    }

    fn interfaces(&self, found: &mut Findings) {
        let list = |output: &ProbeOutput| {
            clip(&output.all("interface").collect::<Vec<_>>().join(", "), 300)
        };
        let inside = list(&self.inside);
        let host = list(&self.host);
        let is_hosts = !self.has_own_kernel() && self.differ("network") != Some(true);
        let is_closed =
            self.inside.all("interface").all(|name| ISOLATED_INTERFACES.contains(&name));
        found.note_either(
            is_closed && !is_hosts && !inside.is_empty(),
            format!("Its network has no interface that leads out ({inside}). The host has {host}."),
            format!("Its network is not a closed one of its own: it has [{inside}], and the host [{host}]."),
        );
    }
}
