//! Maven's and NuGet's settings, from which whole elements are cut.

use roxmltree::{Document, Node};

use super::Redactor;

pub fn clean(redactor: &mut Redactor, text: &str) -> Option<String> {
    let text = &without_comments(text);
    let document = Document::parse(text).ok()?;
    let mut clean = String::with_capacity(text.len());
    let mut copied = 0;
    for node in document.descendants() {
        let range = node.range();
        if range.start >= copied && !keeps(redactor, node) {
            clean.push_str(&redactor.text(&text[copied..range.start]));
            copied = range.end;
        }
    }
    clean.push_str(&redactor.text(&text[copied..]));
    Some(clean)
}

/// A comment may hold an old password. It is also nine tenths of the file that Maven installs,
/// which every start reads, and the parser is slow on it.
fn without_comments(text: &str) -> String {
    let find = |from: usize, mark: &str| {
        Some(from + memchr::memmem::find(&text.as_bytes()[from..], mark.as_bytes())?)
    };
    let (mut kept, mut from) = (String::new(), 0);
    while let Some(start) = find(from, "<!--") {
        kept.push_str(&text[from..start]);
        from = find(start + 4, "-->").map_or(text.len(), |end| end + 3);
    }
    kept + &text[from..]
}

fn keeps(redactor: &mut Redactor, node: Node) -> bool {
    let name = node.tag_name().name();
    if !node.is_element()
        || name == "servers" && node.children().any(|server| is_by_reference(redactor, server))
    {
        true
    } else if name == "server" && node.parent().is_some_and(|it| it.has_tag_name("servers")) {
        let kept = is_by_reference(redactor, node);
        redactor.changed |= !kept;
        kept
    } else if let Some((key, value)) = node.attribute("key").zip(node.attribute("value")) {
        // Its user names a source, whose value is a URL or a folder.
        let is_source = node.parent().is_some_and(|it| it.has_tag_name("packageSources"));
        redactor.keeps(if is_source { "path" } else { key }, value)
    } else if node.first_element_child().is_some() {
        redactor.keeps_section(name)
    } else {
        let texts = node.children().filter(Node::is_text).filter_map(|child| child.text());
        redactor.keeps(name, &texts.collect::<String>())
    }
}

/// Whether a server's login is all in variables that the task has.
fn is_by_reference(redactor: &Redactor, server: Node) -> bool {
    let is_login =
        |node: &Node| ["password", "passphrase", "value"].contains(&node.tag_name().name());
    let mut logins = server.descendants().filter(is_login).peekable();
    logins.peek().is_some()
        && logins.all(|node| redactor.is_usable_reference(node.text().unwrap_or_default().trim()))
}
