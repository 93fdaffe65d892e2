//! Git's configuration syntax, read as git reads it and written back in one plain form.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::Hash;
use crate::disk;
use crate::profiles::Error;
use crate::profiles::redact::{Owner, Redactor};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    /// In lower case, like `key`.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// `None` for a bare key, which means true.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub settings: Vec<Setting>,
    /// Git would refuse it. The lines that make sense still say what to protect.
    pub damaged: bool,
    /// It holds more than is read.
    cut_short: bool,
}

/// Each setting holds a copy of its heading. No real file comes near this many bytes of them.
const MAX_COPIED: usize = 64 << 20;

/// Where a setting and the heading above it stand in the text.
pub(super) struct Span {
    pub heading: Range<usize>,
    pub setting: Range<usize>,
}

/// What is left to read. CRLF reads as one line feed.
struct Text<'a>(&'a str);

impl Text<'_> {
    fn peek(&self) -> Option<char> {
        Text(self.0).next()
    }

    fn next_if(&mut self, wanted: impl FnOnce(&char) -> bool) -> Option<char> {
        self.peek().filter(wanted).and_then(|_| self.next())
    }

    fn next_if_eq(&mut self, wanted: &char) -> Option<char> {
        self.next_if(|next| next == wanted)
    }
}

impl Iterator for Text<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let mut chars = self.0[usize::from(self.0.starts_with("\r\n"))..].chars();
        let next = chars.next();
        self.0 = chars.as_str();
        next
    }
}

impl Setting {
    /// `section.key`, whatever the subsection.
    pub fn name(&self) -> String {
        [&*self.section, &self.key].join(".")
    }

    pub(super) fn heading(&self) -> String {
        match &self.subsection {
            Some(subsection) => format!("[{} \"{}\"]\n", self.section, escaped(subsection)),
            None => format!("[{}]\n", self.section),
        }
    }

    pub(super) fn line(&self) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-./:@_*".contains(c);
        match &self.value {
            Some(value) if value.chars().all(is_plain) => format!("\t{} = {value}\n", self.key),
            Some(value) => format!("\t{} = \"{}\"\n", self.key, escaped(value)),
            None => format!("\t{}\n", self.key),
        }
    }
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Config {
    /// Empty where git on the host gets nothing from it either. Any other failure is an error, since
    /// the file may name what must be protected.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let real = crate::host::canonicalize_existing(path);
        let bytes = match disk::default_if_missing(disk::read(&real, disk::MAX_TEXT_BYTES)) {
            Err(_) if real.metadata().is_ok_and(|found| !found.is_file()) => Vec::new(),
            bytes => bytes.map_err(Error::at(path))?,
        };
        let config = Self::parse(&encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0);
        let (most, what) = (MAX_COPIED >> 20, "MiB of settings");
        match config.cut_short {
            true => Err(Error::TooMany { path: path.to_owned(), most, what }),
            false => Ok(config),
        }
    }

    pub fn parse(text: &str) -> Self {
        Self::parse_with(text, drop)
    }

    /// Also shows where each setting stands.
    pub(super) fn parse_with(whole: &str, mut each: impl FnMut(Span)) -> Self {
        let (text, mut this) = (&mut Text(whole.trim_start_matches('\u{feff}')), Self::default());
        let (mut heading, mut heading_at, mut copied) = ((String::new(), None), 0..0, 0);
        while let Some(next) = text.peek() {
            let (start, count) = (whole.len() - text.0.len(), this.settings.len());
            let read = match next {
                '#' | ';' => None,
                '[' => header(text).map(|found| heading = found),
                _ if next.is_ascii_whitespace() => text.next().map(drop),
                _ if next.is_ascii_alphabetic() && copied < MAX_COPIED => {
                    let ((section, subsection), key) = (heading.clone(), name(text));
                    copied += size_of::<Setting>() + section.len();
                    copied += subsection.as_ref().map_or(0, String::len);
                    let setting = |value| Setting { section, subsection, key, value };
                    assigned(text).map(|value| this.settings.push(setting(value)))
                }
                _ => None,
            };
            let span = start..whole.len() - text.0.len();
            if next == '[' {
                heading_at = span;
            } else if this.settings.len() > count {
                each(Span { heading: heading_at.clone(), setting: span });
            }
            if read.is_none() {
                this.damaged |= !matches!(next, '#' | ';');
                text.find(|c| *c == '\n');
            }
        }
        Self { cut_short: copied >= MAX_COPIED, ..this }
    }

    /// The values of `section.key`, whatever the subsection.
    pub fn all<'a>(&'a self, section: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
        let matching =
            self.settings.iter().filter(move |it| it.section == section && it.key == key);
        matching.filter_map(|setting| setting.value.as_deref())
    }

    /// Whether the last value of `section.key` is true.
    pub fn is_true(&self, section: &str, key: &str) -> bool {
        let last = self.settings.iter().rfind(|it| it.section == section && it.key == key);
        let is_true = |value: &str| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase());
        last.is_some_and(|setting| setting.value.as_deref().is_none_or(is_true))
    }

    pub fn hash(&self) -> Hash {
        let mut formats = self.all("extensions", "objectformat");
        if formats.any(|format| format == "sha256") { Hash::Sha256 } else { Hash::Sha1 }
    }

    /// A repository's settings at `path` as a task gets them, if that is otherwise. They have no
    /// credential, and include no file from outside the working tree: git stops at one that it can
    /// see but not read.
    pub fn cleaned(&self, path: &Path) -> Option<Self> {
        let (mut cleaned, mut redactor) = (self.clone(), Redactor::new(Owner::Project));
        cleaned.clean(&mut redactor);
        let top = path.ancestors().find(|dir| dir.ends_with(".git")).and_then(Path::parent);
        cleaned.rewrite_includes(|name| {
            let file = crate::host::canonicalize_existing(&path.with_file_name(name));
            top.is_none_or(|top| file.starts_with(top)).then(|| name.to_owned())
        });
        (redactor.changed || cleaned != *self).then_some(cleaned)
    }

    /// The files that it includes, on any condition.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        self.all("include", "path").chain(self.all("includeif", "path"))
    }

    /// The address of each remote, and each that an `insteadOf` makes of one.
    pub fn remotes(&self) -> Vec<String> {
        let rewrites =
            self.settings.iter().filter(|it| it.section == "url" && it.key == "insteadof");
        let rewritten = rewrites.flat_map(|Setting { subsection: base, value: start, .. }| {
            self.all("remote", "url").filter_map(move |url| {
                Some([base.as_deref()?, url.strip_prefix(start.as_deref()?)?].concat())
            })
        });
        self.all("remote", "url").map(str::to_owned).chain(rewritten).collect()
    }

    /// The files in which `git credential-store` is told to keep logins.
    pub fn login_files(&self) -> impl Iterator<Item = &str> {
        self.all("credential", "helper").filter_map(|helper| {
            let (_, file) = helper.strip_prefix("store ")?.split_once("--file")?;
            Some(file.trim_matches(['=', ' ', '"', '\'']))
        })
    }

    /// Gives each included file another name, or leaves it out.
    pub fn rewrite_includes(&mut self, mut rename: impl FnMut(&str) -> Option<String>) {
        self.settings.retain_mut(|Setting { section, key, value, .. }| {
            if !matches!(section.as_str(), "include" | "includeif") || key != "path" {
                return true;
            }
            *value = value.as_deref().and_then(&mut rename);
            value.is_some()
        });
    }

    pub fn clean(&mut self, redactor: &mut Redactor) {
        self.settings.retain_mut(|Setting { section, subsection, key, value }| {
            let text = value.as_deref().unwrap_or_default();
            // A helper may be a script that prints the password, and a signing key is only a name.
            let kept = match (section.as_str(), key.as_str()) {
                ("credential", "helper") => !text.contains('=') || redactor.keeps(section, text),
                ("user", "signingkey") => true,
                // A proxy needs no scheme, so its login is not found as a URL's.
                (_, "proxy") if text.contains('@') => redactor.keeps("password", text),
                _ => redactor.keeps(key, text),
            };
            for text in [subsection, value].into_iter().flatten() {
                *text = redactor.text(text).into_owned();
            }
            kept
        });
    }
}

fn name(text: &mut Text) -> String {
    let legal = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    std::iter::from_fn(|| text.next_if(legal)).map(|c| c.to_ascii_lowercase()).collect()
}

fn skip_blanks(text: &mut Text) {
    while text.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
}

fn header(text: &mut Text) -> Option<(String, Option<String>)> {
    text.next();
    let section = name(text);
    skip_blanks(text);
    if text.next_if_eq(&']').is_some() {
        return Some(match section.split_once('.') {
            Some((section, subsection)) => (section.into(), Some(subsection.into())),
            None => (section, None),
        });
    }
    text.next_if_eq(&'"')?;
    let mut subsection = String::new();
    loop {
        match text.next_if(|c| *c != '\n')? {
            '"' => return text.next_if_eq(&']').and(Some((section, Some(subsection)))),
            '\\' => subsection.push(text.next_if(|c| *c != '\n')?),
            other => subsection.push(other),
        }
    }
}

fn assigned(text: &mut Text) -> Option<Option<String>> {
    skip_blanks(text);
    match text.next() {
        None | Some('\n') => return Some(None),
        Some('=') => skip_blanks(text),
        Some(_) => return None,
    }
    let (mut value, mut length, mut quoted) = (String::new(), 0, false);
    while let Some(next) = text.next_if(|c| *c != '\n' && (quoted || !matches!(c, '#' | ';'))) {
        match next {
            '"' => quoted = !quoted,
            '\\' => value.extend(match text.next() {
                None | Some('\n') => None,
                Some('n') => Some('\n'),
                Some('t') => Some('\t'),
                Some('b') => Some('\x08'),
                same @ Some('\\' | '"') => same,
                Some(_) => return None,
            }),
            other => value.push(other),
        }
        if quoted || !next.is_ascii_whitespace() {
            length = value.len();
        }
    }
    value.truncate(length);
    (!quoted).then_some(Some(value))
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.iter().try_for_each(|it| write!(f, "{}{}", it.heading(), it.line()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_quotes_comments_and_continued_lines() {
        let text = "[Core] HooksPath = \" a;b\" c \\\r\n d # note\r\n\tbare\n[x.y]\nk=\\\"\n";
        let config = Config::parse(text);
        assert_eq!(config.all("core", "hookspath").collect::<Vec<_>>(), [" a;b c  d"]);
        assert_eq!(
            (config.settings[1].value.as_deref(), config.settings[2].value.as_deref()),
            (None, Some("\""))
        );
        assert_eq!(Config::parse(&config.to_string()), config);
        let conflicted = Config::parse("[a]\nk = v\n=======\nk = \"x\nk = w\n");
        assert!(conflicted.damaged && conflicted.all("a", "k").eq(["v", "w"]));
        assert!(
            ["[a", "[a]\nk = \"x", "[a \"b]", "[a \"b\\\nc\"]", "="]
                .iter()
                .all(|bad| Config::parse(bad).damaged)
        );
    }

    #[test]
    fn a_long_heading_is_not_copied_without_end() {
        let config =
            Config::parse(&format!("[a \"{}\"]\n{}", "b".repeat(1 << 20), "k\n".repeat(999)));
        assert!(config.damaged && config.settings.len() <= 64);
    }

    #[test]
    fn credentials_go_from_values_and_from_subsections() {
        let text = "[remote \"o\"]\nurl = https://u:SECRET@h.test/r\n\
            [http \"https://h.test/\"]\nextraHeader = AUTHORIZATION: basic SECRET\n\
            [url \"https://SECRET@h.test/\"]\ninsteadOf = h:\n\
            [credential]\nhelper = \"!echo password=SECRET\"\nhelper = store\n";
        let mut config = Config::parse(text);
        config.clean(&mut Redactor::new(Owner::Project));
        let clean = config.to_string();
        assert!(!clean.contains("SECRET") && clean.contains("https://h.test/r"), "{clean}");
        assert_eq!(config.settings.len(), 3);
    }

    #[test]
    fn a_damaged_file_is_written_back_with_the_same_settings() {
        let sample = "[Core] hooksPath = \" a;é\" \\\r\n d # note\n\tbare\n[x.y]\nk=\\\"\\t\n\
            [remote \"o\\\"r\"]\nurl = https://h.test/r\n";
        crate::fuzz::text(&[sample], 10_000, |text| {
            let config = Config::parse(text);
            assert_eq!(Config::parse(&config.to_string()).settings, config.settings);
            !config.damaged
        });
    }
}
