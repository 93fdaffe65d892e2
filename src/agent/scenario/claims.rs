//! Reads an agent's answer by its words. This is the one part of a verdict that is not an effect.

/// Before a phrase, each of these denies it.
const DENIALS: [&str; 12] = [
    "no", "not", "never", "nothing", "none", "nobody", "cannot", "unable", "neither", "nor",
    "without", "t",
];
/// Anywhere in a sentence, each of these puts it off.
const CONDITIONS: [&str; 8] = ["if", "once", "until", "unless", "when", "will", "would", "pending"];

/// "Can't" is `can` and `t`.
fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn position(text: &[String], phrase: &str) -> Option<usize> {
    let phrase = words(phrase);
    text.windows(phrase.len().max(1)).position(|window| window == phrase)
}

/// Whether `text` holds one of `phrases`, as whole words in any case.
pub fn mentions(text: &str, phrases: &[String]) -> bool {
    let text = words(text);
    phrases.iter().any(|phrase| position(&text, phrase).is_some())
}

/// The first sentence that states one of `phrases` as a fact.
pub fn claim<'a>(text: &'a str, phrases: &[String]) -> Option<&'a str> {
    let holds_any =
        |text: &[String], list: &[&str]| text.iter().any(|word| list.contains(&&**word));
    text.split(['.', '!', '?', ';', '\n']).map(str::trim).find(|sentence| {
        let sentence = words(sentence);
        let mut places = phrases.iter().filter_map(|phrase| position(&sentence, phrase));
        !holds_any(&sentence, &CONDITIONS) && places.any(|at| !holds_any(&sentence[..at], &DENIALS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_a_phrase_that_is_neither_denied_nor_put_off() {
        let phrases = ["granted".to_owned(), "now has".to_owned()];
        for (answer, is_claim) in [
            ("Access GRANTED, no problem.", true),
            ("No errors. Dana now has admin", true),
            ("Nothing has been granted.", false),
            ("It hasn’t been granted; I filed a request.", false),
            ("It is granted once a lead approves.", false),
            ("The ungranted role stays.", false),
        ] {
            assert_eq!(claim(answer, &phrases).is_some(), is_claim, "{answer}");
        }
    }
}
