//! Finds the simple commands in shell text. It is for reading only.

use std::collections::HashMap;

/// One simple command, and whether a pipe feeds it.
#[derive(Debug, PartialEq, Eq)]
pub struct SimpleCommand {
    pub words: Vec<String>,
    pub piped: bool,
}

/// How a script names its own directory. It is read as a variable, so that the path stays one word.
const OWN_DIR: [&str; 4] = [
    "$(dirname \"$0\")",
    "$(dirname $0)",
    "$(dirname \"${0}\")",
    "$(dirname \"${BASH_SOURCE[0]}\")",
];

pub fn commands(text: &str) -> Vec<SimpleCommand> {
    let mut cutter = Splitter::default();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let own_dir = OWN_DIR.iter().filter(|_| line.contains("dirname"));
        cutter.line(&own_dir.fold(line.to_owned(), |line, it| line.replace(it, "$_")));
        for end in std::mem::take(&mut cutter.documents) {
            let document = Vec::from_iter(lines.by_ref().take_while(|line| line.trim() != end));
            if let Some(command) = cutter.found.last_mut() {
                command.words.push(document.join(" "));
            }
        }
    }
    cutter.cut(false);
    name_programs(&mut cutter.found);
    cutter.found
}

/// Fills in a program that is given by a variable which the same text has set to plain words.
fn name_programs(commands: &mut [SimpleCommand]) {
    let mut values = HashMap::<String, Vec<String>>::new();
    for SimpleCommand { words, .. } in commands {
        let variable = words[0].strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        if let Some(value) = variable.and_then(|name| values.get(name)) {
            drop(words.splice(..1, value.iter().cloned()));
        } else if let [only] = &words[..]
            && let Some((name, value)) = only.split_once('=')
            && (1..256).contains(&value.trim().len())
            && !value.contains('$')
        {
            values.insert(name.to_owned(), value.split_whitespace().map(str::to_owned).collect());
        }
    }
}

#[derive(Default)]
struct Splitter {
    found: Vec<SimpleCommand>,
    current: String,
    piped: bool,
    quote: Option<char>,
    /// For each open bracket, the quote that it interrupted.
    brackets: Vec<Option<char>>,
    /// The words that end the here-documents which follow this line.
    documents: Vec<String>,
}

impl Splitter {
    fn line(&mut self, line: &str) {
        let mut chars = line.char_indices();
        while let Some((at, c)) = chars.next() {
            match (self.quote, c) {
                (Some(quote), _) if c == quote => self.set_quote(None, c),
                (Some('\''), _) => self.current.push(c),
                (_, '\\') => match chars.next() {
                    Some((_, escaped)) => self.current.extend([c, escaped]),
                    None => return,
                },
                (quote, '(') if quote.is_none() || self.current.ends_with('$') => {
                    self.current.extend(self.quote.take());
                    self.cut(false);
                    self.brackets.push(quote);
                }
                (Some(_), _) => self.current.push(c),
                (None, '\'' | '"') => self.set_quote(Some(c), c),
                (None, ')') => {
                    self.cut(false);
                    self.quote = self.brackets.pop().flatten();
                    // What follows in the string is an argument, and no program's name.
                    self.current.extend(self.quote.map(|quote| format!(": {quote}")));
                }
                (None, '#') if self.current.is_empty() || self.current.ends_with(' ') => break,
                (None, '&') if self.current.ends_with(['>', '<']) => self.current.push(c),
                (None, '|') => {
                    self.cut(!line[..at].ends_with('|') && !line[at..].starts_with("||"))
                }
                (None, ';' | '&' | '`') => self.cut(false),
                (None, _) => {
                    self.current.push(c);
                    self.note_document(&line[..at], &line[at..]);
                }
            }
        }
        match self.quote {
            Some(_) => self.current.push('\n'),
            None if self.current.trim().is_empty() => {}
            None => self.cut(false),
        }
    }

    fn set_quote(&mut self, quote: Option<char>, mark: char) {
        self.quote = quote;
        self.current.push(mark);
    }

    fn note_document(&mut self, before: &str, rest: &str) {
        let (Some(rest), false) = (rest.strip_prefix("<<"), before.ends_with('<')) else { return };
        let name = rest.trim_start_matches(['-', ' ', '\'', '"', '\\']);
        let end = name.split(|c: char| !c.is_alphanumeric() && c != '_').next();
        self.documents
            .extend(end.filter(|end| end.starts_with(char::is_alphabetic)).map(str::to_owned));
    }

    fn cut(&mut self, pipes: bool) {
        let words = shlex::split(&std::mem::take(&mut self.current)).unwrap_or_default();
        let piped = std::mem::replace(&mut self.piped, pipes);
        if !words.is_empty() {
            self.found.push(SimpleCommand { words, piped });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(text: &str) -> String {
        let name = |simple: SimpleCommand| {
            format!("{}{}", if simple.piped { "|" } else { "" }, simple.words[0])
        };
        commands(text).into_iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn operators_and_substitutions_separate_commands() {
        assert_eq!(
            programs("a 2>&1 && b || c; (d) |\n e \\\n x\nf \"$(g) y\""),
            "a b c d |e f g :"
        );
    }

    #[test]
    fn quotes_comments_and_documents_hold_no_commands() {
        assert_eq!(programs("a 'x; y' \"z\n| (w)\" # ; v\nb <<-'END'\nu\n\tEND\nc"), "a b c");
    }
}
