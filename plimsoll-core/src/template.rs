use std::fmt;

use crate::error::{Error, Result};
use crate::outcome::{Evaluation, ExecutionResult};
use crate::pool::{Pool, PoolConfig};
use crate::request::{Cell, Request, Spec};
use crate::runner::Runner;
use crate::session::{Child, Session};

/// A Python that has imported its modules once. Each run gets a copy of it, in a new sandbox.
///
/// Every copy passes the floor and the policy, and nothing that one does is seen by another. Unlike the sandboxes of a
/// [`Pool`], all copies have the same address layout and hash seed. Clones share the saved Python, which is freed with the
/// last of them and of their sessions.
///
/// ```no_run
/// # use plimsoll_core::{Cell, Request, Runner, Spec};
/// # async fn example(sandbox: Runner) -> plimsoll_core::Result<()> {
/// let template = sandbox.template(Spec::new().python(".venv"), ["pandas"]).await?;
/// template.eval(Cell::python("pandas.Series([6]).sum() * 7")).await?;
/// template.run(Request::new("python3").arg("solve.py").copy("solve.py").stdin("6\n")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Template {
    runner: Runner,
    spec: Spec,
}

impl Runner {
    /// Imports these Python modules in a sandbox of this spec, and saves that Python.
    pub async fn template(
        &self,
        spec: Spec,
        imports: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Template> {
        let runner = self.with_template(imports.into_iter().map(Into::into).collect())?;
        let pending = runner.launcher.begin(spec.clone()).await?;
        pending.report(pending.prepare_template().await).await?;
        Ok(Template { runner, spec })
    }
}

impl Template {
    /// Runs a snippet in a new copy. Python finds the modules under their names.
    pub async fn eval(&self, cell: Cell) -> Result<Evaluation> {
        self.runner.eval(self.spec.clone(), cell).await
    }

    /// Runs one command in a new copy. The sandbox is the template's, so the request names no grant or limit of one.
    ///
    /// The saved Python stands in for `python3 SCRIPT`, `python3 -c` and `python3 -m`, unless the command has a terminal,
    /// or a folder or environment variables of its own. Any other command starts as usual.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        Ok(self.spawn(request).await?.wait().await)
    }

    /// Like [`run`](Template::run), for streaming.
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        if request.spec != Spec::new() && request.spec != self.spec {
            let why = "a template's runs get its own grants, limits and floor: give those to the template, and not to the request";
            return Err(Error::invalid(why));
        }
        self.runner.spawn(Request { spec: self.spec.clone(), ..request }).await
    }

    /// Opens a new copy for several commands and cells.
    pub async fn session(&self) -> Result<Session> {
        self.runner.session(self.spec.clone()).await
    }

    /// Keeps copies ready for this template's runs, which hides the time of their launch too.
    pub async fn pool(&self, config: PoolConfig) -> Result<Pool> {
        self.runner.pool(self.spec.clone(), config).await
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let imports =
            self.runner.launcher.template.as_ref().map_or(&[][..], |template| &template.imports);
        f.debug_struct("Template").field("imports", &imports).finish_non_exhaustive()
    }
}
