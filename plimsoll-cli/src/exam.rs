//! `plimsoll exam`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use plimsoll::assure::{Exam, Grade, Grades, Verdict};
use plimsoll::{Error, ErrorKind, Result};

use crate::isolation::IsolationOptions;
use crate::options::TemplateOption;
use crate::{exit_status, terminal};

#[derive(Args)]
#[command(mut_arg("floor", |floor| floor.help("Raise the exam's floor: process, container, kernel or vm")))]
pub(crate) struct ExamArgs {
    /// The cases and their answers
    #[arg(value_name = "EXAM.toml")]
    exam: PathBuf,
    /// The file or folder to grade
    submission: PathBuf,
    /// Print one JSON object instead of a table
    #[arg(long)]
    pub(crate) json: bool,
    /// Also write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Grade this many cases at a time [default: one for each CPU]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    #[command(flatten)]
    template: TemplateOption,
    #[command(flatten)]
    isolation: IsolationOptions,
}

impl ExamArgs {
    /// Returns the exit status: 0 if every case passed, 125 if a checker failed, and otherwise 1.
    pub(crate) async fn perform(self) -> Result<u8> {
        let mut exam = Exam::load(&self.exam)?;
        if let Some(jobs) = self.jobs {
            exam = exam.jobs(jobs.into());
        }
        if let Some(imports) = self.template.imports {
            exam = exam.template(imports);
        }
        if let Some(class) = &self.isolation.class {
            exam = exam.class(class);
        }
        let sandbox = self.isolation.plimsoll(exam.floor())?;
        let junit = self.junit.as_deref().map(JunitFile::open);
        let grades = exam.grade(sandbox, &self.submission).await?;
        let unsaved = self.junit.as_ref().zip(junit).and_then(|(path, junit)| {
            let cause = junit.and_then(|junit| junit.write(&grades.to_junit())).err()?;
            Some(Error::new(ErrorKind::FileTransfer, format!("cannot write {path:?}: {cause}")))
        });
        match self.json {
            true => terminal::print_json(&grades)?,
            false => terminal::print(&table(&grades))?,
        }
        Ok(match unsaved {
            Some(error) => exit_status::refuse(&error, false),
            None if grades.cases.iter().any(|case| case.verdict == Verdict::Error) => {
                exit_status::REFUSED
            }
            None => u8::from(!grades.passed),
        })
    }
}

/// It is opened before any case runs, since a submission with a writable grant could put a link in its place.
struct JunitFile<'a> {
    path: &'a Path,
    file: File,
    /// A file that was made for an exam that then failed is removed again.
    is_unused: bool,
}

impl JunitFile<'_> {
    fn open(path: &Path) -> io::Result<JunitFile<'_>> {
        let is_unused = !path.try_exists()?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        Ok(JunitFile { path, file, is_unused })
    }

    fn write(mut self, xml: &str) -> io::Result<()> {
        self.is_unused = false;
        if !self.is_in_place()? {
            return Err(io::Error::other(
                "it was replaced during the exam: keep it out of writable grants",
            ));
        }
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write_all(xml.as_bytes())
    }

    #[cfg(unix)]
    fn is_in_place(&self) -> io::Result<bool> {
        use std::os::unix::fs::MetadataExt;
        let opened = self.file.metadata()?;
        let now = self.path.metadata()?;
        Ok((opened.dev(), opened.ino()) == (now.dev(), now.ino()))
    }

    #[cfg(not(unix))]
    fn is_in_place(&self) -> io::Result<bool> {
        self.path.try_exists()
    }
}

impl Drop for JunitFile<'_> {
    fn drop(&mut self) {
        if self.is_unused && self.is_in_place().unwrap_or(false) {
            // It is empty, and the exam's own error is the one to report.
            let _ = fs::remove_file(self.path);
        }
    }
}

fn table(grades: &Grades) -> String {
    let line = |text: &str| terminal::escape(&text.replace(['\n', '\r', '\t'], " "));
    let width =
        grades.cases.iter().map(|case| line(&case.name).chars().count()).fold(4, usize::max);
    let mut text = format!(
        "{:width$}  {:12}  {:9}  {:>8}  {:>8}\n",
        "case", "verdict", "tier", "time", "memory"
    );
    for Grade { name, verdict, detail, tier, usage, .. } in &grades.cases {
        let name = line(name);
        let tier = tier.map_or("-", |tier| tier.as_str());
        let time = usage.map_or("-".into(), |usage| format!("{} ms", usage.wall().as_millis()));
        let memory = usage
            .and_then(|usage| usage.peak_memory())
            .map_or("-".into(), |bytes| format!("{} MiB", bytes.div_ceil(1 << 20)));
        text += format!(
            "{name:width$}  {verdict:12}  {tier:9}  {time:>8}  {memory:>8}  {}",
            line(detail)
        )
        .trim_end();
        text.push('\n');
    }
    text + &format!("{}: {} of {} passed", line(&grades.exam), grades.score, grades.cases.len())
}
