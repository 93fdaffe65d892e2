//! One process to start, which is what every kind of body comes down to.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{EnvAssertion, EnvFile, Probe, Random};

/// One process to start in a node's sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// A shell body is `sh -c TEXT`. For a builtin these words only describe it.
    pub argv: Vec<OsString>,
    /// Relative to the workspace.
    pub cwd: PathBuf,
    pub builtin: Option<Box<Builtin>>,
    /// The path that a file action makes, relative to the workspace.
    pub makes: Option<PathBuf>,
}

/// Work that needs the supervisor's help. Whatever it writes is still written from inside the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Builtin {
    EnvFile(EnvFile),
    /// Creates the file if it is absent.
    RandomFile(PathBuf, Random),
    EnvCheck(PathBuf, Vec<EnvAssertion>),
    Probe(Probe),
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item: AsRef<OsStr>>, cwd: &Path) -> Self {
        let argv = argv.into_iter().map(|word| word.as_ref().to_owned()).collect();
        Self { argv, cwd: cwd.to_owned(), builtin: None, makes: None }
    }

    pub fn shell(text: &str, cwd: &Path) -> Self {
        Self::new(["sh", "-c", text], cwd)
    }

    /// A fixed script, with `values` as its `$1`, `$2` and so on.
    pub(super) fn script(name: &str, text: &'static str, values: &[&str], cwd: &Path) -> Self {
        Self::new(["sh", "-c", text, name].iter().chain(values), cwd)
    }

    pub fn builtin(words: [&str; 2], builtin: Builtin) -> Self {
        Self { builtin: Some(Box::new(builtin)), ..Self::new(words, Path::new("")) }
    }

    /// Where a file action writes `path` before it renames the file into place.
    pub(crate) fn draft_of(path: &Path) -> PathBuf {
        let mut name = path.file_name().unwrap_or_default().to_owned();
        name.push(".pinfold-new");
        path.with_file_name(name)
    }

    /// The text, if this is `sh -c TEXT`.
    pub fn shell_text(&self) -> Option<&str> {
        match &self.argv[..] {
            [sh, flag, text] if sh == "sh" && flag == "-c" => text.to_str(),
            _ => None,
        }
    }

    /// The words of a shell text that is one program with plain arguments. Starting it directly
    /// does the same as a shell would, and saves the time that a shell takes to load.
    pub fn without_shell(&self) -> Option<Vec<OsString>> {
        const OF_THE_SHELL: &str = ". : alias bg break builtin case cd chdir command continue \
            coproc declare do done echo elif else enable esac eval exec exit export fc fg fi for \
            function getopts hash if in jobs kill let local printf pwd read readonly return select \
            set shift shopt source test then time times trap type typeset ulimit umask unalias \
            unset until wait while";
        let text = self.shell_text()?.trim_ascii();
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b" _-./:=,+@".contains(&byte);
        let program = text.split(' ').next().filter(|program| !program.contains('='))?;
        let direct = text.bytes().all(plain) && !OF_THE_SHELL.split(' ').any(|own| own == program);
        direct.then(|| text.split_whitespace().map(Into::into).collect())
    }

    /// The words to run with the caller's `arguments` added. They never become shell text: a shell
    /// gets them as `"$@"`. `None` when the text leaves no sure place for them.
    pub fn with_arguments(&self, arguments: &[OsString]) -> Option<Vec<OsString>> {
        let mut argv = self.argv.clone();
        if let Some(text) = self.shell_text() {
            if !["$@", "${@", "$*", "${*", "$1", "${1"].iter().any(|use_| text.contains(use_)) {
                let text = Some(text.trim()).filter(|text| ends_in_a_plain_command(text))?;
                argv[2] = format!("{text} \"$@\"").into();
            }
            argv.push("sh".into());
        }
        argv.extend_from_slice(arguments);
        self.builtin.is_none().then_some(argv)
    }
}

/// Whether words put after `text` would be arguments of a command that it names.
fn ends_in_a_plain_command(text: &str) -> bool {
    const NO_COMMAND: [&str; 9] =
        ["fi", "done", "esac", "}", "!", "eval", "exec", "command", "time"];
    let last = text.rsplit([';', '&', '|', '(']).next().unwrap_or_default();
    let mut words = last.split_whitespace().filter(|word| !word.contains(['=', '<', '>']));
    !text.contains('\n')
        && !text.split_whitespace().any(|word| word.starts_with('#'))
        && !text.ends_with(['\\', ')'])
        && words.next().is_some_and(|word| !NO_COMMAND.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_with_arguments(text: &str) -> Option<String> {
        let argv = Command::shell(text, Path::new("")).with_arguments(&["a; b".into()])?;
        assert_eq!(argv[3..], ["sh", "a; b"]);
        argv[2].to_str().map(str::to_owned)
    }

    #[test]
    fn arguments_follow_a_plain_command_or_go_where_the_text_puts_them() {
        assert_eq!(text_with_arguments("cd a && make\n").unwrap(), "cd a && make \"$@\"");
        assert_eq!(text_with_arguments("a \"$@\"\nb").unwrap(), "a \"$@\"\nb");
    }

    #[test]
    fn only_a_plain_program_skips_the_shell() {
        let words = |text| Command::shell(text, Path::new("")).without_shell();
        assert_eq!(words("npm  run a:b --x=1\n").unwrap(), ["npm", "run", "a:b", "--x=1"]);
        for text in ["exit 3", "A=1 make", "ls *", "ls ~", "a\nb", "a 'b c'", "cd x", "a $B"] {
            assert_eq!(words(text), None, "{text}");
        }
    }

    #[test]
    fn arguments_never_become_a_command() {
        for text in ["make;", "make &", "A=1", "a # b", "a\nb", "if a; then b; fi", "(a)", "eval a"]
        {
            assert_eq!(text_with_arguments(text), None, "{text}");
        }
    }
}
