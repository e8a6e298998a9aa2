//! Shell completions and man pages, made from the command line's own definition.

use std::fs;
use std::path::Path;

use anyhow::Context as _;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;
use crate::exit::{Exit, Outcome};
use crate::listing;

pub fn completions(shell: Shell) -> Outcome {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    listing::to_stdout(|out| out.write_all(&script)).map(|()| Exit::Success)
}

pub fn man(folder: &Path) -> Outcome {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("the man pages can't be written to {}", folder.display()))?;
    Ok(Exit::Success)
}
