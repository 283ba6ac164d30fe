//! A JSON service for notes, with a stream of its changes and a page that follows it.
//!
//! ```sh
//! curl 127.0.0.1:8888/notes -d '{"text": "buy milk"}'
//! curl '127.0.0.1:8888/notes?containing=milk'
//! curl 127.0.0.1:8888/events
//! ```

mod common;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;

use clap::Parser;
use serde::{Deserialize, Serialize};
use wf::comm::stream::{self, Sender};
use wf::http::middleware::{Cors, access_log, request_id};
use wf::http::{IntoResponse, Json, Rejection, Request, Response, Router, Status};

/// A JSON service for notes.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// An origin whose pages may call the service (CORS).
    #[arg(long)]
    allow_origin: Vec<String>,
}

const MAX_NOTE_COUNT: usize = 10_000;
const MAX_NOTE_BYTES: usize = 4096;

#[derive(Clone, Serialize)]
struct Note {
    id: u64,
    text: String,
}

#[derive(Deserialize)]
struct NewNote {
    text: String,
}

#[derive(Deserialize)]
struct Filter {
    #[serde(default)]
    containing: String,
    limit: Option<usize>,
}

#[derive(Default)]
struct Store {
    notes: BTreeMap<u64, Note>,
    last_id: u64,
    subscribers: Vec<Sender<(&'static str, Note)>>,
}

type App = Mutex<Store>;

impl Store {
    /// Sends `change` to each subscriber, and removes those that are closed or have a full queue.
    fn publish_change(&mut self, change: &'static str, note: &Note) {
        self.subscribers
            .retain(|subscriber| subscriber.try_send((change, note.clone())).is_ok());
    }
}

async fn list_notes(app: &App, request: Request) -> wf::Result<Json<Vec<Note>>> {
    let filter: Filter = request.query_as()?;
    let store = app.lock().unwrap();
    let matches = store
        .notes
        .values()
        .filter(|note| note.text.contains(&filter.containing));
    Ok(Json(
        matches.take(filter.limit.unwrap_or(100)).cloned().collect(),
    ))
}

async fn create_note(app: &App, mut request: Request) -> wf::Result<Response> {
    let NewNote { text } = request.json().await?;
    let mut store = app.lock().unwrap();
    if text.len() > MAX_NOTE_BYTES || store.notes.len() >= MAX_NOTE_COUNT {
        let reason = format!("the limit is {MAX_NOTE_COUNT} notes of {MAX_NOTE_BYTES} bytes each");
        return Err(Rejection::new(Status::CONTENT_TOO_LARGE, reason).into());
    }
    store.last_id += 1;
    let note = Note {
        id: store.last_id,
        text,
    };
    store.publish_change("created", &note);
    store.notes.insert(note.id, note.clone());
    let location = format!("/notes/{}", note.id);
    (Status::CREATED, Json(note))
        .into_response()
        .with_header("Location", location)
}

/// Returns status 404 for `None`.
async fn get_note(app: &App, request: Request) -> wf::Result<Option<Json<Note>>> {
    let id = request.param("id")?;
    Ok(app.lock().unwrap().notes.get(&id).cloned().map(Json))
}

async fn delete_note(app: &App, request: Request) -> wf::Result<Option<()>> {
    let (id, mut store) = (request.param("id")?, app.lock().unwrap());
    let removed = store.notes.remove(&id);
    Ok(removed.map(|note| store.publish_change("removed", &note)))
}

async fn stream_changes(app: &App, request: Request) -> wf::Result<Response> {
    let (subscriber, mut changes) = stream::channel(64);
    let subscribers = &mut app.lock().unwrap().subscribers;
    subscribers.retain(|subscriber| !subscriber.is_closed());
    subscribers.push(subscriber);
    request.events(async move |events| {
        let forward_changes = async {
            while let Some((change, note)) = changes.next().await? {
                events.send_as(Some(change), None, &note.text).await?;
            }
            Ok(())
        };
        // The stream is endless, so end it when the server drains instead of delaying the stop.
        let result = events.run_until_draining(forward_changes).await;
        result.unwrap_or(Ok(()))
    })
}

async fn get_page(_: &App, _: Request) -> wf::Result<Response> {
    let page = include_str!("pages/notes.html").into_response();
    page.with_header("Content-Type", "text/html; charset=utf-8")
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let router = Router::with_state::<App>(App::default())
        .layer(access_log)
        .layer(request_id)
        .layer(Cors::new(args.allow_origin).middleware())
        .get("/", get_page)
        .get("/events", stream_changes)
        .get("/notes", list_notes)
        .post("/notes", create_note)
        .get("/notes/{id}", get_note)
        .delete("/notes/{id}", delete_note);
    args.serve.run(router.server())
}
