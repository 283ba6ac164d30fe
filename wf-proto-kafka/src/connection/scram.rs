//! The client side of SCRAM (RFC 5802 and RFC 7677), without channel binding.
//!
//! Like Kafka brokers, it uses the password's UTF-8 bytes without SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use wf_comm::{Error, Result};

use crate::cluster::Mechanism;
use crate::{KafkaError, Sasl};

/// The accepted iteration counts. Fewer would make the proof cheap to brute-force. Kafka itself
/// allows up to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

pub(super) struct Scram {
    sasl: Sasl,
    nonce: String,
}

/// The client-final message, and the data needed to verify the server-final message.
pub(super) struct Proof {
    pub(super) message: String,
    server_key: hmac::Key,
    transcript: String,
}

impl Scram {
    pub(super) fn new(sasl: Sasl) -> Result<Self> {
        let mut random = [0; 24];
        rand::fill(&mut random)
            .map_err(|_| scram_error("the system's random number generator failed"))?;
        let nonce = STANDARD.encode(random);
        Ok(Self { sasl, nonce })
    }

    pub(super) fn format_client_first(&self) -> String {
        let user = self.sasl.user.replace('=', "=3D").replace(',', "=2C");
        format!("n,,n={user},r={}", self.nonce)
    }

    pub(super) fn compute_proof(self, challenge: &[u8]) -> Result<Proof> {
        let create_malformed_error = || scram_error("the broker's challenge is malformed");
        let challenge = str::from_utf8(challenge).map_err(|_| create_malformed_error())?;
        let mut fields = challenge.split(',');
        let mut field = |name| {
            let value = fields.next().and_then(|field| field.strip_prefix(name));
            value.ok_or_else(create_malformed_error)
        };
        let (nonce, salt, iterations) = (field("r=")?, field("s=")?, field("i=")?);
        if !nonce.starts_with(&self.nonce) || nonce.len() == self.nonce.len() {
            return Err(scram_error(
                "the broker's nonce does not extend the client's",
            ));
        }
        let salt = STANDARD
            .decode(salt)
            .map_err(|_| create_malformed_error())?;
        let iterations: NonZeroU32 = iterations.parse().map_err(|_| create_malformed_error())?;
        if !ITERATIONS.contains(&iterations.get()) {
            return Err(scram_error(
                "the iteration count is not from 4,096 to 65,536",
            ));
        }

        let (algorithm, mac) = match self.sasl.mechanism {
            Mechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        };
        let hash = mac.digest_algorithm();
        let (password, mut salted) = (self.sasl.password.as_bytes(), vec![0; hash.output_len()]);
        pbkdf2::derive(algorithm, iterations, &salt, password, &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(hash, client_key.as_ref());
        let without_proof = format!("c=biws,r={nonce}");
        let transcript = format!(
            "{},{challenge},{without_proof}",
            &self.format_client_first()[3..]
        );
        let signature = sign(stored_key.as_ref(), &transcript);
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof: Vec<u8> = pairs.map(|(a, b)| a ^ b).collect();
        Ok(Proof {
            message: format!("{without_proof},p={}", STANDARD.encode(proof)),
            server_key: hmac::Key::new(mac, sign(&salted, "Server Key").as_ref()),
            transcript,
        })
    }
}

impl Proof {
    /// Verifies that the broker also knows the password.
    pub(super) fn verify(&self, server_final: &[u8]) -> Result<()> {
        let first = server_final.split(|&byte| byte == b',').next();
        let signature = first.and_then(|field| STANDARD.decode(field.strip_prefix(b"v=")?).ok());
        let signature = signature.ok_or_else(|| scram_error("the broker sent no signature"))?;
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature)
            .map_err(|_| scram_error("the broker's signature is wrong"))
    }
}

fn scram_error(reason: &'static str) -> Error {
    KafkaError::Scram { reason }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn create_client() -> Scram {
        let (sasl, nonce) = (Sasl::scram_sha_256("user", "pencil"), NONCE[..20].into());
        Scram { sasl, nonce }
    }

    #[test]
    fn the_exchange_matches_rfc_7677() {
        assert_eq!(
            create_client().format_client_first(),
            "n,,n=user,r=rOprNGfwEbeRWgbNEkqO"
        );
        let challenge = format!("r={NONCE},s={SALT},i=4096");
        let proof = create_client().compute_proof(challenge.as_bytes()).unwrap();
        let expected = format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(proof.message, expected);
        let valid = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        proof.verify(valid).unwrap();
        let invalid = b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        for server_final in [&invalid[..], b"v=", b"e=invalid-proof", b""] {
            assert!(proof.verify(server_final).is_err());
        }
    }

    #[test]
    fn iterations_may_be_from_4096_to_65_536() {
        for (count, is_accepted) in [(4095, false), (4096, true), (65_536, true), (65_537, false)] {
            let challenge = format!("r={NONCE},s={SALT},i={count}");
            assert_eq!(
                create_client().compute_proof(challenge.as_bytes()).is_ok(),
                is_accepted
            );
        }
    }

    #[test]
    fn a_weak_expensive_or_replayed_challenge_is_rejected() {
        for (challenge, expected_text) in [
            (format!("r={NONCE},s={SALT},i=1"), "iteration"),
            (format!("r={NONCE},s={SALT},i=4000000000"), "iteration"),
            (format!("r=other,s={SALT},i=4096"), "nonce"),
            (format!("m=x,r={NONCE},s={SALT},i=4096"), "malformed"),
        ] {
            let error = create_client()
                .compute_proof(challenge.as_bytes())
                .err()
                .unwrap();
            assert!(error.to_string().contains(expected_text), "{error}");
        }
    }
}
