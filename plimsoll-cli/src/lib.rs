//! The `plimsoll` command. It is a library only so that the Python package can bring it too, and that is outside
//! the compatibility promise.

mod accept;
mod backends;
mod completions;
mod doctor;
mod error;
mod exam;
mod exit_status;
mod images;
mod input;
mod invocation;
mod isolation;
mod mcp;
mod options;
mod os;
mod policy;
mod relay;
mod report;
mod run;
mod run_options;
mod shell;
mod signals;
mod snapshots;
mod stdio;
mod terminal;
#[cfg_attr(not(unix), path = "tty_absent.rs")]
mod tty;
mod verify;
mod vm;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use plimsoll::Error;

use crate::error::failed;

/// Run untrusted code behind a wall that you can demand, read and test.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
enum Cli {
    /// Run one program in a new sandbox
    Run(Box<run::Run>),
    /// Open a shell in the sandbox that the same flags would give a program, with no time limit
    Shell(Box<shell::Shell>),
    /// Launch each tier, and show its evidence or what it lacks
    Doctor(doctor::Doctor),
    /// Serve sandboxed tools to a model: MCP on standard input and output
    Mcp(Box<mcp::Mcp>),
    /// Grade a submission against an exam's cases
    Exam(exam::ExamArgs),
    /// Write and check a policy: a floor for each class of workload
    #[command(subcommand)]
    Policy(policy::Policies),
    /// Test that each declared wall is the enforced one
    Accept(accept::Accept),
    /// Check a saved result or an audit log again
    Verify(verify::Verify),
    /// Write a page for reviewers: the floors, the tests, and who can change them
    Report(report::Report),
    /// Keep images for --image
    #[command(subcommand)]
    Image(images::Images),
    /// List and remove the snapshots for --snapshot
    #[command(subcommand)]
    Snapshot(snapshots::Snapshots),
    /// Set up the vm tier
    #[command(subcommand)]
    Vm(vm::Vm),
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell to write it for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the command, and returns its exit status. `own_command` is the program and arguments that start it again.
#[doc(hidden)]
pub fn main(own_command: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    invocation::set(own_command, arguments.clone());
    let cli = match Cli::try_parse_from(["plimsoll".into()].into_iter().chain(arguments)) {
        Ok(cli) => cli,
        Err(problem) => return usage(&problem),
    };
    let json = match &cli {
        Cli::Run(run) => run.json,
        Cli::Doctor(doctor) => doctor.json,
        Cli::Image(images) => matches!(images, images::Images::List { json: true }),
        Cli::Snapshot(snapshots) => matches!(snapshots, snapshots::Snapshots::List { json: true }),
        Cli::Accept(accept) => accept.json,
        Cli::Verify(verify) => verify.json,
        Cli::Exam(exam) => exam.json,
        Cli::Shell(_)
        | Cli::Mcp(_)
        | Cli::Policy(_)
        | Cli::Report(_)
        | Cli::Vm(_)
        | Cli::Completions { .. } => false,
    };
    let reads_input = matches!(cli, Cli::Run(_) | Cli::Shell(_) | Cli::Mcp(_));
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = outcome.map_err(|cause| failed("start", cause)).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            match cli {
                Cli::Run(run) => run.perform().await,
                Cli::Shell(shell) => shell.perform().await,
                Cli::Doctor(doctor) => doctor.perform().await,
                Cli::Image(images) => images.perform().map(|()| 0),
                Cli::Snapshot(snapshots) => snapshots.perform().map(|()| 0),
                Cli::Mcp(mcp) => mcp.perform().await,
                Cli::Exam(exam) => exam.perform().await,
                Cli::Policy(policy) => policy.perform(),
                Cli::Accept(accept) => accept.perform().await,
                Cli::Verify(verify) => verify.perform(),
                Cli::Report(report) => report.perform().await,
                Cli::Vm(vm) => vm.perform().await,
                Cli::Completions { shell } => completions::print(shell, Cli::command()),
            }
        });
        // A read of standard input cannot be cancelled. Otherwise, dropping it finishes the clean-up.
        if reads_input {
            runtime.shutdown_background();
        }
        outcome
    });
    outcome.unwrap_or_else(|error| exit_status::refuse(&error, json))
}

/// Clap's own status for a mistake is 2, which a caller would take for the program's.
fn usage(problem: &clap::Error) -> u8 {
    let mut own_words = invocation::arguments().iter().take_while(|word| *word != "--");
    if problem.use_stderr() && own_words.any(|word| word == "--json") {
        let text = problem.to_string();
        let message = text.trim_start_matches("error: ").split("\n\nUsage:").next().unwrap_or("");
        let message = message.split("\n\nFor more").next().unwrap_or("");
        return exit_status::refuse(&Error::invalid(message), true);
    }
    // If this cannot be printed, neither can anything else.
    let _ = problem.print();
    if problem.use_stderr() { exit_status::REFUSED } else { 0 }
}
