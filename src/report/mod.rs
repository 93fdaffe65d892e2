//! Words for people, and documents for programs. Nothing here decides or prints.

mod approval;
mod changes;
mod consent;
pub mod github;
mod news;
mod preview;
mod receipts;
mod refusal;
mod summary;
mod tasks;
mod text;

pub use approval::{decided, filed, request, request_document, requests, uncommitted};
pub use changes::{change_counts, changed_paths, left_alone};
pub use consent::consent;
pub use news::has_news;
pub use preview::{Preview, closure, grants, shown_path, words};
pub use receipts::{receipt, receipts, verified};
pub use refusal::refusal;
pub use summary::{allow_command, duration, failed_cases, summary};
pub use tasks::{Answers, TaskList};
pub use text::{Text, at_most, count, neutral, word};
