//! Finds cycles and overlong chains, in time linear in the edges and with no recursion.

use super::yaml::Reader;
use super::{Diagnostic, Ref};

/// The longest chain of tasks or services that may lead from one to the next.
pub const MAX_DEPTH: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    /// On the current path, at this place.
    Open(usize),
    /// With the length of the longest chain that starts here.
    Closed(usize),
}

/// Every vertex, each after those that it leads to.
pub(super) fn order<'a, E: Iterator<Item = &'a Ref>>(
    count: usize,
    edges: impl Fn(usize) -> E,
    name: impl Fn(usize) -> &'a str,
    reader: &Reader,
) -> Vec<usize> {
    let mut marks = vec![Mark::Unseen; count];
    let mut order = Vec::with_capacity(count);
    let mut path: Vec<(usize, std::iter::Peekable<E>, usize)> = Vec::new();
    for start in 0..count {
        if marks[start] == Mark::Unseen {
            marks[start] = Mark::Open(0);
            path.push((start, edges(start).peekable(), 1));
        }
        while let Some((vertex, rest, depth)) = path.last_mut() {
            let Some(&edge) = rest.peek() else {
                marks[*vertex] = Mark::Closed(*depth);
                order.push(*vertex);
                path.pop();
                continue;
            };
            match (marks[edge.value], &edge.at) {
                (Mark::Unseen, _) => {
                    marks[edge.value] = Mark::Open(path.len());
                    path.push((edge.value, edges(edge.value).peekable(), 1));
                }
                (Mark::Closed(below), at) => {
                    rest.next();
                    *depth = (*depth).max(below + 1);
                    if let (MAX_DEPTH, Some(at)) = (below, at) {
                        let message = format!("a chain of more than {MAX_DEPTH} starts here");
                        reader.error(at, &message, "list them in an aggregate instead");
                    }
                }
                (Mark::Open(place), at) => {
                    rest.next();
                    let cycle = path[place..].iter().map(|(vertex, ..)| name(*vertex));
                    let Some(at) = at else { continue };
                    reader.report(|| {
                        let message = format!("a cycle: {}", describe(cycle));
                        Diagnostic::new(at, &message, "remove one of these edges")
                    });
                }
            }
        }
    }
    order
}

fn describe<'a>(cycle: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let cut = cycle.len() > SHOWN;
    let mut names: Vec<_> = cycle.take(SHOWN).collect();
    names.extend(cut.then_some("..."));
    names.push(names[0]);
    names.join(" -> ")
}
