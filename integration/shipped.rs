//! The files that ship beside the binary stay in step with it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use pinfold::{Error, Project, Selection};
use serde_json::{Value, json};

use crate::harness::Fixture;

const SCHEMA: &str = include_str!("../packaging/pinfold.schema.json");

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|name| name.as_str().unwrap())
}

#[test]
fn the_container_profile_allows_every_call_that_a_task_may_make() {
    let profile: Value = serde_json::from_str(include_str!("../containers/seccomp.json")).unwrap();
    let policy: Value = serde_saphyr::from_str(include_str!("../bpf/task.yaml")).unwrap();
    let rules = profile["syscalls"].as_array().unwrap();
    let allowed = policy["rules"].as_array().unwrap().iter().filter(|rule| rule["then"] == "allow");
    let mut wanted: BTreeSet<_> = allowed.flat_map(|rule| strings(&rule["calls"])).collect();
    // These have rules of their own, with arguments.
    wanted.retain(|name| !["clone", "unshare", "socket"].contains(name));
    assert_eq!(BTreeSet::from_iter(strings(&rules[0]["names"])), wanted);
}

/// Every quoted word of the contract reader's source, since any of them may be a key.
fn words_of_the_reader() -> BTreeSet<String> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/contract")).unwrap();
    let source: String =
        files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    let is_word =
        |word: &&str| word.len() > 1 && word.bytes().all(|c| c.is_ascii_lowercase() || c == b'_');
    source.split('"').filter(is_word).map(str::to_owned).collect()
}

fn faults(site: &Fixture, contract: &Value) -> Vec<String> {
    match Project::open(site.contract(&contract.to_string()).host(), Selection::default()) {
        Err(Error::Invalid(faults)) => faults.errors.into_iter().map(|it| it.message).collect(),
        opened => opened.map(|_| Vec::new()).unwrap(),
    }
}

/// Walks the schema, and compares each closed map and list of words with what the reader takes.
struct Comparison {
    site: Fixture,
    schema: Value,
    words: BTreeSet<String>,
    seen: BTreeSet<String>,
    differences: Vec<String>,
}

impl Comparison {
    /// `around` makes a contract that has a value at the place which `node` describes.
    fn walk(&mut self, node: &Value, around: &dyn Fn(Value) -> Value) {
        if let Some(name) =
            node["$ref"].as_str().filter(|name| self.seen.insert((*name).to_owned()))
        {
            self.walk(&self.schema.pointer(&name[1..]).unwrap().clone(), around);
        }
        for choice in node["anyOf"].as_array().into_iter().flatten() {
            self.walk(choice, around);
        }
        if node["items"].is_object() {
            self.walk(&node["items"], &|value| around(json!([value])));
        }
        if node["additionalProperties"].is_object() {
            self.walk(&node["additionalProperties"], &|value| around(json!({"X": value})));
        }
        let map = |key: &str, value: Value| {
            let mut map: Value = strings(&node["required"]).map(|key| (key, "x")).collect();
            map[key] = value;
            around(map)
        };
        for (key, inner) in node["properties"].as_object().into_iter().flatten() {
            self.walk(inner, &|value| map(key, value));
        }
        if node["additionalProperties"] == false {
            let keys = node["properties"].as_object().unwrap().keys().cloned().collect();
            self.compare(&keys, &|key| map(key, Value::Null));
        }
        if node["enum"].is_array() {
            self.compare(&strings(&node["enum"]).map(str::to_owned).collect(), &|word| {
                around(word.into())
            });
        }
    }

    fn compare(&mut self, listed: &BTreeSet<String>, using: &dyn Fn(&str) -> Value) {
        for word in self.words.union(listed) {
            let (contract, quoted) = (using(word), format!("`{word}`"));
            let is_unknown =
                |fault: &String| fault.starts_with("unknown ") && fault.ends_with(&quoted);
            match (listed.contains(word), faults(&self.site, &contract).iter().any(is_unknown)) {
                (true, true) => self.differences.push(format!("only the schema has {contract}")),
                (false, false) => self.differences.push(format!("only the reader has {contract}")),
                _ => {}
            }
        }
    }
}

#[test]
fn the_schema_has_the_keys_and_words_of_the_contract_reader() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let (words, seen) = (words_of_the_reader(), BTreeSet::new());
    let mut comparison = Comparison {
        site: Fixture::new(),
        schema: schema.clone(),
        words,
        seen,
        differences: Vec::new(),
    };
    comparison.walk(&schema, &|mut contract| {
        // Without it, the file is not taken for a contract.
        contract.as_object_mut().unwrap().entry("tasks").or_insert(json!({}));
        contract
    });
    assert_eq!(comparison.seen.len(), schema["definitions"].as_object().unwrap().len());
    let differences = comparison.differences.join("\n");
    assert!(differences.is_empty(), "update packaging/pinfold.schema.json:\n{differences}");
}
