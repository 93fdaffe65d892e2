use super::*;
use crate::receipt::journal::record::{HEADER, decode};

/// A run that met every kind of record. It must keep opening.
const VERSION_1: &[u8] = include_bytes!("version-1.log");

/// The fixture as a journal of this workspace.
fn install(fixture: &Fixture, log: &[u8]) {
    let first = HEADER.len() + 4 + usize::from(VERSION_1[HEADER.len()]);
    let mut bytes = HEADER.to_vec();
    Record::Start { workspace: fixture.workspace.clone().into() }.encode(&mut bytes);
    bytes.extend(log.get(first..).unwrap_or_default());
    let dir = Store::under(&fixture.state).dir_of(&fixture.workspace, "0123456789abcdef");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("log"), bytes).unwrap();
    for (name, content) in [("0", "was changed\n"), ("1", "was removed\n")] {
        fs::write(dir.join(name), content).unwrap();
    }
}

#[test]
fn a_journal_of_version_1_still_opens_and_undoes() {
    let fixture = Fixture::new("");
    install(&fixture, VERSION_1);
    let expected = [
        "Changed changed",
        "Removed link",
        "Made made/",
        "Made made/file",
        "Changed mode",
        "Removed removed",
        "Output target/",
        "Renamed to/",
    ];
    assert_eq!(listed(&fixture.saved("0123").changes()), expected);
    assert_eq!(fixture.undo_some("0123", &["removed", "link"], false).1, []);
    assert_eq!(fixture.read("link"), "was removed\n");
}

#[test]
fn a_later_format_is_refused() {
    assert!(decode(b"pinfold journal 2\n").unwrap_err().to_string().contains("format"));
}

#[test]
fn a_damaged_journal_is_refused_or_read() {
    let (fixture, mut random, mut read) = (Fixture::new(""), fastrand::Rng::with_seed(1), 0);
    for _ in 0..crate::fuzz::rounds(1000) {
        install(&fixture, &crate::fuzz::damage(&mut random, VERSION_1.to_vec()));
        if let Ok(Some(saved)) = Store::under(&fixture.state).find("0123") {
            read += usize::from(!saved.changes_with_diffs().is_empty());
        }
    }
    assert!(read > 100, "{read}");
}
