//! From what a step wrote to its four files, to what the runner is given.

use std::collections::BTreeSet;

use super::stand_ins::{ENV, OUTPUT, PATH, SUMMARY};
use super::{Log, StandIns};
use crate::digest::random_hex;
use crate::report::at_most;

/// The runner takes far less of either.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_NAMED: usize = 10;

/// The variables that the operator lets a step set for later ones.
pub struct Exports<'a>(pub &'a [String]);

#[derive(Default)]
pub struct Handover {
    /// The variable that names each file of the runner's, and the text to add to it.
    pub files: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    /// Each fails the step.
    pub errors: Vec<String>,
}

impl Handover {
    pub fn of(stand_ins: &StandIns, Exports(exports): Exports, log: &Log) -> Self {
        let mut this = Self::default();
        let mut withheld = BTreeSet::new();
        let mut passes = |name: &str| {
            let is_listed = exports.iter().any(|listed| listed == name);
            withheld.extend((!is_listed).then(|| name.to_owned()));
            is_listed
        };
        for file in [OUTPUT, ENV, PATH, SUMMARY] {
            let text = stand_ins.read(file, MAX_FILE_BYTES).and_then(|text| match file {
                SUMMARY => Ok(log.masked(&text)),
                PATH => {
                    let dirs = text.split(['\r', '\n']).filter(|dir| !dir.is_empty() && passes("PATH"));
                    Ok(dirs.map(|dir| format!("{dir}\n")).collect())
                }
                _ => {
                    let mut pairs = parse(&text).map_err(|why| format!("{file}: {why}"))?;
                    pairs.retain(|(name, _)| file == OUTPUT || passes(name));
                    match pairs.iter().find(|(_, value)| log.masked(value) != *value) {
                        Some((name, _)) if !log.passes_masks => Err(format!(
                            "{file} was not passed on, since `{name}` holds a value that the step masked, \
                             which later steps would show. Add --masks to the `shell:` line."
                        )),
                        _ => Ok(pairs.iter().map(|(name, value)| write(name, value)).collect()),
                    }
                }
            });
            match text {
                Ok(text) => this.files.push((file, text)),
                Err(why) => this.errors.push(why),
            }
        }
        if !withheld.is_empty() {
            this.warnings.push(format!(
                "The step set {} for later steps, which was not passed on. To let it, add --export NAME \
                 to the `shell:` line.",
                at_most(MAX_NAMED, withheld).join(", ")
            ));
        }
        this
    }

    /// Puts `text` ahead of the step's own summary, which could hide what follows it.
    pub fn lead_summary(&mut self, text: String) {
        self.files.insert(0, (SUMMARY, text));
    }
}

/// `NAME=VALUE` lines, and `NAME<<END` with lines up to `END`. A fault names no value.
fn parse(text: &str) -> Result<Vec<(&str, String)>, String> {
    let (mut pairs, mut lines) = (Vec::new(), text.lines().zip(1..));
    while let Some((line, number)) = lines.find(|(line, _)| !line.is_empty()) {
        let (name, value) = match (line.split_once('='), line.split_once("<<")) {
            (Some((name, value)), _) if !name.contains("<<") => (name, value.to_owned()),
            (_, Some((name, end))) if !end.is_empty() => {
                let mut value = Vec::new();
                loop {
                    match lines.next() {
                        Some((line, _)) if line == end => break (name, value.join("\n")),
                        Some((line, _)) => value.push(line),
                        None => {
                            return Err(format!("the value that line {number} begins never ends"));
                        }
                    }
                }
            }
            _ => return Err(format!("line {number} is neither NAME=VALUE nor NAME<<END")),
        };
        if name.is_empty() || name.ends_with('<') || name.contains(char::is_control) {
            return Err(format!("line {number} has no usable name"));
        }
        pairs.push((name, value));
    }
    Ok(pairs)
}

/// The step has ended, so it cannot have written this delimiter.
fn write(name: &str, value: &str) -> String {
    let end = random_hex::<16>();
    format!("{name}<<{end}\n{value}\n{end}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_as_the_same_pairs() {
        let text = "a=1=<<2\r\n\nb<<E=\nx\n\nc=3\nE=\nd=\n";
        let pairs = parse(text).unwrap();
        assert_eq!(pairs, [("a", "1=<<2".into()), ("b", "x\n\nc=3".into()), ("d", String::new())]);
        let written: String = pairs.iter().map(|(name, value)| write(name, value)).collect();
        assert_eq!(parse(&written).unwrap(), pairs);
        for bad in ["a", "=1", "a<<", "a<<E\nx", "a\rb=1", "a<=1"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
