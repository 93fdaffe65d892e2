//! Server tasks, and the targets through which other tasks use them.

use super::sandbox::port;
use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Address, Located, Question, Readiness, Ref, Unsupported, upper_snake};

const SCHEMES: [&str; 3] = ["http", "https", "tcp"];

/// `runtime: {kind: service}`.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    pub listeners: Vec<Listener>,
    pub readiness: Vec<Readiness>,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    pub scheme: &'static str,
    /// `None` when the server picks it.
    pub port: Option<Located<u16>>,
    pub path: String,
}

/// An entry of a task's `targets`.
#[derive(Clone, Debug)]
pub struct TargetUse {
    /// `OTA_TARGET_NAME`.
    pub variable: String,
    pub url: Option<String>,
    pub task: Option<Ref>,
    pub listener: Option<String>,
    /// The input that takes the address, or replaces it when the caller gives one.
    pub input: Option<String>,
    /// Whether the task is started for this one.
    pub activates: bool,
}

impl Runtime {
    pub(super) fn read(keys: &Fields, scope: &Scope) -> Self {
        keys.get("kind").required().word(&["service"]);
        keys.accept(&["backend_binding"]);
        let listeners = keys.get("listeners").few().entries().map(Listener::read).collect();
        let mut runtime = Self { listeners, readiness: Vec::new() };
        let surfaces = keys.get("surfaces").few();
        let attached: Vec<_> = if surfaces.is_map() {
            surfaces.entries().map(|item| (item.key(), item, bound_port(item))).collect()
        } else {
            surfaces.list(|item| Some((item.text()?, item, None)))
        };
        for (name, item, port) in attached {
            if let Some(surface) = scope.surfaces.definition_of(item, name) {
                runtime.attach(surface, port);
            }
        }
        runtime.readiness.extend(keys.get("readiness").optional_fields(|keys| {
            keys.accept(&["signal_probes"]);
            Readiness::read(keys, Address::Listener(None, keys.get("listener").string()), scope)
        }));
        runtime
    }

    /// Adds an entry of `surfaces`.
    pub(super) fn attach(&mut self, surface: Item, other_port: Option<Located<u16>>) {
        surface.fields(|keys| {
            keys.accept(&["label", "purpose", "visibility"]);
            let own_port = located_port(keys.get("port").required());
            let listener = Listener {
                name: surface.key().to_owned(),
                scheme: keys.get("kind").required().word(&SCHEMES).unwrap_or("tcp"),
                port: other_port.or(own_port),
                path: url_path(keys.get("path")),
            };
            self.readiness.extend(keys.get("readiness").optional_fields(|keys| Readiness {
                address: surface.locate(Address::Listener(None, Some(listener.name.clone()))),
                question: Question::read(keys, listener.path_or_root()),
            }));
            self.listeners.push(listener);
        });
    }

    /// The listener of this name, or the first.
    pub fn listener(&self, name: Option<&str>) -> Option<&Listener> {
        self.listeners.iter().find(|listener| name.is_none_or(|name| listener.name == name))
    }
}

impl Listener {
    fn read(item: Item) -> Self {
        let name = item.key().to_owned();
        if let Some(scheme) = SCHEMES.into_iter().find(|scheme| item.peek(scheme).is_text()) {
            let port = item.fields(|keys| located_port(keys.get(scheme)));
            return Self { name, scheme, port, path: String::new() };
        }
        item.fields(|keys| {
            keys.accept(&["project"]);
            Self {
                name,
                scheme: keys.get("protocol").required().word(&SCHEMES).unwrap_or("tcp"),
                port: bind(keys.get("bind").required()),
                path: url_path(item.peek("project").peek("host").peek("path")),
            }
        })
    }

    fn path_or_root(&self) -> &str {
        if self.path.starts_with('/') { &self.path } else { "/" }
    }

    pub fn url(&self) -> Option<String> {
        Some(format!("{}://127.0.0.1:{}{}", self.scheme, self.port.as_ref()?.value, self.path))
    }
}

fn url_path(item: Item) -> String {
    let check = |text: &str| {
        if text.len() <= 2048 && !text.contains(char::is_control) {
            Ok(text.to_owned())
        } else {
            Err("write one line of at most 2048 bytes")
        }
    };
    item.parsed_by(check).map(|path| path.value).unwrap_or_default()
}

fn located_port(item: Item) -> Option<Located<u16>> {
    port(item).map(|port| item.locate(port))
}

fn bound_port(attachment: Item) -> Option<Located<u16>> {
    attachment.fields(|keys| {
        keys.accept(&["project"]);
        bind(keys.get("bind"))
    })
}

fn bind(item: Item) -> Option<Located<u16>> {
    let port = item.fields(|keys| {
        keys.accept(&["address"]);
        keys.get("port")
    });
    port.fields(|keys| {
        keys.get("mode").word(&["fixed", "discover", "auto"]);
        located_port(keys.get("value"))
    })
}

impl TargetUse {
    pub(super) fn read(item: Item, scope: &Scope, unsupported: &mut Unsupported) -> Self {
        const MODES: [&str; 5] =
            ["manual", "ensure_started", "ensure_running", "ensure_ready", "restart_ready"];
        item.fields(|keys| {
            let mode = keys.get("activation").fields(|keys| keys.get("mode").word(&MODES));
            let service = keys.get("service").optional_fields(|keys| {
                keys.accept(&["address_view"]);
                let (task, listener) = (keys.get("task").required(), keys.get("listener").string());
                let (member, repo) = (keys.get("member"), keys.get("repo"));
                let Some(elsewhere) = member.given().or(repo.given()) else {
                    return (scope.tasks.find(task), listener);
                };
                refuse(unsupported, elsewhere, "a target in another member or repository");
                (None, None)
            });
            let url = keys.get("url").string();
            if service.is_none() && url.is_none() {
                unsupported
                    .push(item.locate("a target with neither `service` nor `url`".to_owned()));
            }
            let (task, listener) = service.unwrap_or_default();
            Self {
                variable: format!("OTA_TARGET_{}", upper_snake(item.key())),
                url,
                task,
                listener,
                input: keys.get("override_input").text().map(|name| name.replace('-', "_")),
                activates: mode.is_some_and(|mode| mode != "manual"),
            }
        })
    }
}
