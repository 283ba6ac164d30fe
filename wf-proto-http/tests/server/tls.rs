//! Behaviour that differs under TLS: files are copied, and a half-close sends `close_notify`.

use wf_comm::tls::{ClientTls, Identity, Roots, ServerTls};
use wf_comm::{ClientSettings, Result, Running};
use wf_poller::block_on;
use wf_proto_http::{Client, Files, Message, Router};
use wf_testkit::tls::Certificate;

fn serve(router: Router) -> Result<(Running, Client)> {
    let certificate = Certificate::self_signed(&["127.0.0.1"]);
    let (chain, key) = (certificate.chain_pem, certificate.key_pem);
    let identity = Identity::from_pem(chain.as_bytes(), key.as_bytes())?;
    let settings = ClientSettings {
        tls: ClientTls::default().roots(Roots::from_pem(chain.as_bytes())?),
        ..ClientSettings::default()
    };
    let server = router.server().tls(ServerTls::new(identity));
    Ok((
        server.start("127.0.0.1:0")?,
        Client::with_settings(settings),
    ))
}

#[test]
fn a_large_file_is_encrypted() -> Result<()> {
    let (root, text) = (tempfile::tempdir()?, "0123456789".repeat(100_000));
    std::fs::write(root.path().join("large"), &text)?;
    let (server, client) = serve(Router::new().files("/", Files::new(root.path())?))?;
    let fetched = client
        .get(format!("https://{}/large", server.address()))
        .text();
    assert!(block_on(fetched)?? == text);
    Ok(())
}

#[test]
fn an_upgraded_stream_half_closes() -> Result<()> {
    let (server, client) = serve(Router::new().get("/", async |request| {
        request.upgrade("count", async |stream| {
            let (reader, writer) = stream.split();
            let length = reader.bytes().await?.len();
            writer.send(length.to_string()).await?;
            writer.finish();
            Ok(())
        })
    }))?;
    block_on(async {
        let fetch = client.get(format!("https://{}/", server.address()));
        let mut stream = fetch.upgrade("count").await?.upgrade()?;
        stream.write(vec![0; 1_000_000]).await?;
        stream.finish();
        assert_eq!(stream.split().0.text().await?, "1000000");
        Ok(())
    })?
}

#[test]
fn a_websocket_receives_a_message_and_closes() -> Result<()> {
    let (server, client) = serve(Router::new().get("/", async |request| {
        request.websocket(async |socket| socket.send(vec![7; 100_000]).await)
    }))?;
    block_on(async {
        let mut socket = client
            .websocket(format!("wss://{}/", server.address()))
            .await?;
        assert!(socket.next().await? == Some(Message::from(vec![7; 100_000])));
        assert_eq!(socket.next().await?, None);
        assert_eq!(socket.closed_with(), Some((1000, "")));
        Ok(())
    })?
}

#[test]
fn a_secure_websocket_rejects_a_plaintext_origin_of_the_same_host() -> Result<()> {
    let (server, client) =
        serve(Router::new().get("/", async |request| request.websocket(async |_| Ok(()))))?;
    let connect = |scheme| {
        let fetch = client.get(format!("https://{}/", server.address()));
        let fetch = fetch.header("Origin", format!("{scheme}://{}", server.address()));
        block_on(fetch.websocket(&Default::default()))?
    };
    connect("https")?;
    let error = connect("http").unwrap_err().to_string();
    assert!(error.contains("403"), "{error}");
    Ok(())
}
