//! Versions as tools print them, and as contracts ask for them.

use semver::{Version, VersionReq};

/// The first dotted number of `text`, else its first number.
pub fn first_in(text: &str) -> Option<Version> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut runs = runs.map(|run| run.trim_matches('.')).filter(|run| !run.is_empty());
    let run = runs.clone().find(|run| run.contains('.')).or_else(|| runs.next())?;
    let mut parts = run.split('.').map_while(|part| part.parse().ok());
    Some(Version::new(parts.next()?, parts.next().unwrap_or(0), parts.next().unwrap_or(0)))
}

/// `None` when `wanted` is no range, as `stable` is not.
pub fn satisfies(found: &Version, wanted: &str) -> Option<bool> {
    wanted
        .split("||")
        .try_fold(false, |fits, range| Some(fits | requirement(range)?.matches(found)))
}

/// Commas or spaces join the bounds, and a bare number stands for the versions that begin with it.
fn requirement(range: &str) -> Option<VersionReq> {
    let (mut bounds, mut operator) = (Vec::new(), "");
    for word in range.split([',', ' ']).filter(|word| !word.is_empty()) {
        let number = word.trim_start_matches(['<', '>', '=', '^', '~']);
        if number.len() < word.len() {
            operator = &word[..word.len() - number.len()];
        }
        if !number.is_empty() {
            let operator = match std::mem::take(&mut operator) {
                "" | "==" => "=",
                other => other,
            };
            bounds.push(format!("{operator}{}", number.trim_start_matches('v')));
        }
    }
    bounds.join(",").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_as_tools_print_it() {
        for (text, version) in [
            ("v20.20.2\n", "20.20.2"),
            ("go version go1.19.8 linux/amd64", "1.19.8"),
            ("openjdk version \"21\" 2023-09-19", "21.0.0"),
            ("bzip2, a compressor.  Version 1.0.8, 13-Jul-2019.", "1.0.8"),
            ("GNU Make 4.3", "4.3.0"),
        ] {
            assert_eq!(first_in(text).unwrap().to_string(), version);
        }
        assert_eq!(first_in("no number. 99999999999999999999999"), None);
    }

    #[test]
    fn ranges_are_read_in_each_usual_spelling() {
        let found = Version::new(3, 11, 7);
        for wanted in
            ["3", "3.11", "v3.11.7", "3.x", "==3.11", "^3.2", ">= 3.11, <3.13", ">=3 <4", "2 || 3"]
        {
            assert_eq!(satisfies(&found, wanted), Some(true), "{wanted}");
        }
        for wanted in ["3.1", "3.11.6", "~3.10", ">=3.12", ">=3 <3.11"] {
            assert_eq!(satisfies(&found, wanted), Some(false), "{wanted}");
        }
        assert_eq!(satisfies(&found, "stable"), None);
    }
}
