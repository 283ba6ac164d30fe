//! Configures nginx with its fastest standard settings, as a single process so that its CPU time
//! can be read from one clock.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, bail};

use crate::case::Workload;
use crate::fixture::{CERT_FILE, Fixture, KEY_FILE, find_program};

/// The maximum body length for a `return` directive. A longer body is served from a file.
const MAX_INLINE_BODY_BYTES: usize = 4000;
const NO_REQUEST_LIMIT: &str = "keepalive_requests 2000000000; keepalive_timeout 600s;";

/// Writes `nginx.conf` for the fixture's case, and returns the command that starts nginx.
pub(crate) fn create_command(
    fixture: &Fixture,
    address: SocketAddr,
    use_file_cache: bool,
) -> Result<Command> {
    let case = fixture.case;
    let (mut upstream, body) = (String::new(), case.workload.create_body());
    let location = match case.workload {
        Workload::Hello(..=MAX_INLINE_BODY_BYTES) => format!("return 200 {body};"),
        Workload::Hello(_) => {
            fs::write(fixture.directory().join("body"), body)?;
            "root .; try_files /body =404; open_file_cache max=8; etag off;
             sendfile on; tcp_nopush on;"
                .into()
        }
        Workload::File(size) => {
            let cache = if use_file_cache { "max=8" } else { "off" };
            // For a small file, `read` and one send with the head cost less than `sendfile`.
            let sendfile = if size > MAX_INLINE_BODY_BYTES {
                "on"
            } else {
                "off"
            };
            format!("root .; open_file_cache {cache}; sendfile {sendfile}; tcp_nopush on;")
        }
        Workload::Proxy(_) => {
            let backend = fixture.backend()?;
            upstream =
                format!("upstream back {{ server {backend}; keepalive 1024; {NO_REQUEST_LIMIT} }}");
            "proxy_pass http://back; proxy_http_version 1.1; proxy_set_header Connection '';".into()
        }
        _ => bail!("nginx does not support the workload of case {}", case.name),
    };
    let listen = if case.traffic.tls {
        format!(
            "listen {address} ssl; ssl_protocols TLSv1.3; ssl_certificate {CERT_FILE}; ssl_certificate_key {KEY_FILE};"
        )
    } else {
        format!("listen {address};")
    };
    // nginx closes idle connections when few `worker_connections` slots are free.
    let slot_count = case.traffic.connections * 5 / 4 + 1024;
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr error;
         events {{ worker_connections {slot_count}; }}
         http {{
             access_log off; server_tokens off; default_type text/plain; {NO_REQUEST_LIMIT}
             client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
             uwsgi_temp_path tmp; scgi_temp_path tmp;
             {upstream}
             server {{ {listen} location / {{ {location} }} }}
         }}"
    );
    fs::write(fixture.directory().join("nginx.conf"), config)?;
    let mut command = find_program("nginx")?;
    command
        .arg("-p")
        .arg(fixture.directory())
        .args(["-c", "nginx.conf"]);
    Ok(command)
}
