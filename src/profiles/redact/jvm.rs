//! The arguments of a JVM, among which any `-D` may be a password.

use super::RULES;
use super::plain::is_switch;
use crate::glob::matches_any;

/// Those of `arguments` that are known to be harmless.
pub fn harmless(arguments: &str) -> Vec<&str> {
    let (mut kept, mut names_module) = (Vec::new(), false);
    for word in arguments.split_whitespace() {
        let is_switch = word.starts_with("-D")
            && word.split_once('=').is_none_or(|(_, value)| is_switch(value));
        if is_switch || matches_any(&RULES.jvm_arguments, word.as_bytes()) || names_module {
            kept.push(word);
        }
        names_module = word.starts_with("--add-") && !word.contains('=');
    }
    kept
}
