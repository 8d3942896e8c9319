//! The seccomp filters of the tiers that give the code a view of its own.

use std::io;

use plimsoll_core::Result;

use super::builder::Launch;
use crate::host::seccomp::{FilterCache, Profile};
use crate::wire::{Brokering, Users};

/// Where those filters differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilterTerms {
    /// The code must not leave its CPUs.
    pub cpus_are_pinned: bool,
    /// Its scratch space is polled.
    pub refuses_fallocate: bool,
    /// A broker judges setgid modes. Otherwise they are allowed.
    pub brokers_setgid: bool,
    /// Only a kernel of the sandbox's own has real users.
    pub users_are_real: bool,
}

type Compiled = (Vec<u8>, Option<Brokering>, Option<Users>);

impl Launch {
    /// Plans the default user's filter, and if commands may name their user, the one for those.
    pub fn plan_filters(&mut self, terms: FilterTerms) -> Result<()> {
        static COMPILED: FilterCache<(FilterTerms, bool), Compiled> = FilterCache::empty();
        let has_users = self.admitted.has_users();
        let compile = |_: &mut Launch| {
            COMPILED.get_or_compile((terms, has_users), || compile(terms, has_users))
        };
        let compiled = self.step("compile the seccomp filter", compile)?;
        (self.plan.wall.filter, self.plan.wall.broker, self.plan.wall.users) = compiled;
        Ok(())
    }
}

fn compile(terms: FilterTerms, has_users: bool) -> io::Result<Compiled> {
    let mut profile = Profile::isolated(terms.cpus_are_pinned);
    if terms.refuses_fallocate {
        profile.refuse_fallocate();
    }
    let broker = if terms.brokers_setgid {
        Some(profile.broker_setgid())
    } else {
        profile.allow_setgid();
        None
    };
    let filter = profile.compile()?;
    if !has_users {
        return Ok((filter, broker, None));
    }
    let users_broker = if terms.users_are_real {
        profile.allow_users();
        None
    } else {
        Some(profile.pretend_users())
    };
    Ok((
        filter,
        broker,
        Some(Users {
            are_real: terms.users_are_real,
            filter: profile.compile()?,
            broker: users_broker,
        }),
    ))
}
