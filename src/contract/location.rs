//! Where a value was written.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// A place in a contract or policy file. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The file as messages name it: relative to the workspace when it is inside.
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A value and its place. One that came from a flag or a default has none. It serialises as
/// the value alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Located<T> {
    pub value: T,
    #[serde(skip)]
    pub at: Option<Location>,
}

impl<T> Located<T> {
    /// Another value at the same place.
    pub(crate) fn with<U>(&self, value: U) -> Located<U> {
        Located { value, at: self.at.clone() }
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, at: None }
    }
}
