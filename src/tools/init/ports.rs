//! The port on which a script's development server listens.

use serde_json::{Map, Value};

use super::{Project, scripts};

/// A program, the first words that make it serve, and its usual port. `""` stands for no word, and
/// an empty list for any.
const SERVERS: [(&str, &[&str], u16); 25] = [
    ("vite", &["", "dev", "serve"], 5173),
    ("vite", &["preview"], 4173),
    ("vitepress", &["", "dev"], 5173),
    ("vitepress", &["preview"], 4173),
    ("react-router", &["dev"], 5173),
    ("remix", &["vite:dev"], 5173),
    ("next", &["", "dev", "start"], 3000),
    ("nuxt", &["", "dev", "preview"], 3000),
    ("nuxi", &["dev", "preview"], 3000),
    ("astro", &["dev", "preview"], 4321),
    ("ng", &["serve"], 4200),
    ("react-scripts", &["start"], 3000),
    ("vue-cli-service", &["serve"], 8080),
    ("webpack", &["serve"], 8080),
    ("webpack-dev-server", &[], 8080),
    ("gatsby", &["develop"], 8000),
    ("docusaurus", &["start", "serve"], 3000),
    ("storybook", &["dev"], 6006),
    ("wrangler", &["dev"], 8787),
    ("parcel", &["", "serve"], 1234),
    ("http-server", &[], 8080),
    ("live-server", &[], 8080),
    ("serve", &[], 3000),
    ("deno", &["serve"], 8000),
    ("artisan", &["serve"], 8000),
];
/// Words that only lead to the program or script that follows.
const LAUNCHERS: [&str; 12] =
    ["npx", "bunx", "npm", "pnpm", "yarn", "bun", "run", "exec", "cross-env", "env", "php", "@php"];
/// A script of such a name is a server if it names a port, whatever it runs.
const SERVING: [&str; 4] = ["dev", "start", "serve", "preview"];
const MAX_DEPTH: usize = 3;

pub fn of_script(project: &Project, all: &Map<String, Value>, name: &str) -> Option<u16> {
    let serves = name.split(':').any(|word| SERVING.contains(&word));
    of_text(project, all, &scripts::text(all.get(name)?), serves, MAX_DEPTH)
}

fn of_text(
    project: &Project,
    all: &Map<String, Value>,
    text: &str,
    serves: bool,
    depth: usize,
) -> Option<u16> {
    // A server that a test starts in the background is for that test alone.
    text.rsplit("&&").next()?.rsplit(['&', ';']).take(if serves { 8 } else { 1 }).find_map(|part| {
        let is_lead = |word: &&str| LAUNCHERS.contains(word) || word.contains('=');
        let mut words = part.split_whitespace().skip_while(is_lead);
        let program = words.next()?;
        let first = words.next().filter(|word| word.chars().all(|c| c.is_alphabetic() || c == ':'));
        let first = first.unwrap_or_default();
        let fits = |verbs: &[&str]| verbs.is_empty() || verbs.contains(&first);
        match SERVERS.iter().find(|(name, verbs, _)| *name == program && fits(verbs)) {
            Some((_, _, usual)) => {
                named(part).or(configured(project, program, first)).or(Some(*usual))
            }
            None => named(part).filter(|_| serves).or_else(|| {
                let other = scripts::text(all.get(program)?);
                of_text(project, all, &other, serves, depth.checked_sub(1)?)
            }),
        }
    })
}

/// The port after `--port`, `-p` or `PORT=`, or in the address of `php -S`.
fn named(command: &str) -> Option<u16> {
    let words: Vec<_> = command.split([' ', '=']).filter(|word| !word.is_empty()).collect();
    let mut flags = words.windows(2).filter(|it| ["--port", "-p", "PORT", "-S"].contains(&it[0]));
    flags.find_map(|pair| port(pair[1].rsplit(':').next()?))
}

/// The `port:` of the `server` or `preview` in a settings file such as `vite.config.ts`.
fn configured(project: &Project, program: &str, verb: &str) -> Option<u16> {
    let mut files =
        ["ts", "js", "mts", "mjs"].into_iter().map(|it| format!("{program}.config.{it}"));
    let text = files.find_map(|file| project.text(&file).ok()?)?;
    let keys: &[&str] = if verb == "preview" { &["preview:"] } else { &["server:", "devServer:"] };
    let (_, block) = keys.iter().find_map(|key| text.split_once(key))?;
    let mut depth = 0;
    for (at, c) in block.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        if let (1, Some(value)) = (depth, block[at..].strip_prefix("port:")) {
            return port(value.trim_start().split(|c: char| !c.is_ascii_digit()).next()?);
        } else if depth <= 0 && !c.is_whitespace() {
            break;
        }
    }
    None
}

fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}
