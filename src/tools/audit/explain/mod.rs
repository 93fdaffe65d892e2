//! What one task's closure may do, read from the layout that its sandboxes would be built from.

mod filter;
mod question;
mod rows;
mod text;

use std::collections::HashMap;
use std::rc::Rc;

pub use filter::Filter;
pub use question::Question;
use question::Reply;
use rows::Row;
use serde::Serialize;

use crate::admit::gate::Refusal;
use crate::admit::policy::{Grants, Origin, derive};
use crate::contract::Safety;
use crate::contract::plan::{EdgeKind, Lane, NodeId, NodeKind, Plan, Request};
use crate::project::{Ask, Error, Project};
use crate::report::words;
use crate::sandbox::Layout;

#[derive(Serialize)]
pub struct Explanation {
    version: u32,
    ok: bool,
    task: String,
    /// The lane whose grants are shown.
    lane: Lane,
    admission: Admissions,
    /// The requested task first.
    closure: Vec<Explained>,
    /// What Pinfold's own profiles add. Tasks share these, and name one by its index.
    built_in: Vec<Rc<[Row]>>,
    /// The question in words, when one was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    /// The requested task's own reply, or for an aggregate its most permissive member's.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Reply>,
}

#[derive(Serialize)]
struct Admissions {
    human: Admission,
    agent: Admission,
}

#[derive(Serialize)]
struct Admission {
    admitted: bool,
    by_trust: bool,
    refusal: Option<Box<Refusal>>,
}

#[derive(Serialize)]
struct Explained {
    task: String,
    kind: NodeKind,
    at: Option<String>,
    safety: Safety,
    commands: Vec<String>,
    edges: Vec<Link>,
    unconfined: bool,
    grants: Vec<Row>,
    built_in: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Reply>,
}

#[derive(Serialize)]
struct Link {
    kind: EdgeKind,
    task: String,
    #[serde(skip)]
    to: NodeId,
}

/// What follows from one set of grants and the disk.
#[derive(Clone, Default)]
struct GrantsReport {
    own: Vec<Row>,
    built_in: Option<usize>,
    reply: Option<Reply>,
}

impl Explanation {
    pub fn of(
        project: &Project,
        task: &str,
        request: &Request,
        question: Option<&Question>,
    ) -> Result<Self, Error> {
        let plan =
            |lane| project.plan(&Ask::Task(task.to_owned(), Request { lane, ..request.clone() }));
        let admission = |lane| {
            let judged = project.admit(plan(lane)?);
            let by_trust = judged.as_ref().is_ok_and(|admitted| admitted.by_trust());
            Ok::<_, Error>(Admission { admitted: judged.is_ok(), by_trust, refusal: judged.err() })
        };
        let mut this = Self {
            version: super::VERSION,
            ok: true,
            task: task.to_owned(),
            lane: request.lane,
            admission: Admissions {
                human: admission(Lane::Human)?,
                agent: admission(Lane::Agent)?,
            },
            closure: Vec::new(),
            built_in: Vec::new(),
            question: question.map(|question| question.words(project)),
            answer: None,
        };
        this.fill(project, &plan(request.lane)?, question);
        let own = this.closure[0].answer.clone();
        this.answer = own.or_else(|| {
            this.closure.iter().filter_map(|it| it.answer.clone()).max_by_key(Reply::weight)
        });
        Ok(this)
    }

    fn fill(&mut self, project: &Project, plan: &Plan, question: Option<&Question>) {
        // Most tasks of a closure have the same grants, and each layout reads the disk.
        let mut sights = HashMap::new();
        let mut profiles = HashMap::new();
        for (node, derived) in
            plan.nodes.iter().zip(derive(plan, project.operator(), project.host()))
        {
            let grants = &derived.grants;
            let look = || look(project, grants, question, &mut profiles);
            let sight = if node.commands.is_empty() {
                GrantsReport::default()
            } else {
                sights.entry(likeness(grants, question)).or_insert_with(look).clone()
            };
            let link = |kind, to: NodeId| Link { kind, task: plan.nodes[to].label(), to };
            let stated = (!node.commands.is_empty()).then(|| rows::stated(node, &derived));
            self.closure.push(Explained {
                task: node.label(),
                kind: node.kind,
                at: node.at.as_ref().map(ToString::to_string),
                safety: node.safety,
                commands: node.commands.iter().map(words).collect(),
                edges: node.edges.iter().map(|edge| link(edge.kind, edge.to)).collect(),
                unconfined: grants.unconfined,
                grants: sight.own.into_iter().chain(stated.into_iter().flatten()).collect(),
                built_in: sight.built_in,
                answer: sight.reply,
            });
        }
        let mut profiles: Vec<_> = profiles.into_iter().collect();
        profiles.sort_unstable_by_key(|(_, index)| *index);
        self.built_in = profiles.into_iter().map(|(rows, _)| rows).collect();
    }

    /// The requested task's system call filter.
    pub fn filter(&self, project: &Project) -> Filter {
        if self.closure[0].unconfined {
            Filter::none()
        } else {
            Filter::in_dir(project.host(), project.workspace())
        }
    }
}

/// The same for grants that give the same report. Only a reply about a host names a host's line.
fn likeness(grants: &Grants, question: Option<&Question>) -> String {
    let mut grants = grants.clone();
    grants.env.iter_mut().for_each(|name| name.origin = Origin::Flag);
    if !matches!(question, Some(Question::Connect(_))) {
        grants.network.iter_mut().for_each(|host| host.origin = Origin::Flag);
    }
    crate::digest::sha256(format!("{grants:?}").as_bytes())
}

fn look(
    project: &Project,
    grants: &Grants,
    question: Option<&Question>,
    profiles: &mut HashMap<Rc<[Row]>, usize>,
) -> GrantsReport {
    if grants.unconfined {
        return GrantsReport {
            reply: question.map(|_| Reply::unconfined()),
            ..GrantsReport::default()
        };
    }
    match Layout::explain(project.host(), project.workspace(), grants) {
        Ok(layout) => {
            let (own, shared) = rows::of_layout(&layout, grants, project.host());
            let next = profiles.len();
            GrantsReport {
                own,
                built_in: Some(*profiles.entry(shared.into()).or_insert(next)),
                reply: question.map(|question| question.reply(&layout, grants, project.host())),
            }
        }
        Err(error) => GrantsReport {
            own: vec![Row::new("cannot start", error.to_string(), String::new())],
            built_in: None,
            reply: question.map(|_| Reply::unbuilt(&error)),
        },
    }
}
