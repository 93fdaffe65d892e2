//! Pieces of YAML, as Prettier lays them out by default.

use std::borrow::Cow;

use crate::contract::printable;

const WIDTH: usize = 80;

/// The lines of a list. `key` begins with its indentation.
pub fn list(key: &str, words: &[impl AsRef<str>]) -> String {
    let words: Vec<_> = words.iter().map(|word| scalar(word.as_ref())).collect();
    let line = format!("{key}: [{}]\n", words.join(", "));
    if line.len() <= WIDTH {
        return line;
    }
    let indent = &key[..key.len() - key.trim_start().len()];
    words.iter().fold(format!("{key}:\n"), |text, word| text + indent + "  - " + word + "\n")
}

/// `text` as a YAML scalar that reads back as that text, in any reader.
pub fn scalar(text: &str) -> Cow<'_, str> {
    const OTHER_TYPES: [&str; 11] =
        ["null", "true", "false", "yes", "no", "on", "off", "y", "n", ".inf", ".nan"];
    let start =
        text.trim_start_matches(['-', '.', '/']).starts_with(|c: char| c.is_ascii_alphabetic());
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=".contains(c));
    let unsigned = text.trim_start_matches('-');
    let typed = OTHER_TYPES.iter().any(|word| word.eq_ignore_ascii_case(unsigned));
    if start && plain && !typed && !text.ends_with(':') && !text.starts_with("---") {
        return text.into();
    }
    if text.contains('"') && printable(text) == text {
        return format!("'{}'", text.replace('\'', "''")).into();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if matches!(printable(c.encode_utf8(&mut [0; 4])), Cow::Owned(_)) => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>()).into()
}

/// A project's own settings for Prettier may be a program, so each top-level key is left as it is.
pub fn exempt_from_prettier(text: &str) -> String {
    let is_block = |line: &str| line.starts_with(char::is_alphabetic) && line.ends_with(':');
    let mark = |line| if is_block(line) { "# prettier-ignore\n" } else { "" };
    text.lines().flat_map(|line| [mark(line), line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::yaml;

    #[test]
    fn any_text_reads_back_as_itself() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet: Vec<_> =
            "an -.:#'\"\\\n\t{}[],&*!|>%@`~\u{7f}\u{85}\u{2028}é1".chars().collect();
        for _ in 0..3000 {
            let length = random.usize(..5);
            let word: String =
                (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let words = vec![word.clone(); random.usize(1..20)];
            let text = format!("a:\n{}", list(&format!("  {}", scalar(&word)), &words));
            let read = yaml::read("", text.as_bytes(), |top| {
                top.peek("a")
                    .entries()
                    .map(|item| (item.key().to_owned(), item.strings()))
                    .collect::<Vec<_>>()
            });
            assert_eq!(read.unwrap(), [(word, words)], "{text}");
        }
    }
}
