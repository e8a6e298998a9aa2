//! Lists the web page's files, for `page.rs` to embed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web");
    let mut names = Vec::new();
    add_files(Path::new("web"), &mut names)?;
    names.sort();
    let entry = |path: &PathBuf| {
        let name = path.strip_prefix("web").expect("it was found there");
        format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),")
    };
    let list = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("web_files.rs");
    fs::write(list, format!("&[{}]", String::from_iter(names.iter().map(entry))))
}

fn add_files(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            add_files(&path, files)?;
        } else if path.extension().is_some_and(|extension| ["js", "css", "svg"].iter().any(|it| *it == extension)) {
            files.push(path);
        }
    }
    Ok(())
}
