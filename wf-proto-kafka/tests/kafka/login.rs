//! TLS and SASL, against the mock broker.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use wf_comm::tls::{ClientTls, Roots};
use wf_comm::{ClientSettings, ErrorKind};
use wf_testkit::tls::Certificate;

use super::*;
use wf_testkit::kafka::{MockBroker, MockBrokerState, PASSWORD, USER};

type SaslConstructor = fn(&'static str, &'static str) -> Sasl;

const MECHANISMS: [(&str, SaslConstructor); 3] = [
    ("PLAIN", Sasl::plain),
    ("SCRAM-SHA-256", Sasl::scram_sha_256),
    ("SCRAM-SHA-512", Sasl::scram_sha_512),
];

fn require_mechanism(mechanism: &'static str) -> MockBrokerState {
    MockBrokerState {
        mechanism: Some(mechanism),
        ..MockBrokerState::default()
    }
}

/// Returns a server TLS configuration for `name`, and client settings that trust it.
fn create_tls_pair(name: &str) -> (Option<Arc<rustls::ServerConfig>>, ClientSettings) {
    let certificate = Certificate::self_signed(&[name]);
    let key = PemObject::from_pem_slice(certificate.key_pem.as_bytes()).unwrap();
    let leaf = PemObject::from_pem_slice(certificate.chain_pem.as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let server = rustls::ServerConfig::builder_with_provider(provider);
    let server = server
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let server = server.with_single_cert(vec![leaf], key);
    let roots = Roots::from_pem(certificate.chain_pem.as_bytes()).unwrap();
    let settings = ClientSettings {
        tls: ClientTls::default().roots(roots),
        ..Default::default()
    };
    (Some(Arc::new(server.unwrap())), settings)
}

#[test]
fn every_mechanism_logs_in_over_tls_and_a_wrong_password_is_never_shown() {
    let (tls, settings) = create_tls_pair("127.0.0.1");
    for (name, sasl) in MECHANISMS {
        let tls = tls.clone();
        let broker = MockBroker::start(MockBrokerState {
            tls,
            ..require_mechanism(name)
        });
        let client = |password| {
            let cluster = Cluster::new(&broker.address)
                .tls()
                .sasl(sasl(USER, password));
            Client::with_settings(cluster, settings.clone())
        };
        run(async {
            let valid_client = client(PASSWORD)?;
            write_numbers(&valid_client, 0..3).await?;
            assert_eq!(
                read_numbers(&mut create_consumer(&valid_client, None, 1), 3).await?,
                [0, 1, 2]
            );
            let invalid_client = client("hunter2")?;
            let error = write_numbers(&invalid_client, 0..1).await.unwrap_err();
            assert!(!format!("{error} {invalid_client:?}").contains("hunter2"));
            assert_eq!(
                KafkaError::code_of(&error),
                Some(Code::SaslAuthenticationFailed)
            );
            assert_fails::<()>(Err(error), &["logging in", name, "wrong password"]);
            Ok(())
        });
    }
}

/// This verifies the mock broker independently of wf's client.
#[test]
fn librdkafka_authenticates_to_the_mock_broker_with_each_mechanism() {
    for (name, _) in MECHANISMS {
        let broker = MockBroker::start(require_mechanism(name));
        let arguments = format!(
            "-L -m 30 -X security.protocol=sasl_plaintext -X sasl.mechanism={name} \
             -X sasl.username={USER} -X sasl.password={PASSWORD}"
        );
        let Some(mut kcat) = kcat::create_kcat_command(&broker.address, &arguments) else {
            return;
        };
        let output = kcat.output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("topic \"t\""),
            "{output:?}"
        );
    }
}

#[test]
fn a_broker_that_fails_authentication_is_rejected() {
    let (tls, settings) = create_tls_pair("other.example");
    let wrong_name_broker = MockBroker::start(MockBrokerState {
        tls,
        ..MockBrokerState::default()
    });
    let forging_broker = MockBroker::start(MockBrokerState {
        forges_signature: true,
        ..require_mechanism("SCRAM-SHA-256")
    });
    run(async {
        let client =
            Client::with_settings(format!("kafkas://{}", wrong_name_broker.address), settings)?;
        assert_eq!(
            client.metadata(&[]).await.unwrap_err().kind(),
            ErrorKind::Tls
        );
        assert_fails(
            Client::new(&wrong_name_broker.address)?.metadata(&[]).await,
            &["expects TLS"],
        );

        let client = |sasl| Client::new(Cluster::new(&forging_broker.address).sasl(sasl));
        let forged = client(Sasl::scram_sha_256(USER, PASSWORD))?
            .metadata(&[])
            .await;
        assert_fails(forged, &["signature is wrong"]);
        assert_fails(client(Sasl::plain(USER, PASSWORD)), &["in cleartext"]);
        let other = client(Sasl::plain(USER, PASSWORD).allow_cleartext())?;
        assert_fails(other.metadata(&[]).await, &["supports [SCRAM-SHA-256]"]);
        Ok(())
    });
}

#[test]
fn a_connection_is_replaced_before_its_sasl_session_expires() {
    let broker = MockBroker::start(MockBrokerState {
        session_ms: 100,
        ..require_mechanism("PLAIN")
    });
    run(async {
        let sasl = Sasl::plain(USER, PASSWORD).allow_cleartext();
        let producer = Producer::new(&Client::new(Cluster::new(&broker.address).sasl(sasl))?);
        let mut offset = 0;
        while broker.state.lock().unwrap().login_count < 6 {
            assert_eq!(producer.send(Record::new("t", "")).await?.offset, offset);
            offset += 1;
        }
        Ok(())
    });
}
