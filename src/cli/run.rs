//! `pinfold run`.

use std::ffi::OsString;

use clap::Args;

use super::launch::RequestFlags;
use super::{CommandOutput, Context, Failure, inside};
use crate::agent::channel::{Call, Task};
use crate::contract::plan::{Request, parse_inputs};
use crate::project::{Ask, Error};

#[derive(Args)]
#[command(after_help = "A task's inputs are flags too: pinfold run deploy --region eu")]
pub struct Run {
    #[command(flatten)]
    named: TaskArgs,
    #[command(flatten)]
    declared: RequestFlags,
}

// A task, with what its caller gives it.
#[derive(Args)]
pub struct TaskArgs {
    task: String,
    /// The value of the task's only input
    value: Option<String>,
    /// Leave out the task's own `depends_on`
    #[arg(long)]
    skip_deps: bool,
    /// Give an input whose name is also one of these flags
    #[arg(long, value_name = "NAME=VALUE")]
    task_input: Vec<String>,
    /// Added to the task's command
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl TaskArgs {
    fn inputs(&self) -> Result<Vec<(String, String)>, Failure> {
        let mut inputs = Vec::from_iter(self.value.clone().map(|value| (String::new(), value)));
        for input in &self.task_input {
            inputs.extend(parse_inputs(&[format!("--{input}")]).map_err(Error::from)?);
        }
        Ok(inputs)
    }

    /// As the agent's channel carries it.
    pub fn task(self) -> Result<Task, Failure> {
        inside::refuse_flags([("--skip-deps", self.skip_deps)])?;
        let inputs = self.inputs()?;
        let arguments = self.arguments.into_iter().map(OsString::into_encoded_bytes).collect();
        Ok(Task { name: self.task, inputs, arguments })
    }

    pub fn ask(self, request: Request) -> Result<Ask, Failure> {
        let (inputs, Self { task, skip_deps, arguments, .. }) = (self.inputs()?, self);
        Ok(Ask::Task(task, Request { skip_deps, inputs, arguments, ..request }))
    }
}

impl Run {
    /// The call for the agent's channel.
    pub fn call(self) -> Result<Call, Failure> {
        self.declared.call(self.named.task()?)
    }

    pub fn execute(self, context: Context) -> Result<CommandOutput, Failure> {
        let ask = self.named.ask(self.declared.request())?;
        self.declared.execute(context, &ask)
    }
}

/// Rewrites each flag that `run` does not know as a `--task-input`. A following flag is never taken
/// for its value, or a missing value would swallow `--agent`.
pub fn with_inputs_marked(words: Vec<OsString>, mut cli: clap::Command) -> Vec<OsString> {
    cli.build();
    let known: Vec<_> = cli
        .find_subcommand(&words[1])
        .into_iter()
        .flat_map(|run| run.get_arguments())
        .filter_map(|flag| flag.get_long())
        .collect();
    let is_input = |flag: &&str| !known.contains(&flag.split('=').next().unwrap_or_default());
    let (mut words, mut marked) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word != "--") {
        let Some(flag) = word.to_str().and_then(|word| word.strip_prefix("--")).filter(is_input)
        else {
            marked.push(word);
            continue;
        };
        let mut input = OsString::from(format!("--task-input={flag}"));
        match words
            .next_if(|value| !flag.contains('=') && !value.as_encoded_bytes().starts_with(b"--"))
        {
            Some(value) => input.extend(["=".into(), value]),
            // With no value it is more likely a slip, for which the parser has a better message.
            None if !flag.contains('=') => input = word,
            None => {}
        }
        marked.push(input);
    }
    marked.extend(words);
    marked
}
