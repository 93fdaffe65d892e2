//! `pinfold explain`.

use std::path::PathBuf;

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::admit::policy::AccessKind;
use crate::contract::plan::{Lane, Request};
use crate::contract::{Backend, Destination, Target};
use crate::tools::audit::explain::{Explanation, Filter, Question};

#[derive(Args)]
pub struct Explain {
    #[arg(required_unless_present = "seccomp")]
    task: Option<String>,
    /// The grants on the agent lane
    #[arg(long)]
    agent: bool,
    /// Can it read this path?
    #[arg(long, value_name = "PATH", group = "question")]
    read: Option<PathBuf>,
    /// Can it change this path?
    #[arg(long, value_name = "PATH", group = "question")]
    write: Option<PathBuf>,
    /// Can it connect to this host? The port is 443 unless given
    #[arg(long, value_name = "HOST[:PORT]", group = "question", value_parser = one_host)]
    connect: Option<Destination>,
    /// Print the system call filter
    #[arg(long, group = "question")]
    seccomp: bool,
    /// As it runs in this mode
    #[arg(long, value_parser = super::launch::backend())]
    mode: Option<Backend>,
    /// The task of this member of the monorepo
    #[arg(long)]
    member: Option<String>,
}

fn one_host(text: &str) -> Result<Destination, &'static str> {
    let to: Destination = text.parse()?;
    let is_one = matches!(to.target, Target::Name(_) | Target::Address(_) | Target::Localhost);
    (is_one && to == to.host()).then_some(to).ok_or("ask about one name or address")
}

impl Explain {
    pub fn execute(self, context: &Context) -> Result<CommandOutput, Failure> {
        let Context { host, json, .. } = context;
        let of_filter = |filter: Filter| CommandOutput::either(*json, 0, &filter, || filter.text());
        let Some(task) = self.task else {
            return Ok(of_filter(Filter::in_dir(host, &host.cwd)));
        };
        let project = context.project(self.member.into_iter().collect())?;
        let lane = if self.agent { Lane::Agent } else { Lane::Human };
        let request = Request { mode: self.mode, ..Request::new(lane) };
        let about = |deed| move |path| Question::about_path(deed, path, host);
        let question = (self.read.map(about(AccessKind::Read)))
            .or(self.write.map(about(AccessKind::Write)))
            .or(self.connect.map(Question::Connect));
        let explanation = Explanation::of(&project, &task, &request, question.as_ref())?;
        Ok(if self.seccomp {
            of_filter(explanation.filter(&project))
        } else {
            CommandOutput::either(*json, 0, &explanation, || explanation.text())
        })
    }
}
