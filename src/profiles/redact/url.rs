//! Credentials inside URLs, wherever they stand in a text. A URL parser would reject the
//! unescaped passwords that tools accept, and would rewrite what it keeps.

use std::borrow::Cow;

use super::{is_secret, normal};

/// Shorter path segments after `/t/` are names, not conda's tokens.
const SHORTEST_TOKEN: usize = 16;

pub fn strip_urls(text: &str) -> Cow<'_, str> {
    let mut pieces = text.split("://");
    let first = pieces.next().unwrap_or_default();
    if first.len() == text.len() {
        return Cow::Borrowed(text);
    }
    let mut clean = first.to_owned();
    for piece in pieces {
        let ends = |c: char| c.is_whitespace() || matches!(c, '"' | '<' | '>');
        let (url, rest) = piece.split_at(piece.find(ends).unwrap_or(piece.len()));
        let url = without_user(url, clean.ends_with("ssh"));
        clean.push_str("://");
        clean.push_str(&without_path_token(without_secret_query(url)));
        clean.push_str(rest);
    }
    Cow::Owned(clean)
}

fn without_user(url: &str, over_ssh: bool) -> &str {
    let authority = url.split('/').next().unwrap_or(url);
    let is_port = |text: &str| text.split([',', '|', '\'']).next().unwrap_or(text).parse::<u16>();
    // A colon that no port follows begins a password, which may hold a slash.
    let open = !authority.contains(['@', '['])
        && authority.split_once(':').is_some_and(|(_, after)| is_port(after).is_err());
    match if open { url } else { authority }.rfind('@') {
        Some(at) if over_ssh && !url[..at].contains(':') => url,
        Some(at) if is_reference(&url[..at]) => url,
        Some(at) => &url[at + 1..],
        None => url,
    }
}

/// Whether the secret part of `user` or `user:password` is only a variable's name.
fn is_reference(user: &str) -> bool {
    let secret = user.split_once(':').map_or(user, |(_, password)| password);
    secret.starts_with("${") && secret.find('}') == Some(secret.len() - 1) && !secret.contains('-')
}

fn without_secret_query(url: &str) -> &str {
    let secret = |pair: &str| pair.split_once('=').is_some_and(|(key, _)| is_secret(&normal(key)));
    match url.split_once('?') {
        Some((front, query)) if query.split('&').any(secret) => front,
        _ => url,
    }
}

fn without_path_token(url: &str) -> Cow<'_, str> {
    let Some((front, rest)) = url.split_once("/t/") else { return Cow::Borrowed(url) };
    let (token, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if token.len() < SHORTEST_TOKEN { Cow::Borrowed(url) } else { format!("{front}{rest}").into() }
}

#[cfg(test)]
mod tests {
    use super::strip_urls;

    #[test]
    fn credentials_go() {
        for (given, wanted) in [
            ("https://u:p@h.test/x", "https://h.test/x"),
            ("https://token@h.test:8443", "https://h.test:8443"),
            ("https://me@x.test:p@ss@h.test/", "https://h.test/"),
            ("https://u:p/w@h.test/", "https://h.test/"),
            (
                "https://u:p@a.test,https://u:p@b.test|direct",
                "https://a.test,https://b.test|direct",
            ),
            ("ssh://git:p@h.test/r", "ssh://h.test/r"),
            ("https://h.test/x?a=1&access_token=t y", "https://h.test/x y"),
        ] {
            assert_eq!(strip_urls(given), wanted);
        }
    }

    #[test]
    fn everything_else_stays() {
        for text in [
            "me@h.test",
            "ssh://git@h.test/r",
            "http://h.test:4873/@scope/x",
            "http://[::1]:80/@scope/x",
            "https://u:${PASSWORD}@h.test/t/x?a=1",
        ] {
            assert_eq!(strip_urls(text), text);
        }
    }
}
