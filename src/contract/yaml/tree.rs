//! Builds a tree from the parser's events, within fixed limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Marker, Options, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::Reader;
use crate::contract::{Diagnostic, Location};

const NO_BREAK_SPACE: char = '\u{a0}';
const MAX_NESTING: usize = 64;
const MAX_NODES: usize = 1_000_000;
/// What anchors and aliases may copy in all, counting each node as its size and its text.
const MAX_COPIED_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Location,
    pub(super) value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Text(Box<str>),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: Box<str>,
    pub at: Location,
    pub node: Node,
}

impl Node {
    /// Lays `over` on this: maps merge, lists and scalars replace.
    pub fn merge(&mut self, over: Self) {
        match (&mut self.value, over.value) {
            (Value::Map(_), Value::Null) => {}
            (Value::Map(entries), Value::Map(added)) => {
                let keys = entries.iter().map(|entry| entry.key.clone());
                let places: HashMap<_, _> = keys.zip(0..).collect();
                for entry in added {
                    match places.get(&entry.key) {
                        Some(&place) => Node::merge(&mut entries[place].node, entry.node),
                        None => entries.push(entry),
                    }
                }
            }
            (_, value) => *self = Self { at: over.at, value },
        }
    }

    /// Takes a key out of a map.
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Value::Map(entries) = &mut self.value else { return None };
        let place = entries.iter().position(|entry| &*entry.key == key)?;
        Some(entries.remove(place).node)
    }

    /// What a copy costs in bytes, and how deep it is.
    pub(super) fn measure(&self) -> (usize, usize) {
        let own = size_of::<Entry>();
        let add = |(bytes, depth): (usize, usize), (more, below): (usize, usize)| {
            (bytes + more, depth.max(below + 1))
        };
        match &self.value {
            Value::Null => (own, 0),
            Value::Text(text) => (own + text.len(), 0),
            Value::List(nodes) => nodes.iter().map(Self::measure).fold((own, 0), add),
            Value::Map(entries) => entries.iter().fold((own, 0), |(bytes, depth), entry| {
                add((bytes + entry.key.len(), depth), entry.node.measure())
            }),
        }
    }
}

pub(super) fn parse(file: &Arc<str>, text: &str, reader: &Reader) -> Result<Node, Diagnostic> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let parser = Parser::new_from_str_with_options(text, options);
    let anchors = HashMap::new();
    let mut builder = Builder { parser, text, file, reader, anchors, nodes: 0, copied: 0 };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (Event::DocumentStart { .. }, start) => {
                let (event, at) = builder.next()?;
                let node = builder.node(event, at, 0)?;
                if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
                    let fix = "keep one document in a file";
                    return Err(Diagnostic::new(&start, "a second YAML document starts here", fix));
                }
            }
            _ => {}
        }
    }
    let at = Location { file: file.clone(), line: 1, column: 1 };
    Ok(root.unwrap_or(Node { at, value: Value::Null }))
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    file: &'a Arc<str>,
    reader: &'a Reader,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    copied: usize,
}

impl<'a> Builder<'a> {
    fn place(&self, marker: &Marker) -> Location {
        let (line, column) = (marker.line() as u32, marker.col() as u32 + 1);
        Location { file: self.file.clone(), line, column }
    }

    fn next(&mut self) -> Result<(Event<'a>, Location), Diagnostic> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.place(&span.start))),
            Some(Err(error)) => Err(self.syntax(&error)),
            None => Err(Diagnostic::of_file(self.file, "the YAML ends too early", "")),
        }
    }

    fn syntax(&self, error: &ScanError) -> Diagnostic {
        let message = format!("invalid YAML: {}", error.info());
        // The parser notices on that line or the next.
        let near = self.text.lines().zip(1..).skip(error.marker().line().saturating_sub(2));
        if let Some((_, line)) = near.take(2).find(|(text, _)| text.contains(NO_BREAK_SPACE)) {
            let fix = format!("line {line} holds a no-break space; type an ordinary one");
            return Diagnostic::new(&self.place(error.marker()), &message, &fix);
        }
        let fix = "indent with spaces, and quote a value that holds `: ` or starts with a symbol";
        Diagnostic::new(&self.place(error.marker()), &message, fix)
    }

    fn node(&mut self, event: Event<'a>, at: Location, depth: usize) -> Result<Node, Diagnostic> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let message = format!("the file holds more than {MAX_NODES} values");
            return Err(Diagnostic::new(&at, &message, "split it into members"));
        }
        check_nesting(&at, depth)?;
        let anchor = event.anchor_id();
        let tagged = event.tag().is_some();
        if let Some(tag) = event.tag() {
            self.check_tag(tag, &at);
        }
        let value = match event {
            Event::Scalar { value, style, .. } => {
                let bare = matches!(style, ScalarStyle::Plain { .. }) && !tagged;
                if bare && matches!(&*value, "" | "~" | "null" | "Null" | "NULL") {
                    Value::Null
                } else {
                    Value::Text(value.into())
                }
            }
            Event::SequenceStart { .. } => Value::List(self.list(depth + 1)?),
            Event::MappingStart { .. } => Value::Map(self.map(depth + 1)?),
            Event::Alias { anchor_id, .. } => {
                let Some(node) = self.anchors.get(&anchor_id) else {
                    return Err(Diagnostic::new(&at, "an alias stands inside its own anchor", ""));
                };
                return copy(node, &mut self.copied, &at, depth);
            }
            _ => return Err(Diagnostic::new(&at, "invalid YAML: a value is missing", "")),
        };
        let node = Node { at, value };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, copy(&node, &mut self.copied, &node.at, depth)?);
        }
        Ok(node)
    }

    fn check_tag(&self, tag: &Tag, at: &Location) {
        if !matches!(tag.core_suffix(), Some("str" | "int" | "bool" | "float" | "seq" | "map")) {
            let message = format!("the YAML tag `{}` is not supported", tag.original());
            self.reader.error(at, &message, "quote a value that starts with `!`");
        }
    }

    /// Text from a chat or a document. In a list of what to deny or hide, it would match nothing.
    fn check_pasted(&self, item: &str, at: &Location) {
        let what = if item.starts_with(['“', '‘']) && item.ends_with(['”', '’']) {
            "is in typographic quotes"
        } else if item.starts_with(NO_BREAK_SPACE) || item.ends_with(NO_BREAK_SPACE) {
            "has a no-break space at one end"
        } else {
            return;
        };
        let fix = "retype it, or put it in straight quotes if it is meant";
        self.reader.error(at, &format!("this item {what}, which YAML takes as part of it"), fix);
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        let mut nodes = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(nodes),
                (event, at) => {
                    if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } = &event {
                        self.check_pasted(value, &at);
                    }
                    nodes.push(self.node(event, at, depth)?)
                }
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (event, at) = self.next()?;
            let merges = match event {
                Event::MappingEnd { .. } => break,
                _ => matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))),
            };
            let Node { at, value } = self.node(event, at, depth)?;
            let (event, value_at) = self.next()?;
            let node = self.node(event, value_at, depth)?;
            match value {
                _ if merges => self.flatten(node, &mut merged),
                Value::Text(key) => entries.push(Entry { key, at, node }),
                _ => self.reader.error(&at, "a key must be text", "quote it"),
            }
        }
        self.drop_duplicates(&mut entries);
        if !merged.is_empty() {
            let mut seen: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
        }
        Ok(entries)
    }

    /// The entries that a `<<` key brings in.
    fn flatten(&self, node: Node, merged: &mut Vec<Entry>) {
        match node.value {
            Value::Map(entries) => merged.extend(entries),
            Value::List(nodes) => nodes.into_iter().for_each(|node| self.flatten(node, merged)),
            _ => self.reader.error(&node.at, "`<<` takes a map or a list of maps", ""),
        }
    }

    fn drop_duplicates(&self, entries: &mut Vec<Entry>) {
        const FEW: usize = 24;
        let repeats = |index: usize| entries[..index].iter().any(|e| e.key == entries[index].key);
        if entries.len() <= FEW && !(0..entries.len()).any(repeats) {
            return;
        }
        let mut lines = HashMap::with_capacity(entries.len());
        entries.retain(|Entry { key, at, .. }| {
            let Some(first) = lines.get(key) else {
                return lines.insert(key.clone(), at.line).is_none();
            };
            let fix = format!("it is also on line {first}: keep one of them");
            self.reader.error(at, &format!("duplicate key `{key}`"), &fix);
            false
        });
    }
}

fn check_nesting(at: &Location, depth: usize) -> Result<(), Diagnostic> {
    if depth <= MAX_NESTING {
        return Ok(());
    }
    Err(Diagnostic::new(at, &format!("nested more than {MAX_NESTING} levels deep"), "flatten it"))
}

fn copy(node: &Node, copied: &mut usize, at: &Location, depth: usize) -> Result<Node, Diagnostic> {
    let (bytes, below) = node.measure();
    check_nesting(at, depth + below)?;
    *copied += bytes;
    if *copied > MAX_COPIED_BYTES {
        let message = format!("aliases expand to more than {} MiB", MAX_COPIED_BYTES >> 20);
        return Err(Diagnostic::new(at, &message, "use fewer or smaller aliases"));
    }
    Ok(node.clone())
}
