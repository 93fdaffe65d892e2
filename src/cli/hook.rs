//! `pinfold hook`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::Args;

use super::{CommandOutput, Context, Failure};
use crate::agent::hook::{self, AgentHost, Blocked};
use crate::agent::shell;
use crate::exit;
use crate::report::Text;

/// The one exit code on which every host stops the tool.
const BLOCK: u8 = 2;
/// Shorter than any host waits. After that it would run the tool.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Hook {
    host: AgentHost,
    /// Print the settings that install this hook for this workspace, and accept its contract
    #[arg(long)]
    settings: bool,
    /// Write those settings, approve the hook where the host asks for that, and say if it is in force
    #[arg(long, conflicts_with = "settings")]
    install: bool,
    /// Have Claude Code still ask before each command
    #[arg(long)]
    ask: bool,
    /// Keep a file tool's path from changing until --release, and not just for a few seconds
    #[arg(long, hide = true)]
    reserve: bool,
    /// The tool or the turn has ended
    #[arg(long, hide = true, conflicts_with_all = ["settings", "install", "reserve"])]
    release: bool,
}

impl Hook {
    pub fn execute(self, context: Context) -> CommandOutput {
        let answer = if self.settings || self.install || io::stdin().is_terminal() {
            self.install(context)
        } else {
            self.judge(context)
        };
        // The reason belongs on standard error, whatever the flags say.
        answer.unwrap_or_else(|blocked| match blocked {
            Blocked::Refused(stderr) => {
                CommandOutput { code: BLOCK, stderr, ..CommandOutput::default() }
            }
            Blocked::Searched { ref found, .. } => {
                let mut stderr = Text::of(format_args!("pinfold: {blocked}"));
                stderr.each("", found.lines());
                CommandOutput { code: BLOCK, stderr, ..CommandOutput::default() }
            }
            _ => Failure::new(BLOCK, blocked).execute(false),
        })
    }

    fn install(&self, Context { host, selection, .. }: Context) -> Result<CommandOutput, Blocked> {
        let hook = hook::Hook::install(self.host, host, selection)?;
        if !self.install {
            let file = self.host.settings_file();
            let stderr = Text::of(format_args!(
                "Merge this into {file} in the workspace, or use --install. The host may skip a hook \
                 without a word: none is in force until `pinfold doctor` says so."
            ));
            return Ok(CommandOutput {
                stderr,
                ..CommandOutput::json(0, &hook.settings(self.ask))
            });
        }
        hook.write_settings(self.ask)?;
        let (status, mut text) = (hook.status(), Text::default());
        for look in status.iter().flat_map(super::doctor::looks) {
            match look {
                Ok(ready) => text.line(ready.summary),
                Err(finding) => {
                    text.line(finding.summary).line(format_args!("  fix: {}", finding.fix))
                }
            };
        }
        let is_in_force = status.is_some_and(|status| status.is_in_force());
        Ok(CommandOutput::text(if is_in_force { 0 } else { exit::FINDING }, text))
    }

    fn judge(&self, Context { host, selection, .. }: Context) -> Result<CommandOutput, Blocked> {
        std::thread::spawn(|| {
            std::thread::sleep(DEADLINE);
            block("the hook took too long")
        });
        if self.release {
            if shell::has_channel() {
                io::copy(&mut io::stdin(), &mut io::sink()).unwrap_or_default();
            } else {
                hook::release(self.host, &host, io::stdin())?;
            }
            return Ok(CommandOutput::json(0, &AgentHost::unchanged()));
        }
        let event = self.host.read(io::stdin())?;
        // The whole host is confined already, and sandboxes do not nest.
        let document = if shell::has_channel() {
            AgentHost::unchanged()
        } else {
            hook::Hook::installed(self.host, host, selection)?.answer(
                event,
                self.ask,
                self.reserve,
            )?
        };
        Ok(CommandOutput::json(0, &document))
    }
}

/// A panic would exit with 101, or abort.
pub fn block_on_panic() {
    std::panic::set_hook(Box::new(|panic| block(panic)));
}

fn block(why: impl std::fmt::Display) -> ! {
    let _ = io::stderr().write_all(Text::of(format_args!("pinfold: {why}")).as_str().as_bytes());
    std::process::exit(BLOCK.into())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_panic_blocks() {
        if std::env::var_os("PINFOLD_TEST_PANIC").is_some() {
            super::block_on_panic();
            panic!("on purpose");
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        let ended = again.arg("a_panic_blocks").env("PINFOLD_TEST_PANIC", "1").output().unwrap();
        assert_eq!(ended.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&ended.stderr).contains("on purpose"));
    }
}
