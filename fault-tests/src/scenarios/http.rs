//! HTTP scenarios (buffered, streamed, over TLS and through the reverse proxy) and WebSocket.

use std::sync::Arc;

use wf::Result;
use wf::http::{Body, Client, Message, ReverseProxy, Server};

use crate::{ClientConfig, Payload, ScenarioClient};

pub(super) fn create_get_client(config: ClientConfig) -> Result<ScenarioClient> {
    let (address, client) = (config.address, Client::with_settings(config.settings));
    Ok(ScenarioClient::new(
        client,
        Client::load,
        move |client, payload| {
            let url = format!("http://{address}/{}", payload.concat());
            async move { client.get(url).text().await }
        },
    ))
}

pub(super) fn create_post_client(config: ClientConfig) -> Result<ScenarioClient> {
    Ok(create_client_for_scheme("http", config))
}

pub(super) fn create_tls_client(config: ClientConfig) -> Result<ScenarioClient> {
    Ok(create_client_for_scheme("https", config))
}

fn create_client_for_scheme(scheme: &'static str, config: ClientConfig) -> ScenarioClient {
    let (address, client) = (config.address, Client::with_settings(config.settings));
    ScenarioClient::new(client, Client::load, move |client, payload| async move {
        let request = client.post(format!("{scheme}://{address}/body"));
        request.body(payload.concat()).text().await
    })
}

pub(super) fn create_streaming_client(config: ClientConfig) -> Result<ScenarioClient> {
    let (address, client) = (config.address, Client::with_settings(config.settings));
    Ok(ScenarioClient::new(
        client,
        Client::load,
        move |client, payload| async move { send_chunked(&client, address, payload).await },
    ))
}

/// `config.address` is the proxy's origin. Pool statistics are those of the proxy's pool.
pub(super) fn create_reverse_proxy_client(config: ClientConfig) -> Result<ScenarioClient> {
    let origin = format!("http://{}", config.address);
    let proxy = Arc::new(ReverseProxy::with_settings(origin, config.settings)?);
    let forwarder = proxy.clone();
    let server = Server::new(async move |request| forwarder.forward(request).await);
    Ok(ScenarioClient::new(
        (Client::new(), server.start("127.0.0.1:0")?, proxy),
        |(_, _, proxy)| proxy.load(),
        async |state, payload| {
            let (client, server, _) = &*state;
            send_chunked(client, server.address().clone(), payload).await
        },
    ))
}

/// Sends a request whose request and response bodies are both chunked.
async fn send_chunked(
    client: &Client,
    address: impl std::fmt::Display,
    payload: Payload,
) -> Result<String> {
    let (sender, body) = Body::channel();
    let upload = async move {
        for text in payload.0 {
            // If the request has failed, its future returns the error.
            if sender.send(text).await.is_err() {
                return Ok(());
            }
            wf::yield_now().await;
        }
        sender.finish();
        Result::<()>::Ok(())
    };
    let request = client.post(format!("http://{address}/stream")).body(body);
    Ok(wf::parallel((request.text(), upload)).await?.0)
}

pub(super) fn create_websocket_client(config: ClientConfig) -> Result<ScenarioClient> {
    let (address, client) = (config.address, Client::with_settings(config.settings));
    let call = move |client: Arc<Client>, payload: Payload| async move {
        let mut socket = client.websocket(format!("ws://{address}/socket")).await?;
        let mut response = String::new();
        for text in payload.0 {
            socket.send(text).await?;
            match socket.next().await? {
                Some(Message::Text(text)) => response += &text,
                other => response += &format!("{other:?}"),
            }
        }
        socket.close(1000, "done").await.map(|()| response)
    };
    Ok(ScenarioClient::new(client, Client::load, call))
}
