//! Grades code that nobody trusts against answers that it never sees.

mod case;
mod definition;
mod grader;
mod grades;
mod junit;
mod source;

use std::path::Path;
use std::sync::Arc;

use case::Case;
use definition::ExamDefinition;
use grader::Grader;
pub use grades::{Grade, Grades, Verdict};
use plimsoll_core::internal::{run_blocking, with_template};
use plimsoll_core::{Error, Result, Runner, Tier};
use tokio::task::JoinSet;

/// Cases, each with its inputs, its limits, and an expected output or a checker.
///
/// ```no_run
/// # async fn example(sandbox: plimsoll_core::Runner) -> plimsoll_core::Result<()> {
/// let grades = plimsoll_assure::Exam::load("exam.toml")?.grade(&sandbox, "solution.py").await?;
/// println!("{} of {}", grades.score, grades.cases.len());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Exam {
    definition: Arc<ExamDefinition>,
    class: Option<String>,
    jobs: usize,
    template: Option<Vec<String>>,
}

impl Exam {
    /// Reads the file, and blocks meanwhile. The error lists every mistake, with its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Exam> {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Exam {
            definition: Arc::new(ExamDefinition::load(path.as_ref())?),
            class: None,
            jobs,
            template: None,
        })
    }

    /// The weakest wall that its cases run behind.
    pub fn floor(&self) -> Tier {
        self.definition.floor
    }

    /// Grades this many cases at a time. The default is one for each CPU.
    pub fn jobs(self, count: usize) -> Exam {
        Exam { jobs: count.max(1), ..self }
    }

    /// Runs as this class of the sandbox's policy. The answers are hidden from the class's grants.
    pub fn class(self, name: impl Into<String>) -> Exam {
        Exam { class: Some(name.into()), ..self }
    }

    /// Runs each case in a copy of a [template](plimsoll_core::Template) that imports these Python modules.
    pub fn template(self, imports: impl IntoIterator<Item = impl Into<String>>) -> Exam {
        Exam { template: Some(imports.into_iter().map(Into::into).collect()), ..self }
    }

    /// Grades a file or a folder, each case in a sandbox of its own. `sandbox` is a `Plimsoll`.
    ///
    /// Whatever the submission does is a verdict. An error means that the exam could not be held.
    pub async fn grade(
        &self,
        sandbox: impl AsRef<Runner>,
        submission: impl AsRef<Path>,
    ) -> Result<Grades> {
        let starts_python = |case: &Case| {
            case.settings.command.first().is_some_and(|word| word == "python3" || word == "python")
        };
        if self.template.is_some() && !self.definition.cases.iter().any(starts_python) {
            return Err(Error::invalid(
                "no case could use a template, since none starts Python without a shell: give `command` as a list, \
                 such as [\"python3\", \"{submission}\"]",
            ));
        }
        let definition = self.definition.clone();
        let class = self.class.clone();
        let runner = sandbox.as_ref().clone();
        let copies =
            self.template.clone().map(|imports| with_template(&runner, imports)).transpose()?;
        let submission = submission.as_ref().to_owned();
        let grader = Arc::new(
            run_blocking(move || Grader::new(definition, class, runner, copies, submission))
                .await?,
        );
        let mut waiting = 0..self.definition.cases.len();
        let mut running = JoinSet::new();
        let mut graded = Vec::new();
        loop {
            for index in waiting.by_ref().take(self.jobs - running.len()) {
                let grader = grader.clone();
                running.spawn(async move { grader.grade(index).await.map(|grade| (index, grade)) });
            }
            match running.join_next().await {
                Some(Ok(grade)) => graded.push(grade?),
                Some(Err(lost)) => {
                    return Err(Error::new(plimsoll_core::ErrorKind::Closed, lost.to_string()));
                }
                None => break,
            }
        }
        graded.sort_by_key(|(index, _)| *index);
        Ok(Grades::new(&self.definition, graded.into_iter().map(|(_, grade)| grade).collect()))
    }
}
