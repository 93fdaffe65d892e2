//! An explanation for a terminal.

use super::question::Reply;
use super::rows::Row;
use super::{Admission, Explained, Explanation, filter};
use crate::contract::Safety;
use crate::contract::plan::Lane;
use crate::report::{Text, word};

/// A deeper branch of the tree is indented no further.
const MAX_DEPTH: usize = 24;
const WIDTH: usize = 84;

impl Explanation {
    pub fn text(&self) -> Text {
        let mut text = Text::default();
        if let Some(question) = &self.question {
            return self.replies(question);
        }
        self.tree(&mut text);
        let lanes = [("people", &self.admission.human), ("agents", &self.admission.agent)];
        text.line("")
            .table("", lanes.map(|(who, admission)| [format!("{who}:"), admission.words()]));
        let actors = || self.closure.iter().filter(|it| !it.commands.is_empty());
        let mut users = vec![Vec::new(); self.built_in.len()];
        for task in actors() {
            text.line("").line(format_args!("{} ({} lane)", task.task, word(self.lane)));
            text.each("  $ ", task.commands.iter().flat_map(|command| command.lines()));
            text.table(
                "  ",
                task.grants
                    .iter()
                    .map(|row| [row.kind.to_owned(), row.value.clone(), row.origin.clone()]),
            );
            task.built_in.into_iter().for_each(|index| users[index].push(task.task.as_str()));
        }
        for (index, (rows, users)) in self.built_in.iter().zip(users).enumerate() {
            built_in(&mut text, rows, &users, (index > 0).then(|| &*self.built_in[0]));
        }
        if actors().any(|it| !it.unconfined) {
            text.line("").line(format_args!("System calls: {}.", filter::summary()));
        }
        text
    }

    fn tree(&self, text: &mut Text) {
        let mut seen = vec![false; self.closure.len()];
        // The node, the edge's kind, the branch in front of it, and the indent of its own children.
        let mut pending = vec![(0, None, String::new(), String::new(), 0)];
        while let Some((id, kind, branch, indent, depth)) = pending.pop() {
            let Explained { task, at, safety, edges, .. } = &self.closure[id];
            let again = std::mem::replace(&mut seen[id], true);
            let safety = match safety {
                _ if again => "as above",
                Safety::Declared => "safe",
                Safety::Undeclared => "not safe",
                Safety::Prohibited => "prohibited",
                Safety::NotATask => "not a task",
            };
            let facts =
                [kind.map(word), Some(safety.to_owned()), if again { None } else { at.clone() }];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            text.line(format_args!("{branch}{task}  ({})", facts.join(", ")));
            if again {
                continue;
            }
            for (index, edge) in edges.iter().rev().enumerate() {
                let (fork, rail) =
                    if index == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                let rail = if depth < MAX_DEPTH { rail } else { "" };
                pending.push((
                    edge.to,
                    Some(edge.kind),
                    format!("{indent}{fork}"),
                    format!("{indent}{rail}"),
                    depth + 1,
                ));
            }
        }
    }

    fn replies(&self, question: &str) -> Text {
        let mut text = Text::default();
        let verb = self.answer.as_ref().map_or("cannot", |reply| match reply.allowed {
            Some(true) => "can",
            Some(false) => "cannot",
            None => "may be able to",
        });
        let why = self.answer.as_ref().map_or("it runs no command".to_owned(), Reply::words);
        text.line(format_args!("`{}` {verb} {question}: {why}", self.task));
        let own = self.answer.as_ref().map(|reply| reply.allowed);
        let others = self.closure.iter().filter_map(|it| Some((it, it.answer.as_ref()?)));
        let others: Vec<_> = others.filter(|(_, reply)| Some(reply.allowed) != own).collect();
        if !others.is_empty() {
            let word =
                |reply: &Reply| ["no", "perhaps", "yes"][usize::from(reply.weight())].to_owned();
            text.line("In its closure the answer differs for:");
            text.table(
                "  ",
                others.iter().map(|(it, reply)| [it.task.clone(), word(reply), reply.words()]),
            );
        }
        let admission =
            if self.lane == Lane::Agent { &self.admission.agent } else { &self.admission.human };
        text.each("As things stand it is ", (!admission.admitted).then(|| admission.words()));
        text
    }
}

impl Reply {
    fn words(&self) -> String {
        format!(
            "{}{}",
            self.why,
            self.origin.as_ref().map(|by| format!(" ({by})")).unwrap_or_default()
        )
    }
}

impl Admission {
    fn words(&self) -> String {
        let Some(refusal) = &self.refusal else {
            return (if self.by_trust { "admitted by `pinfold trust`" } else { "admitted" })
                .to_owned();
        };
        let first = refusal.obstacles.first().map(|it| {
            let task = it.task.as_ref().map(|task| format!("`{task}` ")).unwrap_or_default();
            format!(
                ": {task}{}{}",
                it.why,
                it.at.as_ref().map(|at| format!(" ({at})")).unwrap_or_default()
            )
        });
        format!("refused ({}){}", word(refusal.reason_family), first.unwrap_or_default())
    }
}

/// The first block is whole. A later one shows only how it differs from that `first`.
fn built_in(text: &mut Text, rows: &[Row], users: &[&str], first: Option<&[Row]>) {
    let users = crate::tools::audit::prose::listed(users);
    let Some(first) = first else {
        return profiles(text.line("").line(format_args!("Built in, for {users}")), rows.iter());
    };
    for (title, one, other) in [("as above, with", rows, first), ("as above, without", first, rows)]
    {
        let other: std::collections::HashSet<_> = other.iter().collect();
        if one.iter().any(|row| !other.contains(row)) {
            text.line("").line(format_args!("Built in, for {users}: {title}"));
            profiles(text, one.iter().filter(|row| !other.contains(row)));
        }
    }
}

fn profiles<'a>(text: &mut Text, rows: impl Iterator<Item = &'a Row>) {
    let rows: Vec<_> = rows.collect();
    let mut table = Vec::new();
    for alike in rows.chunk_by(|a, b| (&a.origin, a.kind) == (&b.origin, b.kind)) {
        let mut heads = [alike[0].origin.trim_start_matches("built-in: "), alike[0].kind];
        for line in wrapped(&Vec::from_iter(alike.iter().map(|row| row.value.as_str())), WIDTH) {
            table.push([heads[0].to_owned(), heads[1].to_owned(), line]);
            heads = ["", ""];
        }
    }
    text.table("  ", table);
}

pub fn wrapped(words: &[&str], width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push((*word).to_owned()),
        }
    }
    lines
}
