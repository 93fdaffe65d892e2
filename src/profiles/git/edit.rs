//! Changes some settings in the text of a configuration, and leaves every other byte as it is.

use std::ops::Range;

use super::config::{Config, Setting};

impl Config {
    /// `None` if the result would not read as the same settings, less `removed` and with `added`.
    pub fn edit(text: &str, removed: &[&Setting], added: &[&Setting]) -> Option<String> {
        // Adding first keeps a heading whose only setting is replaced.
        let added = added.iter().try_fold(text.to_owned(), |text, setting| add(text, setting))?;
        removed.iter().try_fold(added, |text, setting| remove(text, setting))
    }
}

fn add(mut text: String, setting: &Setting) -> Option<String> {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    let mut spans = Vec::new();
    let mut settings = Config::parse_with(&text, |span| spans.push(span)).settings;
    let is_sibling =
        |it: &Setting| it.section == setting.section && it.subsection == setting.subsection;
    match settings.iter().rposition(is_sibling) {
        Some(last) => {
            text.insert_str(lines(&text, &spans[last].setting).end, &setting.line());
            settings.insert(last + 1, setting.clone());
        }
        None => {
            text.extend([setting.heading(), setting.line()]);
            settings.push(setting.clone());
        }
    }
    holding(text, &settings)
}

fn remove(mut text: String, setting: &Setting) -> Option<String> {
    let mut spans = Vec::new();
    let mut settings = Config::parse_with(&text, |span| spans.push(span)).settings;
    let index = settings.iter().position(|it| it == setting)?;
    settings.remove(index);
    let span = spans.remove(index);
    text.replace_range(lines(&text, &span.setting), "");
    if spans.iter().all(|other| other.heading != span.heading) {
        text.replace_range(lines(&text, &span.heading), "");
    }
    holding(text, &settings)
}

/// `span`, with the blanks before it and the rest of its last line.
fn lines(text: &str, span: &Range<usize>) -> Range<usize> {
    let start = text[..span.start].trim_end_matches([' ', '\t']).len();
    if text[..span.end].ends_with('\n') {
        return start..span.end;
    }
    start..text[span.end..].find('\n').map_or(text.len(), |length| span.end + length + 1)
}

fn holding(text: String, settings: &[Setting]) -> Option<String> {
    let config = Config::parse(&text);
    (!config.damaged && config.settings == settings).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "# mine\r\n[a]\r\n\tk = 1 ; why\r\n\tbare\r\n[b \"x\"]\n\tk = two\\\nlines\n[c] k = é";

    #[test]
    fn everything_else_stays_as_it_was() {
        let [old, new] = [TEXT, "[a]\nn = a b\n[d]\nk = 4"].map(Config::parse);
        let added: Vec<_> = new.settings.iter().collect();
        assert_eq!(
            Config::edit(TEXT, &[&old.settings[2]], &added).unwrap(),
            "# mine\r\n[a]\r\n\tk = 1 ; why\r\n\tbare\r\n\tn = \"a b\"\n[c] k = é\n[d]\n\tk = 4\n"
        );
    }

    #[test]
    fn any_text_is_edited_or_refused() {
        crate::fuzz::text(&[TEXT], 3000, |text| {
            let config = Config::parse(text);
            let all: Vec<_> = config.settings.iter().collect();
            let doubled = Config::edit(text, &[], &all);
            let emptied = Config::edit(text, &all, &[]);
            assert!(emptied.is_none_or(|text| Config::parse(&text).settings.is_empty()));
            doubled.is_some()
        });
    }
}
