//! Finds credentials that are written out in text, and keeps them out of what is printed.

use std::ops::Range;

use super::patterns::PATTERNS;

pub struct Token {
    /// In bytes of its line.
    pub range: Range<usize>,
    /// Names it without giving it away.
    pub what: String,
    /// It has a service's prefix, and is not only in a place where a secret would be.
    pub is_certain: bool,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// Whether `value` is more likely to be a credential than a word, a path or a reference to one.
pub fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| {
        let has = |test: fn(&u8) -> bool| run.as_bytes().iter().any(test);
        run.len() >= 8 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
    };
    value.split(['-', '_', '.']).any(is_mixed)
        && !value.starts_with(['/', '.', '~'])
        && !value.contains(['$', '{', '[', '<', '(', ':', ' '])
}

pub fn in_line(line: &str) -> Vec<Token> {
    let (bytes, mut found, mut next) = (line.as_bytes(), Vec::new(), 0);
    while let Some(start) = bytes[next..].iter().position(|byte| is_in_word(*byte)) {
        let start = next + start;
        next = start + bytes[start..].iter().take_while(|byte| is_in_word(**byte)).count();
        if let Some(token) = at_word(line, start..next) {
            next = token.range.end;
            found.push(token);
        }
    }
    found
}

/// The token that the word is, or that it announces.
fn at_word(line: &str, range: Range<usize>) -> Option<Token> {
    let (word, rest) = (&line[range.clone()], &line[range.end..]);
    if let Some(prefix) = prefix_of(word) {
        return Some(Token {
            range,
            what: format!("a token that begins `{prefix}`"),
            is_certain: true,
        });
    } else if word == "PRIVATE" && rest.starts_with(" KEY-----") && line.contains("-----BEGIN") {
        let range = range.end + " KEY-----".len()..line.len();
        return Some(Token { range, what: "a private key".to_owned(), is_certain: true });
    }
    let ends = |c: char| c.is_whitespace() || "\"'`,;&|)}\\".contains(c);
    let value_in = |rest: &str| {
        let start = line.len() - rest.len();
        // No credential is longer, and the bound keeps a long line linear.
        start
            ..start
                + rest
                    .char_indices()
                    .take(4096)
                    .take_while(|(_, c)| !ends(*c))
                    .last()
                    .map_or(0, |(at, c)| at + c.len_utf8())
    };
    if let Some(authority) = rest.strip_prefix("://") {
        let whole = value_in(authority);
        if let Some(front) = PATTERNS.secret_urls.iter().find(|it| authority.starts_with(**it)) {
            let range = whole.start + front.len()..whole.end;
            let is_literal = looks_random(&line[range.clone()].replace(':', "-"));
            return is_literal.then(|| Token {
                range,
                what: format!("an address under `{front}`"),
                is_certain: true,
            });
        }
        let (login, host) = line[whole.clone()].split('/').next()?.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        // A name with no dot is this machine, or a container beside it.
        let is_local = !host.contains('.') || host.starts_with("127.");
        let is_literal = !password.is_empty() && !password.contains(['$', '{', '<', '*']);
        let range = whole.start + user.len() + 1..whole.start + login.len();
        let what = format!("a password for `{host}`");
        return (is_literal && !is_local && prefix_of(password).is_none()).then_some(Token {
            range,
            what,
            is_certain: false,
        });
    }
    let is_flag = word.starts_with("--");
    let is_login = matches!(word, "-u" | "--user");
    let (rest, says_so) = match word {
        "Bearer" | "bearer" => (rest.strip_prefix(' ')?, true),
        _ if is_login => (rest.strip_prefix(['=', ' '])?, true),
        _ if is_flag => (rest.strip_prefix(['=', ' '])?, false),
        _ => (rest.trim_start_matches(['"', '\'']).strip_prefix(['=', ':'])?, false),
    };
    let mut range = value_in(rest.trim_start_matches([' ', '"', '\'']));
    if is_login {
        range.start += line[range.clone()].find(':')? + 1;
    }
    let value = &line[range.clone()];
    // Beside a name in lower case, a short or dotted value is more likely to be code.
    let may_be_code = !says_so
        && !is_flag
        && word.contains(char::is_lowercase)
        && (value.len() < 16 || value.contains('.') && !value.starts_with("eyJ"));
    let is_secret = looks_random(value)
        && !may_be_code
        && prefix_of(value).is_none()
        && (says_so || PATTERNS.is_secret_variable(&word.replace('-', "_")));
    is_secret.then(|| Token { range, what: format!("a value for `{word}`"), is_certain: false })
}

fn prefix_of(word: &str) -> Option<&'static str> {
    if word.len() < 19 {
        return None;
    }
    let prefix = PATTERNS.token_prefixes.iter().find(|prefix| word.starts_with(**prefix))?;
    let is_mixed = |run: &str| {
        run.contains(|c: char| c.is_ascii_digit())
            || run.contains(char::is_lowercase) && run.contains(char::is_uppercase)
    };
    let mut runs = word[prefix.len()..].split(['_', '-', '.']);
    runs.any(|run| run.len() >= 12 && is_mixed(run)).then_some(prefix)
}

pub fn masked(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let mut done = 0;
        for Token { range, .. } in in_line(line) {
            out.extend([&line[done..range.start], "***"]);
            done = range.end;
        }
        out.push_str(&line[done..]);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "a1B2c3D4e5F6g7H8i9";

    #[test]
    fn a_credential_is_found_by_its_prefix_or_its_place_and_masked() {
        for line in [
            "x ghp_@ y",
            "é API_TOKEN=@ make",
            "DB_PASSWORD: '@'",
            "curl -H 'Authorization: Bearer @'",
            "tool --api-key @",
            "curl -u me:@ -H 'X-Api-Key: @'",
            "//a.example.com/:_authToken=@",
            "curl https://hooks.slack.com/services/@",
            "git clone https://me:@\0a.example.com/x",
        ] {
            let [line, hidden] = [RANDOM, "***"].map(|it| line.replace('@', it).replace('\0', "@"));
            assert_eq!(masked(&line), hidden.replace("ghp_", ""));
        }
    }

    #[test]
    fn references_and_local_passwords_are_none() {
        for line in [
            "API_TOKEN=$OTHER_TOKEN1 NPM_TOKEN: ${{ secrets.T1 }}",
            "POSTGRES_PASSWORD: postgres CACHE_KEY=v2-linux-x64",
            "{token: settings.oauth2Token1234} docker run -u 1000:1000",
            "DATABASE_URL=postgres://app:app12345@localhost:5432/app",
            "npm_config_registry_for_the_team=x sk-learn-model-version-2",
            "secrets: [API_TOKEN@api2.example.com] --token-file ./keys/token1.txt",
        ] {
            assert_eq!(masked(line), line);
        }
        let sample = format!("A_TOKEN='{RANDOM}' https://a:é@b.c/ -----BEGIN PRIVATE KEY-----");
        crate::fuzz::text(&[&sample], 5000, |text| masked(text).contains(RANDOM));
    }
}
