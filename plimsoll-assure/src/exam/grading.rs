//! One submission, taking one exam.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::internal::{clip, off_executor};
use plimsoll_core::{
    Command, Error, ErrorKind, ExecutionResult, Request, Result, Runner, Spec, Termination,
};
use plimsoll_image::Store;

use super::case::{Case, Content};
use super::{Exam, Grade, Verdict};

/// What every sandbox sees of the host, unless it has an image.
const IN_VIEW: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];

const MOST_COLLECTED: u64 = 64 << 20;

pub(super) struct Sitting {
    exam: Exam,
    runner: Runner,
    submission: PathBuf,
    /// What `{submission}` stands for.
    name: String,
}

impl Sitting {
    /// It refuses to go on if an answer could reach the submission's sandbox. It blocks.
    pub(super) fn new(exam: Exam, runner: Runner, given: PathBuf) -> Result<Sitting> {
        let found = given.canonicalize();
        let submission =
            found.map_err(|cause| Error::invalid(format!("cannot grade {given:?}: {cause}")))?;
        let paper = &exam.paper;
        let inputs = paper
            .cases
            .iter()
            .flat_map(|case| &case.settings.files)
            .flat_map(|path| path.canonicalize());
        let system = IN_VIEW
            .iter()
            .filter(|_| paper.image.is_none() && exam.class.is_none())
            .map(PathBuf::from);
        for shown in inputs.chain(system).chain([submission.clone()]) {
            if let Some(answer) =
                paper.answers.iter().find(|a| a.starts_with(&shown) || shown.starts_with(a))
            {
                return Err(Error::invalid(format!(
                    "the submission would see {answer:?}, which has answers, through {shown:?}: keep them apart"
                )));
            }
        }
        // The submitter chose its name, which ends up on a command line.
        let tame = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let name: String =
            given.file_name().unwrap_or_default().to_string_lossy().chars().map(tame).collect();
        let name = if submission.is_dir() {
            ".".into()
        } else {
            name.replacen('-', "_", name.starts_with('-').into())
        };
        Ok(Sitting { exam, runner, submission, name })
    }

    pub(super) async fn grade(&self, index: usize) -> Result<Grade> {
        let case = &self.exam.paper.cases[index];
        let (stdin, expected, image) =
            (case.stdin.clone(), case.expected.clone(), self.exam.paper.image.clone());
        let (stdin, expected, image) = off_executor(move || {
            let [stdin, expected] =
                [stdin, expected].map(|content| content.as_ref().map(Content::bytes).transpose());
            let image = image.map(|name| Store::open_default()?.get(&name)).transpose()?;
            Ok((stdin?.unwrap_or_default(), expected?.unwrap_or_default(), image))
        })
        .await?;
        let spec = |spec: Spec| {
            let spec = image.iter().cloned().fold(spec.floor(self.exam.floor()), Spec::image);
            self.exam.class.iter().fold(spec, Spec::class)
        };

        let (settings, limits) = (&case.settings, &case.settings.limits);
        let words = settings.command.iter().map(|word| word.replace("{submission}", &self.name));
        let mut own = limits.apply(command(words.chain(case.args.clone()))).stdin(stdin.clone());
        if limits.max_output.is_none() && expected.len() > 8 << 20 {
            own = own.max_output(2 * expected.len() as u64);
        }
        let hidden = self.exam.paper.answers.iter().filter(|_| self.exam.class.is_some());
        let request = Request::from_parts(hidden.fold(spec(limits.spec.clone()), Spec::hide), own);
        let request = settings.files.iter().fold(
            request.copy_as(&self.name, &self.submission).max_collected(MOST_COLLECTED),
            bring,
        );
        let result =
            match self.runner.run(settings.collect.iter().fold(request, Request::collect)).await {
                Err(error) if is_submissions_fault(&error, case) => {
                    return Ok(Grade::new(&case.name, Verdict::Crash, error.to_string(), None));
                }
                ran => ran?,
            };

        let (verdict, detail) = match by_ending(&result, limits.cpu_time()) {
            Some(judged) => judged,
            None if settings.checker.is_empty() => {
                compare(result.stdout(), &expected, settings.is_exact)
            }
            None => {
                let checker = Request::from_parts(
                    spec(Spec::new()),
                    command(settings.checker.clone()).args(&case.args),
                );
                let checker =
                    settings.files.iter().chain(&settings.checker_files).fold(checker, bring);
                let checker = checker
                    .file("input", stdin)
                    .file("expected", expected)
                    .file("output", result.stdout())
                    .file("collected/.keep", "");
                // In a folder of their own, so that none can stand in for a file or a module of the checker's.
                let checker = result.files().iter().fold(checker, |checker, file| {
                    checker.file(
                        Path::new("collected").join(&file.name),
                        file.bytes.clone().unwrap_or_default(),
                    )
                });
                by_checker(&self.runner.run(checker).await?)
            }
        };
        Ok(Grade::new(&case.name, verdict, detail, Some(&result)))
    }
}

fn command(words: impl IntoIterator<Item = String>) -> Command {
    let mut words = words.into_iter();
    Command::new(words.next().unwrap_or_default()).args(words)
}

/// A file or a folder, under its own name.
fn bring(request: Request, path: &PathBuf) -> Request {
    request.copy_as(path.file_name().unwrap_or_default(), path)
}

fn is_submissions_fault(error: &Error, case: &Case) -> bool {
    let program = &case.settings.command[0];
    match error.kind() {
        ErrorKind::ProgramNotFound | ErrorKind::ProgramNotExecutable => {
            program.contains("{submission}") || program.starts_with("./")
        }
        // It has a folder or a link where the case has a file, or the other way round.
        kind => kind == ErrorKind::FileTransfer && !case.settings.files.is_empty(),
    }
}

fn by_ending(result: &ExecutionResult, cpu_time: Option<Duration>) -> Option<(Verdict, String)> {
    let ending = result.termination();
    let verdict = match ending {
        Termination::TimedOut | Termination::CpuLimit => Verdict::Time,
        Termination::MemoryLimit => Verdict::Memory,
        Termination::OutputLimit => Verdict::WrongAnswer,
        // The limit is polled, so a program can pass it and end before the next poll.
        _ if cpu_time.is_some() && result.usage().cpu() > cpu_time => {
            return Some((Verdict::Time, "it used more than its CPU time".into()));
        }
        _ if !result.success() => {
            return Some((Verdict::Crash, format!("{ending}{}", last_words(result))));
        }
        _ if result.stdout_truncated() => {
            return Some((Verdict::WrongAnswer, "its output is too long".into()));
        }
        _ => {
            let missed = result.uncollected().first()?;
            let (name, why) = (clip(&missed.name, 80), clip(&missed.reason, 200));
            return Some((
                Verdict::WrongAnswer,
                format!("its file {name:?} cannot be collected: {why}"),
            ));
        }
    };
    Some((verdict, ending.to_string()))
}

fn by_checker(checker: &ExecutionResult) -> (Verdict, String) {
    let said = clip(checker.stdout_text().lines().next().unwrap_or("").trim(), 200);
    match checker.termination() {
        Termination::Exited { code: 0 } => (Verdict::Pass, said),
        Termination::Exited { code: 1 } if !said.is_empty() => (Verdict::WrongAnswer, said),
        Termination::Exited { code: 1 } if checker.stderr().is_empty() => {
            (Verdict::WrongAnswer, "the checker rejected it".into())
        }
        // An error's name is shown and its message is not, since that may quote the answer.
        ending => {
            let words = last_words(checker);
            let name = words
                .split([':', ' '])
                .find(|word| !word.is_empty())
                .filter(|word| word.ends_with("Error"));
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            (Verdict::Error, format!("the checker {ending}, with no verdict{name}"))
        }
    }
}

fn last_words(result: &ExecutionResult) -> String {
    let stderr = result.stderr_text();
    stderr
        .trim_end()
        .lines()
        .next_back()
        .map(|line| format!(": {}", clip(line.trim(), 200)))
        .unwrap_or_default()
}

/// The detail quotes the submission's line and never the answer's, since grades may go back to its author.
fn compare(output: &[u8], expected: &[u8], is_exact: bool) -> (Verdict, String) {
    let lines = |text| {
        let text: &[u8] = if is_exact { text } else { <[u8]>::trim_ascii_end(text) };
        let text = text.strip_prefix(b"\xef\xbb\xbf").filter(|_| !is_exact).unwrap_or(text);
        let lines = text
            .split(|byte| *byte == b'\n')
            .map(move |line| if is_exact { line } else { line.trim_ascii_end() });
        lines.map(Some).chain([None])
    };
    match (1..).zip(lines(output).zip(lines(expected))).find(|(_, (own, due))| own != due) {
        None => (Verdict::Pass, String::new()),
        Some((number, (None, _))) => {
            (Verdict::WrongAnswer, format!("the output ends before line {number}"))
        }
        Some((number, (Some(line), _))) => {
            let line = clip(&String::from_utf8_lossy(line), 80);
            (Verdict::WrongAnswer, format!("line {number} is wrong: {line:?}"))
        }
    }
}
