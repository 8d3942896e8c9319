//! The ways into a sandbox. Each that a class allows is tested like a plain command.

use plimsoll_core::{Boundary, Control};

use crate::policy::Class;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Plain,
    /// As root, with a writable root, or both.
    Root,
    Terminal,
    Ports,
    Fork,
    Template,
}

impl Way {
    /// Besides the plain one: those that the class allows, and the backend has.
    pub(super) fn offered(class: &Class, declared: &Boundary) -> Vec<Way> {
        let has = |control| class.allows_on(declared, &control);
        let ways = [
            (Way::Root, has(Control::USERS) || has(Control::WRITABLE_ROOT)),
            (Way::Terminal, has(Control::TERMINAL)),
            (Way::Ports, has(Control::PORTS) && class.has_ports()),
            (Way::Fork, has(Control::FORKS)),
            (Way::Template, has(Control::TEMPLATES)),
        ];
        ways.into_iter().filter_map(|(way, is_offered)| is_offered.then_some(way)).collect()
    }

    pub(super) fn has_own_sandbox(self) -> bool {
        matches!(self, Way::Root | Way::Fork | Way::Template)
    }

    /// For the log.
    pub(super) fn name(self) -> Option<&'static str> {
        match self {
            Way::Plain => None,
            Way::Root => Some("root"),
            Way::Terminal => Some("terminal"),
            Way::Ports => Some("ports"),
            Way::Fork => Some("fork"),
            Way::Template => Some("template"),
        }
    }

    /// It leads each of its findings.
    pub(super) fn heading(self) -> &'static str {
        match self {
            Way::Plain => "",
            Way::Root => "Root inside",
            Way::Terminal => "On a terminal",
            Way::Ports => "With a published port",
            Way::Fork => "In a fork",
            Way::Template => "In a template's copy",
        }
    }
}
