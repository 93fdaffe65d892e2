//! What a run changed, and what an undo left alone.

use super::{Text, count, word};
use crate::admit::gate::command_line;
use crate::receipt::{Changes, How, Left, Receipt, Why};

/// `2 made, 1 removed, 1 output folder`.
pub fn change_counts(changes: &Changes) -> String {
    let Changes { made, changed, removed, renamed, outputs, git, .. } = *changes;
    let counts = [(made, "made"), (changed, "changed"), (removed, "removed"), (renamed, "renamed")];
    let counts = counts.into_iter().filter(|(number, _)| *number > 0);
    let mut parts: Vec<_> = counts.map(|(number, how)| format!("{number} {how}")).collect();
    if outputs > 0 {
        parts.push(count(outputs, "output folder"));
    }
    if git {
        parts.push("git's refs or index".to_owned());
    }
    if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") }
}

/// One line for each path, with its diff if it has one.
pub fn changed_paths(text: &mut Text, changes: &Changes) {
    for changed in &changes.paths {
        let from = changed.from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
        text.line(format_args!("  {:8} {from}{}", word(changed.how), changed.path));
        text.lines("", changed.diff.as_deref().unwrap_or_default());
    }
    let counted =
        changes.made + changes.changed + changes.removed + changes.renamed + changes.outputs;
    let listed = changes.paths.iter().filter(|changed| changed.how != How::Git).count();
    if counted > listed {
        text.line(format_args!("  and {} more", counted - listed));
    }
}

pub(super) fn moved_out(text: &mut Text, receipt: &Receipt) {
    for path in receipt.changes.iter().flat_map(|changes| &changes.moved_out) {
        let whole = format!("{}/{path}", receipt.workspace);
        text.line(format_args!(
            "  {path} was moved to a private folder, which is gone. To get it back: {}",
            command_line(["undo", &receipt.id, &whole])
        ));
    }
}

pub fn left_alone(text: &mut Text, left: &[Left]) {
    let row = |Left { path, why }: &Left| {
        let why = match why {
            Why::ChangedSince => "someone else has changed it",
            Why::AddedSince => "someone else added it, so its folder stays",
            Why::NotKept => "the old file was not kept",
            Why::NotRecorded => "the run went on when its journal was full, and those changes stay",
            Why::NoPlace => "its old name is taken, or its folder is gone",
            Why::RepositoryChanged => {
                "the repository has changed since, so its refs and index stay"
            }
            Why::Failed(error) => error,
        };
        [path.clone(), why.to_owned()]
    };
    if !left.is_empty() {
        text.line("Left alone:").table("  ", left.iter().map(row));
    }
    if left.iter().any(|left| left.why == Why::ChangedSince) {
        text.line("With --force they go back too, and that undo can itself be undone.");
    }
}
