//! URL inputs, shared by the peer comparison and the criterion benchmarks.

/// The base URL against which [`REFERENCES`] are resolved.
pub const BASE: &str = "https://www.example.com/docs/guide/intro.html?lang=en";

/// Labelled URI references, typical of `Location` headers.
pub const REFERENCES: [(&str, &str); 3] = [
    ("rooted", "/login?next=%2Fdocs%2Fguide"),
    ("dots", "../api/./index.html#top"),
    ("absolute", "https://cdn.example.net/assets/app.js?v=3"),
];

/// Returns labelled URLs. Those whose label starts with `typed` require normalization.
pub fn create_urls() -> Vec<(&'static str, String)> {
    let browser = "https://www.example.com/catalog/shoes/running/trail-2027.html?utm_source=newsletter\
        &utm_medium=email&q=red+trail+shoes&size=44&next=%2Fcart%3Fstep%3D2&session=9f8e7d6c5b4a39281706f5e4#reviews";
    let create_large_url = |pair: &str| {
        format!(
            "https://example.com/search?{}",
            pair.repeat(65_536 / pair.len())
        )
    };
    vec![
        ("short", "http://example.com/a".into()),
        ("no path", "http://localhost:8080".into()),
        (
            "credentials",
            "redis://app:s3cret@cache.internal:6379/0".into(),
        ),
        ("ipv6", "http://[2001:db8::1]:8080/health".into()),
        ("browser", browser.into()),
        ("64 KiB", create_large_url("id=9f8e7d6c5b4a39281706f5e4&")),
        (
            "64 KiB escaped",
            create_large_url("q=%E4%BD%A0%E5%A5%BD+a%2Fb&"),
        ),
        (
            "typed",
            " HTTP://Example.COM/my files/résumé.pdf?q=a b ".into(),
        ),
        ("typed 64 KiB", create_large_url("q=你好 café au lait&")),
    ]
}
