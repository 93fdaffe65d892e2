//! What a task sees in place of a secret.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

const HEX: &[u8] = b"0123456789abcdef";
const ALPHANUMERIC: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const MAX_PREFIX_BYTES: usize = 16;
const MIN_HIDDEN_BYTES: usize = 12;

/// Text of the value's length and kind, since clients check both before they send a token. With one
/// `salt` it is the same in every run, so caches that are keyed by it stay valid.
pub fn of(value: &str, salt: &[u8]) -> String {
    let (kept, hidden) = value.split_at(jwt_claims(value).unwrap_or_else(|| prefix(value)));
    let is_hex =
        hidden.bytes().all(|byte| HEX.contains(&byte) || byte == b'-') && hidden.len() >= 20;
    let alphabet = if is_hex { HEX } else { ALPHANUMERIC };
    let block =
        |number: u32| Sha256::digest([salt, &number.to_be_bytes(), value.as_bytes()].concat());
    let mut filled: Vec<_> = (hidden.bytes().zip((0..).flat_map(block)))
        .map(|(real, random)| match real {
            b'-' if is_hex => '-',
            _ => char::from(alphabet[usize::from(random) % alphabet.len()]),
        })
        .collect();
    // The last character of a signature has spare bits, which strict decoders want to be zero.
    if kept.ends_with('.')
        && let Some(last) = filled.last_mut()
    {
        *last = 'A';
    }
    kept.chars().chain(filled).collect()
}

/// A placeholder that the relay does not know, for a value that the task may not use at all.
pub fn useless(value: &str) -> String {
    of(value, crate::digest::random_hex::<16>().as_bytes())
}

/// The length of the words that say whose token it is, as in `ghp_` and `sk-ant-api03-`. The first
/// words of a passphrase are no prefix, so what follows them must look random.
pub fn prefix(value: &str) -> usize {
    let mut length = 0;
    for word in value.split_inclusive(['_', '-']) {
        let letters =
            word.trim_end_matches(['_', '-']).trim_end_matches(|c: char| c.is_ascii_digit());
        let is_word = (1..=6).contains(&letters.len())
            && word.len() <= 7
            && letters.bytes().all(|byte| byte.is_ascii_lowercase());
        let end = length + word.len();
        if !is_word || end > MAX_PREFIX_BYTES || value.len() - end < MIN_HIDDEN_BYTES {
            break;
        }
        length = end;
    }
    let is_random = value[length..].split(['_', '-']).any(|part| part.len() >= 10);
    if is_random { length } else { 0 }
}

/// The length of a JSON Web Token without its signature.
fn jwt_claims(value: &str) -> Option<usize> {
    let [header, claims, signature] = value.split('.').collect::<Vec<_>>()[..] else { return None };
    let is_object = |part| URL_SAFE_NO_PAD.decode(part).is_ok_and(|json| json.starts_with(b"{"));
    (is_object(header) && is_object(claims) && signature.len() >= MIN_HIDDEN_BYTES)
        .then(|| value.len() - signature.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_keeps_the_prefix_and_length_and_no_more() {
        let random = "Zq81mXw0Lp47Rt65Vb32Nc9K";
        let jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtZSJ9.";
        for (kept, hidden) in [
            ("ghp_", random),
            ("sk-ant-api03-", random),
            ("github_pat_", random),
            (jwt, random),
            ("", "horse-staple-battery-correct"),
            ("", "pässwörd"),
        ] {
            let value = format!("{kept}{hidden}");
            let placeholder = of(&value, b"salt");
            assert_eq!(placeholder.len(), value.len());
            let rest = placeholder.strip_prefix(kept).unwrap();
            assert!(
                rest.as_bytes()[..4] != hidden.as_bytes()[..4] && rest.is_ascii(),
                "{placeholder}"
            );
            assert!(placeholder == of(&value, b"salt") && placeholder != of(&value, b"other"));
        }
        let uuid = of("550e8400-e29b-41d4-a716-446655440000", b"salt");
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    }

    #[test]
    fn any_value_has_a_placeholder_of_its_length() {
        let samples = ["ghp_Zq81mXw0Lp47Rt65é", "eyJhIjoxfQ.eyJiIjoyfQ.Zq81mXw0Lp47Rt65"];
        crate::fuzz::text(&samples, 5000, |value| {
            assert_eq!(of(value, b"salt").len(), value.len());
            prefix(value) > 0
        });
    }
}
