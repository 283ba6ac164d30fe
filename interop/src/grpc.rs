//! A gRPC service with one unary method that takes and returns a string. It replaces generated
//! code, so that the build does not require `protoc`.

use bytes::{Buf, BufMut};
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::service_fn;

/// Serves `handler` on loopback, and returns a channel to it. Must be called inside a tokio
/// runtime.
pub fn start<H, F>(handler: H) -> wf::Result<Channel>
where
    H: Fn(Request<String>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response<String>, Status>> + Send + 'static,
{
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let endpoint = Endpoint::from_shared(format!("http://{}", incoming.local_addr()?));
    let service = service_fn(move |request: http::Request<Body>| {
        let method = service_fn(handler.clone());
        async move {
            Ok::<_, Status>(
                tonic::server::Grpc::new(TextCodec)
                    .unary(method, request)
                    .await,
            )
        }
    });
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    Ok(endpoint.map_err(wf::Error::other)?.connect_lazy())
}

/// Calls the method, as a generated client would.
pub async fn call<S>(channel: S, request: Request<String>) -> Result<String, Status>
where
    S: GrpcService<Body>,
    S::ResponseBody: Send + 'static,
    <S::ResponseBody as http_body::Body>::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let mut client = tonic::client::Grpc::new(channel);
    let ready = client.ready().await;
    ready.map_err(|error| Status::from_error(error.into()))?;
    let path = http::uri::PathAndQuery::from_static("/demo.Text/Call");
    Ok(client.unary(request, path, TextCodec).await?.into_inner())
}

/// A codec that uses UTF-8 instead of protocol buffers.
struct TextCodec;

impl Codec for TextCodec {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for TextCodec {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for TextCodec {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        let text = String::from_utf8(message.copy_to_bytes(message.remaining()).into());
        text.map(Some)
            .map_err(|error| Status::invalid_argument(error.to_string()))
    }
}
