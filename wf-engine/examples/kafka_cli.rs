//! Produces to, consumes from and describes a Kafka cluster.

mod common;

use std::collections::VecDeque;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use wf::Task;
use wf::kafka::*;
use wf::tls::Roots;

#[derive(Parser)]
struct Args {
    /// host:port, separated by commas. kafkas://host:port uses TLS.
    brokers: String,
    /// Use TLS, and trust only the certificates in this PEM file.
    #[arg(long, global = true)]
    ca: Option<PathBuf>,
    /// Log in as this user, with the password in KAFKA_PASSWORD.
    #[arg(long, global = true)]
    user: Option<String>,
    /// The SASL mechanism.
    #[arg(
        long,
        global = true,
        ignore_case = true,
        default_value = "scram-sha-512"
    )]
    #[arg(value_parser = ["plain", "scram-sha-256", "scram-sha-512"])]
    mechanism: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sends each line of stdin, and prints its partition and offset.
    Produce {
        topic: String,
        /// Use the text before the first occurrence of this character as the key.
        #[arg(long, short = 'K')]
        separator: Option<char>,
        /// none, gzip, snappy, lz4 or zstd.
        #[arg(long, short = 'z', default_value = "none")]
        compression: Compression,
    },
    /// Prints the value of each record, from the earliest or the group's offset.
    Consume {
        topic: String,
        /// Join this consumer group and read only the partitions that it assigns.
        #[arg(long, short = 'G')]
        group: Option<String>,
        /// Print the key and this character first.
        #[arg(long, short = 'K')]
        separator: Option<char>,
        /// Stop after this many records.
        #[arg(long, short = 'c')]
        count: Option<u64>,
    },
    /// Prints the brokers, and the partitions of these topics or of all.
    Metadata { topics: Vec<String> },
}

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    let client = create_client(&args)?;
    match args.command {
        Command::Produce {
            topic,
            separator,
            compression,
        } => produce(&client, &topic, separator, compression).wait(),
        Command::Consume {
            topic,
            group,
            separator,
            count,
        } => consume(&client, &topic, group, separator, count).wait(),
        Command::Metadata { topics } => print_metadata(&client, &topics).wait(),
    }
}

fn create_client(args: &Args) -> wf::Result<Client> {
    let (mut cluster, mut settings) = (Cluster::new(&args.brokers), wf::ClientSettings::default());
    if let Some(file) = &args.ca {
        cluster = cluster.tls();
        settings.tls = settings.tls.roots(Roots::from_file(file)?);
    }
    if let Some(user) = &args.user {
        let password = std::env::var("KAFKA_PASSWORD");
        let password = password.map_err(|_| wf::Error::other("--user needs KAFKA_PASSWORD"))?;
        cluster = cluster.sasl(match &*args.mechanism.to_lowercase() {
            "plain" => Sasl::plain(user, password),
            "scram-sha-256" => Sasl::scram_sha_256(user, password),
            _ => Sasl::scram_sha_512(user, password),
        });
    }
    Client::with_settings(cluster, settings)
}

async fn produce(
    client: &Client,
    topic: &str,
    separator: Option<char>,
    compression: Compression,
) -> wf::Result<()> {
    let settings = ProducerSettings {
        compression,
        ..Default::default()
    };
    let (producer, mut pending) = (Producer::with_settings(client, settings)?, VecDeque::new());
    let print_receipt =
        |receipt: Receipt| writeln!(io::stdout(), "{}\t{}", receipt.partition, receipt.offset);
    for line in io::stdin().lock().lines() {
        let line = line?;
        let record = match separator.and_then(|separator| line.split_once(separator)) {
            Some((key, value)) => Record::new(topic, value).key(key),
            None => Record::new(topic, &line),
        };
        pending.push_back(producer.enqueue(record).await?);
        if pending.len() > 100_000
            && let Some(oldest) = pending.pop_front()
        {
            print_receipt(oldest.await?)?;
        }
    }
    for acknowledgement in pending {
        print_receipt(acknowledgement.await?)?;
    }
    producer.close().await
}

async fn consume(
    client: &Client,
    topic: &str,
    group: Option<String>,
    separator: Option<char>,
    count: Option<u64>,
) -> wf::Result<()> {
    // A consumer waits for a missing topic, so check that it exists and fail immediately.
    let mut topic_infos = client.metadata(&[topic]).await?.topics;
    let partitions = topic_infos
        .pop()
        .map_or(Ok(Vec::new()), |info| info.partitions)?;
    let all_partitions = (0..partitions.len()).map(|index| Partition::new(topic, index as i32));
    let mut consumer = match group {
        Some(group) => Consumer::subscribe(client, &group, &[topic], Default::default())?,
        None => Consumer::assign(client, None, all_partitions, Default::default())?,
    };
    let mut stdout = io::stdout().lock();
    for _ in 0..count.unwrap_or(u64::MAX) {
        let message = consumer.next().await?;
        if let Some(separator) = separator {
            stdout.write_all(message.key().unwrap_or_default())?;
            write!(stdout, "{separator}")?;
        }
        stdout.write_all(message.value().unwrap_or_default())?;
        writeln!(stdout)?;
    }
    consumer.close().await
}

async fn print_metadata(client: &Client, topics: &[String]) -> wf::Result<()> {
    let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
    let (metadata, mut stdout) = (client.metadata(&topics).await?, io::stdout());
    for broker in metadata.brokers {
        writeln!(stdout, "broker {} at {}", broker.id, broker.address)?;
    }
    for TopicInfo {
        name, partitions, ..
    } in metadata.topics
    {
        for (index, partition) in partitions?.into_iter().enumerate() {
            let leader = partition
                .leader
                .map_or("none".into(), |broker| broker.id.to_string());
            let replicas = format!(
                "replicas {:?}, in sync {:?}",
                partition.replicas, partition.in_sync
            );
            writeln!(stdout, "{name}/{index}: leader {leader}, {replicas}")?;
        }
    }
    Ok(())
}
