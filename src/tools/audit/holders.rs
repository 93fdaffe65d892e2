//! Who holds a secret, and who reaches a host.

use serde::Serialize;

use super::analysis::{ContractAnalysis, Reachability};
use super::fleet::{Unread, tell};
use super::reach::line;
use super::review::with_analyses;
use crate::contract::plan::NodeId;
use crate::contract::{Destination, Location, Target};
use crate::glob;
use crate::project::{Error, Project};
use crate::report::{Text, count};

/// With both parts, only a node that fits both is an answer.
pub struct Query {
    /// A variable, a brokered secret or a file of credentials. `*` stands for any text.
    pub secret: Option<String>,
    pub host: Option<Destination>,
}

#[derive(Serialize)]
pub struct Holder {
    workspace: String,
    task: String,
    /// Whether an agent can start it with no approval.
    agents: bool,
    grants: Vec<String>,
    /// False when it is only a registry's grant that may stand for the host.
    certain: bool,
    #[serde(flatten)]
    at: Location,
}

type Way<'a> = (String, Option<&'a Location>, bool);

impl Query {
    pub fn ask(&self, project: &Project) -> Result<Vec<Holder>, Error> {
        with_analyses(project, |analyses| {
            analyses
                .iter()
                .flat_map(|it| it.actors().filter_map(|id| self.holder(it, id)))
                .collect()
        })
    }

    fn holder(&self, analysis: &ContractAnalysis, id: NodeId) -> Option<Holder> {
        let secret = self.secret.as_ref().map(|name| secrets(analysis, id, name));
        let parts = Vec::from_iter(
            secret.into_iter().chain(self.host.as_ref().map(|to| hosts(analysis, id, to))),
        );
        let is_certain = |ways: &Vec<Way>| ways.iter().any(|(.., certain)| *certain);
        let node = analysis.node(id);
        let (grants, at) = match &node.sandbox.off {
            Some(off) => (vec!["sandbox: off".to_owned()], off.at.as_ref()),
            None if parts.iter().any(Vec::is_empty) => return None,
            None => {
                (parts.iter().flatten().map(|way| way.0.clone()).collect(), parts.first()?[0].1)
            }
        };
        Some(Holder {
            workspace: analysis.workspace().display().to_string(),
            task: analysis.name(id),
            agents: analysis.reachabilities[id] == Reachability::Open,
            grants,
            certain: node.sandbox.off.is_some() || parts.iter().all(is_certain),
            at: analysis.place(at.or(node.at.as_ref())),
        })
    }
}

fn secrets<'a>(analysis: &'a ContractAnalysis, id: NodeId, wanted: &str) -> Vec<Way<'a>> {
    let (grants, fits) = (analysis.grants(id), |name: &str| glob::matches(wanted, name));
    let variables = grants.env.iter().filter(|it| fits(&it.value));
    let brokered =
        grants.secrets.iter().filter(|it| fits(&it.value.name) || fits(&it.value.to_string()));
    let files = analysis.secrets(id).into_iter();
    let files =
        files.filter(|it| fits(&it.name) && grants.env.iter().all(|name| name.value != it.name));
    (variables.map(|it| (format!("env {}", it.value), line(&it.origin), true)))
        .chain(brokered.map(|it| (format!("secrets {}", it.value), line(&it.origin), true)))
        .chain(files.map(|it| (format!("read {}", it.name), it.at, true)))
        .collect()
}

/// A question with no port is about every port.
fn hosts<'a>(analysis: &'a ContractAnalysis, id: NodeId, wanted: &Destination) -> Vec<Way<'a>> {
    let grants = analysis.grants(id);
    let way = |granted: &'a crate::admit::policy::Granted<Destination>| {
        let to = granted.value.host();
        let asked = Destination::new(wanted.target.clone(), wanted.port.or(to.port));
        let certain = to.covers(&asked) || asked.covers(&to);
        let may = matches!(
            (&to.target, &asked.target),
            (Target::Registry(_), Target::Name(_) | Target::Beneath(_))
        );
        let is_denied = grants.denied_network.iter().any(|it| it.value.rules_out(&asked));
        ((certain || may) && !is_denied)
            .then(|| (format!("network {}", granted.value), line(&granted.origin), certain))
    };
    grants.network.iter().filter_map(way).collect()
}

#[derive(Serialize)]
pub struct Holders {
    version: u32,
    /// Every workspace could be read.
    pub ok: bool,
    holders: Vec<Holder>,
    unread: Vec<Unread>,
}

impl Holders {
    pub fn new((found, unread): (Vec<Vec<Holder>>, Vec<Unread>)) -> Self {
        let holders = found.into_iter().flatten().collect();
        Self { version: super::VERSION, ok: unread.is_empty(), holders, unread }
    }

    pub fn text(&self) -> Text {
        let mut text = Text::default();
        for alike in self.holders.chunk_by(|a, b| a.workspace == b.workspace) {
            let row = |it: &Holder| {
                let doubt = if it.certain { "" } else { " (if that is its host)" };
                let who = if it.agents { "agents" } else { "people" };
                [it.task.clone(), who.to_owned(), it.grants.join(", ") + doubt, it.at.to_string()]
            };
            text.line(&alike[0].workspace).table("  ", alike.iter().map(row)).line("");
        }
        tell(&self.unread, &mut text);
        text.line(format_args!("{}.", count(self.holders.len(), "task")));
        text
    }
}
