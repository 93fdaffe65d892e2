//! Typed access to the tree. A value of the wrong shape is reported and then reads as absent, so
//! one pass finds every fault.

use std::cell::Cell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::Reader;
use super::tree::{Entry, Node, Value};
use crate::contract::{Diagnostic, Located, Location, suggestion};
use crate::pattern::{self, MAX_PATTERNS, Pattern};

/// A value, or the place where one could have stood. A key with nothing after it is an absent
/// scalar, an empty list or an empty map.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    reader: &'a Reader,
    node: Option<&'a Node>,
    /// The key above it, or empty at the top.
    key: &'a str,
    key_at: &'a Location,
}

impl<'a> Item<'a> {
    pub(super) fn new(reader: &'a Reader, node: &'a Node) -> Self {
        Self { reader, node: Some(node), key: "", key_at: &node.at }
    }

    fn of(self, entry: &'a Entry) -> Self {
        Self { node: Some(&entry.node), key: &entry.key, key_at: &entry.at, ..self }
    }

    fn value(self) -> &'a Value {
        self.node.map_or(&Value::Null, |node| &node.value)
    }

    pub fn key(self) -> &'a str {
        self.key
    }

    /// Where its key was written.
    pub fn key_at(self) -> &'a Location {
        self.key_at
    }

    /// Where a scalar was written, and for anything else its key.
    pub fn at(self) -> &'a Location {
        match self.node {
            Some(node) if self.is_text() => &node.at,
            _ => self.key_at,
        }
    }

    /// Itself, if its key was written.
    pub fn present(self) -> Option<Self> {
        self.node.map(|_| self)
    }

    /// Itself, if something stands after its key.
    pub fn given(self) -> Option<Self> {
        (!matches!(self.value(), Value::Null)).then_some(self)
    }

    /// About how many bytes a copy of it takes.
    pub fn size(self) -> usize {
        self.node.map_or(0, |node| node.measure().0)
    }

    pub fn is_text(self) -> bool {
        matches!(self.value(), Value::Text(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.value(), Value::List(_))
    }

    pub fn is_map(self) -> bool {
        matches!(self.value(), Value::Map(_))
    }

    /// Reports a fault here. `fix` may be empty.
    pub fn error(self, message: &str, fix: &str) {
        self.reader.error(self.at(), message, fix);
    }

    /// Reports that `word` is no `what`, with the nearest of `known`.
    pub fn unknown<'k>(self, what: &str, word: &str, known: impl Iterator<Item = &'k str> + Clone) {
        self.reader.report(|| {
            let message = format!("unknown {what} `{word}`");
            Diagnostic::new(self.at(), &message, &suggestion(word, known))
        });
    }

    fn expected<T>(self, shape: &str, fix: &str) -> Option<T> {
        match self.key {
            "" => self.error(&format!("the file must hold {shape}"), fix),
            key => self.error(&format!("`{key}` takes {shape}"), fix),
        }
        None
    }

    /// Itself, after reporting it if it has no value.
    pub fn required(self) -> Self {
        if self.given().is_none() {
            let key = self.key;
            self.error(&format!("`{key}` is missing"), &format!("give `{key}` a value"));
        }
        self
    }

    /// Itself, unless it is a list or map too long for its entries to be compared with one another.
    pub fn few(self) -> Self {
        const MAX_ENTRIES: usize = 256;
        let length = match self.value() {
            Value::List(nodes) => nodes.len(),
            Value::Map(entries) => entries.len(),
            _ => 0,
        };
        if length <= MAX_ENTRIES {
            return self;
        }
        self.error(&format!("`{}` has more than {MAX_ENTRIES} entries", self.key), "list fewer");
        Self { node: None, ..self }
    }

    pub fn locate<T>(self, value: T) -> Located<T> {
        Located { value, at: Some(self.at().clone()) }
    }

    /// Any scalar, as it was written.
    pub fn text(self) -> Option<&'a str> {
        match self.value() {
            Value::Null => None,
            Value::Text(text) if text.contains('\0') => self.expected("text with no NUL", ""),
            Value::Text(text) => Some(text),
            _ => self.expected("text", "quote a value that holds `: ` or starts with `[` or `{`"),
        }
    }

    pub fn string(self) -> Option<String> {
        self.text().map(str::to_owned)
    }

    pub fn flag(self) -> Option<bool> {
        match self.text()? {
            "true" | "True" | "TRUE" => Some(true),
            "false" | "False" | "FALSE" => Some(false),
            _ => self.expected("`true` or `false`", ""),
        }
    }

    pub fn is_true(self) -> bool {
        self.flag() == Some(true)
    }

    pub fn number<T: TryFrom<u64>>(self) -> Option<T> {
        let number = self.text()?.parse::<u64>().ok().and_then(|number| number.try_into().ok());
        number.or_else(|| self.expected("a whole number within its range", ""))
    }

    /// A value whose parser's error says how to write it.
    pub fn parsed<T: FromStr<Err: Display>>(self) -> Option<Located<T>> {
        self.parsed_by(str::parse)
    }

    pub fn parsed_by<T, E: Display>(
        self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<Located<T>> {
        let text = self.text()?;
        let report = |fix: E| {
            self.error(&format!("`{text}` is not valid in `{}`", self.key), &fix.to_string());
        };
        parse(text).map_err(report).ok().map(|value| self.locate(value))
    }

    /// A path that is not empty.
    pub fn path(self) -> Option<Located<PathBuf>> {
        self.parsed_by(|text| match text {
            "" => Err("name a path; `.` is the workspace"),
            _ => Ok(text.into()),
        })
    }

    /// A list of paths and patterns, with the relative ones moved into `dir`.
    pub fn restrictions(self, dir: &Path) -> Vec<Located<PathBuf>> {
        let entries = self.list(|item| {
            let written = item.path()?.value;
            item.parsed_by(|_| pattern::check_unexpanded(&written))?;
            let is_moved = !dir.as_os_str().is_empty() && !written.starts_with("~");
            let moved = if is_moved { pattern::beneath(dir, &written) } else { written.clone() };
            item.parsed_by(|_| Pattern::parse(&written).and(Pattern::parse(&moved)).map(drop))?;
            Some(item.locate(moved))
        });
        if entries.iter().filter(|entry| pattern::has_wildcards(&entry.value)).count()
            > MAX_PATTERNS
        {
            let message = format!("`{}` has more than {MAX_PATTERNS} patterns", self.key);
            self.error(&message, "list fewer");
        }
        entries
    }

    pub fn duration(self) -> Option<Duration> {
        self.parsed_by(crate::contract::parse_duration).map(|found| found.value)
    }

    /// One of a few words.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        self.place_among(choices.iter().map(|(word, _)| *word)).map(|place| choices[place].1)
    }

    /// One of a few words, as it was written.
    pub fn word(self, words: &[&'static str]) -> Option<&'static str> {
        self.place_among(words.iter().copied()).map(|place| words[place])
    }

    fn place_among<'k>(self, words: impl Iterator<Item = &'k str> + Clone) -> Option<usize> {
        let text = self.text()?;
        let place = words.clone().position(|word| word == text);
        if place.is_none() {
            self.unknown(self.key, text, words);
        }
        place
    }

    /// The elements of a list.
    pub fn items(self) -> impl Iterator<Item = Self> + use<'a> {
        let nodes = match self.value() {
            Value::Null => None,
            Value::List(nodes) => Some(nodes),
            _ => self.expected("a list", &format!("write `{}: [...]`", self.key)),
        };
        nodes.into_iter().flatten().filter_map(move |node| {
            let item = Self { node: Some(node), key_at: &node.at, ..self };
            match node.value {
                Value::Null => item.expected("no empty entry", "remove it, or quote a lone `~`"),
                _ => Some(item),
            }
        })
    }

    /// The elements of a list that `read` accepts.
    pub fn list<T>(self, read: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        self.items().filter_map(read).collect()
    }

    /// Like [`Item::list`], but an absent key differs from an empty list.
    pub fn optional_list<T>(self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        self.present().map(|item| item.list(read))
    }

    pub fn strings(self) -> Vec<String> {
        self.list(Self::string)
    }

    fn map(self) -> &'a [Entry] {
        match self.value() {
            Value::Null => &[],
            Value::Map(entries) => entries,
            _ => self.expected("a map", "write `key: value` lines").unwrap_or_default(),
        }
    }

    /// The values of a map whose keys the author chooses. [`Item::key`] gives each one's.
    pub fn entries(self) -> impl Iterator<Item = Self> + use<'a> {
        self.map().iter().map(move |entry| self.of(entry))
    }

    /// The value under `key`, with no check of this value's shape or its other keys.
    pub fn peek(self, key: &'a str) -> Self {
        let entries = if self.is_map() { self.map() } else { &[] };
        match entries.iter().find(|entry| &*entry.key == key) {
            Some(entry) => self.of(entry),
            None => Self { node: None, key, ..self },
        }
    }

    /// Reads a map of fixed keys. Each key that `read` did not ask for is reported, with the
    /// nearest that it did.
    pub fn fields<T>(self, read: impl FnOnce(&Fields<'a>) -> T) -> T {
        let entries = self.map();
        let first = self.reader.asked.borrow().len();
        let fields = Fields { item: self, all_known: Cell::new(false) };
        let value = read(&fields);
        let mut asked = self.reader.asked.borrow_mut();
        let known = &asked[first..];
        for Entry { key, at, .. } in entries {
            if !fields.all_known.get() && !known.contains(&&**key) {
                Self { node: None, key_at: at, ..self }.unknown("key", key, known.iter().copied());
            }
        }
        asked.truncate(first);
        value
    }

    /// Like [`Item::fields`], but `None` when the key is absent.
    pub fn optional_fields<T>(self, read: impl FnOnce(&Fields<'a>) -> T) -> Option<T> {
        self.present().map(|item| item.fields(read))
    }
}

/// The keys of one map.
pub struct Fields<'a> {
    item: Item<'a>,
    all_known: Cell<bool>,
}

impl<'a> Fields<'a> {
    /// Ask before reading a nested map, never from inside it.
    pub fn get(&self, key: &'static str) -> Item<'a> {
        self.item.reader.asked.borrow_mut().push(key);
        self.item.peek(key)
    }

    /// Accepts keys that only describe, whatever they hold.
    pub fn accept(&self, keys: &[&'static str]) {
        self.item.reader.asked.borrow_mut().extend(keys);
    }

    /// Accepts every key, for a map that will be refused or was already reported as a whole.
    pub fn accept_all(&self) {
        self.all_known.set(true);
    }

    /// The map itself.
    pub fn item(&self) -> Item<'a> {
        self.item
    }
}
