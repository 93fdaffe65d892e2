//! Runs one node's own commands.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Instant;

use super::env::NodeEnv;
use super::error::StartError;
use super::output::{BufferedOutput, PrefixedOutput};
use super::{Outcome, Progress, Scheduler};
use crate::contract::plan::{NodeId, NodeKind};
use crate::contract::{Command, Interaction};
use crate::egress::Bridge;
use crate::receipt::Step;
use crate::supervisor::job::Exec;
use crate::supervisor::job::{Input, Job, Output};

/// What all the commands of one node share.
pub(super) struct NodeContext {
    pub id: NodeId,
    pub name: String,
    pub variables: NodeEnv,
    pub bridges: Vec<Bridge>,
}

impl Scheduler<'_> {
    /// `user` is the node whose servers it may reach.
    pub(super) fn context(&self, id: NodeId, user: NodeId) -> Result<NodeContext, StartError> {
        self.check_artifacts(id)?;
        let (name, bridges) = (self.plan.nodes[id].label(), self.bridges(user));
        Ok(NodeContext { id, name, variables: self.variables(id)?, bridges })
    }

    /// A task's commands, until one fails.
    pub(super) fn commands(&self, id: NodeId) -> Outcome {
        let node = &self.plan.nodes[id];
        let alone = self.options.jobs == 1;
        // Whoever captures the output has its own use for standard input.
        let has_input = alone && !matches!(self.options.output, Output::Capture(_));
        let input = match node.interaction {
            Interaction::Required if !has_input || !std::io::stdin().is_terminal() => {
                return self.blocked(id, &StartError::NoTerminal);
            }
            Interaction::Forbidden => Input::Bytes(b""),
            _ if has_input => Input::Inherit,
            _ => Input::Bytes(b""),
        };
        let context = match self.context(id, id) {
            Ok(context) => context,
            Err(error) => return self.blocked(id, &error),
        };
        self.announce(&context.name);
        let began = Instant::now();
        let outcome = self.run_in_order(&node.commands, &context, |command| {
            let prefixed = (!alone).then(|| PrefixedOutput::new(&context.name, self, false));
            let take = |stream, bytes: &[u8]| {
                if let Some(prefixed) = &prefixed {
                    prefixed.take(stream, bytes);
                }
            };
            let output = if alone { self.options.output } else { Output::Capture(&take) };
            let mut step = self.command(&context, command, input, output)?;
            if let Some(prefixed) = &prefixed {
                prefixed.finish(&mut step);
            }
            Ok(step)
        });
        self.report(Progress::Finished {
            task: &context.name,
            exit_code: outcome.code(),
            took: began.elapsed(),
        });
        outcome
    }

    /// A check, whose output is kept back unless it fails and that `matters`.
    pub(super) fn check(&self, id: NodeId, of: Option<NodeId>, matters: bool) -> Outcome {
        let context = match self.context(id, of.unwrap_or(id)) {
            Ok(context) => context,
            Err(error) => return self.blocked(id, &error),
        };
        self.run_in_order(&self.plan.nodes[id].commands, &context, |command| {
            let buffered = BufferedOutput::default();
            let output = Output::Capture(&|_, bytes| buffered.take(bytes));
            let step = self.command(&context, command, Input::Bytes(b""), output)?;
            if matters && step.exit_code != Some(0) {
                buffered.show(&context.name, self);
            }
            Ok(step)
        })
    }

    /// Runs and records `commands` until one fails.
    pub(super) fn run_in_order(
        &self,
        commands: &[Command],
        context: &NodeContext,
        run: impl Fn(&Command) -> Result<Step, StartError>,
    ) -> Outcome {
        let mut outcomes = commands.iter().map(|command| match run(command) {
            Ok(step) => self.record_step(step),
            Err(error) => self.blocked(context.id, &error),
        });
        outcomes.find(|outcome| outcome.failed()).unwrap_or(Outcome::SUCCESS)
    }

    pub(super) fn record_step(&self, step: Step) -> Outcome {
        let outcome = match step.exit_code {
            Some(code) if step.error.is_none() && self.run_context.interrupted().is_none() => {
                Outcome::Exited(code)
            }
            Some(0) if step.error.is_none() => Outcome::SUCCESS,
            Some(code @ 1..) => Outcome::Blocked(code),
            _ => Outcome::Blocked(self.not_started_code()),
        };
        self.record(step);
        outcome
    }

    pub(super) fn command(
        &self,
        context: &NodeContext,
        command: &Command,
        input: Input<'_>,
        output: Output<'_>,
    ) -> Result<Step, StartError> {
        if let Some(builtin) = &command.builtin {
            return self.builtin(context, builtin, output);
        }
        let (argv, cwd) = (self.argv(context.id, command), self.plan.workspace.join(&command.cwd));
        Ok(self
            .run_context
            .execute(&self.job(context, Exec { input, ..Exec::new(&argv, &cwd, output) })))
    }

    pub(super) fn argv<'c>(&self, id: NodeId, command: &'c Command) -> Cow<'c, [OsString]> {
        let arguments = &self.plan.arguments;
        let changed = if !arguments.is_empty() && self.plan.is_requested(id) {
            command.with_arguments(arguments)
        } else if self.plan.nodes[id].kind == NodeKind::Command {
            None
        } else {
            self.creating(id, command).or_else(|| command.without_shell())
        };
        changed.map_or(Cow::Borrowed(&command.argv), Cow::Owned)
    }

    /// `exec` with the node's own permit, variables and bridges.
    pub(super) fn job<'j>(&'j self, context: &'j NodeContext, exec: Exec<'j>) -> Job<'j> {
        let exec = Exec { variables: &context.variables.list, ..exec };
        Job {
            bridges: &context.bridges,
            ..Job::new(&context.name, &self.permits[context.id], exec)
        }
    }
}
