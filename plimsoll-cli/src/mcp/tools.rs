//! The tools, as the model is told of them.

use plimsoll::{Error, Result};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCode {
    /// The code. The value of its last expression is returned.
    pub(super) code: String,
    /// The default is python.
    #[schemars(extend("enum" = ["python", "javascript", "shell"]), with = "String")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) language: Option<String>,
    /// Stop it sooner than the operator's limit.
    pub(super) timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCommand {
    /// A line or a script for bash.
    pub(super) command: String,
    /// Keep it running, as for a dev server, and return a job number at once.
    #[serde(default)]
    pub(super) background: bool,
    /// Start it as a job with a terminal, for a prompt, a REPL or an editor. Type with send_input.
    #[serde(default)]
    pub(super) tty: bool,
    /// Start it as a job whose standard input stays open for send_input, without a terminal.
    #[serde(default)]
    pub(super) keep_stdin_open: bool,
    /// Stop it sooner than the operator's limit.
    pub(super) timeout_seconds: Option<f64>,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckJob {
    /// The number that run_command gave.
    pub(super) job: usize,
    /// End it, with every process that it started.
    #[serde(default)]
    pub(super) kill: bool,
    /// First wait until it prints a match of this regular expression.
    pub(super) wait_for_output: Option<String>,
    /// First wait until a server listens on this port in the sandbox.
    pub(super) wait_for_port: Option<u16>,
    /// Wait for less time than the operator's limit. The job runs on.
    pub(super) timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Shell {
    /// A line or a script for bash.
    pub(super) command: String,
    /// Stop it sooner than the operator's limit.
    pub(super) timeout_seconds: Option<f64>,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SendInput {
    /// The number that run_command gave.
    pub(super) job: usize,
    /// Sent as it is, so end a line with a newline. At a terminal, \u0003 is Ctrl-C and \u001b is Escape.
    #[serde(default)]
    pub(super) text: String,
    /// End its input after the text.
    #[serde(default)]
    pub(super) close_stdin: bool,
    /// Then wait until it prints a match of this regular expression.
    pub(super) wait_for_output: Option<String>,
    /// Wait for less time than the operator's limit. The job runs on.
    pub(super) timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PublishPort {
    /// The port that the server listens on in the sandbox.
    pub(super) port: u16,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {
    /// A path in the sandbox. A relative one starts where run_command does, whatever `cd` the shell has done.
    pub(super) path: String,
    /// The line to start at. The first is 1.
    pub(super) offset: Option<u64>,
    /// How many lines to read at most.
    pub(super) limit: Option<u64>,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    /// A path in the sandbox, as for read_file. Missing folders are made.
    pub(super) path: String,
    /// The whole file.
    pub(super) content: String,
    /// Whether `content` is base64, for a file that is not text.
    #[serde(default)]
    pub(super) base64: bool,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EditFile {
    /// A path in the sandbox, as for read_file.
    pub(super) path: String,
    /// The exact text to replace. The file must have it just once.
    pub(super) old: String,
    /// The text to put in its place.
    pub(super) new: String,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListFiles {
    /// A folder in the sandbox. The default is the working folder.
    pub(super) path: Option<String>,
    /// Such as root, if the operator has given the sandbox a writable root.
    pub(super) user: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResetSession {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TakeSnapshot {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RestoreSnapshot {
    /// The id that take_snapshot gave.
    pub(super) snapshot: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ForkSession {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SwitchSession {
    /// A number that fork_session gave.
    pub(super) fork: usize,
    /// Throw away the fork that you are leaving.
    #[serde(default)]
    pub(super) close: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SaveImage {}

impl Call {
    pub(super) fn user(&self) -> Option<&str> {
        match self {
            Call::RunCommand(RunCommand { user, .. })
            | Call::Shell(Shell { user, .. })
            | Call::ReadFile(ReadFile { user, .. })
            | Call::WriteFile(WriteFile { user, .. })
            | Call::EditFile(EditFile { user, .. })
            | Call::ListFiles(ListFiles { user, .. }) => user.as_deref(),
            _ => None,
        }
    }
}

macro_rules! tools {
    ($($kind:ident $name:literal, reads_only: $reads_only:literal, $description:literal;)*) => {
        pub(super) enum Call { $($kind($kind)),* }

        pub(super) fn list() -> Vec<Tool> {
            vec![$(
                with_session(
                    Tool::new($name, $description, JsonObject::new())
                        .with_input_schema::<$kind>()
                        .annotate(ToolAnnotations::new().read_only($reads_only))
                )
            ),*]
        }

        impl Call {
            /// `None` for an unknown tool.
            pub(super) fn read(name: &str, arguments: JsonObject) -> Option<Result<Call>> {
                let read = match name {
                    $($name => serde_json::from_value(arguments.into()).map(Call::$kind),)*
                    _ => return None,
                };
                Some(read.map_err(|cause| Error::invalid(format!("the arguments of {name} are wrong: {cause}"))))
            }
        }
    };
}

tools! {
    RunCode "run_code", reads_only: false,
        "Run Python, JavaScript or shell code in the sandbox. Python and JavaScript keep their variables \
         between calls, as in a notebook. In Python, `display()`, `!command` and `%pip` work, and open \
         matplotlib figures come back as images.";
    RunCommand "run_command", reads_only: false,
        "Run a shell command in the sandbox. Files are kept between calls, but not the current folder or \
         variables. Processes that it starts end with it, so use `background` for a server.";
    Shell "shell", reads_only: false,
        "Run a command in a lasting shell in the sandbox. The current folder, variables, functions and an \
         activated venv are kept between calls, and `server &` goes on running. It has no input or terminal: \
         for those, use run_command with `tty`.";
    CheckJob "check_job", reads_only: false,
        "Get a background job's state and its new output, or its screen if it has a terminal. It can first \
         wait for output or for a port, or kill the job.";
    SendInput "send_input", reads_only: false,
        "Send text to a job that run_command started with `tty` or `keep_stdin_open`, and get its answer as check_job does.";
    PublishPort "publish_port", reads_only: false,
        "Let the user open a server of the sandbox's from their own machine. It returns the address to give them.";
    ReadFile "read_file", reads_only: true,
        "Read a file in the sandbox. PNG, JPEG, GIF and WebP come back as images, and other binary files as \
         resources. Long text is cut in the middle, unless you read it in parts with `offset` and `limit`.";
    WriteFile "write_file", reads_only: false, "Write a file in the sandbox, or replace all of it.";
    EditFile "edit_file", reads_only: false, "Replace one piece of text in a file, and keep the rest as it is.";
    ListFiles "list_files", reads_only: true, "List a folder in the sandbox.";
    ResetSession "reset_session", reads_only: false,
        "Throw the sandbox away, with its files, variables and jobs, and start an empty one.";
    TakeSnapshot "take_snapshot", reads_only: false,
        "Store the sandbox's files, with whatever was installed, and get an id for restore_snapshot. Variables, \
         jobs and the host's granted folders are not in it.";
    RestoreSnapshot "restore_snapshot", reads_only: false,
        "Throw the sandbox away, and start a new one with the files of a snapshot.";
    ForkSession "fork_session", reads_only: false,
        "Make an independent copy of the sandbox, to try something and come back. You stay in this one until \
         switch_session. The reply says whether the copy has the variables, shell and jobs too, or only the files.";
    SwitchSession "switch_session", reads_only: false, "Make all tools act in another of the forked sandboxes.";
    SaveImage "save_image", reads_only: false,
        "Keep the sandbox's root, with whatever was installed, as the image that the operator has named.";
}

/// Adds the argument that every tool has. It is taken out before the others are read.
fn with_session(mut tool: Tool) -> Tool {
    let description = "A name, such as a random word, that gives this conversation a sandbox of its own. Use the same in every call.";
    let schema = std::sync::Arc::make_mut(&mut tool.input_schema);
    schema.entry("properties").or_insert(json!({}))["session"] =
        json!({"type": ["string", "null"], "description": description});
    tool
}
