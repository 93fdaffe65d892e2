//! An agent host's files of settings, as trees. They are JSON with comments, or TOML.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::disk;
use crate::host::Host;

/// Claude Code's `.claude.json` grows with each project.
pub const MAX_BYTES: u64 = 64 << 20;

/// Where `$VARIABLE` or `$VARIABLE/REST` leads, if the user has set it to move an agent's directory.
pub fn moved(written: &str, host: &Host) -> Option<PathBuf> {
    let written = written.trim_start_matches('$');
    let (variable, rest) = written.split_once('/').unwrap_or((written, ""));
    Some(host.cwd.join(host.variable(variable)?).join(rest).components().collect())
}

/// `None` when there is no such file. Links are followed.
pub fn read(path: &Path) -> io::Result<Option<Value>> {
    match path.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        real => read_without_links(&real?, path).map(Some),
    }
}

/// `name` gives the format.
pub fn read_without_links(path: &Path, name: &Path) -> io::Result<Value> {
    parse(&String::from_utf8_lossy(&disk::read(path, MAX_BYTES)?), name)
}

/// No error quotes the text, which may hold a key.
pub fn parse(text: &str, name: &Path) -> io::Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    let invalid = |format, line| io::Error::other(format!("line {line} is not valid {format}"));
    let tree = if is_toml(name) {
        toml::from_str(text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            invalid("TOML", before.matches('\n').count() + 1)
        })?
    } else {
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|error| invalid("JSON", error.line_display()))?
    };
    Ok(if tree == Value::Null { Map::new().into() } else { tree })
}

pub fn text(tree: &Value, name: &Path) -> io::Result<String> {
    if is_toml(name) {
        toml::to_string(tree).map_err(io::Error::other)
    } else {
        Ok(serde_json::to_string(tree)?)
    }
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|ending| ending == "toml")
}

/// The value at the keys that `path` joins with dots.
pub fn get<'a>(tree: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(tree, |tree, key| tree.get(key))
}

/// Lays `over` on `tree`, key by key. A null removes its key.
pub fn merge(tree: &mut Value, over: &Map<String, Value>) {
    if !tree.is_object() {
        *tree = Map::new().into();
    }
    let Some(object) = tree.as_object_mut() else { return };
    for (key, value) in over {
        match value {
            Value::Null => drop(object.remove(key)),
            Value::Object(inner) => merge(object.entry(key).or_insert(Value::Null), inner),
            _ => drop(object.insert(key.clone(), value.clone())),
        }
    }
}

/// Gives `tree` what `from` has at `path`, wherever it has no answer of its own. `*` is any key.
pub fn fill(tree: &mut Value, from: &Value, path: &[&str]) {
    let Some((first, rest)) = path.split_first() else {
        if [Value::Null, false.into(), Value::Array(Vec::new())].contains(tree) {
            *tree = from.clone();
        }
        return;
    };
    for (key, value) in from.as_object().into_iter().flatten() {
        if *first != "*" && first != key {
            continue;
        }
        let mut inner = tree.get(key).cloned().unwrap_or_default();
        fill(&mut inner, value, rest);
        if !inner.is_null() && (tree.is_object() || tree.is_null()) {
            tree[key] = inner;
        }
    }
}

/// Calls `visit` with each value and the keys that lead to it, parents first. A list adds no key.
/// The parsers bound the depth.
pub fn walk(tree: &mut Value, visit: &mut impl FnMut(&[String], &mut Value)) {
    fn from(keys: &mut Vec<String>, at: &mut Value, visit: &mut impl FnMut(&[String], &mut Value)) {
        visit(keys, at);
        match at {
            Value::Array(items) => items.iter_mut().for_each(|item| from(keys, item, visit)),
            Value::Object(object) => {
                for (key, value) in object {
                    keys.push(key.clone());
                    from(keys, value, visit);
                    keys.pop();
                }
            }
            _ => {}
        }
    }
    from(&mut Vec::new(), tree, visit);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn filling_takes_only_the_named_answers_and_overrules_none() {
        let mut tree = json!({"p": {"a": {"trust": "no"}, "b": {"trust": false}}, "q": 1});
        let yes = json!({"trust": "yes", "hook": "planted"});
        let from = json!({"p": {"a": yes, "b": yes, "c": yes, "d": {}}, "q": {"r": 2}});
        fill(&mut tree, &from, &["p", "*", "trust"]);
        fill(&mut tree, &from, &["q", "r"]);
        let projects = json!({"a": {"trust": "no"}, "b": {"trust": "yes"}, "c": {"trust": "yes"}});
        assert_eq!(tree, json!({"p": projects, "q": 1}));
    }
}
