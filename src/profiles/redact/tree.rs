//! TOML, YAML and JSON, which are parsed, filtered and written again.

use serde_json::Value;

use super::{Owner, RULES, Redactor, is_plain, is_secret, normal};

pub fn clean_toml(redactor: &mut Redactor, text: &str) -> Option<String> {
    let mut tree: Value = toml::from_str(text).ok()?;
    filter(redactor, &mut tree);
    redactor.changed |= has_secret_comment(text);
    toml::to_string(&tree).ok()
}

pub fn clean_yaml(redactor: &mut Redactor, text: &str) -> Option<String> {
    let mut tree: Value = serde_saphyr::from_str(text).ok()?;
    filter(redactor, &mut tree);
    redactor.changed |= has_secret_comment(text);
    let text = if tree.is_null() { String::new() } else { serde_saphyr::to_string(&tree).ok()? };
    Some(text.split_inclusive('\n').map(with_plain_symbol).collect())
}

/// Ruby takes the key `:sources` for a symbol only while it has no quotes.
fn with_plain_symbol(line: &str) -> String {
    match line.strip_prefix("\":").and_then(|rest| rest.split_once("\":")) {
        Some((name, rest)) if name.chars().all(|c| c.is_ascii_lowercase() || c == '_') => {
            format!(":{name}:{rest}")
        }
        _ => line.to_owned(),
    }
}

pub fn clean_json(redactor: &mut Redactor, text: &str) -> Option<String> {
    let mut tree: Value = serde_json::from_str(text).ok()?;
    filter(redactor, &mut tree);
    serde_json::to_string_pretty(&tree).ok()
}

/// The parsers drop comments, but a file that needs no change is shown as it is.
fn has_secret_comment(text: &str) -> bool {
    let mut comments = text.lines().filter_map(|line| line.split_once('#'));
    comments.any(|(_, comment)| !Redactor::new(Owner::Project).keeps_comment(comment))
}

/// Both parsers bound the depth.
fn filter(redactor: &mut Redactor, tree: &mut Value) {
    match tree {
        Value::Object(table) => {
            for (key, mut value) in std::mem::take(table) {
                if let Value::Object(commands) = &mut value
                    && redactor.only_harmless
                    && RULES.plain_sections.contains(&key.as_str())
                {
                    let count = commands.len();
                    commands.retain(|_, command| {
                        is_plain(&command.to_string()) && !is_secret(&normal(&command.to_string()))
                    });
                    redactor.changed |= commands.len() < count;
                    table.insert(key, value);
                    continue;
                }
                let kept = match &value {
                    Value::Object(_) => redactor.keeps_section(&key),
                    Value::String(text) => redactor.keeps(&key, text),
                    Value::Bool(_) | Value::Null => true,
                    other => redactor.keeps(&key, &other.to_string()),
                };
                if kept {
                    filter(redactor, &mut value);
                    table.insert(redactor.text(&key).into_owned(), value);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| filter(redactor, item)),
        Value::String(text) => *text = redactor.text(text).into_owned(),
        _ => {}
    }
}
