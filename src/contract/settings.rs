//! Reads a file of settings as variables. Such a file may hold secrets, so no fault quotes it.

use super::yaml::{self, Item};
use super::{Format, dotenv, upper_snake};

/// The variables of a file, in order. Nested keys are joined with `_` and put in upper case. The
/// error says what is wrong, and where.
pub fn read_settings(format: Format, bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let on_line = |line: usize| format!("line {line} cannot be read");
    let text = yaml::decode("", bytes).map_err(|fault| fault.message)?;
    let mut found = Vec::new();
    match format {
        Format::Dotenv => {
            let assignments = dotenv::parse(&text).map_err(on_line)?;
            return Ok(assignments.into_iter().map(|found| (found.name, found.value)).collect());
        }
        Format::Properties => found = properties(&text),
        Format::Json | Format::Yaml => {
            yaml::read("", bytes, |top| flatten_yaml(top, "", &mut found)).map_err(|faults| {
                on_line(faults.errors.first().map_or(1, |fault| fault.at.line as usize))
            })?
        }
        Format::Toml => {
            let table = text.parse::<toml::Table>().map_err(|fault| {
                let before = text.bytes().take(fault.span().unwrap_or_default().start);
                on_line(before.filter(|byte| *byte == b'\n').count() + 1)
            })?;
            flatten_toml(&table, "", &mut found);
        }
    }
    found.sort();
    match found.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(format!("two of its keys both become {}", pair[0].0)),
        None => Ok(found),
    }
}

fn properties(text: &str) -> Vec<(String, String)> {
    let (mut found, mut whole) = (Vec::new(), String::new());
    // The empty line ends an entry that the file's last line continues.
    for line in text.lines().map(str::trim_start).chain([""]) {
        if whole.is_empty() && line.starts_with(['#', '!']) {
            continue;
        }
        let continues = (line.len() - line.trim_end_matches('\\').len()) % 2;
        whole.push_str(&line[..line.len() - continues]);
        if continues == 0 && !whole.is_empty() {
            let (key, value) =
                whole.split_at(whole.find(['=', ':', ' ', '\t']).unwrap_or(whole.len()));
            let value = value.trim_start();
            let value = value.strip_prefix(['=', ':']).unwrap_or(value).trim_start();
            found.push((upper_snake(key), unescape(value)));
            whole.clear();
        }
    }
    found
}

fn unescape(text: &str) -> String {
    let (mut units, mut chars) = (Vec::<u16>::new(), text.chars());
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        let c = match escaped {
            Some('u') => {
                units.extend(u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16));
                continue;
            }
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(c),
        };
        units.extend(c.encode_utf16(&mut [0; 2]).iter());
    }
    String::from_utf16_lossy(&units)
}

/// Names longer than this cannot be asked for, and would make deep files grow as their square.
const MAX_NAME: usize = 256;

fn flatten_yaml(map: Item, prefix: &str, found: &mut Vec<(String, String)>) {
    if prefix.len() >= MAX_NAME {
        return;
    }
    for item in map.entries() {
        let name = format!("{prefix}{}", upper_snake(item.key()));
        if item.is_map() {
            flatten_yaml(item, &format!("{name}_"), found);
        } else if item.is_text() {
            found.extend(item.string().map(|value| (name, value)));
        }
    }
}

fn flatten_toml(table: &toml::Table, prefix: &str, found: &mut Vec<(String, String)>) {
    if prefix.len() >= MAX_NAME {
        return;
    }
    for (key, value) in table {
        let name = format!("{prefix}{}", upper_snake(key));
        match value {
            toml::Value::Table(inner) => flatten_toml(inner, &format!("{name}_"), found),
            toml::Value::Array(_) => {}
            toml::Value::String(text) => found.push((name, text.clone())),
            scalar => found.push((name, scalar.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_variables() {
        let wanted =
            [("APP_PORT", "80"), ("APP_URL", "http://é")].map(|(a, b)| (a.into(), b.into()));
        for (format, text) in [
            (Format::Dotenv, "APP_PORT=80\nAPP_URL=http://é"),
            (Format::Properties, "# c\napp.port = 80\napp-url: http\\:\\\n  //\\u00e9\n"),
            (
                Format::Json,
                "{\n\t\"app\": {\"port\": 80, \"url\": \"http://\\u00e9\", \"l\": [1]}\n}",
            ),
            (Format::Yaml, "app: {port: 80, url: 'http://é'}"),
            (Format::Toml, "[app]\nport = 80\nurl = 'http://é'"),
        ] {
            assert_eq!(read_settings(format, text.as_bytes()).unwrap(), wanted, "{format:?}");
        }
    }

    #[test]
    fn a_continued_property_is_never_lost() {
        let read = properties("a=1\\\n#2\nb=3\\");
        assert_eq!(read, [("A".into(), "1#2".into()), ("B".into(), "3".into())]);
    }

    #[test]
    fn a_fault_names_the_line_and_not_its_text() {
        for format in [Format::Dotenv, Format::Json, Format::Toml] {
            let fault = read_settings(format, b"\n{hunter2: \"").unwrap_err();
            assert_eq!(fault, "line 2 cannot be read", "{format:?}");
        }
        assert!(read_settings(Format::Yaml, b"a: {b: 1}\na_b: 2").unwrap_err().contains("A_B"));
    }
}
