use std::fs;
use std::path::{Path, PathBuf};

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns the files under `directory` that have `extension`, recursively.
fn find_files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let all_paths = paths.flat_map(|path| {
        if path.is_dir() {
            find_files(&path, extension)
        } else {
            vec![path]
        }
    });
    let has_extension = |path: &PathBuf| path.extension().is_some_and(|actual| actual == extension);
    all_paths.filter(has_extension).collect()
}

fn read_file(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Returns the path and text of each page.
fn read_pages() -> Vec<(PathBuf, String)> {
    let mut paths = find_files(&get_repository_root().join("docs"), "md");
    paths.push(get_repository_root().join("README.md"));
    paths
        .into_iter()
        .map(|path| (path.clone(), read_file(path)))
        .collect()
}

#[test]
fn every_page_is_compiled() {
    let manual_source = include_str!(concat!(env!("OUT_DIR"), "/pages.rs"));
    let interop_source = find_files(&get_repository_root().join("interop"), "rs");
    let interop_source: String = interop_source.into_iter().map(read_file).collect();
    for (path, text) in read_pages() {
        let name = path.strip_prefix(get_repository_root()).unwrap().display();
        let includes_page = |code: &str| code.contains(&format!("/{name}\")"));
        assert!(
            includes_page(manual_source)
                || includes_page(&interop_source)
                || !text.contains("```rust"),
            "the code in {name} is not included in any doctest"
        );
    }
}

#[test]
fn the_readme_links_every_page() {
    let readme = read_file(get_repository_root().join("README.md"));
    for path in find_files(&get_repository_root().join("docs"), "md") {
        let name = path.strip_prefix(get_repository_root()).unwrap().display();
        assert!(
            readme.contains(&format!("]({name})")),
            "README.md has no link to {name}"
        );
    }
}

#[test]
fn no_code_block_is_ignored() {
    for (path, text) in read_pages() {
        let mut fences = text.lines().filter(|line| line.trim().starts_with("```"));
        let has_ignored_block = fences.any(|fence| fence.contains("ignore"));
        assert!(
            !has_ignored_block,
            "{} has an `ignore` block",
            path.display()
        );
    }
}

/// Returns the target of each inline link, except absolute URLs.
fn extract_local_links(text: &str) -> impl Iterator<Item = &str> {
    let prose = text.split("```").step_by(2);
    let targets = prose.flat_map(|part| part.split("](").skip(1));
    let targets = targets.filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains("://"))
}

/// Returns the anchor that GitHub generates for `heading`.
fn to_anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    let filtered = title.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
    filtered.replace(' ', "-")
}

#[test]
fn every_local_link_resolves() {
    let mut broken_links = Vec::new();
    for (path, text) in read_pages() {
        for link in extract_local_links(&text) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                file => path.with_file_name(file),
            };
            let is_target_heading =
                |line: &str| line.starts_with('#') && to_anchor(line) == heading;
            if !target.exists()
                || !(heading.is_empty() || read_file(target).lines().any(is_target_heading))
            {
                broken_links.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken_links.is_empty(), "broken links: {broken_links:#?}");
}
