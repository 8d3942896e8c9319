//! Ed25519 keys, in the PEM files that OpenSSL reads and writes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{SigningKey, VerifyingKey};
use plimsoll_core::{Error, Result};

use crate::{os, storage};

/// Writes a new key for a policy's `signing_key`. Returns the path of its public half, beside it.
///
/// It replaces no file, and blocks.
pub fn make_signing_key(path: impl AsRef<Path>) -> Result<PathBuf> {
    let private = path.as_ref();
    let public = private.with_added_extension("pub");
    let write = |path: &Path, mode, text: &str| {
        os::with_mode(mode)?.write(true).create_new(true).open(path)?.write_all(text.as_bytes())
    };
    let make = || {
        if private.exists() || public.exists() {
            return Err(io::Error::other("it or its .pub is already there: name another file"));
        }
        let mut secret_key = [0; 32];
        getrandom::fill(&mut secret_key).map_err(other)?;
        let verifying = SigningKey::from_bytes(&secret_key).verifying_key();
        // OpenSSL does not read the form that has the public half too.
        let secret = KeypairBytes { secret_key, public_key: None }.to_pkcs8_pem(LineEnding::LF);
        write(private, 0o600, &secret.map_err(other)?)?;
        write(&public, 0o644, &verifying.to_public_key_pem(LineEnding::LF).map_err(other)?)
    };
    make().map_err(|cause| Error::invalid(format!("cannot write the key {private:?}: {cause}")))?;
    Ok(public)
}

pub(super) fn read_private(path: &Path) -> io::Result<SigningKey> {
    let key = storage::read_text(path).and_then(|text| {
        SigningKey::from_pkcs8_pem(text.trim()).map_err(|_| {
            other("it is no Ed25519 private key in PEM. `plimsoll policy keygen` writes one")
        })
    });
    key.map_err(|cause| other(format!("the signing key {path:?} cannot be used: {cause}")))
}

pub(super) fn read_public(path: &Path) -> Result<VerifyingKey> {
    let key = storage::read_text(path).and_then(|text| {
        VerifyingKey::from_public_key_pem(text.trim())
            .map_err(|_| other("it is no Ed25519 public key in PEM: give the .pub file"))
    });
    key.map_err(|cause| Error::invalid(format!("cannot use the key {path:?}: {cause}")))
}

/// A key as lines hold it.
pub(super) fn name(key: &VerifyingKey) -> String {
    STANDARD.encode(key.as_bytes())
}

pub(super) fn from_name(name: &str) -> Option<VerifyingKey> {
    VerifyingKey::try_from(&STANDARD.decode(name).ok()?[..]).ok()
}

fn other(cause: impl ToString) -> io::Error {
    io::Error::other(cause.to_string())
}
