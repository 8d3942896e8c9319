//! A Python, a node or a shell that runs a driver, and waits for cells.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::reply_parser::ReplyParser;
use super::shell::{self, IdleOutput};
use crate::backend::sandbox::Output;
use crate::backend::{Instance, Process};
use crate::drivers;
use crate::error::{Error, ErrorKind, Result};
use crate::os::{random_id, timeout};
use crate::outcome::{Exit, Termination};
use crate::request::{Command, Language};
use crate::resolve::Resolved;
use crate::text::clip;

const JAVASCRIPT: &str = include_str!("../../../drivers/cells.js");
/// node cannot move a descriptor, and the code must not read the orders as its input.
const NODE: &str = r#"exec node -e "$0" 3<&0 < /dev/null"#;
/// How long interrupted code gets to stop. It is well within the time that core gives a kill.
pub(super) const INTERRUPT_TIMEOUT: Duration = Duration::from_millis(1500);
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(120);
/// More than a sandbox can spend warming up and waiting in a pool.
const TIME_IN_POOL: Duration = Duration::from_secs(3600);

/// Dropping it kills it.
pub(crate) struct Interpreter {
    pub(crate) process: Arc<dyn Process>,
    pub(super) language: Language,
    pub(super) idle_output: Option<IdleOutput>,
    exit: JoinHandle<Exit>,
    /// Whether it has been given a caller's cell.
    pub(crate) is_used: bool,
}

/// What the copy of a sandbox needs to know of an interpreter that it keeps.
pub(crate) struct IdleInterpreter {
    pub(crate) id: u64,
    pub(crate) language: Language,
    is_used: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// One of several.
    Cell,
    /// The only one, which ends as a script does.
    Last,
}

impl Interpreter {
    pub(crate) async fn start(
        instance: &dyn Instance,
        language: Language,
        spec: &Resolved,
    ) -> Result<Interpreter> {
        let command = match language {
            Language::JavaScript => Command::new("sh").args(["-c", NODE, JAVASCRIPT]),
            Language::Shell => shell::command(),
            Language::Python => {
                drivers::cells(spec.template.as_ref().map_or(&[], |template| &template.imports))
            }
        };
        // Each cell has a deadline, and so has the session. This one holds if the caller is stopped.
        let mut command = spec.complete(command.timeout(spec.lifetimes.total() + TIME_IN_POOL));
        if language == Language::Python {
            command = command.env(drivers::PLOTS.0, drivers::PLOTS.1);
        }
        let process: Arc<dyn Process> = match instance.spawn(&command).await {
            Err(error) if error.kind() == ErrorKind::ProgramNotFound => {
                let message = format!("a {language} cell needs its interpreter: {error}");
                return Err(Error::new(error.kind(), message).nothing_ran());
            }
            started => started?.into(),
        };
        Ok(Interpreter::watch(process, language))
    }

    fn watch(process: Arc<dyn Process>, language: Language) -> Interpreter {
        let watched = process.clone();
        let exit = tokio::spawn(async move {
            let mut exit = watched.wait().await;
            watched.review(&mut exit).await;
            exit
        });
        Interpreter { process, language, idle_output: None, exit, is_used: false }
    }

    pub(crate) fn describe(&self) -> IdleInterpreter {
        IdleInterpreter { id: self.process.id(), language: self.language, is_used: self.is_used }
    }

    /// Starts it, and returns once it has loaded these modules. Their names have no quote in them.
    pub(crate) async fn warm(
        instance: &dyn Instance,
        language: Language,
        spec: &Resolved,
        modules: &[String],
    ) -> Result<Interpreter> {
        let load = if language == Language::Python { "__import__" } else { "require" };
        let code: String =
            modules.iter().map(|name| format!("{load}('{name}');\n")).chain(["0".into()]).collect();
        let (mark, interpreter) =
            (random_id()?, Interpreter::start(instance, language, spec).await?);
        let (header, mut parser) =
            (format!("{mark} {} warm\n", code.len()), ReplyParser::new(&mark));
        let talk = interpreter.exchange(header, code.as_bytes(), &mut parser, async |_| ());
        let why = match timeout(WARM_UP_TIMEOUT, talk).await {
            None => format!("it took more than {WARM_UP_TIMEOUT:?}"),
            Some(()) if !parser.reply.is_whole => {
                format!("it was {}", interpreter.end().await.termination)
            }
            Some(()) => match parser.reply.traceback {
                None => return Ok(interpreter),
                Some(traceback) => clip(String::from_utf8_lossy(&traceback).trim(), 2000),
            },
        };
        Err(Error::invalid(format!("cannot start {language} with {modules:?} loaded: {why}")))
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.exit.is_finished()
    }

    pub(crate) fn begin_cell(&self, timeout: Duration) {
        if self.language == Language::Shell {
            self.process.mark_children();
        }
        self.process.begin_cell(timeout);
    }

    /// Returns the line that announces `code` to the driver.
    pub(super) fn frame(&self, mark: &str, code: &mut Vec<u8>, purpose: Purpose) -> String {
        match (self.language, purpose) {
            (Language::Shell, _) => shell::frame(mark, code),
            (_, Purpose::Cell) => format!("{mark} {} cell\n", code.len()),
            (_, Purpose::Last) => format!("{mark} {} last\n", code.len()),
        }
    }

    /// Interrupts the cell, and kills the interpreter unless this future is dropped in time.
    pub(super) async fn stop_cell(&self) {
        self.process.interrupt();
        let is_shell = self.language == Language::Shell;
        tokio::time::sleep(if is_shell { shell::STOP_TIMEOUT } else { INTERRUPT_TIMEOUT }).await;
        self.process.kill();
    }

    /// Sends `code`, and passes its output on, until the reply is whole or the interpreter has ended.
    pub(crate) async fn exchange(
        &self,
        header: String,
        code: &[u8],
        parser: &mut ReplyParser,
        mut pass: impl AsyncFnMut(Output),
    ) {
        let piece =
            |stream, bytes| if stream == 0 { Output::Stdout(bytes) } else { Output::Stderr(bytes) };
        let hear = async {
            while !parser.reply.is_whole {
                let (stream, bytes) = match self.process.read().await {
                    Some(Output::Stdout(bytes)) => (0, parser.parse(0, bytes)),
                    Some(Output::Stderr(bytes)) => (1, parser.parse(1, bytes)),
                    None => break,
                };
                if !bytes.is_empty() {
                    pass(piece(stream, bytes)).await;
                }
            }
            for stream in 0..2 {
                if let Some(bytes) = Some(parser.release(stream)).filter(|bytes| !bytes.is_empty())
                {
                    pass(piece(stream, bytes)).await;
                }
            }
        };
        let say = async {
            // If it has ended, reading finds that out.
            let _ = self.process.write(&[header.as_bytes(), code].concat()).await;
            std::future::pending().await
        };
        tokio::select! { biased; () = say => {}, () = hear => {} }
    }

    /// Kills it, unless it has ended.
    pub(crate) async fn end(mut self) -> Exit {
        self.process.kill();
        (&mut self.exit).await.unwrap_or_else(|_| Termination::SandboxLost.into())
    }
}

impl IdleInterpreter {
    /// `process` is its own, in the copy.
    pub(crate) fn with(&self, process: Arc<dyn Process>) -> Interpreter {
        let mut interpreter = Interpreter::watch(process.clone(), self.language);
        interpreter.is_used = self.is_used;
        interpreter.idle_output =
            (self.language == Language::Shell).then(|| IdleOutput::start(process));
        interpreter
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.kill();
    }
}
