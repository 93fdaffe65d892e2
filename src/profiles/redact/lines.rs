//! Formats with a setting on each line. Lines that stay are kept byte for byte.

use std::borrow::Cow;

use super::{Owner, Redactor, jvm};

const COMMENTS: [char; 3] = ['#', ';', '!'];

pub fn clean(redactor: &mut Redactor, text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut dropping = false;
    let mut continued = false;
    let breaks: &[char] = if text.contains('\n') { &['\n'] } else { &['\r'] };
    let mut lines = text.split_inclusive(breaks);
    while let Some(line) = lines.next() {
        let mut body = Cow::Borrowed(line.trim());
        // pip's values may begin on the next line.
        if body.ends_with(['=', ':']) && !body.starts_with(COMMENTS) {
            let says = |next: &&str| !next.trim().is_empty() && !next.trim().starts_with(COMMENTS);
            let next = lines.clone().find(says);
            body += next.filter(|next| next.starts_with([' ', '\t'])).map_or("", str::trim_end);
        }
        let follows = continued || line.starts_with([' ', '\t', '\r', '\n']);
        continued = line.trim_end().ends_with('\\');
        let dropped = (dropping && follows) || !keeps(redactor, &body);
        // A comment goes alone, and does not end the value that it stands in.
        if continued || !body.starts_with(COMMENTS) {
            dropping = dropped;
        }
        if dropped {
            continue;
        }
        match line.split_once(['=', ':']) {
            Some((key, start)) if redactor.only_harmless && key.trim_end().ends_with("jvmargs") => {
                let mut value = start.trim_end().to_owned();
                while std::mem::take(&mut continued)
                    && let Some(next) = lines.next()
                {
                    value.pop();
                    value.push_str(next.trim());
                    continued = value.ends_with('\\');
                }
                redactor.changed = true;
                clean.push_str(&format!("{key}={}\n", jvm::harmless(&value).join(" ")));
            }
            _ => clean.push_str(&redactor.text(line)),
        }
    }
    clean
}

fn keeps(redactor: &mut Redactor, line: &str) -> bool {
    match (line.strip_prefix(COMMENTS), redactor.owner) {
        // An old token that was commented out may be anywhere in the line.
        (Some(_), Owner::User(_)) => {
            redactor.changed |= !Redactor::new(Owner::Project).keeps_comment(line);
            false
        }
        (Some(comment), Owner::Project) => redactor.keeps_comment(comment),
        (None, _) if line.starts_with('[') && line.ends_with(']') => redactor.keeps(line, ""),
        (None, _) => {
            // `key=value`, `key: value` and Yarn's `key "value"`.
            let end = line.find(['=', ' ', '\t']).unwrap_or(line.len());
            let (key, value) = line.split_at(end);
            let value = value.trim_start().trim_start_matches(['=', ':']);
            match if value.is_empty() { key.split_once(':') } else { None } {
                Some((key, value)) => redactor.keeps(key, value),
                None => redactor.keeps(key.trim_end_matches(':'), value),
            }
        }
    }
}

impl Redactor<'_> {
    pub(super) fn keeps_comment(&mut self, comment: &str) -> bool {
        let unchanged = self.text(comment) == comment;
        // With no `=`, only its shape tells a setting from a sentence.
        let spaced = match comment.split_whitespace().collect::<Vec<_>>()[..] {
            [key, value] if key.ends_with(':') || value.starts_with('"') => {
                Some((key.trim_end_matches(':'), value))
            }
            _ => None,
        };
        let mut settings = spaced.into_iter().chain(comment.split_once('='));
        settings.all(|(key, value)| self.keeps(key, value)) && unchanged
    }
}
