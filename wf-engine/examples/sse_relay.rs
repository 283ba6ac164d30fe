//! Relays server-sent events, as a gateway that logs or filters them would.

mod common;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use wf::Task;
use wf::http::{Client, ClientError, EventReader, EventSender, Request, Server};
use wf::uri::Url;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// While the server drains, a stream that is idle for this long is reset. An active one may be
/// finite, so it has the server's `stop_timeout` to finish.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Relays the events of another server to each client, and reconnects if that stream fails.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The event stream to relay.
    #[arg(long, value_name = "URL")]
    from: String,
}

struct Source {
    client: Client,
    url: String,
    last_id: Option<String>,
}

impl Source {
    async fn open(&self) -> wf::Result<EventReader> {
        let mut request = self.client.get(&self.url);
        if let Some(id) = &self.last_id {
            request = request.header("Last-Event-ID", id);
        }
        request.events().await
    }

    /// The server drops this future when the client disconnects, which closes the source stream.
    async fn relay(mut self, mut events: EventReader, sender: EventSender) -> wf::Result<()> {
        loop {
            let result = match sender.run_until_draining(events.next()).await {
                Some(result) => result,
                None => {
                    let next_event = async { wf::Result::<_>::Ok(events.next().await) };
                    next_event.timeout(DRAIN_IDLE_TIMEOUT).await?
                }
            };
            let error = match result {
                Ok(Some(event)) => {
                    let (name, id) = (Some(&*event.name), event.id.as_deref());
                    sender.send_as(name, id, &event.data).await?;
                    continue;
                }
                Ok(None) => return Ok(()),
                Err(error) => error,
            };
            // Without an event ID to resume from, the client could receive duplicate events.
            self.last_id = Some(events.last_id().ok_or(error)?.into());
            wf::sleep(events.retry().unwrap_or(RECONNECT_DELAY)).await;
            events = self.open().await?;
        }
    }
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(Args { serve, from }: Args) -> wf::Result<()> {
    serve.start_runtime()?;
    let (client, url) = (Client::new(), common::add_default_scheme(&from));
    let parsed = Url::parse(&url).map_err(ClientError::Url)?;
    if !matches!(parsed.scheme(), "http" | "https") {
        return Err(ClientError::Scheme(parsed.scheme().into()).into());
    }
    parsed.host().ok_or(ClientError::NoHost)?;
    serve.run(Server::new(async move |request: Request| {
        let source = Source {
            client: client.clone(),
            url: url.clone(),
            last_id: request.header("last-event-id").map(Into::into),
        };
        let events = source.open().await?;
        request.events(|sender| source.relay(events, sender))
    }))
}
