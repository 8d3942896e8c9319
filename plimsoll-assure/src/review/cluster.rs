//! The parts of the page for a backend in a cluster.

use maud::{Markup, html};
use plimsoll_core::Result;
use plimsoll_core::internal::Administrator;

use super::status::{NodeStatus, State};
use crate::report::Report;

/// Lists them all. Of the tests that passed, which are much alike, it shows only the first.
pub(super) fn nodes(nodes: &[NodeStatus], steps: fn(&Report) -> Markup) -> Markup {
    let failed = nodes.iter().filter(|status| status.state == State::Failed);
    let shown = failed.chain(nodes.iter().find(|status| status.state == State::Verified));
    html! {
        table {
            tr { th { "Node" } th { "Its test" } th { "It runs" } }
            @for NodeStatus { node, report, state, reason } in nodes {
                tr {
                    th.step { bdi { (node.name) } }
                    td {
                        span.tag.(state.word()) { (state.word()) } " "
                        (reason.clone().or(report.as_ref().map(Report::date)).unwrap_or_default())
                    }
                    td { @for part in ["kernel", "runtime", "system"] { div { (node.parts.get(part).map_or("", |own| own)) } } }
                }
            }
        }
        @for status in shown {
            @if let Some(report) = &status.report { h4 { "On the node " bdi { (status.node.name) } } (steps(report)) }
        }
    }
}

pub(super) fn administrators(found: &Result<Vec<Administrator>>) -> Markup {
    html! {
        @match found {
            Err(error) => p { "Who can change the cluster's RuntimeClasses and nodes is not known, since " (error) "." },
            Ok(all) => {
                p { "In the cluster, these can change a RuntimeClass or a node, and so which runtime a pod gets." }
                table {
                    tr { th { "Account" } th { "Can change" } th { "Through" } }
                    @for one in all { tr { th.step { bdi { (one.name) } } td { (one.changes) } td { (one.through) } } }
                }
                p.quiet {
                    "This comes from RBAC alone. It leaves out each node's own account, whoever can impersonate "
                    "these or grant roles, and whoever can log in to a node or run a privileged pod there."
                }
            }
        }
    }
}
