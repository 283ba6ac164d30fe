//! Static files.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use wf_comm::Running;
use wf_proto_http::{Files, Router};
use wf_testkit::TestRuntime;

use crate::support::{FLOOD_BYTES, HttpConnection, RawResponse, call_router, connect, format_head};

struct Site {
    server: Running,
    root: PathBuf,
    _directory: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("root");
        for (name, text) in [
            ("index.html", "top"),
            ("digits.txt", "0123456789"),
            ("docs/index.html", "docs"),
            ("bare/a é.PNG", "image"),
            ("empty", ""),
            (".env", "secret"),
            (".well-known/a", "known"),
            ("../outside", "secret"),
        ] {
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            let time = UNIX_EPOCH + Duration::from_millis(1_000_000_000_500);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
        let files = Files::new(&root).unwrap();
        let router = Router::new()
            .files("/static", files.clone())
            .files("/", files);
        Self {
            server: router.server().start("127.0.0.1:0").unwrap(),
            root,
            _directory: directory,
        }
    }

    fn get(&self, target: &str) -> RawResponse {
        connect(&self.server).get(target)
    }

    fn get_digits(&self, headers: &str) -> RawResponse {
        connect(&self.server)
            .send_head("GET /digits.txt", &format!("{headers}\r\n"))
            .read_response()
    }
}

#[test]
fn a_file_is_served_with_its_content_type() {
    let site = Site::new();
    for (target, text, content_type) in [
        ("/digits.txt?v=1", "0123456789", "text/plain; charset=utf-8"),
        ("/static/bare/a%20%C3%A9.PNG", "image", "image/png"),
        ("/empty", "", "application/octet-stream"),
        ("/", "top", "text/html; charset=utf-8"),
        ("/static//./docs/", "docs", "text/html; charset=utf-8"),
    ] {
        let response = site.get(target);
        assert_eq!(
            (response.status_and_text(), response.header("content-type")),
            ((200, text), Some(content_type))
        );
    }
    let mut peer = connect(&site.server);
    assert_eq!(
        peer.send_head("HEAD /digits.txt", "")
            .read_head()
            .header("content-length"),
        Some("10")
    );
    assert_eq!(
        peer.send_head("PUT /digits.txt", "")
            .read_response()
            .header("allow"),
        Some("GET, HEAD")
    );
}

#[test]
fn a_directory_is_redirected_to_a_trailing_slash_and_never_listed() {
    let site = Site::new();
    for (target, location) in [
        ("/docs?a=b", "./docs/?a=b"),
        ("//docs", "./docs/"),
        ("/static", "./static/"),
    ] {
        let response = site.get(target);
        assert_eq!(
            (response.status, response.header("location")),
            (301, Some(location))
        );
    }
    for target in [
        "/bare/",
        "/none",
        "/digits.txt/",
        "/digits.txt/a",
        &format!("/{}", "a".repeat(5000)),
    ] {
        assert_eq!(site.get(target).status, 404, "{target}");
    }
}

#[test]
fn no_path_encoding_escapes_the_root() {
    let site = Site::new();
    for target in [
        "/../outside",
        "/static/../outside",
        "/docs/../../outside",
        "/%2e%2E/outside",
        "/..%2Foutside",
        "/..%5Coutside",
        "/%c0%ae%c0%ae/outside",
        "/digits.txt%00.png",
        "http://test/../outside",
    ] {
        assert_eq!(site.get(target).status, 400, "{target}");
    }
    let absolute = format!("/{}", site.root.with_file_name("outside").display());
    for target in ["/%252e%252e/outside", &absolute] {
        assert_eq!(site.get(target).status, 404, "{target}");
    }
}

#[test]
fn no_symlink_escapes_the_root_and_only_regular_files_are_served() {
    let site = Site::new();
    for (name, link_target) in [
        ("relative", "../outside".into()),
        ("absolute", site.root.with_file_name("outside")),
        ("up", "..".into()),
        ("loop", "loop".into()),
        ("bare/index.html", "../../outside".into()),
    ] {
        symlink(link_target, site.root.join(name)).unwrap();
    }
    let _socket = std::os::unix::net::UnixListener::bind(site.root.join("socket")).unwrap();
    rustix::fs::mkfifoat(
        rustix::fs::CWD,
        site.root.join("fifo"),
        rustix::fs::Mode::RWXU,
    )
    .unwrap();
    // The second round finds the names in the kernel's cache.
    for target in [
        "/relative",
        "/absolute",
        "/up/outside",
        "/up",
        "/loop",
        "/bare/",
        "/socket",
        "/fifo",
    ]
    .repeat(2)
    {
        assert_eq!(site.get(target).status, 404, "{target}");
    }
}

#[test]
fn hidden_files_are_served_only_when_enabled() {
    let site = Site::new();
    assert_eq!(
        [site.get("/.env").status, site.get("/%2eenv").status],
        [404; 2]
    );
    assert_eq!(site.get("/.well-known/a").text(), "known");
    let files = Files::new(&site.root).unwrap().with_hidden().index(".env");
    let router = Router::new().files("/", files);
    assert_eq!(call_router(&router, "GET /.env", &[], "").text(), "secret");
    assert_eq!(call_router(&router, "GET /", &[], "").text(), "secret");
    let error = Files::new(site.root.join("none")).unwrap_err();
    assert!(error.to_string().contains("none"), "{error}");
}

#[test]
fn one_range_is_served_and_anything_else_ignored() {
    let site = Site::new();
    for (range, status, text, content_range) in [
        ("bytes=2-4", 206, "234", Some("bytes 2-4/10")),
        ("Bytes=8-", 206, "89", Some("bytes 8-9/10")),
        ("bytes=-3", 206, "789", Some("bytes 7-9/10")),
        ("bytes=-30", 206, "0123456789", Some("bytes 0-9/10")),
        (
            "bytes=9-99999999999999999999999",
            206,
            "9",
            Some("bytes 9-9/10"),
        ),
        ("bytes=10-", 416, "", Some("bytes */10")),
        ("bytes=11-12", 416, "", Some("bytes */10")),
        ("bytes=-0", 416, "", Some("bytes */10")),
    ] {
        let response = site.get_digits(&format!("Range: {range}"));
        assert_eq!(
            (response.status_and_text(), response.header("content-range")),
            ((status, text), content_range)
        );
    }
    for range in [
        "bytes=4-2",
        "bytes=0-1,3-4",
        "bytes=-",
        "bytes=+1-2",
        "lines=1-2",
    ] {
        assert_eq!(
            site.get_digits(&format!("Range: {range}")).status,
            200,
            "{range}"
        );
    }
}

#[test]
fn preconditions_are_evaluated_in_order() {
    let site = Site::new();
    let first = site.get("/digits.txt");
    // The file's mtime was set back, so its ctime is the later of the two.
    let ctime = fs::metadata(site.root.join("digits.txt")).unwrap().ctime() as u64;
    let [modified, earlier] = [ctime, ctime - 1]
        .map(|seconds| httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(seconds)));
    assert_eq!(first.header("last-modified"), Some(&*modified));
    let etag = first.header("etag").unwrap();
    for (headers, status) in [
        (format!("If-None-Match: \"a\", W/{etag}"), 304),
        ("If-None-Match: *".into(), 304),
        (
            format!("If-None-Match: \"a\"\r\nIf-Modified-Since: {modified}"),
            200,
        ),
        (format!("If-Modified-Since: {modified}"), 304),
        (format!("If-Modified-Since: {earlier}"), 200),
        ("If-Modified-Since: lately".into(), 200),
        (
            format!("If-Match: {etag}\r\nIf-Unmodified-Since: {earlier}"),
            200,
        ),
        (format!("If-Match: W/{etag}"), 412),
        (
            format!("If-Unmodified-Since: {earlier}\r\nIf-None-Match: *"),
            412,
        ),
        (format!("Range: bytes=1-\r\nIf-Range: {etag}"), 206),
        (format!("Range: bytes=1-\r\nIf-Range: {modified}"), 206),
        (format!("Range: bytes=1-\r\nIf-Range: W/{etag}"), 200),
        (format!("Range: bytes=1-\r\nIf-Range: {earlier}"), 200),
    ] {
        let response = site.get_digits(&headers);
        assert_eq!(
            (response.status, response.header("etag")),
            (status, Some(etag)),
            "{headers}"
        );
    }
    fs::write(site.root.join("digits.txt"), "9876543210").unwrap();
    assert_eq!(
        site.get_digits(&format!("If-None-Match: {etag}")).text(),
        "9876543210"
    );
}

#[test]
fn a_cached_file_is_never_served_stale_or_for_another_root() {
    let runtime = TestRuntime::new(1);
    let (site, other) = (Site::new(), Site::new());
    fs::write(other.root.join("index.html"), "other").unwrap();
    // Only a file unchanged for a second is cached, and it stays cached while the clock is paused.
    std::thread::sleep(Duration::from_millis(1100));
    runtime.pause();
    for target in ["/", "/digits.txt", "/empty", "/docs/", "/.well-known/a"].repeat(2) {
        assert_eq!(site.get(target).status, 200);
    }
    assert_eq!(other.get("/").text(), "other");

    fs::write(site.root.join("digits.txt"), "9876543210").unwrap();
    assert_eq!(site.get("/digits.txt").text(), "9876543210");
    fs::rename(site.root.join(".well-known/a"), site.root.join("empty")).unwrap();
    assert_eq!(site.get("/empty").text(), "known");
    assert_eq!(site.get("/.well-known/a").status, 404);

    fs::rename(site.root.join("docs"), site.root.join("moved")).unwrap();
    runtime.resume();
    wf_testkit::wait_until("the rename is visible", || site.get("/docs/").status == 404);
}

#[test]
fn large_files_keep_their_order_among_pipelined_responses_cached_or_not() {
    let site = Site::new();
    let content: Vec<u8> = (0..5_000_003_u32).map(|n| (n % 251) as u8).collect();
    fs::write(site.root.join("large"), &content).unwrap();
    let file = File::open(site.root.join("large")).unwrap();
    let mut peer = connect(&site.server);
    for evict in [false, true] {
        if evict {
            file.sync_all().unwrap();
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        }
        let part = format_head("GET /large", "Range: bytes=4097-50000\r\n");
        peer.send(
            [
                part.as_str(),
                &part,
                &format_head("GET /large", ""),
                &format_head("GET /", ""),
            ]
            .concat(),
        );
        assert!(peer.read_response().body == content[4097..=50_000]);
        assert!(peer.read_response().body == content[4097..=50_000]);
        assert!(peer.read_response().body == content);
        assert_eq!(peer.read_response().text(), "top");
    }
    let router = Router::new().files("/", Files::new(&site.root).unwrap());
    assert!(call_router(&router, "GET /large", &[], "").body == content);
}

#[test]
fn a_file_truncated_during_transfer_resets_the_connection() {
    let site = Site::new();
    let path = site.root.join("large");
    fs::write(&path, vec![1; FLOOD_BYTES]).unwrap();
    let mut peer = connect(&site.server);
    peer.send_head("GET /large", "").read_head();
    File::create(path).unwrap();
    assert!(peer.read_to_end(&mut Vec::new()).is_err());
    assert_eq!(site.get("/").status, 200);
}

#[test]
fn a_replacement_of_equal_size_and_mtime_gets_new_validators() {
    let site = Site::new();
    let path = site.root.join("digits.txt");
    let mtime = fs::metadata(&path).unwrap().modified().unwrap();
    for (content, is_renamed) in [("abcdefghij", true), ("ABCDEFGHIJ", false)] {
        let old = site.get("/digits.txt");
        let [etag, date] = ["etag", "last-modified"].map(|name| old.header(name).unwrap());
        // HTTP dates have a resolution of one second.
        std::thread::sleep(Duration::from_millis(1100));
        let written = if is_renamed {
            path.with_extension("new")
        } else {
            path.clone()
        };
        fs::write(&written, content).unwrap();
        File::open(&written).unwrap().set_modified(mtime).unwrap();
        fs::rename(&written, &path).unwrap();
        for headers in [
            format!("If-None-Match: {etag}"),
            format!("If-Modified-Since: {date}"),
            format!("Range: bytes=5-\r\nIf-Range: {etag}"),
            format!("Range: bytes=5-\r\nIf-Range: {date}"),
        ] {
            assert_eq!(
                site.get_digits(&headers).status_and_text(),
                (200, content),
                "{headers}"
            );
        }
    }
}

#[test]
fn a_root_symlink_is_followed_to_its_new_directory() {
    let (old, new) = (Site::new(), Site::new());
    fs::write(new.root.join("index.html"), "new").unwrap();
    let [link, next_link] = ["current", "next"].map(|name| old.root.with_file_name(name));
    symlink(&old.root, &link).unwrap();
    let router = Router::new().files("/", Files::new(&link).unwrap());
    let server = router.server().start("127.0.0.1:0").unwrap();
    let mut peer = connect(&server);
    assert_eq!(peer.get("/").text(), "top");

    symlink(&new.root, &next_link).unwrap();
    fs::rename(&next_link, &link).unwrap();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(peer.get("/").text(), "new");
    fs::remove_file(&link).unwrap();
    wf_testkit::wait_until("the root is missing", || peer.get("/").status == 404);
}
