//! A session's methods for cells and for its lasting shell.

use super::cells::{CellExecution, Interpreter, Purpose, Reply, ReplySlot, shell};
use super::child::Child;
use super::handle::Session;
use crate::backend::Process;
use crate::error::Result;
use crate::os::{lock, random_id};
use crate::outcome::{Evaluation, ExecutionResult};
use crate::request::{Cell, Command, Language, Script};

impl Session {
    /// Runs a cell. Python and JavaScript keep their variables between cells, and across errors.
    ///
    /// The cells of one language take turns. Dropping the future interrupts the cell, as its timeout does.
    pub async fn eval(&self, cell: Cell) -> Result<Evaluation> {
        let evaluated = async {
            let _busy = self.expiry.busy()?;
            self.evaluate(cell.language, self.validate(cell.command()?)?, Purpose::Cell).await
        };
        self.observed(evaluated.await).await
    }

    /// Runs code in the session's lasting shell: the sandbox's `bash`, or else its `sh`.
    ///
    /// The folder, variables, functions and background processes last from call to call, also after a syntax
    /// error, `exit` or a timeout. `set -e`, `-u`, `-v` and `-x` last for one call. A call has no input, and
    /// it gets what background processes have printed since the last one. If the shell itself is lost, a
    /// result has a [note](crate::NoteKind::STATE_LOST), and the next call starts a new one.
    ///
    /// Calls take turns. Dropping the future interrupts the call, as its timeout does.
    ///
    /// ```no_run
    /// # async fn example(session: plimsoll_core::Session) -> plimsoll_core::Result<()> {
    /// session.shell("mkdir app && cd app && export MODE=test").await?;
    /// assert_eq!(session.shell("echo ${PWD##*/} $MODE").await?.stdout_text(), "app test\n");
    /// # Ok(()) }
    /// ```
    pub async fn shell(&self, script: impl Into<Script>) -> Result<ExecutionResult> {
        let script = script.into();
        let evaluated = async {
            let _busy = self.expiry.busy()?;
            let command = self.validate(script.command()?)?;
            Ok(self.interpret(Language::Shell, command, Purpose::Cell).await?.result)
        };
        self.observed(evaluated.await).await
    }

    /// Ends this language's interpreter, with its variables and the processes that its cells started.
    ///
    /// For [`Language::Shell`], that is the [lasting shell](Session::shell).
    pub async fn reset(&self, language: Language) {
        if let Some(interpreter) = self.interpreters[language as usize].lock().await.take() {
            interpreter.end().await;
        }
    }

    /// Runs the validated command of a cell.
    pub(crate) async fn evaluate(
        &self,
        language: Language,
        command: Command,
        purpose: Purpose,
    ) -> Result<Evaluation> {
        if language == Language::Shell {
            let result = self.start(command).await?.wait().await;
            return Ok(Reply::default().into_evaluation(result, true));
        }
        self.interpret(language, command, purpose).await
    }

    /// Gives the command's input to this language's interpreter, which is started if need be.
    async fn interpret(
        &self,
        language: Language,
        command: Command,
        purpose: Purpose,
    ) -> Result<Evaluation> {
        let mut slot = self.interpreters[language as usize].clone().lock_owned().await;
        let (mut context, command) = self.announce(command).await?;
        if language == Language::Shell && slot.as_ref().is_some_and(|shell| !shell.is_alive()) {
            context.result.notes.push(shell::lost("before"));
        }
        let living = slot.take().filter(Interpreter::is_alive);
        let fresh = !living.as_ref().is_some_and(|interpreter| interpreter.is_used);
        let reply_slot = ReplySlot::default();
        let execution = async {
            let interpreter = match living {
                Some(interpreter) => interpreter,
                None => Interpreter::start(&*self.instance, language, &self.spec).await?,
            };
            let mark = random_id()?;
            let code = command.stdin.clone().unwrap_or_default();
            interpreter.begin_cell(command.get_timeout());
            let execution =
                CellExecution::begin(slot, interpreter, mark, code, purpose, reply_slot.clone());
            Ok(Box::new(execution) as Box<dyn Process>)
        };
        let child =
            Child::start(&self.instance, &command, command.stdin.clone(), execution, context)
                .await?;
        let result = child.wait().await;
        let mut evaluation = std::mem::take(&mut *lock(&reply_slot)).into_evaluation(result, fresh);
        evaluation.state_kept &= purpose == Purpose::Cell;
        Ok(evaluation)
    }
}
