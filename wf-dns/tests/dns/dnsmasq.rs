//! The resolver against a dnsmasq that has no upstream server.

use std::fs;

use wf_dns::{LookupError, Resolver, ResolverSettings, Type};
use wf_testkit::{Process, TestRuntime, allocate_address, find_program, wait};

use crate::fixture::format_result;

#[test]
fn the_resolver_works_against_dnsmasq() {
    let Some(mut dnsmasq) = find_program("dnsmasq") else {
        return;
    };
    let (address, directory) = (allocate_address(), tempfile::tempdir().unwrap());
    let mut options = Vec::from_iter(
        "keep-in-foreground conf-file=/dev/null no-resolv no-hosts pid-file= log-facility=- \
         bind-interfaces listen-address=127.0.0.1 local=/test/ local-ttl=77 \
         host-record=db.prod.test,192.0.2.1,2001:db8::1 cname=www.test,db.prod.test \
         mx-host=test,db.prod.test,5 srv-host=_sql._tcp.test,db.prod.test,3306,1,2 txt-record=test,one,two"
            .split_whitespace()
            .map(String::from),
    );
    options.push(format!("port={}", address.port()));
    options.extend((1..=200).map(|host| format!("host-record=many.test,198.51.100.{host}")));
    dnsmasq.args(options.iter().map(|option| format!("--{option}")));
    let _server = Process::spawn_server(dnsmasq.stderr(std::process::Stdio::null()), address);

    let _runtime = TestRuntime::paused(2);
    for options in ["", "use-vc"] {
        // dnsmasq returns NXDOMAIN for `db.dev.test`, and REFUSED outside `test`.
        let text = format!("nameserver {address}\nsearch dev.test prod.test\noptions {options}");
        let conf = directory.path().join("resolv.conf");
        fs::write(&conf, text).unwrap();
        let resolver = Resolver::new(ResolverSettings::with_files(
            conf,
            directory.path().join("hosts"),
        ));
        assert_eq!(
            format_result(wait(resolver.lookup_ip("db"))),
            "192.0.2.1 2001:db8::1"
        );
        assert_eq!(
            wait(resolver.lookup_ip("many.test")).unwrap().ips().count(),
            200
        );
        for (name, kind, expected) in [
            ("www.test.", Type::A, "CNAME db.prod.test."),
            ("test.", Type::MX, "MX 5 db.prod.test."),
            ("test.", Type::TXT, "TXT \"one\" \"two\""),
            ("_sql._tcp.test.", Type::SRV, "SRV 1 2 3306 db.prod.test."),
            ("1.2.0.192.in-addr.arpa.", Type::PTR, "PTR db.prod.test."),
        ] {
            let first = wait(resolver.lookup(name, kind)).unwrap().records().next();
            assert_eq!(
                first.unwrap().to_string(),
                format!("{name} 77 IN {expected}")
            );
        }
        let staging = format!("search staging prod.test\noptions {options}");
        let staging = Resolver::new(crate::fixture::build_settings(&[address], &staging));
        let result = format_result(wait(staging.lookup_ip("db")));
        assert!(result.contains("REFUSED"), "{result}");

        let error = wait(resolver.lookup_ip("none.test.")).unwrap_err();
        assert!(
            matches!(error.find(), Some(LookupError::NoName { .. })),
            "{error}"
        );
    }
}
