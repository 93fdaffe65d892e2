//! One question put to many workspaces.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;

use super::review::{Review, Summary};
use crate::host::Host;
use crate::project::{Error, Project, Selection};
use crate::report::{Text, count};

/// A workspace that gave no answer. It does not keep the others from giving theirs.
#[derive(Serialize)]
pub struct Unread {
    pub path: String,
    pub error: String,
}

/// Asks each contract once, however many of `paths` lead to it.
pub fn each<T>(
    host: &Host,
    selection: &Selection,
    paths: &[PathBuf],
    ask: impl Fn(&Project) -> Result<T, Error>,
) -> (Vec<T>, Vec<Unread>) {
    let (mut answers, mut unread, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in paths {
        let mut answer = || {
            let selection = Selection { file: Some(path.clone()), ..selection.clone() };
            let project = Project::open(host.clone(), selection)?;
            let file = project.workspace().join(&project.contract()?.files[0]);
            seen.insert(file).then(|| ask(&project)).transpose()
        };
        match answer() {
            Ok(answer) => answers.extend(answer),
            Err(error) => {
                unread.push(Unread { path: path.display().to_string(), error: error.to_string() })
            }
        }
    }
    (answers, unread)
}

pub fn tell(unread: &[Unread], text: &mut Text) {
    for Unread { path, error } in unread {
        text.line(format_args!("{path} could not be read:")).lines("  ", error);
    }
}

#[derive(Serialize)]
pub struct Reviews {
    version: u32,
    pub ok: bool,
    summary: Summary,
    pub workspaces: Vec<Review>,
    pub unread: Vec<Unread>,
}

impl Reviews {
    pub fn new((workspaces, unread): (Vec<Review>, Vec<Unread>)) -> Self {
        let sum = |of: fn(&Summary) -> usize| workspaces.iter().map(|it| of(&it.summary)).sum();
        let summary = Summary {
            high: sum(|it| it.high),
            medium: sum(|it| it.medium),
            low: sum(|it| it.low),
            suppressed: sum(|it| it.suppressed),
        };
        let ok = unread.is_empty() && workspaces.iter().all(|it| it.ok);
        Self { version: super::VERSION, ok, summary, workspaces, unread }
    }

    pub fn text(&self) -> Text {
        let mut text = Text::default();
        for review in &self.workspaces {
            text.line(format_args!("== {}", review.path)).append(&review.text()).line("");
        }
        tell(&self.unread, &mut text);
        text.line(format_args!("{}: {}", count(self.workspaces.len(), "workspace"), self.summary));
        text
    }
}
