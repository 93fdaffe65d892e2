//! Credentials inside URLs, wherever they stand in a text. A URL parser would reject the
//! unescaped passwords that tools accept, and would rewrite what it keeps.

use std::borrow::Cow;

use super::{is_plain, is_secret, normal};
use crate::contract::{Destination, Target};

/// No registry that puts its tokens in the path issues a shorter one.
const SHORTEST_TOKEN: usize = 16;

/// A shorter segment of a path is never taken for a token.
const SHORTEST_PATH_TOKEN: usize = 8;
const IN_XML_HEADERS: &str = "XMLSchema-instance";
const PLACEHOLDER: &str = "pinfold";

/// An HTTP URL, as it stands in a text.
pub struct Url<'a> {
    /// `USER`, `USER:PASSWORD` or nothing.
    pub user: &'a str,
    authority: &'a str,
    path: &'a str,
    default_port: u16,
}

pub fn urls(text: &str) -> impl Iterator<Item = Url<'_>> {
    text.match_indices("://").filter_map(|(at, _)| {
        let (_, default_port) = [("https", 443), ("http", 80)]
            .into_iter()
            .find(|(scheme, _)| text[..at].ends_with(scheme))?;
        let whole = text[at + 3..].split("://").next()?.split(ends_url).next()?;
        let rest = without_user_or_reference(whole);
        let user = whole[..whole.len() - rest.len()].trim_end_matches('@');
        let bracketed = if rest.starts_with('[') { rest.find(']')? + 1 } else { 0 };
        let ends = |c: char| !c.is_ascii_alphanumeric() && !"-_.:".contains(c);
        let (authority, path) =
            rest.split_at(rest[bracketed..].find(ends).map_or(rest.len(), |end| bracketed + end));
        let path =
            if path.starts_with('/') { path.split(['?', '#', ',', '|', '\'']).next()? } else { "" };
        Some(Url { user, authority, path, default_port })
    })
}

impl<'a> Url<'a> {
    /// `None` unless it is one host.
    pub fn host(&self) -> Option<Destination> {
        let stated = self.authority.parse::<Destination>().ok().filter(|it| it.port.is_some());
        let mut found =
            stated.or(format!("{}:{}", self.authority, self.default_port).parse().ok())?;
        match found.target {
            Target::Address(address) if address.is_loopback() => found.target = Target::Localhost,
            Target::Name(_) | Target::Address(_) | Target::Localhost => {}
            _ => return None,
        }
        Some(found)
    }

    /// The segments of its path that are not known to be names.
    pub fn tokens(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        path_tokens(self.path)
    }

    /// As a task has it.
    pub fn path(&self) -> String {
        self.tokens().fold(self.path.to_owned(), |path, token| {
            path.replace(token, &path_placeholder(token.len()))
        })
    }
}

fn path_tokens(path: &str) -> impl Iterator<Item = &str> {
    // Azure's feeds have ids in their paths, and never a token.
    let has_ids = path.contains("/_packaging/");
    path.split('/').filter(move |part| {
        !has_ids
            && part.len() >= SHORTEST_PATH_TOKEN
            && !part.contains("${")
            && !is_name(part)
            && !is_placeholder(part)
    })
}

/// A segment that is as long as the tokens that registries issue counts as a name only if it is
/// several short words, each in lower case or with one capital, and not all hexadecimal.
fn is_name(segment: &str) -> bool {
    let words = || segment.split(|c: char| !c.is_ascii_alphanumeric());
    let is_short_word = |word: &str| {
        word.len() < SHORTEST_TOKEN && !word.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
    };
    let is_hex = |word: &str| word.bytes().all(|byte| byte.is_ascii_hexdigit());
    segment == IN_XML_HEADERS
        || is_plain(segment)
            && (segment.len() < SHORTEST_TOKEN
                || words().all(is_short_word) && !words().all(is_hex))
}

/// What stands for a token in a path. Leaving the URL out would send a client to its public
/// registry, where a stranger may have taken a private package's name.
pub fn path_placeholder(length: usize) -> String {
    format!("{PLACEHOLDER:0<length$}")
}

pub fn has_path_placeholder(path: &str) -> bool {
    path.split('/').any(is_placeholder)
}

fn is_placeholder(part: &str) -> bool {
    part.len() >= SHORTEST_PATH_TOKEN && part == path_placeholder(part.len())
}

/// [`strip_urls`] for a registry's, which may have a token anywhere in its path or query. npm's keys begin
/// with such a URL, without its scheme.
pub fn strip_registry_urls(text: &str) -> Cow<'_, str> {
    let stripped = strip_urls(text);
    let key = stripped
        .trim_start()
        .trim_start_matches('"')
        .strip_prefix("//")
        .and_then(|key| key.split_once('/'));
    let key = key.and_then(|(_, path)| path.split([':', '=']).next());
    let tokens: Vec<_> = urls(&stripped)
        .flat_map(|url| url.tokens())
        .chain(key.into_iter().flat_map(path_tokens))
        .chain(query_tokens(&stripped))
        .collect();
    if tokens.is_empty() {
        return stripped;
    }
    tokens
        .iter()
        .fold(stripped.to_string(), |text, token| {
            text.replace(token, &path_placeholder(token.len()))
        })
        .into()
}

/// The values after the paths of a text's URLs that are not known to be names.
fn query_tokens(text: &str) -> impl Iterator<Item = &str> {
    let urls = text.split("://").skip(1).filter_map(|rest| rest.split(ends_url).next());
    let pairs = urls.flat_map(|url| url.split(['?', '&', ',', '\'', '#']).skip(1));
    // Base64 has slashes inside it and `=` at its end.
    let values = pairs.map(|pair| match pair.trim_end_matches(['=', '/']).split_once('=') {
        Some((name, _)) => &pair[name.len() + 1..],
        None => pair,
    });
    let is_token = |value: &&str| {
        path_tokens(value).next().is_some()
            || value.len() >= SHORTEST_TOKEN
                && !value.contains("${")
                && !is_plain(value)
                && !is_placeholder(value)
    };
    values.filter(is_token)
}

fn ends_url(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '<' | '>')
}

fn without_user_or_reference(url: &str) -> &str {
    let rest = without_user(url, false);
    let authority = rest.split('/').next().unwrap_or(rest);
    authority.rfind('@').map_or(rest, |at| &rest[at + 1..])
}

pub fn strip_urls(text: &str) -> Cow<'_, str> {
    let mut pieces = text.split("://");
    let first = pieces.next().unwrap_or_default();
    if first.len() == text.len() {
        return Cow::Borrowed(text);
    }
    let mut clean = first.to_owned();
    for piece in pieces {
        let (url, rest) = piece.split_at(piece.find(ends_url).unwrap_or(piece.len()));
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
    use super::*;

    #[test]
    fn no_issued_token_passes_for_a_name() {
        let names = "maven-releases 12345678 MyCompanyFeed py311-linux-x86_64 Contoso-Shared-Releases XMLSchema-instance npm-registry-remote-cache";
        assert!(names.split(' ').all(is_name));
        let digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_".as_bytes();
        let mut random = fastrand::Rng::with_seed(15);
        let mut token = |base, length| -> String {
            (0..length).map(|_| char::from(digits[random.usize(..base)])).collect()
        };
        let mut tokens =
            vec!["ContosoSharedApiFeed".into(), "12345678-1234-1234-1234-123456789012".into()];
        for _ in 0..20_000 {
            tokens.extend([token(16, 32), token(36, 16), token(62, 16), token(64, 20)]);
            tokens.push([8, 4, 4, 4, 12].map(|length| token(16, length)).join("-"));
        }
        tokens.retain(|token| is_name(token));
        assert_eq!(tokens, [""; 0]);
    }

    #[test]
    fn a_token_in_a_query_goes_under_any_name() {
        let text = "https://h.test/wheels?code=Zq81mXw0Lp47&page=releases-2026";
        assert_eq!(strip_registry_urls(text), text.replace("Zq81mXw0Lp47", "pinfold00000"));
        for token in
            ["Zq81mXw0Lp47Rt65", "Ab3dEf9/Kq81mXw/0Lp47Rt65zz==", "Ab3dEf9/Kq81mXw/0Lp47Rt"]
        {
            for text in ["", "code="].map(|name| format!("https://h.test/wheels?{name}{token}")) {
                assert_eq!(
                    strip_registry_urls(&text),
                    text.replace(token, &path_placeholder(token.len()))
                );
            }
        }
    }

    #[test]
    fn a_token_after_the_path_goes_whatever_is_around_it() {
        let token = "Ab3dEf9Kq81mXw0Lp47Rt65zz";
        for end in ["?TOKEN==/", "?TOKEN==#x", ",code=TOKEN", "#TOKEN"] {
            let text = format!("https://h.test/npm{}", end.replace("TOKEN", token));
            let stripped = strip_registry_urls(&text);
            assert!(
                stripped.starts_with("https://h.test/npm") && !stripped.contains(token),
                "{end}"
            );
        }
    }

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
