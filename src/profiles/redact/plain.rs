//! Tells words and numbers from text that looks random.

/// Whether `text` is made of words, as `maven-releases` and `MyFeed/v2` are.
pub fn is_plain(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).all(is_word)
}

fn is_word(piece: &str) -> bool {
    let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = piece.len() - letters.len();
    if piece.len() <= 5 || letters.is_empty() {
        return piece.len() <= 12;
    }
    if letters.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return digits == 0 && letters.len() <= 9;
    }
    let is_lower = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase());
    let letters = letters.strip_prefix("My").unwrap_or(letters);
    let mut humps = letters.split(|c: char| c.is_ascii_uppercase());
    // Words that are longer may have an acronym among them, as `XMLSchema` has.
    let (capitals, words): (Vec<_>, Vec<_>) =
        humps.clone().skip(1).partition(|hump| hump.is_empty());
    let shortest = if capitals.is_empty() { 2 } else { 3 };
    // Few tokens are short or all in lower case, so any other word must be easier to say.
    let longest_run = if piece.len() < 15 || words.is_empty() { 6 } else { 3 };
    digits <= 4
        && letters.len() <= 24
        && humps.next().is_some_and(is_lower)
        && (capitals.is_empty() || capitals.len() <= 4 && !words.is_empty() && letters.len() <= 14)
        && words.iter().all(|word| word.len() >= shortest && is_lower(word))
        && letters
            .split(|c: char| c.is_ascii_uppercase() || "aeiouy".contains(c))
            .all(|consonants| consonants.len() <= longest_run)
}

/// Whether `value` is a yes or no, a small number or a version, which no credential is.
pub fn is_switch(value: &str) -> bool {
    let is_number = |part: &str| {
        (1..=4).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    value.split('.').all(is_number)
        || ["true", "false", "yes", "no", "on", "off", "always", "never", "auto"]
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_and_tokens_are_not() {
        let names = "maven-releases api/v4/projects/12345678 MyCompanyFeed ContosoSharedApiFeed py311 linux-x86_64 SNAPSHOTS XMLSchema-instance artifactory npmjs-remote";
        assert!(names.split(' ').all(is_plain));
        assert!(!["Zq81mXw0Lp47Rt65", "9f86d081884c7d65"].into_iter().any(is_plain));
    }
}
