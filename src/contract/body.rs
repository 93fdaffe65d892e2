//! What a task runs.

use super::scope::{Scope, refuse};
use super::yaml::{Fields, Item};
use super::{Command, Destination, Located, Location, Target, Unsupported, action, install};

/// The keys that give a task its body, `aggregate` aside.
const KINDS: [&str; 7] = ["run", "script", "command", "action", "prepare", "launch", "compose"];

#[derive(Clone, Debug)]
pub struct Body {
    /// The key that it was written under.
    pub kind: &'static str,
    pub at: Location,
    pub commands: Vec<Command>,
    /// The tools whose registries it installs from.
    pub registries: Vec<&'static str>,
    /// Where else its typed steps download from.
    pub hosts: Vec<Located<Destination>>,
    pub interaction: Interaction,
    pub projection: Option<Projection>,
    pub unsupported: Unsupported,
}

/// `runtime_projection`: the command is told where one of its listeners is to be.
#[derive(Clone, Debug)]
pub struct Projection {
    pub listener: Located<String>,
    /// The flags that take the address and the port.
    pub flags: [&'static str; 2],
}

/// Whether a command reads from a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interaction {
    #[default]
    Auto,
    Forbidden,
    Required,
}

impl Body {
    pub(super) fn new(kind: &'static str, item: Item) -> Self {
        Self {
            kind,
            at: item.key_at().clone(),
            commands: Vec::new(),
            registries: Vec::new(),
            hosts: Vec::new(),
            interaction: Interaction::Auto,
            projection: None,
            unsupported: Vec::new(),
        }
    }

    /// Reads whichever body is among `keys`.
    pub(super) fn read(keys: &Fields, scope: &Scope) -> Option<Self> {
        let mut found: Option<Self> = None;
        for kind in KINDS {
            let Some(item) = keys.get(kind).given() else { continue };
            if let Some(first) = &found {
                second_body(item, first.kind);
            }
            found = Some(Self::of_kind(kind, item, scope));
        }
        found
    }

    fn of_kind(kind: &'static str, item: Item, scope: &Scope) -> Self {
        let mut body = Self::new(kind, item);
        match kind {
            "run" | "script" => body.commands.extend(shell(item, scope)),
            "command" => item.fields(|keys| body.read_command(keys, scope)),
            "launch" => item.fields(|keys| {
                match keys.get("kind").required().word(&["command", "compose", "container"]) {
                    Some("command") => body.read_command(keys, scope),
                    other => body.refuse_whole(keys, other),
                }
            }),
            "action" | "prepare" => action::read(item, scope, &mut body),
            _ => refuse(&mut body.unsupported, item, "compose"),
        }
        if let ("run" | "script" | "command", [command]) = (kind, &body.commands[..]) {
            body.registries.extend(install::registry_of(command));
        }
        body
    }

    /// Notes the host of `item`, if that is an HTTP URL.
    pub(super) fn downloads_from(&mut self, item: Item) {
        let url = item.text().and_then(|text| text.split_once("://"));
        let Some((scheme, rest)) = url else { return };
        let authority = rest.split('/').next().and_then(|it| it.rsplit('@').next());
        // uv's indexes may be written `name=URL`.
        let host = authority.filter(|_| scheme.ends_with("http") || scheme.ends_with("https"));
        let host = host.and_then(|host| host.parse().ok());
        self.hosts.push(item.locate(host.unwrap_or(Destination::new(Target::Public, None))));
    }

    /// Marks a map of this `kind` unsupported, whatever else it holds.
    pub(super) fn refuse_whole(&mut self, keys: &Fields, kind: Option<&str>) {
        keys.accept_all();
        refuse(&mut self.unsupported, keys.item(), &format!("`{}`", kind.unwrap_or_default()));
    }

    /// Adds an `exe` with its `args`.
    pub(super) fn read_command(&mut self, keys: &Fields, scope: &Scope) {
        let exe = keys.get("exe").required().path().map(|exe| exe.value.into_os_string());
        let args = keys.get("args").items().filter_map(Item::text).map(Into::into);
        self.commands.push(Command::new(exe.into_iter().chain(args), &scope.cwd(keys.get("cwd"))));
        let choices = [
            ("auto", Interaction::Auto),
            ("forbidden", Interaction::Forbidden),
            ("required", Interaction::Required),
        ];
        self.interaction = keys.get("interaction").choice(&choices).unwrap_or_default();
        self.projection = keys.get("runtime_projection").optional_fields(|keys| {
            const ADAPTERS: [(&str, [&str; 2]); 3] = [
                ("uvicorn", ["--host", "--port"]),
                ("rails", ["-b", "-p"]),
                ("nextjs", ["--hostname", "--port"]),
            ];
            let (listener, flags) =
                (keys.get("listener").required(), keys.get("adapter").required().choice(&ADAPTERS));
            Projection {
                listener: listener.locate(listener.string().unwrap_or_default()),
                flags: flags.unwrap_or_default(),
            }
        });
    }
}

pub(super) fn second_body(item: Item, first: &str) {
    let message = format!("both `{first}` and `{}` say what this task runs", item.key());
    item.error(&message, "keep one of them");
}

/// A shell text, which must not be empty.
pub(super) fn shell(item: Item, scope: &Scope) -> Option<Command> {
    let text = item.text()?;
    if text.trim().is_empty() {
        item.error(&format!("`{}` is empty", item.key()), "write a command");
    }
    Some(Command::shell(text, scope.member))
}
