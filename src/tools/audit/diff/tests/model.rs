//! Random contracts. One is a set of values for each of many keys, so any edit is a change to one set.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

pub const TASKS: usize = 7;
pub const CHECKS: usize = 3;
pub const WORKFLOWS: usize = 2;

const GRANTED: &str = ". a a/b a/b/k.pem c dist .env .github/workflows ~/x";
const GUARDED: &str = "a a/b c dist *.pem a/*.pem a/** **/b";
const HOSTS: &str = "public *.h.test x.h.test x.h.test:443 x.h.test:22 y.test localhost:80";
const EFFECTS: &str = "read=a write=a read=c env=A_TOKEN connect=y.test";

/// A key's place, its values, how many of them it takes, and how often in 100 it is there. `T2`, `C0`
/// and `W1` stand for names.
#[derive(Clone)]
struct Key {
    path: String,
    pool: Vec<String>,
    takes: usize,
    chance: u8,
}

fn keys() -> Vec<Key> {
    let mut keys = Vec::new();
    let mut add = |path: String, pool: &str, takes, chance| {
        let pool: Vec<_> = pool.split_whitespace().map(str::to_owned).collect();
        keys.extend((!pool.is_empty()).then_some(Key { path, pool, takes, chance }));
    };
    let all =
        |letter: char, count: usize| String::from_iter((0..count).map(|n| format!("{letter}{n} ")));
    let (tasks, checks) = (all('T', TASKS), all('C', CHECKS));
    let blocks = (0..TASKS).map(|n| format!("tasks/T{n}/sandbox"));
    for block in blocks.chain(["sandbox", "agent/sandbox"].map(str::to_owned)) {
        for (key, pool, takes, chance) in [
            ("read", GRANTED, 2, 8),
            ("write", GRANTED, 3, 30),
            ("protect", GUARDED, 2, 20),
            ("hide", GUARDED, 2, 20),
            ("network", HOSTS, 2, 10),
            ("env", "A_TOKEN", 2, 4),
            ("secrets", "B_TOKEN@x.h.test B_TOKEN@*.h.test", 2, 3),
            ("git", "read commit", 1, 5),
            ("limits/timeout", "1m 1h", 1, 8),
        ] {
            add(format!("{block}/{key}"), pool, takes, chance);
        }
    }
    for n in 0..TASKS {
        let earlier = all('T', n);
        for (key, pool, takes, chance) in [
            ("run", &*format!("tool{n}a tool{n}b"), 1, 100),
            ("aggregate/tasks", &earlier, 3, 12),
            ("depends_on", &earlier, 2, 35),
            ("after_success", &earlier, 2, 10),
            ("after_always", &earlier, 2, 5),
            ("requirements/checks", &checks, 2, 15),
            ("when/checks", &checks, 2, 10),
            ("effects/writes", GRANTED, 2, 10),
            ("approval/approvers", "leads owners", 1, 10),
            ("safe_for_agent", "true", 1, 55),
            ("gone", "true", 1, 8),
        ] {
            add(format!("tasks/T{n}/{key}"), pool, takes, chance);
        }
    }
    for n in 0..CHECKS {
        add(format!("checks/C{n}/run"), &format!("check{n}a check{n}b"), 1, 100);
        add(format!("checks/C{n}/severity"), "error warn", 1, 100);
        add(format!("checks/C{n}/kind"), "precondition health", 1, 100);
    }
    for n in 0..WORKFLOWS {
        add(format!("workflows/W{n}/run/task"), &tasks, 1, 100);
        add(format!("workflows/W{n}/setup/task"), &tasks, 1, 40);
        add(format!("workflows/W{n}/readiness/checks"), &checks, 2, 30);
        add(format!("workflows/W{n}/runtime_boundary/filesystem/protected_paths"), GUARDED, 2, 20);
        add(format!("workflows/W{n}/runtime_boundary/filesystem/writable_paths"), "a a/b c", 2, 15);
        add(format!("workflows/W{n}/runtime_boundary/network/default"), "deny allow", 1, 15);
    }
    add("agent/prohibited".into(), &tasks, 2, 40);
    add("agent/protected_paths".into(), GUARDED, 3, 50);
    add("agent/writable_paths".into(), GRANTED, 3, 40);
    let watched = tasks.replace('T', "task=T") + &all('W', WORKFLOWS).replace('W', "workflow=W");
    add("agent/refusal_canaries".into(), &(watched + EFFECTS), 4, 70);
    add("probes/P0/task".into(), &tasks, 1, 70);
    add("probes/P0/run".into(), "try1 try2", 1, 60);
    keys
}

#[derive(Clone)]
pub struct Model {
    keys: Vec<Key>,
    values: BTreeMap<String, Vec<String>>,
}

/// How a model is put into words.
#[derive(Clone)]
pub struct Wording {
    names: BTreeMap<String, String>,
    seed: Option<u64>,
}

impl Wording {
    pub fn plain() -> Self {
        Self { names: BTreeMap::new(), seed: None }
    }

    /// Other names for some things, and another order and layout.
    pub fn random(random: &mut Rng) -> Self {
        let ids = [('T', TASKS), ('C', CHECKS), ('W', WORKFLOWS), ('P', 1)].into_iter();
        let ids = ids.flat_map(|(letter, count)| (0..count).map(move |n| format!("{letter}{n}")));
        let share = random.u8(..);
        let renamed =
            |id: String| (random.u8(..) < share).then(|| (id, format!("n{}", random.u32(..))));
        let names = ids.filter_map(renamed).collect();
        Self { names, seed: Some(random.u64(..)) }
    }

    pub fn name(&self, id: &str) -> String {
        self.names.get(id).cloned().unwrap_or_else(|| id.to_owned())
    }

    pub fn id(&self, name: &str) -> String {
        self.names.iter().find(|(_, it)| *it == name).map_or(name, |(id, _)| id).to_owned()
    }
}

impl Model {
    pub fn random(random: &mut Rng) -> Self {
        let mut model = Self { keys: keys(), values: BTreeMap::new() };
        for key in model.keys.clone() {
            if random.u8(..100) < key.chance {
                model.roll(&key, random);
            }
        }
        model
    }

    fn roll(&mut self, key: &Key, random: &mut Rng) {
        let count = random.usize(1..=key.takes);
        self.values
            .insert(key.path.clone(), random.choose_multiple(key.pool.iter().cloned(), count));
    }

    /// Changes one key, which is mostly one that is there. Returns which.
    pub fn edit(&mut self, random: &mut Rng) -> String {
        let wants_present = random.u8(..3) > 0;
        let fits =
            self.keys.iter().filter(|key| self.values.contains_key(&key.path) == wants_present);
        let key = random.choice(Vec::from_iter(fits)).unwrap().clone();
        match (random.u8(..3), self.values.get_mut(&key.path)) {
            (0, Some(_)) if key.chance < 100 => drop(self.values.remove(&key.path)),
            (1, Some(list)) if list.len() > 1 => drop(list.remove(random.usize(..list.len()))),
            _ => self.roll(&key, random),
        }
        key.path
    }

    /// Gives all tasks one of two commands, so that only their keys and edges tell them apart.
    pub fn make_alike(&mut self) {
        for n in 0..TASKS {
            self.values.insert(format!("tasks/T{n}/run"), vec![format!("tool{}", n % 2)]);
        }
    }

    fn is_gone(&self, word: &str) -> bool {
        self.values.contains_key(&format!("tasks/{}/gone", word.trim_start_matches("task=")))
    }

    pub fn text(&self, wording: &Wording) -> String {
        let mut random = wording.seed.map(Rng::with_seed);
        let mut top = json!({"tasks": {"plain": {"run": "plain"}}, "workflows": {"default": wording.name("W0")}});
        for key in &self.keys {
            let Some(values) = self.values.get(&key.path) else { continue };
            let mut values: Vec<_> = values.iter().filter(|it| !self.is_gone(it)).collect();
            if key.path.split('/').any(|part| self.is_gone(part)) || values.is_empty() {
                continue;
            }
            random.iter_mut().for_each(|random| random.shuffle(&mut values));
            let word = |word: &&String| match word.split_once('=') {
                Some((kind @ ("task" | "workflow"), id)) => json!({kind: wording.name(id)}),
                Some((kind, what)) => json!({"effect": {kind: what}}),
                None if *word == "true" => json!(true),
                None => json!(wording.name(word)),
            };
            let place = key.path.split('/').fold(&mut top, |it, part| &mut it[wording.name(part)]);
            *place =
                if key.takes == 1 { word(&values[0]) } else { values.iter().map(word).collect() };
        }
        self.tidy(&mut top, wording, &mut random);
        let (indented, crlf) = random.map_or((false, false), |mut it| (it.bool(), it.bool()));
        let text = if indented { format!("# A comment\n{top:#}\n") } else { top.to_string() };
        if crlf { text.replace('\n', "\r\n") } else { text }
    }

    /// Makes it a valid contract.
    fn tidy(&self, top: &mut Value, wording: &Wording, random: &mut Option<Rng>) {
        let prohibited = top["agent"]["prohibited"].as_array().cloned().unwrap_or_default();
        for (name, task) in top["tasks"].as_object_mut().unwrap() {
            let task = task.as_object_mut().unwrap();
            if prohibited.contains(&json!(name)) {
                task.remove("safe_for_agent");
            }
            let run = task.remove("run").filter(|_| !task.contains_key("aggregate"));
            let is_reworded = random.as_mut().is_some_and(Rng::bool);
            task.extend(
                run.map(|run| (if is_reworded { "script" } else { "run" }.to_owned(), run)),
            );
            task.extend(is_reworded.then(|| ("description".to_owned(), json!("In other words"))));
        }
        for n in 0..WORKFLOWS {
            let run = &mut top["workflows"][wording.name(&format!("W{n}"))]["run"];
            if run.is_null() {
                *run = json!({"task": "plain"});
            }
        }
        let named = |(name, check): (&String, &Value)| {
            let mut check = check.clone();
            check["name"] = json!(name);
            check
        };
        top["checks"] = top["checks"].as_object().unwrap().iter().map(named).collect();
        let probe = &mut top["probes"][wording.name("P0")];
        if probe["run"].is_null() {
            top["probes"] = json!({});
        } else {
            (probe["kind"], probe["effect"]) = (json!("assertion"), json!("listener"));
        }
    }
}
