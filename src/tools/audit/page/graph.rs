//! Lays the tasks out in columns, each to the right of all that it starts.
//!
//! A task within the agent boundary needs only others within it, so those columns can all come
//! first and the boundary is one straight line.

use crate::admit::gate::needs;
use crate::contract::Safety;
use crate::contract::plan::NodeId;
use crate::tools::audit::analysis::{ContractAnalysis, Reachability};

const ROW: usize = 30;
const HEIGHT: usize = 22;
const GAP: usize = 44;
const MARGIN: usize = 18;
const TOP: usize = 42;
/// Ten times the width of a character of the labels.
const TEN_LETTERS: usize = 73;
const MAX_LABEL: usize = 30;
/// How many columns an edge may keep a row free in.
const MAX_PASSED: usize = 16;
/// Room for a region's title.
const NARROWEST_REGION: usize = 190;

pub struct Graph {
    pub width: usize,
    pub height: usize,
    /// How far from the left the boundary is.
    pub boundary: usize,
    pub boxes: Vec<TaskBox>,
}

pub struct TaskBox {
    pub id: NodeId,
    pub name: String,
    pub label: String,
    pub class: &'static str,
    pub x: usize,
    pub y: usize,
    pub width: usize,
    /// Its edges, as SVG paths with a class each.
    pub edges: Vec<(String, &'static str)>,
}

pub fn class(analysis: &ContractAnalysis, id: NodeId) -> &'static str {
    match (analysis.reachabilities[id], analysis.node(id).safety) {
        (Reachability::Open, _) => "open",
        (Reachability::Blocked, _) => "blocked",
        (_, Safety::Prohibited) => "prohibited",
        (_, Safety::Declared) => "broken",
        _ => "people",
    }
}

impl Graph {
    pub fn of(analysis: &ContractAnalysis) -> Self {
        let needed: Vec<_> = analysis.tasks().map(|id| tasks_needed(analysis, id)).collect();
        let (columns, inside) = columns(analysis, &needed);
        let (rows, parents) = rows(&needed, &columns);
        let labels: Vec<_> =
            analysis.tasks().map(|id| shortened(&analysis.node(id).name)).collect();
        let mut widths = vec![0; columns.iter().max().map_or(0, |last| last + 1).max(inside)];
        for (label, column) in labels.iter().zip(&columns) {
            widths[*column] = widths[*column].max(label.chars().count() * TEN_LETTERS / 10 + 34);
        }
        let span = |widths: &[usize]| widths.iter().map(|width| width + GAP).sum::<usize>();
        let boundary =
            (span(&widths[..inside]) + 2 * MARGIN).saturating_sub(GAP).max(NARROWEST_REGION);
        let mut next = MARGIN;
        let left = |(column, width): (usize, &usize)| {
            let left = if column == inside { boundary + GAP / 2 + 4 } else { next };
            next = left + width + GAP;
            left
        };
        let lefts: Vec<_> = widths.iter().enumerate().map(left).collect();
        let middle = |id: NodeId| TOP + rows[id] * ROW + HEIGHT / 2;
        let edge = |from: NodeId, to: NodeId| {
            let (x1, x2) = (lefts[columns[from]], lefts[columns[to]] + widths[columns[to]]);
            let (y1, y2, bend) = (middle(from), middle(to), x2 + GAP / 2);
            let class = if class(analysis, from) == "broken" && !analysis.is_agents(to) {
                "breaks"
            } else if parents[from] == Some(to) {
                "main"
            } else {
                "side"
            };
            // Only the edge that a task hangs from has its row kept free. Another that passes a
            // column runs between two rows, where it cannot seem to end at a task.
            let is_clear = parents[from] == Some(to) && columns[from] - columns[to] <= MAX_PASSED;
            let (level, turn) = if is_clear || columns[from] == columns[to] + 1 {
                (y1, String::new())
            } else {
                let (level, near) =
                    (if y1 < y2 { y2 - ROW / 2 } else { y2 + ROW / 2 }, x1 - GAP / 2);
                (level, format!("C{near} {y1} {near} {level} {} {level}", x1 - GAP))
            };
            (format!("M{x1} {y1}{turn}H{}C{bend} {level} {bend} {y2} {x2} {y2}", x2 + GAP), class)
        };
        let task = |(id, label): (NodeId, String)| TaskBox {
            id,
            name: analysis.name(id),
            label,
            class: class(analysis, id),
            x: lefts[columns[id]],
            y: middle(id) - HEIGHT / 2,
            width: widths[columns[id]],
            edges: needed[id]
                .iter()
                .filter(|to| columns[**to] < columns[id])
                .map(|to| edge(id, *to))
                .collect(),
        };
        Self {
            width: (next + MARGIN).saturating_sub(GAP).max(boundary + NARROWEST_REGION),
            height: TOP + rows.iter().max().map_or(0, |last| last + 1) * ROW + 8,
            boundary,
            boxes: labels.into_iter().enumerate().map(task).collect(),
        }
    }
}

fn tasks_needed(analysis: &ContractAnalysis, id: NodeId) -> Vec<NodeId> {
    let is_task = |to: &NodeId| analysis.node(*to).kind == crate::contract::plan::NodeKind::Task;
    let by_name = |to| analysis.contract.task(&analysis.node(to).name);
    let mut needed: Vec<_> = needs(analysis.node(id)).filter(is_task).filter_map(by_name).collect();
    needed.sort_unstable();
    needed.dedup();
    needed
}

fn shortened(name: &str) -> String {
    let name = crate::contract::printable(name);
    match name.char_indices().nth(MAX_LABEL) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into_owned(),
    }
}

/// Each task's column, and how many columns are within the boundary.
fn columns(analysis: &ContractAnalysis, needed: &[Vec<NodeId>]) -> (Vec<usize>, usize) {
    let (mut columns, mut inside) = (vec![0; needed.len()], 0);
    for agents in [true, false] {
        let first = inside;
        for &id in analysis.contract.order.iter().filter(|id| analysis.is_agents(**id) == agents) {
            columns[id] = needed[id].iter().map(|to| columns[*to] + 1).fold(first, usize::max);
            inside = if agents { inside.max(columns[id] + 1) } else { inside };
        }
    }
    (columns, inside)
}

/// Each task's row, and the task that it hangs from: of those that it needs, the furthest right.
fn rows(needed: &[Vec<NodeId>], columns: &[usize]) -> (Vec<usize>, Vec<Option<NodeId>>) {
    let parent = |id: NodeId| {
        let left = needed[id].iter().copied().filter(|to| columns[*to] < columns[id]);
        left.rev().max_by_key(|to| columns[*to])
    };
    let parents: Vec<_> = (0..needed.len()).map(parent).collect();
    let (mut children, mut pending) = (vec![Vec::new(); needed.len()], Vec::new());
    for (id, parent) in parents.iter().enumerate().rev() {
        parent.map_or(&mut pending, |parent| &mut children[parent]).push(id);
    }
    // Trees come off the stack first, and lone tasks then fill their columns.
    pending.sort_by_key(|id| !children[*id].is_empty());
    let mut rows = vec![0; needed.len()];
    let mut free = vec![0; columns.iter().max().map_or(0, |last| last + 1)];
    // An edge runs level through the columns that it passes, and so takes a row in each.
    let passed = |id: NodeId| {
        let first = parents[id].map_or(columns[id], |parent| columns[parent] + 1);
        first.max(columns[id].saturating_sub(MAX_PASSED))..=columns[id]
    };
    while let Some(id) = pending.pop() {
        let line = std::iter::successors(Some(id), |id| children[*id].last().copied()).take(8);
        let wanted = line.flat_map(passed).map(|column| free[column]);
        rows[id] = wanted.chain(parents[id].map(|parent| rows[parent])).max().unwrap_or(0);
        free[passed(id)].fill(rows[id] + 1);
        pending.extend(&children[id]);
    }
    (rows, parents)
}
