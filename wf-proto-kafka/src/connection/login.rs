//! The connection handshake: version negotiation, then SASL authentication.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use kafka_protocol::messages::*;
use wf_comm::{Result, Wire};
use wf_exec::Go;
use wf_poller::Instant;

use super::api::{decode, to_protocol_string};
use super::framer::{Framer, MAX_SMALL_RESPONSE};
use super::scram::{Proof, Scram};
use crate::cluster::Mechanism;
use crate::error::{check_code, check_code_with_message};

/// The response that the handshake waits for. An `i16` is the version of the request that was sent.
pub(super) enum Login {
    New,
    Versions,
    Handshake,
    Challenge(i16, Scram),
    /// PBKDF2 takes milliseconds, so it runs on the compute pool.
    ComputingProof(Go<Result<Proof>>),
    Outcome(i16, Option<Proof>),
}

impl Login {
    /// Returns `None` until the handshake is complete, and then the time when the connection
    /// expires.
    pub(super) fn advance(
        &mut self,
        framer: &mut Framer,
        wire: &mut Wire,
        cx: &mut Context<'_>,
    ) -> Result<Option<Instant>> {
        let cluster = framer.cluster.clone();
        loop {
            if let Self::New = self {
                framer.write(&mut ApiVersionsRequest::default(), wire)?;
                *self = Self::Versions;
            } else if let Self::ComputingProof(job) = self {
                // No response is pending, so input would only accumulate.
                if !wire.input.is_empty() {
                    return Err(wf_comm::Fault::Unsolicited.into());
                }
                let Poll::Ready(proof) = Pin::new(job).poll(cx) else {
                    return Ok(None);
                };
                let proof = proof??;
                *self = Self::Outcome(
                    write_authenticate(framer, wire, &proof.message)?,
                    Some(proof),
                );
            }
            let Some(body) = framer.read(wire, MAX_SMALL_RESPONSE, false)? else {
                return Ok(None);
            };
            if let Self::Versions = self {
                let response: ApiVersionsResponse = decode("ApiVersions", body.clone(), 0)?;
                check_code(response.error_code, || "requesting API versions".into())?;
                framer.versions = response.api_keys;
            }
            let Some(sasl) = &cluster.sasl else {
                return Ok(Some(Instant::NEVER));
            };
            let operation = || format!("{} as {:?}", sasl.mechanism.name(), sasl.user);
            let decode_response = |version| -> Result<SaslAuthenticateResponse> {
                let response: SaslAuthenticateResponse =
                    decode("SaslAuthenticate", body.clone(), version)?;
                let message = response.error_message.as_deref();
                check_code_with_message(response.error_code, message, operation)?;
                Ok(response)
            };
            *self = match std::mem::replace(self, Self::New) {
                Self::Versions => {
                    let name = to_protocol_string(sasl.mechanism.name());
                    let mut request = SaslHandshakeRequest::default().with_mechanism(name);
                    framer.write(&mut request, wire)?;
                    Self::Handshake
                }
                Self::Handshake => {
                    let response: SaslHandshakeResponse = decode("SaslHandshake", body, 1)?;
                    let supported: Vec<&str> = response
                        .mechanisms
                        .iter()
                        .map(|mechanism| &**mechanism)
                        .collect();
                    let supported = format!("it supports [{}]", supported.join(", "));
                    check_code_with_message(response.error_code, Some(&supported), operation)?;
                    if sasl.mechanism == Mechanism::Plain {
                        let message = format!("\0{}\0{}", sasl.user, sasl.password);
                        Self::Outcome(write_authenticate(framer, wire, &message)?, None)
                    } else {
                        let scram = Scram::new(sasl.clone())?;
                        Self::Challenge(
                            write_authenticate(framer, wire, &scram.format_client_first())?,
                            scram,
                        )
                    }
                }
                Self::Challenge(version, scram) => {
                    let challenge = decode_response(version)?.auth_bytes;
                    Self::ComputingProof(wf_exec::go("kafka-login", move || {
                        scram.compute_proof(&challenge)
                    }))
                }
                Self::Outcome(version, proof) => {
                    let response = decode_response(version)?;
                    if let Some(proof) = proof {
                        proof.verify(&response.auth_bytes)?;
                    }
                    return Ok(Some(match u64::try_from(response.session_lifetime_ms) {
                        Ok(lifetime_ms @ 1..) => {
                            wire.now() + Duration::from_millis(lifetime_ms - lifetime_ms / 5)
                        }
                        _ => Instant::NEVER,
                    }));
                }
                Self::New | Self::ComputingProof(_) => unreachable!("these wait for no response"),
            };
        }
    }
}

fn write_authenticate(framer: &mut Framer, wire: &mut Wire, message: &str) -> Result<i16> {
    let bytes = message.as_bytes().to_vec().into();
    let mut request = SaslAuthenticateRequest::default().with_auth_bytes(bytes);
    framer.write(&mut request, wire)
}
