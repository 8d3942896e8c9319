//! `plimsoll report`.

use std::path::PathBuf;

use clap::Args;
use plimsoll::assure::{Policy, Review};
use plimsoll::options::PeriodOptions;
use plimsoll::{Error, Result};

use crate::backends::BackendOptions;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Report {
    /// The policy to report on
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Where to write the page
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
    #[command(flatten)]
    period: PeriodOptions,
    #[command(flatten)]
    backends: BackendOptions,
}

impl Report {
    pub(crate) async fn perform(self) -> Result<u8> {
        let policy = Policy::load(&self.policy)?;
        let out = &self.out;
        let real = out.canonicalize().ok();
        let own = [self.policy.clone(), policy.audit_log()];
        if real.is_some() && own.iter().any(|own| own.canonicalize().ok() == real) {
            return Err(Error::invalid(format!(
                "{out:?} is the policy or its log: name another file"
            )));
        }
        let page = self.period.apply(Review::new(&policy, self.backends.chosen()?))?.page().await?;
        std::fs::write(out, page)
            .map_err(|e| Error::invalid(format!("cannot write {out:?}: {e}")))?;
        terminal::print(&format!("Wrote {out:?}.")).map(|()| 0)
    }
}
