//! The one YAML reader, for contracts and operator policies: a tree that knows its lines, and typed
//! access that notes every fault and carries on.

mod item;
mod tree;

use std::cell::RefCell;
use std::sync::Arc;

pub use item::{Fields, Item};
pub use tree::Node;

use super::{Diagnostic, Diagnostics, Location};

/// The largest file that is read, in bytes.
pub const MAX_BYTES: usize = 8 << 20;

/// Reads one file with `typed`. The result stands only if nothing was wrong.
pub fn read<T>(file: &str, bytes: &[u8], typed: impl FnOnce(Item) -> T) -> Result<T, Diagnostics> {
    let reader = Reader::default();
    let value = reader.parse(file, bytes).map(|tree| typed(reader.item(&tree)));
    reader.finish(value)
}

/// Turns a saved file into text: UTF-8, or whatever its byte order mark says.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Diagnostic> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let fault = if malformed { text.find('\u{fffd}') } else { text.find('\0') };
    let Some(offset) = fault else { return Ok(text.into_owned()) };
    let line = text[..offset].matches('\n').count() as u32 + 1;
    let at = Location { file: file.into(), line, column: 1 };
    let message = "this is not UTF-8 text, nor UTF-16 with a byte order mark";
    Err(Diagnostic::new(&at, message, "save the file as UTF-8"))
}

/// Collects the faults of one or more files.
#[derive(Default)]
pub struct Reader {
    texts: RefCell<Vec<(Arc<str>, String)>>,
    faults: RefCell<Diagnostics>,
    /// The keys asked for so far, by every map that is being read.
    asked: RefCell<Vec<&'static str>>,
}

impl Reader {
    /// `None` when the file is too broken to read on.
    pub fn parse(&self, file: &str, bytes: &[u8]) -> Option<Node> {
        if bytes.len() > MAX_BYTES {
            let message = format!("the file is larger than {} MiB", MAX_BYTES >> 20);
            self.report(|| Diagnostic::of_file(file, &message, "move long scripts to files"));
            return None;
        }
        let text = decode(file, bytes).map_err(|fault| self.report(|| fault)).ok()?;
        let file: Arc<str> = file.into();
        let tree = tree::parse(&file, &text, self).map_err(|fault| self.report(|| fault)).ok();
        self.texts.borrow_mut().push((file, text));
        tree
    }

    pub fn item<'a>(&'a self, node: &'a Node) -> Item<'a> {
        Item::new(self, node)
    }

    pub fn report(&self, fault: impl FnOnce() -> Diagnostic) {
        self.faults.borrow_mut().add(fault);
    }

    pub fn error(&self, at: &Location, message: &str, fix: &str) {
        self.report(|| Diagnostic::new(at, message, fix));
    }

    /// `value`, unless there is none or a fault was reported.
    pub fn finish<T>(self, value: Option<T>) -> Result<T, Diagnostics> {
        let mut faults = self.faults.into_inner();
        if let Some(value) = value
            && faults.errors.is_empty()
        {
            return Ok(value);
        }
        let texts = self.texts.into_inner();
        faults.errors.sort_by_key(|fault| (fault.at.file.clone(), fault.at.line, fault.at.column));
        faults.errors.dedup();
        for fault in &mut faults.errors {
            if let Some((_, text)) = texts.iter().find(|(file, _)| *file == fault.at.file) {
                fault.quote(text);
            }
        }
        Err(faults)
    }
}
