//! The challenge-response hashes of the authentication plugins.

use alloc::vec::Vec;
use core::fmt;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub(super) const NATIVE: &[u8] = b"mysql_native_password";
pub(super) const CACHING_SHA2: &[u8] = b"caching_sha2_password";
pub(super) const SHA256: &[u8] = b"sha256_password";
pub(super) const CLEAR: &[u8] = b"mysql_clear_password";

/// The server's challenge.
pub(super) type Nonce = [u8; 20];

/// Returns the response of `mysql_native_password` if `is_native`, else of `caching_sha2_password`.
pub(super) fn compute_scramble(is_native: bool, password: &[u8], nonce: &Nonce) -> Vec<u8> {
    if password.is_empty() {
        Vec::new()
    } else if is_native {
        let password_hash = Sha1::digest(password);
        xor(
            &password_hash,
            &Sha1::new_with_prefix(nonce)
                .chain_update(Sha1::digest(password_hash))
                .finalize(),
        )
    } else {
        let password_hash = Sha256::digest(password);
        xor(
            &password_hash,
            &Sha256::new_with_prefix(Sha256::digest(password_hash))
                .chain_update(nonce)
                .finalize(),
        )
    }
}

pub(super) fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes
        .iter()
        .zip(mask.iter().cycle())
        .map(|(a, b)| a ^ b)
        .collect()
}

/// A client's response to a server's challenge.
#[derive(Clone)]
pub struct Proof {
    pub(super) is_native: bool,
    pub(super) nonce: Nonce,
    pub(super) response: Vec<u8>,
}

impl Proof {
    /// Returns whether it was computed from `password`. The comparison takes constant time.
    pub fn matches(&self, password: &[u8]) -> bool {
        compute_scramble(self.is_native, password, &self.nonce)
            .ct_eq(&self.response)
            .into()
    }
}

impl fmt::Debug for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proof").finish_non_exhaustive()
    }
}
