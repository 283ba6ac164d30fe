//! MySQL scenarios. Their statements return the same rows from wf's server and from MariaDB.

use std::sync::Arc;

use wf::Result;
use wf::mysql::Client;

use crate::servers::PASSWORD;
use crate::{ClientConfig, Payload, ScenarioClient};

fn create_client<F: Future<Output = Result<Vec<String>>> + Send + 'static>(
    scheme: &str,
    config: ClientConfig,
    query_rows: fn(Arc<Client>, Payload) -> F,
) -> Result<ScenarioClient> {
    let url = format!("{scheme}://app:{PASSWORD}@{}", config.address);
    let client = Client::with_settings(url, config.settings)?;
    Ok(ScenarioClient::new(
        client,
        Client::load,
        move |db, payload| async move { Ok(query_rows(db, payload).await?.concat()) },
    ))
}

fn build_select(payload: Payload) -> String {
    let rows = payload.0.map(|text| format!("SELECT '{text}' t"));
    rows.join(" UNION ALL ")
}

pub(super) fn create_text_client(config: ClientConfig) -> Result<ScenarioClient> {
    create_client("mysql", config, |db, payload| {
        db.all(build_select(payload), ())
    })
}

pub(super) fn create_tls_client(config: ClientConfig) -> Result<ScenarioClient> {
    create_client("mysqls", config, |db, payload| {
        db.all(build_select(payload), ())
    })
}

pub(super) fn create_prepared_client(config: ClientConfig) -> Result<ScenarioClient> {
    create_client("mysql", config, |db, Payload([a, b, c])| {
        db.all("SELECT ? UNION ALL SELECT ? UNION ALL SELECT ?", (a, b, c))
    })
}

pub(super) fn create_streaming_client(config: ClientConfig) -> Result<ScenarioClient> {
    create_client("mysql", config, |db, payload| async move {
        let mut rows = db.query(build_select(payload), ()).stream().await?;
        let mut values = Vec::new();
        while let Some(row) = rows.next().await? {
            values.push(row.get(0)?);
        }
        Ok(values)
    })
}

pub(super) fn create_transaction_client(config: ClientConfig) -> Result<ScenarioClient> {
    create_client("mysql", config, |db, payload| async move {
        let mut transaction = db.begin().await?;
        let rows = transaction.all(build_select(payload), ()).await?;
        transaction.commit().await.map(|()| rows)
    })
}
