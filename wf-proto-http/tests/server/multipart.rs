//! The header parameters of `multipart/form-data` uploads.

use wf_comm::Result;
use wf_proto_http::{Method, Request};

/// Returns the field name and file name of a part with the Content-Disposition `parameters`.
fn parse_names(content_type: &str, parameters: &[u8]) -> Result<[Option<String>; 2]> {
    let head = b"--B\r\nContent-Disposition: form-data";
    let body = [head, parameters, b"\r\n\r\ndata\r\n--B--\r\n"].concat();
    let request = Request::new(Method::POST, "/")?.with_header("Content-Type", content_type)?;
    wf_poller::block_on(async {
        let mut parts = request.with_body(body).multipart()?;
        let part = parts.next().await?.expect("the upload has one part");
        Ok([part.name(), part.file_name()].map(|name| name.map(str::to_owned)))
    })?
}

#[test]
fn disposition_parameters_follow_the_header_grammar() {
    #[rustfmt::skip]
    let cases: &[(&[u8], &str, Option<&str>)] = &[
        (br#"; name="the filename"; filename="a.txt""#, "the filename", Some("a.txt")),
        (br#"; name="note filename=x.exe""#, "note filename=x.exe", None),
        (br#"; name="a; filename=\"x.exe\"""#, "a; filename=\"x.exe\"", None),
        (br#"; filename="name=b"; name=a"#, "a", Some("name=b")),
        (br#" ;NAME = a ; flag;; FileName = "a.txt" ;"#, "a", Some("a.txt")),
        (br#"; name=a; filename="""#, "a", Some("")),
        (br#"; name=a; filename="C:\dir\a.txt""#, "a", Some(r"C:\dir\a.txt")),
        (br#"; name=a; filename="b\\c\""#, "a", Some(r"b\c\")),
        (b"; name=a; filename*=utf-8''%C3%BC.txt", "a", Some("ü.txt")),
        (b"; name=a; filename=u.txt; filename*=UTF-8'de'%c3%bc.txt", "a", Some("ü.txt")),
        (b"; name*=iso-8859-1''%FC; filename*=gbk''%D6%D0; filename=b", "ü", Some("b")),
        (b"; name=a; filename*0*=utf-8''%C3; filename*1*=%BC; filename*2=\"%41\"", "a", Some("ü%41")),
        (b"; name=a; filename=\"caf\xE9.txt\"", "a", Some("caf\u{fffd}.txt")),
    ];
    for &(parameters, name, file_name) in cases {
        let names = parse_names("multipart/form-data; boundary=B", parameters).unwrap();
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some(name), file_name],
            "{}",
            parameters.escape_ascii()
        );
    }
}

#[test]
fn the_boundary_is_found_in_any_valid_content_type() {
    for content_type in [
        "multipart/form-data ; boundary=B",
        "Multipart/Form-Data;BOUNDARY=\"B\" ;",
        "multipart/form-data;\tnote=\"; boundary=C\"; boundary=B ; charset=utf-8",
    ] {
        let [name, _] = parse_names(content_type, b"; name=a").expect(content_type);
        assert_eq!(name.as_deref(), Some("a"));
    }
    for content_type in ["multipart/form-data; boundary=", "text/plain; boundary=B"] {
        let error = parse_names(content_type, b"").unwrap_err();
        assert!(error.to_string().contains("Content-Type"), "{error}");
    }
}

#[test]
fn the_text_of_a_part_is_decoded_by_its_charset() {
    let body = b"--B\r\nContent-Type: text/plain ; charset=GBK\r\n\r\n\xD1\xA7\r\n--B--\r\n";
    let text = wf_poller::block_on(async {
        let mut request = Request::new(Method::POST, "/")?
            .with_header("Content-Type", "multipart/form-data; boundary=B")?
            .with_body(body.to_vec());
        let mut parts = request.multipart()?;
        parts.next().await?.expect("one part").text().await
    });
    assert_eq!(text.unwrap().unwrap(), "学");
}
