//! What a caller asks for beside a name, and how that can be wrong.

use std::ffi::OsString;

use super::{Lane, Node, NodeId, Plan};
use crate::contract::{Backend, Input, printable, suggestion};

#[derive(Clone, Debug)]
pub struct Request {
    pub lane: Lane,
    pub mode: Option<Backend>,
    /// Leaves out the requested task's own `depends_on`.
    pub skip_deps: bool,
    /// By name, in either spelling. An empty name stands for the task's only input.
    pub inputs: Vec<(String, String)>,
    /// What follows `--`.
    pub arguments: Vec<OsString>,
}

impl Request {
    pub fn new(lane: Lane) -> Self {
        Self { lane, mode: None, skip_deps: false, inputs: Vec::new(), arguments: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UsageError {
    #[error("unknown {what} `{}`: {}", printable(.name), printable(.fix))]
    Unknown { what: &'static str, name: String, fix: String },
    #[error("there is no default workflow: pass `--workflow NAME`, or set `workflows.default`")]
    NoWorkflow,
    #[error("`{}` needs `{flag} VALUE`", printable(.task))]
    MissingInput { task: String, flag: String },
    #[error("`{}` requires the input `{flag}`, which only a requested task can be given: give it a default", printable(.task))]
    DependencyInput { task: String, flag: String },
    #[error("`{}` needs a value", printable(.0))]
    NoValue(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("`{flag}` takes one of: {}", printable(&.allowed.join(", ")))]
    NotAllowed { flag: String, allowed: Vec<String> },
    #[error("unexpected `{}`: put arguments for the task's command after `--`", printable(.0))]
    Stray(String),
    #[error("`{}` has no dependencies to skip", printable(.0))]
    NothingToSkip(String),
    #[error("an agent may not add arguments to `{}`: it would need `pass_args: true`", printable(.0))]
    ArgumentsNotPassed(String),
    #[error("`{}` has no place for arguments: give it one command, with \"$@\" where they go", printable(.0))]
    NoPlaceForArguments(String),
}

impl UsageError {
    pub(super) fn unknown<'a>(
        what: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Self {
        Self::Unknown { what, name: name.to_owned(), fix: suggestion(name, known) }
    }
}

/// Reads `--name VALUE`, `--name=VALUE` and a lone value into [`Request::inputs`].
pub fn parse_inputs(words: &[String]) -> Result<Vec<(String, String)>, UsageError> {
    let (mut words, mut inputs) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        let (name, value) = match word.strip_prefix("--") {
            None => ("", word.as_str()),
            Some(flag) => match flag.split_once('=') {
                Some(pair) => pair,
                None => {
                    (flag, words.next().ok_or_else(|| UsageError::NoValue(word.clone()))?.as_str())
                }
            },
        };
        inputs.push((name.to_owned(), value.to_owned()));
    }
    Ok(inputs)
}

impl Plan {
    /// Checks what the caller gave against the requested task, and keeps it.
    pub(super) fn take(&mut self, request: &Request, root: NodeId) -> Result<(), UsageError> {
        let task = &self.nodes[root];
        for (name, value) in &request.inputs {
            let input = input_named(task, name, value)?;
            if !input.allows(value) || value.contains('\0') {
                return Err(UsageError::NotAllowed {
                    flag: input.flag(),
                    allowed: input.allowed.clone(),
                });
            }
            if self.inputs.iter().any(|(earlier, _)| *earlier == input.name) {
                return Err(UsageError::Repeated(input.flag()));
            }
            self.inputs.push((input.name.clone(), value.clone()));
        }
        if request.arguments.is_empty() {
            return Ok(());
        }
        if self.lane == Lane::Agent && !task.pass_args {
            return Err(UsageError::ArgumentsNotPassed(task.name.clone()));
        }
        match &task.commands[..] {
            [command] if command.with_arguments(&[]).is_some() => {
                self.arguments = request.arguments.clone()
            }
            _ => return Err(UsageError::NoPlaceForArguments(task.name.clone())),
        }
        Ok(())
    }

    /// The first required input that would have no value.
    pub(super) fn missing_input(&self) -> Option<UsageError> {
        self.nodes.iter().enumerate().find_map(|(id, node)| {
            let given = |name: &String| {
                self.is_requested(id) && self.inputs.iter().any(|(given, _)| given == name)
            };
            let targeted = |name: &String| {
                node.targets.iter().any(|target| target.input.as_ref() == Some(name))
            };
            let needed = node.inputs.iter().filter(|input| input.needs_value());
            let input =
                needed.into_iter().find(|input| !given(&input.name) && !targeted(&input.name))?;
            let (task, flag) = (node.name.clone(), input.flag());
            Some(if self.is_requested(id) {
                UsageError::MissingInput { task, flag }
            } else {
                UsageError::DependencyInput { task, flag }
            })
        })
    }
}

fn input_named<'a>(task: &'a Node, name: &str, value: &str) -> Result<&'a Input, UsageError> {
    if name.is_empty() {
        let [only] = &task.inputs[..] else { return Err(UsageError::Stray(value.to_owned())) };
        return Ok(only);
    }
    let snake = name.replace('-', "_");
    task.inputs.iter().find(|input| input.name == snake).ok_or_else(|| {
        let flags: Vec<_> = task.inputs.iter().map(Input::flag).collect();
        if flags.is_empty() {
            UsageError::Stray(format!("--{name}"))
        } else {
            UsageError::unknown("input", &format!("--{name}"), flags.iter().map(String::as_str))
        }
    })
}
