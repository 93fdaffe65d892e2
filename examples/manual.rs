//! Writes the man pages and shell completions, from the command line itself:
//! `cargo run --example manual FOLDER`, where FOLDER is a `share` such as `~/.local/share`.

use std::error::Error;
use std::fs::{File, create_dir_all};
use std::path::PathBuf;

use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "pinfold"),
    (Shell::Zsh, "zsh/vendor-completions", "_pinfold"),
    (Shell::Fish, "fish/vendor_completions.d", "pinfold.fish"),
];

fn main() -> Result<(), Box<dyn Error>> {
    let share = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: manual FOLDER")?);
    let made = |dir| create_dir_all(share.join(dir)).map(|()| share.join(dir));
    clap_mangen::generate_to(pinfold::cli::command(), made("man/man1")?)?;
    for (shell, dir, name) in COMPLETIONS {
        let mut file = File::create(made(dir)?.join(name))?;
        clap_complete::generate(shell, &mut pinfold::cli::command(), "pinfold", &mut file);
    }
    Ok(())
}
