//! Credentials that are written into the contract, or into a file that a task runs.

use std::collections::BTreeSet;

use super::{Draft, Rule, Severity};
use crate::contract::Location;
use crate::digest::sha256;
use crate::tools::audit::analysis::ContractAnalysis;
use crate::tools::audit::patterns::PATTERNS;
use crate::tools::audit::prose::code;
use crate::tools::audit::texts::Texts;
use crate::tools::audit::tokens;

pub(super) fn find(analysis: &ContractAnalysis, texts: &mut Texts) -> Vec<Draft> {
    let draft = |value: &str, what: &str, is_certain, at: Location| {
        let severity = if is_certain { Severity::High } else { Severity::Medium };
        let message = format!("{} holds {what}, for every task and agent to read.", code(&at.file));
        let thing = Some(sha256(value.as_bytes())[..8].to_owned());
        Draft { thing, at: Some(at), ..Draft::new(Rule::LiteralSecret, severity, None, message) }
    };
    let (workspace, mut drafts) = (analysis.workspace(), Vec::new());
    let mut run = BTreeSet::new();
    for id in analysis.actors() {
        let (runs, grants) = (&analysis.runs[id], analysis.grants(id));
        let files = runs.files.iter().filter(|it| !runs.scripts.is_empty() && is_source(it));
        // Tasks are shown a tool's settings without the credentials.
        let whole = runs
            .digests
            .keys()
            .filter(|it| !PATTERNS.settings.iter().any(|name| it.ends_with(name)));
        for file in whole.chain(files) {
            if !run.contains(file) && grants.lets_read(workspace, &workspace.join(file)) {
                run.insert(file);
            }
        }
    }
    for path in analysis.contract.files.iter().chain(run) {
        let Some(file) = texts.get(path).filter(|file| !file.text.contains('\0')) else { continue };
        for (line, text) in (1..).zip(file.text.lines()) {
            for token in tokens::in_line(text) {
                let at = Location { file: path.to_string_lossy().into(), line, column: 1 };
                let value = if token.range.is_empty() { file.digest() } else { &text[token.range] };
                drafts.push(draft(value, &token.what, token.is_certain, at));
            }
        }
    }
    for variable in &analysis.contract.env.variables {
        let name = &variable.name;
        if let Some(value) = variable.default.as_ref().filter(|it| tokens::looks_random(it))
            && PATTERNS.is_secret_variable(&name.value)
        {
            let what = format!("a default for {}", code(&name.value));
            drafts.push(draft(value, &what, false, analysis.place(name.at.as_ref())));
        }
    }
    drafts
}

fn is_source(file: &std::path::Path) -> bool {
    ["package.json", "Makefile", "makefile", "GNUmakefile", "justfile", "Justfile"]
        .iter()
        .any(|name| file.ends_with(name))
}
