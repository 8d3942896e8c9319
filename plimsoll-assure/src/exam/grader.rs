//! Runs one submission on an exam's cases, and judges each result.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::internal::{clip, run_blocking, withhold};
use plimsoll_core::{
    Command, Error, ErrorKind, ExecutionResult, Image, Request, Result, Runner, Spec, Termination,
};
use plimsoll_image::Store;

use super::case::{Case, Content};
use super::definition::ExamDefinition;
use super::grades::{Grade, Verdict};
use super::source::{OpenSource, Source};

/// What every sandbox sees of the host, unless it has an image.
const SYSTEM_FOLDERS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];

const MAX_COLLECTED: u64 = 64 << 20;

pub(super) struct Grader {
    definition: Arc<ExamDefinition>,
    class: Option<String>,
    runner: Runner,
    /// It runs the submission. A checker must not have the submission's hash seed or address layout.
    case_runner: Runner,
    submission: OpenSource,
    /// The `files` of every case.
    files: Vec<OpenSource>,
    /// What `{submission}` stands for.
    name: String,
}

/// What the host gives one case.
struct Inputs {
    stdin: Vec<u8>,
    expected: Vec<u8>,
    image: Option<Image>,
    /// The case's own `files`.
    files: Vec<OpenSource>,
}

impl Grader {
    /// It refuses to go on if an answer could reach the submission's sandbox. It blocks.
    pub(super) fn new(
        definition: Arc<ExamDefinition>,
        class: Option<String>,
        runner: Runner,
        copies: Option<Runner>,
        given: PathBuf,
    ) -> Result<Grader> {
        let found = given.canonicalize();
        let submission =
            found.map_err(|cause| Error::invalid(format!("cannot grade {given:?}: {cause}")))?;

        let settings =
            definition.cases.iter().map(|case| &case.settings).chain([&definition.defaults]);
        let inputs = settings.flat_map(|settings| &settings.files).map(|source| &*source.real);
        let system = SYSTEM_FOLDERS
            .iter()
            .filter(|_| definition.image.is_none() && class.is_none())
            .map(Path::new);
        for shown in inputs.chain(system).chain([&*submission]) {
            if let Some(answer) = definition.answer_seen_through(shown) {
                return Err(Error::invalid(format!(
                    "the submission would see {answer:?}, which has answers, through {shown:?}: keep them apart"
                )));
            }
        }
        // The submitter chose its name, which ends up on a command line.
        let sanitise = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let name: String =
            given.file_name().unwrap_or_default().to_string_lossy().chars().map(sanitise).collect();
        let name = if submission.is_dir() {
            ".".into()
        } else {
            name.replacen('-', "_", name.starts_with('-').into())
        };
        let submission = Source { name: name.clone().into(), real: submission }.open()?;
        let files = definition.defaults.files.iter().map(Source::open).collect::<Result<_>>()?;
        let case_runner = copies.unwrap_or_else(|| runner.clone());
        Ok(Grader { definition, class, runner, case_runner, submission, files, name })
    }

    pub(super) async fn grade(&self, index: usize) -> Result<Grade> {
        let definition = Arc::clone(&self.definition);
        let inputs = run_blocking(move || Inputs::read(&definition, index)).await?;
        let case = &self.definition.cases[index];
        let settings = &case.settings;
        let limits = &case.settings.limits;
        let words = settings.command.iter().map(|word| word.replace("{submission}", &self.name));
        let words: Vec<_> = words.chain(case.args.clone()).collect();

        let request = self.request(case, &inputs, command(words.clone()), Some(&self.submission));
        let result = match self.case_runner.run(request).await {
            Ok(result) => result,
            Err(error) if is_submissions_program(&error, case) => {
                return Ok(Grade::new(&case.name, Verdict::Crash, error.to_string(), None));
            }
            Err(error) => {
                let control = self.request(case, &inputs, Command::new("true").args(words), None);
                let detail = format!(
                    "it cannot be copied in: {}",
                    self.blame(&self.case_runner, error, control, &inputs).await?
                );
                return Ok(Grade::new(&case.name, Verdict::Crash, detail, None));
            }
        };

        let (verdict, detail) = match judge_termination(&result, limits.cpu_time()) {
            Some(judged) => judged,
            None if settings.checker.is_empty() => {
                compare(result.stdout(), &inputs.expected, settings.is_exact)
            }
            None => self.check(index, &inputs, &result).await?,
        };
        Ok(Grade::new(&case.name, verdict, detail, Some(&result)))
    }

    fn request(
        &self,
        case: &Case,
        inputs: &Inputs,
        command: Command,
        submission: Option<&OpenSource>,
    ) -> Request {
        let settings = &case.settings;
        let limits = &case.settings.limits;

        let mut own = limits.apply(command).stdin(inputs.stdin.clone());
        if limits.max_output.is_none() && inputs.expected.len() > 8 << 20 {
            own = own.max_output(2 * inputs.expected.len() as u64);
        }
        let mut spec = self.spec(limits.spec.clone(), inputs);
        if self.class.is_some() {
            spec = withhold(spec, self.definition.answers.clone());
        }
        let mut request = Request::from_parts(spec, own).max_collected(MAX_COLLECTED);
        for source in submission.into_iter().chain(&self.files).chain(&inputs.files) {
            request = source.copy_into(request);
        }
        settings.collect.iter().fold(request, Request::collect)
    }

    /// Has the case's checker judge `result`.
    async fn check(
        &self,
        index: usize,
        inputs: &Inputs,
        result: &ExecutionResult,
    ) -> Result<(Verdict, String)> {
        let definition = Arc::clone(&self.definition);
        // These are not held open, since a checker can have more files than a process may open.
        let own_files = run_blocking(move || {
            let sources = definition.defaults.checker_files.iter();
            let sources = sources.chain(&definition.cases[index].settings.checker_files);
            sources.map(|source| source.open().map(|_| source.clone())).collect::<Result<Vec<_>>>()
        })
        .await?;
        let case = &self.definition.cases[index];
        let with_case_files = |command: Command| {
            let mut request =
                Request::from_parts(self.spec(Spec::new(), inputs), command.args(&case.args));
            for source in self.files.iter().chain(&inputs.files) {
                request = source.copy_into(request);
            }
            for source in &own_files {
                request = request.copy_as(&source.name, &source.real);
            }
            request
                .file("input", inputs.stdin.clone())
                .file("expected", inputs.expected.clone())
                .file("collected/.keep", "")
        };

        let words = &case.settings.checker;
        let mut request = with_case_files(command(words.clone())).file("output", result.stdout());
        // In a folder of their own, so that none can stand in for a file or a module of the checker's.
        for file in result.files() {
            let name = Path::new("collected").join(&file.name);
            request = request.file(name, file.bytes.clone().unwrap_or_default());
        }
        match self.runner.run(request).await {
            Ok(checker) => Ok(judge_checker(&checker)),
            Err(error) => {
                let control = with_case_files(Command::new("true").args(words));
                let error = self.blame(&self.runner, error, control, inputs).await?;
                Ok((
                    Verdict::WrongAnswer,
                    format!("its output cannot be given to the checker: {error}"),
                ))
            }
        }
    }

    fn spec(&self, spec: Spec, inputs: &Inputs) -> Spec {
        let mut spec = spec.floor(self.definition.floor);
        if let Some(image) = &inputs.image {
            spec = spec.image(image.clone());
        }
        if let Some(class) = &self.class {
            spec = spec.class(class);
        }
        spec
    }

    /// Returns the error's text if the submission's files caused it, and otherwise the error itself.
    ///
    /// The exam's own files or settings can cause the same errors. So the submission is blamed only if
    /// `control` starts, which is the same request without its files and with a program that does nothing.
    async fn blame(
        &self,
        runner: &Runner,
        mut error: Error,
        control: Request,
        inputs: &Inputs,
    ) -> Result<String> {
        let is_at_fault = could_be_files(&error)
            && match runner.run(control).await {
                Ok(_) => true,
                // An image need not have the program, and the files go in first.
                Err(error) => is_missing_program(&error),
            };
        for source in [&self.submission].into_iter().chain(&self.files).chain(&inputs.files) {
            error = source.explain(error);
        }
        match error.kind() {
            _ if !is_at_fault => Err(error),
            ErrorKind::Closed => Ok("the sandbox was lost, and files count as its memory".into()),
            _ => Ok(error.to_string()),
        }
    }
}

impl Inputs {
    /// It blocks.
    fn read(definition: &ExamDefinition, index: usize) -> Result<Inputs> {
        let case = &definition.cases[index];
        let bytes =
            |content: &Option<Content>| content.as_ref().map_or(Ok(Vec::new()), Content::bytes);
        Ok(Inputs {
            image: definition
                .image
                .as_ref()
                .map(|name| Store::open_default()?.get(name))
                .transpose()?,
            stdin: bytes(&case.stdin)?,
            expected: bytes(&case.expected)?,
            files: case.settings.files.iter().map(Source::open).collect::<Result<_>>()?,
        })
    }
}

fn command(words: impl IntoIterator<Item = String>) -> Command {
    let mut words = words.into_iter();
    Command::new(words.next().unwrap_or_default()).args(words)
}

fn is_missing_program(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::ProgramNotFound | ErrorKind::ProgramNotExecutable)
}

fn is_submissions_program(error: &Error, case: &Case) -> bool {
    let program = &case.settings.command[0];
    is_missing_program(error) && (program.contains("{submission}") || program.starts_with("./"))
}

/// Whether files can cause this error by their size, their number or their names. A host that cannot read
/// them is not the submission's fault.
fn could_be_files(error: &Error) -> bool {
    use io::ErrorKind::{
        AlreadyExists, DirectoryNotEmpty, FileTooLarge, InvalidFilename, IsADirectory,
        NotADirectory, StorageFull,
    };
    // Under gVisor, files that pass the memory limit end the whole sandbox.
    if error.kind() == ErrorKind::Closed {
        return true;
    }
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<Arc<io::Error>>());
    matches!(error.kind(), ErrorKind::InvalidRequest | ErrorKind::FileTransfer)
        && cause.is_none_or(|cause| match cause.kind() {
            StorageFull | FileTooLarge | InvalidFilename => true,
            // It has a folder or a link where the case has a file, or the other way round.
            AlreadyExists | DirectoryNotEmpty | IsADirectory | NotADirectory => true,
            _ => false,
        })
}

fn judge_termination(
    result: &ExecutionResult,
    cpu_time: Option<Duration>,
) -> Option<(Verdict, String)> {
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
            return Some((Verdict::Crash, format!("{ending}{}", last_stderr_line(result))));
        }
        _ if result.stdout_truncated() => {
            return Some((Verdict::WrongAnswer, "its output is too long".into()));
        }
        _ => {
            let missed = result.uncollected().first()?;
            let name = clip(&missed.name, 80);
            let why = clip(&missed.reason, 200);
            return Some((
                Verdict::WrongAnswer,
                format!("its file {name:?} cannot be collected: {why}"),
            ));
        }
    };
    Some((verdict, ending.to_string()))
}

fn judge_checker(checker: &ExecutionResult) -> (Verdict, String) {
    let output = clip(checker.stdout_text().lines().next().unwrap_or("").trim(), 200);
    match checker.termination() {
        Termination::Exited { code: 0 } => (Verdict::Pass, output),
        Termination::Exited { code: 1 } if !output.is_empty() => (Verdict::WrongAnswer, output),
        Termination::Exited { code: 1 } if checker.stderr().is_empty() => {
            (Verdict::WrongAnswer, "the checker rejected it".into())
        }
        // An error's name is shown and its message is not, since that may quote the answer.
        ending => {
            let words = last_stderr_line(checker);
            let name = words
                .split([':', ' '])
                .find(|word| !word.is_empty())
                .filter(|word| word.ends_with("Error"));
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            (Verdict::Error, format!("the checker {ending}, with no verdict{name}"))
        }
    }
}

fn last_stderr_line(result: &ExecutionResult) -> String {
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
    let [output, expected] =
        [output, expected].map(|bytes| if is_exact { bytes.into() } else { as_utf8(bytes) });
    let lines = |text| {
        let text: &[u8] = if is_exact { text } else { <[u8]>::trim_ascii_end(text) };
        let lines = text
            .split(|byte| *byte == b'\n')
            .map(move |line| if is_exact { line } else { line.trim_ascii_end() });
        lines.map(Some).chain([None])
    };
    match (1..).zip(lines(&output).zip(lines(&expected))).find(|(_, (own, due))| own != due) {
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

/// Text without its BOM, from UTF-8 or UTF-16. Anything else is kept as it is, since replacing its malformed
/// bytes would make different answers equal.
fn as_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::UTF_8.decode(bytes) {
        (Cow::Borrowed(text), _, false) => text.as_bytes().into(),
        (Cow::Owned(text), _, false) => text.into_bytes().into(),
        (_, _, true) => bytes.into(),
    }
}
