//! Opening files by paths that cannot escape a root directory.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self, Mode, OFlags};

use crate::open_flags::{DIRECTORY_FLAGS, READ_FLAGS};
use crate::os::beneath::Resolver;
use crate::{AsFd, Errno, OwnedFd, Result};

/// An open directory.
#[derive(Debug)]
pub struct Directory {
    descriptor: OwnedFd,
    resolver: Resolver,
}

impl Directory {
    /// Opens the directory at `path`. It may block on disk I/O.
    pub fn open(path: &std::path::Path) -> Result<Self> {
        let descriptor = fs::open(path, DIRECTORY_FLAGS, Mode::empty())?;
        let resolver = Resolver::new(&descriptor)?;
        Ok(Self {
            descriptor,
            resolver,
        })
    }

    /// Opens `path` for reading. It may block on disk I/O. A path or symbolic link that is
    /// absolute, or that escapes the directory, fails with [`Errno::XDEV`]. Without Linux's
    /// `openat2`, any `..` component fails too, and symbolic links are not followed.
    ///
    /// `RESOLVE_BENEATH` in [`openat2(2)`](https://man7.org/linux/man-pages/man2/openat2.2.html)
    pub fn open_beneath(&self, path: &str) -> Result<File> {
        let resolved = self.resolver.open(&self.descriptor, path);
        let opened = resolved.unwrap_or_else(|| self.open_by_components(path))?;
        // Clear `O_NONBLOCK`: on some kernels it makes an io_uring read fail with `EAGAIN`.
        fs::fcntl_setfl(&opened, OFlags::empty())?;
        Ok(opened.into())
    }

    /// Like [`open_beneath`](Self::open_beneath), but returns `None` unless `path` resolves from
    /// the dentry cache. `fstat` and `close` on the result do not block either.
    pub fn open_cached(&self, path: &str) -> Option<Result<File>> {
        let opened = self.resolver.open_cached(&self.descriptor, path)?;
        Some(opened.map(File::from))
    }

    /// Returns whether `file` still matches `previous`: it has not been written, renamed, unlinked
    /// or had its permissions changed.
    ///
    /// [`fstat(2)`](https://man7.org/linux/man-pages/man2/stat.2.html)
    pub fn is_unchanged(file: impl AsFd, previous: &Metadata) -> bool {
        fs::fstat(file).is_ok_and(|stat| {
            i128::from(stat.st_ctime) == previous.ctime().into()
                && i128::from(stat.st_ctime_nsec) == previous.ctime_nsec().into()
                && i128::from(stat.st_size) == previous.len().into()
                && stat.st_nlink > 0
        })
    }

    /// Opens one path component at a time with `O_NOFOLLOW`, so that a concurrent rename cannot
    /// substitute a symbolic link.
    fn open_by_components(&self, path: &str) -> Result<OwnedFd> {
        if path.starts_with('/') {
            return Err(Errno::XDEV);
        }
        let mut components = path
            .split('/')
            .filter(|component| !component.is_empty())
            .peekable();
        let mut current: Option<OwnedFd> = None;
        while let Some(component) = components.next() {
            let flags = match components.peek() {
                _ if component == ".." => return Err(Errno::XDEV),
                Some(_) => DIRECTORY_FLAGS,
                None => READ_FLAGS,
            };
            let parent = current.as_ref().unwrap_or(&self.descriptor).as_fd();
            let opened = fs::openat(parent, component, flags | OFlags::NOFOLLOW, Mode::empty());
            // Map the BSD errors for a symbolic link and a socket to their Linux equivalents.
            current = Some(opened.map_err(|errno| match errno {
                Errno::MLINK => Errno::LOOP,
                Errno::OPNOTSUPP => Errno::NXIO,
                errno => errno,
            })?);
        }
        current.ok_or(Errno::NOENT)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::{format, fs, io};

    use super::*;

    #[test]
    fn no_path_or_link_escapes_the_root_with_or_without_openat2() {
        let temp_directory =
            std::env::temp_dir().join(format!("wf-sys-beneath-{}", std::process::id()));
        let root = temp_directory.join("root");
        fs::create_dir_all(root.join("sub")).unwrap();
        fs::write(root.join("sub/inside"), "inside").unwrap();
        let outside = temp_directory.join("outside");
        fs::write(&outside, "outside").unwrap();
        symlink("../outside", root.join("relative")).unwrap();
        symlink(&outside, root.join("absolute")).unwrap();
        symlink("..", root.join("up")).unwrap();
        symlink("sub/inside", root.join("alias")).unwrap();

        let directory = Directory::open(&root).unwrap();
        let has_openat2 = directory
            .resolver
            .open(&directory.descriptor, ".")
            .is_some();
        for use_fallback in [false, true] {
            let open = |path| {
                if use_fallback {
                    directory.open_by_components(path).map(File::from)
                } else {
                    directory.open_beneath(path)
                }
            };
            let inside = open("sub//./inside").unwrap();
            assert_eq!(io::read_to_string(inside).unwrap(), "inside");
            assert_eq!(open("alias").is_ok(), has_openat2 && !use_fallback);
            let absolute = outside.to_str().unwrap();
            for path in [
                "../outside",
                "sub/../../outside",
                "relative",
                "absolute",
                "up/outside",
                absolute,
            ] {
                assert!(open(path).is_err(), "{path}");
                assert!(
                    !matches!(directory.open_cached(path), Some(Ok(_))),
                    "{path}"
                );
            }
        }
        fs::remove_dir_all(temp_directory).unwrap();
    }
}
