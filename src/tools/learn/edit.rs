//! Sets one key of a contract by the least change to its text, so that comments and layout stay.

use std::ops::Range;

use super::outline::{Shape, Value};
use crate::receipt::Remedy;

/// A part of the text, and what replaces it.
type Splice = (Range<usize>, String);

/// `text` with `wanted` at `keys`. `None` when the place is shared or has an unusual form.
pub fn set(text: &str, keys: &[&str], wanted: &[String]) -> Option<String> {
    let (mark, mut text) = match text.strip_prefix('\u{feff}') {
        Some(rest) => ("\u{feff}", rest.to_owned()),
        None => ("", text.to_owned()),
    };
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    // Each round makes one change and reads the result, so the last proves the whole.
    for _ in 0..wanted.len() + text.len() {
        let Some((range, new)) = next_splice(&text, &Value::of(&text)?, keys, wanted)? else {
            return Some(format!("{mark}{text}"));
        };
        text.replace_range(range, &new.replace('\n', newline));
    }
    None
}

/// `Some(None)` when nothing is left to do.
fn next_splice(
    text: &str,
    map: &Value,
    keys: &[&str],
    wanted: &[String],
) -> Option<Option<Splice>> {
    let (name, deeper) = keys.split_first()?;
    let Some((key, value)) = map.entry(name) else {
        return add_entry(text, map, keys, wanted).map(Some);
    };
    match &value.shape {
        _ if !deeper.is_empty() => next_splice(text, value, deeper, wanted),
        Shape::List(items) => change_list(text, key, value, items, wanted),
        Shape::Text(now) if wanted == [now.as_str()] => Some(None),
        Shape::Text(_) if !value.span.is_empty() => {
            Some(Some((value.span.clone(), Remedy::as_yaml(name, wanted))))
        }
        _ => None,
    }
}

fn add_entry(text: &str, map: &Value, keys: &[&str], wanted: &[String]) -> Option<Splice> {
    // A key of its own would replace all that a merge brings under that name.
    let (Shape::Map(entries), None) = (&map.shape, map.entry("<<")) else { return None };
    let value = Remedy::as_yaml(keys.last()?, wanted);
    if is_flow(text, map) {
        let nested = keys.iter().rfold(value, |inner, key| format!("{{{}: {inner}}}", plain(key)));
        let entry = &nested[1..nested.len() - 1];
        return Some(match entries.last() {
            Some((_, last)) => insert(last.span.end, format!(", {entry}")),
            None => insert(map.span.start + 1, entry.to_owned()),
        });
    }
    let first = entries.first()?.0.span.start;
    let column = first - line_start(text, first);
    let line =
        |(depth, key): (usize, &&str)| format!("{:1$}{2}:", "", column + 2 * depth, plain(key));
    let lines: Vec<_> = keys.iter().enumerate().map(line).collect();
    Some(insert_line(
        text,
        end_of_block(text, map, column),
        &format!("{} {value}", lines.join("\n")),
    ))
}

fn change_list(
    text: &str,
    key: &Value,
    list: &Value,
    items: &[Value],
    wanted: &[String],
) -> Option<Option<Splice>> {
    let present: Vec<_> = items.iter().map(Value::text).collect::<Option<_>>()?;
    let missing = wanted.iter().find(|entry| !present.contains(&entry.as_str()));
    let spare = items.iter().zip(present).find(|(_, now)| !wanted.iter().any(|entry| entry == now));
    Some(match (missing.map(|entry| quoted(entry)), spare, items.last()) {
        (Some(new), _, None) => Some(insert(list.span.start + 1, new)),
        (Some(new), _, Some(last)) if is_flow(text, list) => {
            Some(insert(last.span.end, format!(", {new}")))
        }
        (Some(new), _, Some(last)) => {
            let dash = &text[line_start(text, last.span.start)..last.span.start];
            Some(insert_line(text, line_end(text, last.span.end), &format!("{dash}{new}")))
        }
        (None, Some((item, _)), _) if is_flow(text, list) => Some(without_flow_item(text, item)),
        (None, Some((item, _)), _) => {
            let (line, comment) = without_block_item(text, item);
            // A block list cannot be empty.
            let colon = key.span.end + text[key.span.end..].find(':')? + 1;
            Some(match items {
                [_] => (colon..line.end, format!(" []{}{comment}", &text[colon..line.start])),
                _ => (line, comment),
            })
        }
        (None, None, _) => None,
    })
    .map(|splice| splice.map(|(range, new)| (range, new.replace("\r\n", "\n"))))
}

fn without_flow_item(text: &str, item: &Value) -> Splice {
    let Range { start, end } = item.span;
    let after = text[end..].trim_start_matches(' ').strip_prefix(',');
    let before = text[..start].trim_end_matches(' ').strip_suffix(',');
    let range = match (after, before) {
        (Some(rest), _) => start..text.len() - rest.trim_start_matches(' ').len(),
        (None, Some(earlier)) => earlier.len()..end,
        (None, None) => start..end,
    };
    (range, String::new())
}

/// The item's line, and what is left of it: its comment, if it has one.
fn without_block_item(text: &str, item: &Value) -> Splice {
    let line = line_start(text, item.span.start)..line_end(text, item.span.end);
    let comment = text[item.span.end..line.end].trim_start();
    let indent = if comment.is_empty() { 0 } else { indent_of(&text[line.clone()]) };
    (line, format!("{:indent$}{comment}", ""))
}

/// After the block's last line, and before the blank lines and comments that lead to what follows.
fn end_of_block(text: &str, block: &Value, column: usize) -> usize {
    let next = line_start(text, block.span.end);
    let end = if text[next..block.span.end].trim().is_empty() { next } else { block.span.end };
    let leads_on = |line: &&str| {
        line.trim().is_empty() || line.trim_start().starts_with('#') && indent_of(line) <= column
    };
    end - text[..end].split_inclusive('\n').rev().take_while(leads_on).map(str::len).sum::<usize>()
}

fn insert(at: usize, new: String) -> Splice {
    (at..at, new)
}

fn insert_line(text: &str, at: usize, line: &str) -> Splice {
    insert(at, format!("{}{line}\n", if text[..at].ends_with('\n') { "" } else { "\n" }))
}

fn is_flow(text: &str, value: &Value) -> bool {
    text[value.span.start..].starts_with(['[', '{'])
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |index| index + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |index| at + index + 1)
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn plain(key: &str) -> String {
    let is_word = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_word { key.to_owned() } else { quoted(key) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, wanted: &[&str]) -> Option<String> {
        let wanted: Vec<_> = wanted.iter().map(|entry| entry.to_string()).collect();
        set(text, &["t", "sandbox", "read"], &wanted)
    }

    #[test]
    fn each_layout_keeps_its_comments_and_line_endings() {
        let cases: [(&str, &[&str], &str); 10] = [
            (
                "t:\n  run: |\n    é\n    # x\n\n# u\nu: 1\n",
                &["a"],
                "t:\n  run: |\n    é\n    # x\n  sandbox:\n    read: [\"a\"]\n\n# u\nu: 1\n",
            ),
            ("t:\n  run: x # c", &["a"], "t:\n  run: x # c\n  sandbox:\n    read: [\"a\"]\n"),
            ("t: {run: x} # c\n", &["a"], "t: {run: x, sandbox: {read: [\"a\"]}} # c\n"),
            ("t: {sandbox: {}}\n", &[], "t: {sandbox: {read: []}}\n"),
            ("extends: x\n", &["a"], "extends: x\nt:\n  sandbox:\n    read: [\"a\"]\n"),
            (
                "t:\n  sandbox:\n    read: [a, 'b', c] # c\n",
                &["b", "d"],
                "t:\n  sandbox:\n    read: ['b', \"d\"] # c\n",
            ),
            ("t: {sandbox: {read: [a, b]}}", &["a"], "t: {sandbox: {read: [a]}}"),
            (
                "t:\n  sandbox:\n    read:\n    - a # c\n    - 'b' # d\n    env: []\n",
                &["b", "e"],
                "t:\n  sandbox:\n    read:\n    # c\n    - 'b' # d\n    - \"e\"\n    env: []\n",
            ),
            (
                "t:\n  sandbox:\n    read: # c\n      - a\nu: 1\n",
                &[],
                "t:\n  sandbox:\n    read: [] # c\nu: 1\n",
            ),
            (
                "t:\n  sandbox:\n    env:\n      - A\n  run: x\n",
                &["a"],
                "t:\n  sandbox:\n    env:\n      - A\n    read: [\"a\"]\n  run: x\n",
            ),
        ];
        for (before, wanted, after) in cases {
            assert_eq!(edited(before, wanted).as_deref(), Some(after));
            let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
            if before.contains('\n') {
                assert_eq!(edited(&saved(before), wanted), Some(saved(after)));
            }
        }
    }

    #[test]
    fn what_other_tasks_may_share_is_left_alone() {
        for text in [
            "t: {sandbox: &s {read: [a]}}\n",
            "u: &s {read: [a]}\nt: {sandbox: *s}\n",
            "u: &s {sandbox: {hide: [a]}}\nt: {<<: *s}\n",
        ] {
            assert_eq!(edited(text, &["b"]), None);
        }
    }
}
