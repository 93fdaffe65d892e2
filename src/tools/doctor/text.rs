//! A diagnosis in words.

use super::{Diagnosis, Given, Severity};
use crate::report::{Text, count, word};

impl Diagnosis {
    pub fn text(&self) -> Text {
        let host = &self.host;
        let mut text = Text::of(format_args!(
            "Linux {}; Landlock ABI {}; namespaces: {}",
            host.kernel,
            host.landlock_abi,
            word(host.namespaces)
        ));
        let heading = ["Guarantee", "Probes", "Mechanism"].map(str::to_owned);
        text.line("").table("", [heading].into_iter().chain(host.guarantees.iter().map(row)));
        if !host.notes.is_empty() {
            text.line("").line("On this host").each("  ", &host.notes);
        }
        if let Some(path) = &self.contract {
            let rows = self.ready.iter().map(|one| [word(one.category), one.summary.clone()]);
            text.line("").line(format_args!("In order in {path}")).table("  ", rows);
        }
        for finding in &self.findings {
            text.line("").line(format_args!("{}: {}", word(finding.severity), finding.summary));
            text.line(format_args!("  fix: {}", finding.fix));
        }
        let errors = self.findings.iter().filter(|one| one.severity == Severity::Error).count();
        text.line("").line(format_args!(
            "{}: {}, {}.{}",
            if self.ok { "Ready" } else { "Not ready" },
            count(errors, "error"),
            count(self.findings.len() - errors, "warning"),
            if self.contract.is_none() { " No contract was examined." } else { "" },
        ));
        text
    }
}

fn row(given: &Given) -> [String; 3] {
    let absent = if given.waived { "waived" } else { "MISSING" };
    [
        given.name.to_string(),
        given.probes.map_or_else(|| "-".to_owned(), word),
        given.mechanism.clone().unwrap_or_else(|| absent.to_owned()),
    ]
}
