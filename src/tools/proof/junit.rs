//! A proof as JUnit XML, with one suite for each group of cases.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};

use super::record::Proof;
use crate::report::{neutral, word};
use crate::verdict::{Case, Kind, Outcome};

type Xml = Writer<Vec<u8>>;

/// Whatever makes a proof INVALID is an error, since readers take a skipped test for no fault.
pub fn junit(proof: &Proof) -> io::Result<String> {
    let (findings, mut xml) = (&proof.findings, Writer::new_with_indent(Vec::new(), ' ', 2));
    let mut groups = Vec::from_iter(findings.groups());
    groups.sort_unstable_by_key(|(name, _)| (name.len(), *name));
    let all = Vec::from_iter(findings.cases.iter().map(|entry| &entry.case));
    let waived = findings.waived.iter().map(|guarantee| ("waived", guarantee.to_string()));
    let properties: Vec<_> = [("verdict", word(proof.verdict))].into_iter().chain(waived).collect();

    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    counted(&mut xml, "testsuites", "pinfold prove", &all, |xml| {
        groups.iter().try_for_each(|(group, cases)| {
            let sandbox = findings.sandboxes.iter().find(|sandbox| sandbox.name == *group);
            let users = sandbox.into_iter().flat_map(|sandbox| &sandbox.users);
            let users = users
                .map(|user| ("used by", format!("{} on the {} lane", user.name, word(user.lane))));
            counted(xml, "testsuite", group, cases, |xml| {
                list_properties(xml, properties.iter().cloned().chain(users))?;
                cases.iter().try_for_each(|case| test_case(xml, group, case))
            })
        })
    })?;
    String::from_utf8(xml.into_inner()).map_err(io::Error::other)
}

/// The element that says how a case went wrong.
fn fault(case: &Case) -> Option<&'static str> {
    match (case.kind, case.outcome) {
        (_, Outcome::Pass) => None,
        (Kind::Assertion, Outcome::Fail) => Some("failure"),
        _ => Some("error"),
    }
}

/// Text that XML can hold and that no terminal or CI runner obeys.
fn legal(text: &str) -> String {
    neutral(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn counted(
    xml: &mut Xml,
    tag: &str,
    name: &str,
    cases: &[&Case],
    inner: impl FnOnce(&mut Xml) -> io::Result<()>,
) -> io::Result<()> {
    let faults = |tag| cases.iter().filter(|case| fault(case) == Some(tag)).count().to_string();
    let (tests, failures, errors) = (cases.len().to_string(), faults("failure"), faults("error"));
    let attributes =
        [("name", name), ("tests", &tests), ("failures", &failures), ("errors", &errors)];
    xml.create_element(tag).with_attributes(attributes).write_inner_content(inner).map(drop)
}

fn list_properties(
    xml: &mut Xml,
    mut properties: impl Iterator<Item = (&'static str, String)>,
) -> io::Result<()> {
    let inner = |xml: &mut Xml| {
        properties.try_for_each(|(name, value)| {
            let attributes = [("name", name), ("value", &legal(&value))];
            xml.create_element("property").with_attributes(attributes).write_empty().map(drop)
        })
    };
    xml.create_element("properties").write_inner_content(inner).map(drop)
}

fn test_case(xml: &mut Xml, group: &str, case: &Case) -> io::Result<()> {
    let (class, name) = (format!("{group}.{}", word(case.kind)), legal(&case.name));
    let element =
        xml.create_element("testcase").with_attributes([("classname", &*class), ("name", &name)]);
    let Some(tag) = fault(case) else { return element.write_empty().map(drop) };
    let message = case.detail.as_deref().map_or_else(|| word(case.outcome), legal);
    let inner = |xml: &mut Xml| {
        xml.create_element(tag).with_attribute(("message", &*message)).write_empty().map(drop)
    };
    element.write_inner_content(inner).map(drop)
}
