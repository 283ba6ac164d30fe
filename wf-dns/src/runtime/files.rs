//! Loads `resolv.conf` and `hosts`, and detects changes to them. This blocks, so it never runs on a
//! poller.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, io};

use super::settings::{ResolverSettings, Source};
use crate::{Hosts, NameServer, ResolvConf};

/// The most recently loaded contents of both files.
#[derive(Clone, Default)]
pub(super) struct ConfigFiles {
    conf: CachedFile<ResolvConf>,
    hosts: CachedFile<Hosts>,
}

#[derive(Clone, Default)]
struct CachedFile<T> {
    value: Arc<T>,
    version: Option<FileVersion>,
}

/// The metadata that changes when a file is modified or replaced. All zero for a missing file.
#[derive(Clone, Default, PartialEq)]
struct FileVersion {
    length: u64,
    inode: u64,
    /// The `ctime` in seconds and nanoseconds. Unlike `mtime`, a copy cannot preserve it.
    changed_at: (i64, i64),
}

impl ConfigFiles {
    /// Reloads the files that have changed.
    pub(super) fn refresh(&mut self, settings: &ResolverSettings) {
        self.conf
            .refresh(&settings.resolv_conf, ResolvConf::parse, |conf| {
                apply_defaults(conf, settings)
            });
        self.hosts.refresh(&settings.hosts, Hosts::parse, |_| {});
    }

    pub(super) fn conf(&self) -> &ResolvConf {
        &self.conf.value
    }

    pub(super) fn hosts(&self) -> &Hosts {
        &self.hosts.value
    }

    /// Returns whether both files have the same contents as in `earlier`, of which this is a
    /// refreshed clone.
    pub(super) fn has_same_contents(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.conf.value, &earlier.conf.value)
            && Arc::ptr_eq(&self.hosts.value, &earlier.hosts.value)
    }
}

impl<T: Clone + PartialEq> CachedFile<T> {
    fn refresh(
        &mut self,
        source: &Source<T>,
        parse: fn(&str) -> T,
        postprocess: impl FnOnce(&mut T),
    ) {
        let mut value = match source {
            Source::Fixed(_) if self.version.is_some() => return,
            Source::Fixed(value) => {
                self.version = Some(FileVersion::default());
                value.clone()
            }
            Source::File(path) => match self.read_if_changed(path) {
                Ok(Some(bytes)) => parse(&String::from_utf8_lossy(&bytes)),
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!(%error, path = %path.display(), "failed to read a resolver configuration file");
                    // Keep the previous contents after a transient error, such as EMFILE.
                    if self.version.is_some() {
                        return;
                    }
                    parse("")
                }
            },
        };
        postprocess(&mut value);
        if value != *self.value {
            self.value = Arc::new(value);
        }
    }

    /// Returns the contents of `path`, or `None` if its metadata is unchanged.
    fn read_if_changed(&mut self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let version = match fs::metadata(path) {
            Ok(metadata) => FileVersion {
                length: metadata.len(),
                inode: metadata.ino(),
                changed_at: (metadata.ctime(), metadata.ctime_nsec()),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => FileVersion::default(),
            Err(error) => return Err(error),
        };
        if self.version.as_ref() == Some(&version) {
            return Ok(None);
        }
        let bytes = if version == FileVersion::default() {
            Vec::new()
        } else {
            fs::read(path)?
        };
        self.version = Some(version);
        Ok(Some(bytes))
    }
}

/// Applies the environment variables and defaults to `conf`.
fn apply_defaults(conf: &mut ResolvConf, settings: &ResolverSettings) {
    if settings.environment {
        let host_name = gethostname::gethostname();
        let host_domain = host_name.to_str().and_then(|name| name.split_once('.'));
        if let Some((_, domain)) = host_domain.filter(|_| conf.search.is_empty()) {
            conf.search.extend(domain.parse().ok());
        }
        for (variable, keyword) in [("LOCALDOMAIN", "search"), ("RES_OPTIONS", "options")] {
            if let Ok(value) = env::var(variable) {
                conf.apply(&format!("{keyword} {value}"));
            }
        }
    }
    for (line, error) in &conf.skipped {
        tracing::warn!(line, %error, "skipped an invalid entry in resolv.conf");
    }
    if conf.servers.is_empty() {
        conf.servers.extend(settings.default_server.clone());
    }
    if conf.use_vc {
        conf.servers = conf
            .servers
            .drain(..)
            .map(NameServer::without_udp)
            .collect();
    }
}
