//! Finds the recipes that a `make` would run. Both sides of a conditional count, and of make's
//! functions only `call`, `shell` and `wildcard` are read.

use std::collections::{HashMap, HashSet};

const MAX_INCLUDES: usize = 64;
/// For one recipe.
const MAX_EXPANSIONS: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Makefile {
    variables: HashMap<String, String>,
    rules: Vec<Rule>,
    by_target: HashMap<String, Vec<usize>>,
    /// The targets with a `%`, as what comes before and after it.
    patterns: Vec<(String, String, usize)>,
    first: Option<String>,
    /// As written, whether or not they exist.
    pub includes: Vec<String>,
    /// The lines that run something as the file is read, or that bear on every recipe.
    settings: Vec<String>,
}

/// The text of what an `include` names.
type Include<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

#[derive(Default)]
struct Rule {
    prerequisites: String,
    recipe: String,
}

impl Makefile {
    pub fn parse(text: &str, include: Include) -> Self {
        let mut this = Self::default();
        this.variables.insert("MAKE".to_owned(), "make".to_owned());
        this.variables.insert("RM".to_owned(), "rm -f".to_owned());
        this.add(text, include);
        this
    }

    /// A justfile is the same but for its indentation, its parameters and its plain `$`.
    pub fn parse_justfile(text: &str) -> Self {
        let line = |line: &str| match line.split_once(':') {
            _ if line.starts_with([' ', '\t']) => format!(
                "\t{}\n",
                line.trim_start().replace('$', "$$").replace("{{", "${").replace("}}", "}")
            ),
            Some((name, value)) if value.starts_with('=') => {
                format!("{name}:={}\n", value[1..].replace(['"', '\''], ""))
            }
            Some((head, needs)) => format!(
                "{}:{}\n",
                head.trim_start_matches('@').split(' ').next().unwrap_or(head),
                needs.replace(['(', ')'], " ")
            ),
            None => format!("{line}\n"),
        };
        Self::parse(&text.lines().map(line).collect::<String>(), &mut |_| None)
    }

    pub fn settings(&self) -> String {
        self.expand(&self.settings.join("\n"), "")
    }

    fn note_setting(&mut self, line: &str) {
        let name = line.trim_start_matches("override ").split([' ', ':', '+', '?', '=']).next();
        let is_obeyed =
            matches!(name, Some("SHELL" | ".SHELLFLAGS" | "MAKEFLAGS" | "PATH" | "set"));
        match line.strip_prefix("export ") {
            Some(names) if !names.contains('=') => {
                self.settings.extend(
                    names.split_whitespace().map(|name| format!("export {name}=$({name})")),
                );
            }
            _ if is_obeyed
                || ["export", "$(shell", "!="].iter().any(|it| line.contains(it))
                    && line.contains(['=', '$']) =>
            {
                self.settings.push(line.to_owned());
            }
            _ => {}
        }
    }

    fn add(&mut self, text: &str, include: Include) {
        let text = text.replace("\\\n", " ");
        let (mut lines, mut rule) = (text.lines(), None::<usize>);
        while let Some(line) = lines.next() {
            if let (Some(command), Some(rule)) = (line.strip_prefix('\t'), rule) {
                self.rules[rule].recipe.extend([command, "\n"]);
                continue;
            }
            let line = line.split('#').next().unwrap_or_default().trim();
            self.note_setting(line);
            let line =
                ["export ", "override "].iter().fold(line, |it, word| it.trim_start_matches(word));
            match line.split_once([' ', '\t']).unwrap_or((line, "")) {
                ("" | "ifeq" | "ifneq" | "ifdef" | "ifndef" | "else" | "endif", _) => {}
                ("define", name) => {
                    let body: Vec<_> =
                        lines.by_ref().take_while(|it| it.trim() != "endef").collect();
                    let name = name.trim_matches([' ', ':', '=']).to_owned();
                    self.variables.insert(name, body.join("\n"));
                }
                ("include" | "-include" | "sinclude", names) => {
                    for name in self.expand(names, "").split_whitespace() {
                        if self.includes.len() < MAX_INCLUDES {
                            self.includes.push(name.to_owned());
                            include(name).inspect(|text| self.add(text, include));
                        }
                    }
                }
                _ => rule = self.statement(line),
            }
        }
    }

    /// Reads an assignment, or the head of a rule, whose index it returns.
    fn statement(&mut self, line: &str) -> Option<usize> {
        let (head, rest) = line.split_at(line.find([':', '='])?);
        if let Some(value) = rest.trim_start_matches(':').strip_prefix('=') {
            let value =
                if rest.starts_with(':') { self.expand(value, "") } else { value.to_owned() };
            let name = head.trim_end_matches(['+', '?', '!']).trim().to_owned();
            let old = self.variables.entry(name).or_default();
            match head.chars().last() {
                Some('+') => old.extend([" ", value.trim()]),
                Some('?') if !old.is_empty() => {}
                _ => *old = value.trim().to_owned(),
            }
            return None;
        }
        let rest = rest.trim_start_matches(':');
        let (prerequisites, recipe) = rest.split_once(';').unwrap_or((rest, ""));
        if prerequisites.contains('=') {
            return None;
        }
        let index = self.rules.len();
        self.rules
            .push(Rule { prerequisites: prerequisites.to_owned(), recipe: format!("{recipe}\n") });
        for target in self.expand(head, "").split_whitespace() {
            if let Some((front, back)) = target.split_once('%') {
                self.patterns.push((front.to_owned(), back.to_owned(), index));
                continue;
            }
            if !target.starts_with('.') {
                self.first.get_or_insert_with(|| target.to_owned());
            }
            self.by_target.entry(target.to_owned()).or_default().push(index);
        }
        Some(index)
    }

    /// Up to `max` of the targets that `goals` lead to, each with its shell text.
    pub fn recipes(&self, goals: &[&str], max: usize) -> Vec<(String, String)> {
        let default = self.variables.get(".DEFAULT_GOAL").or(self.first.as_ref());
        let mut pending: Vec<_> = goals.iter().rev().map(|goal| (*goal).to_owned()).collect();
        pending.extend(default.filter(|_| goals.is_empty()).cloned());
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        while let Some(target) = pending.pop() {
            if found.len() == max || seen.len() == MAX_EXPANSIONS {
                break;
            } else if !seen.insert(target.clone()) {
                continue;
            }
            let stem = |(front, back, index): &(String, String, usize)| {
                Some((*index, target.strip_prefix(&**front)?.strip_suffix(&**back)?))
            };
            let rules = match self.by_target.get(&target) {
                Some(named) => named.iter().map(|index| (*index, "")).collect(),
                None => Vec::from_iter(self.patterns.iter().find_map(stem)),
            };
            let mut text = String::new();
            for (index, stem) in rules {
                let Rule { prerequisites, recipe } = &self.rules[index];
                let needed = self.expand(prerequisites, &target).replace('%', stem);
                pending.extend(needed.split_whitespace().rev().map(str::to_owned));
                for line in self.expand(recipe, &target).lines() {
                    text.extend([line.trim_start_matches(['@', '-', '+', ' ', '\t']), "\n"]);
                }
            }
            if !text.trim().is_empty() {
                found.push((target, text.trim().to_owned()));
            }
        }
        found
    }

    fn expand(&self, text: &str, target: &str) -> String {
        let mut out = String::new();
        self.expand_into(&mut out, text, target, 0, &mut { MAX_EXPANSIONS });
        out
    }

    /// What is unknown becomes `$_`, which no pattern takes for a name.
    fn expand_into(
        &self,
        out: &mut String,
        mut text: &str,
        target: &str,
        depth: usize,
        left: &mut usize,
    ) {
        while let Some((before, rest)) = text.split_once('$') {
            out.push_str(before);
            let (name, after) = reference(rest);
            text = after;
            let call = name.strip_prefix("call ").and_then(|it| it.split(',').next());
            let (value, shell) =
                (self.variables.get(call.unwrap_or(name).trim()), name.strip_prefix("shell "));
            *left = left.saturating_sub(1);
            match (name, value.map(String::as_str).or(shell).or(name.strip_prefix("wildcard "))) {
                ("$", _) => out.push('$'),
                ("@", _) => out.push_str(target),
                (_, Some(inner)) if depth < MAX_DEPTH && *left > 0 && out.len() < MAX_BYTES => {
                    out.extend(shell.map(|_| "$("));
                    self.expand_into(out, inner, target, depth + 1, left);
                    out.extend(shell.map(|_| ")"));
                }
                _ => out.push_str("$_"),
            }
        }
        out.push_str(text);
    }
}

/// Splits what follows a `$` into the reference, without its brackets, and the rest.
fn reference(text: &str) -> (&str, &str) {
    if !text.starts_with(['(', '{']) {
        return text.split_at(text.chars().next().map_or(0, char::len_utf8));
    }
    let mut open = 0;
    let end = text.bytes().position(|byte| {
        open += i32::from(b"({".contains(&byte)) - i32::from(b")}".contains(&byte));
        open == 0
    });
    end.map_or((text, ""), |end| (&text[1..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
include more.mk
NPM ?= npm
FLAGS := --tag \\
  next # which
define ship
@$(NPM) publish $(FLAGS)
endef
.PHONY: all
all: a.o | dirs ; @echo $@ $$HOME
release: V = 1
release: all
ifdef CI
\t-$(call ship,x)
endif
%.o: %.c
\t$(CC) -o $@ $(shell date)
";

    fn recipes(text: &str, goals: &[&str]) -> String {
        let file = Makefile::parse(text, &mut |_| Some("CC = gcc\n".to_owned()));
        let all =
            file.recipes(goals, 9).into_iter().map(|(target, text)| format!("{target}: {text}; "));
        all.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn goals_lead_through_prerequisites_variables_and_patterns() {
        let all = "all: echo all $HOME; a.o: gcc -o a.o $(date);";
        assert_eq!(recipes(TEXT, &[]), all);
        assert_eq!(recipes(TEXT, &["release"]), format!("release: npm publish --tag next; {all}"));
    }

    #[test]
    fn a_damaged_or_endless_makefile_is_read_to_an_end() {
        assert!(recipes("A = $(A)$(A)\n%: %x\n\t$(A)\n", &["a"]).starts_with("a: $_"));
        crate::fuzz::text(&[TEXT], 3000, |text| recipes(text, &["release"]).contains("publish"));
    }
}
