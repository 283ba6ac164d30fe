//! Open files with their response headers, and each poller's cache of them.
//!
//! A cached file is validated through its descriptor on every use, so a write,
//! rename, replacement or removal is visible immediately. A change to a directory
//! or symlink on its path is visible after `CACHE_TTL`, plus the root's reopen interval.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use wf_comm::{Bytes, Result};
use wf_exec::fs::Entry;
use wf_poller::Poller;

use super::conditions::Validators;
use super::root::DocumentRoot;
use crate::Headers;
use crate::runtime::body::file::read_exact_at;

/// Up to this size, a file is read into memory, and sent in one write with its head.
const MAX_BUFFERED_BYTES: u64 = 16 * 1024;
const MAX_CACHED_FILES: usize = 256;
const CACHE_TTL: Duration = Duration::from_millis(500);
/// File timestamps are coarse: a second change within this time might not alter them.
const MIN_CACHEABLE_AGE: Duration = Duration::from_secs(1);

thread_local! {
    static CACHE: RefCell<HashMap<String, Arc<OpenFile>>> = RefCell::default();
}

pub(super) struct OpenFile {
    root: Arc<DocumentRoot>,
    pub(super) entry: Entry,
    pub(super) validators: Validators,
    /// The headers of a 200 response.
    pub(super) headers: Headers,
    pub(super) content: Option<Bytes>,
}

pub(super) enum Lookup {
    File(Arc<OpenFile>),
    Directory,
    Other,
}

/// Looks up `name` under `root`, in the cache first.
pub(super) async fn find_file(root: &Arc<DocumentRoot>, name: String) -> Result<Lookup> {
    let cached = CACHE.with_borrow(|cached| cached.get(&name).cloned());
    if let Some(cached) =
        cached.filter(|cached| Arc::ptr_eq(&cached.root, root) && cached.entry.is_unchanged())
    {
        return Ok(Lookup::File(cached));
    }
    // Boxing keeps the cache-miss path out of every request's future.
    Box::pin(open_file(root, name)).await
}

async fn open_file(root: &Arc<DocumentRoot>, name: String) -> Result<Lookup> {
    let entry = root.resolve().await?.open(&name).await?;
    let metadata = &entry.metadata;
    if !metadata.is_file() {
        return Ok(if metadata.is_dir() {
            Lookup::Directory
        } else {
            Lookup::Other
        });
    }
    let changed_at =
        UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let is_stable = changed_at
        .elapsed()
        .is_ok_and(|age| age >= MIN_CACHEABLE_AGE);
    let (validators, mut headers) = (Validators::new(metadata), Headers::new());
    validators.append_headers(&mut headers)?;
    let media_type = mime_guess::from_path(&name)
        .first_raw()
        .unwrap_or("application/octet-stream");
    let charset = if media_type.starts_with("text/") {
        "; charset=utf-8"
    } else {
        ""
    };
    headers.append("Content-Type", [media_type, charset].concat())?;
    headers.append("Accept-Ranges", "bytes")?;
    let content = match metadata.len() {
        size @ ..=MAX_BUFFERED_BYTES => Some(read_exact_at(&entry.file, 0, size as usize).await?),
        _ => None,
    };
    let file = Arc::new(OpenFile {
        root: root.clone(),
        entry,
        validators,
        headers,
        content,
    });
    if is_stable && file.entry.is_local() && Poller::current().is_some() {
        insert_cached(name, &file);
    }
    Ok(Lookup::File(file))
}

fn insert_cached(name: String, file: &Arc<OpenFile>) {
    CACHE.with_borrow_mut(|cached| {
        if cached.is_empty() {
            wf_poller::raw::spawn_local(async {
                wf_poller::sleep(CACHE_TTL).await;
                CACHE.with_borrow_mut(HashMap::clear);
            });
        }
        if cached.len() < MAX_CACHED_FILES {
            cached.insert(name, file.clone());
        }
    });
}

#[cfg(test)]
mod tests {
    use wf_poller::{Runtime, block_on};

    use super::*;

    #[test]
    fn a_poller_caches_256_files_for_500_ms() {
        let runtime = Runtime::builder().pollers(1).build().unwrap();
        runtime.pause();
        let fill_task = runtime.spawn(async {
            let root = Arc::new(DocumentRoot::new(env!("CARGO_MANIFEST_DIR").as_ref()).unwrap());
            let Ok(Lookup::File(file)) = open_file(&root, "Cargo.toml".into()).await else {
                panic!("Cargo.toml is not a regular file");
            };
            (0..257).for_each(|number| insert_cached(number.to_string(), &file));
        });
        block_on(fill_task).unwrap().unwrap();
        let count_cached = || {
            block_on(runtime.spawn(async { CACHE.with_borrow(HashMap::len) }))
                .unwrap()
                .unwrap()
        };
        for (milliseconds, cached) in [(0, 256), (499, 256), (1, 0)] {
            runtime.advance(Duration::from_millis(milliseconds));
            // The first call may run before a timer that is due in the same tick.
            count_cached();
            assert_eq!(count_cached(), cached);
        }
    }
}
