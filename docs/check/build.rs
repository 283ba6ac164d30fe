//! Includes each page as the documentation of a module, so that its code blocks run as doctests.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

/// This page requires tokio, which no default member builds, so `interop/` compiles it.
const INTEROP_PAGE: &str = "tokio.md";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=.");
    let docs_directory = env::current_dir()?;
    let mut pages = vec![docs_directory.with_file_name("README.md")];
    for entry in fs::read_dir(&docs_directory)? {
        pages.push(entry?.path());
    }
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.retain(|path| !path.ends_with(INTEROP_PAGE));
    pages.sort();

    let mut code = String::new();
    for page in &pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        let _ = writeln!(code, "#[doc = include_str!({page:?})] mod r#{name} {{}}");
    }
    let output_directory = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&output_directory).join("pages.rs"), code)
}
