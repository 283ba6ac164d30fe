//! RSA encryption of a password, for logins without TLS.

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use base64::prelude::{BASE64_STANDARD, Engine};

/// Encrypts `message` to the public key in `pem`. Returns `None` if the key is invalid or too short.
pub(super) fn encrypt_password(pem: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    let (_, body) = str::from_utf8(pem)
        .ok()?
        .split_once("-----BEGIN PUBLIC KEY-----")?;
    let body: String = body.split_once("-----END")?.0.split_whitespace().collect();
    let key = PublicEncryptingKey::from_der(&BASE64_STANDARD.decode(body).ok()?).ok()?;
    let key = OaepPublicEncryptingKey::new(key).ok()?;
    let mut ciphertext = vec![0; key.ciphertext_size()];
    Some(
        key.encrypt(&OAEP_SHA1_MGF1SHA1, message, &mut ciphertext, None)
            .ok()?
            .to_vec(),
    )
}
