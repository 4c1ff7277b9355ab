//! The two secrets that HTTP uses in addition to PostgreSQL credentials: the local password and the console's cookie.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use tempfile::NamedTempFile;
use utoipa::ToSchema;

const LOCAL_PASSWORD_FILE: &str = "local-password";

const MAX_SESSIONS: u64 = 10_000;
const SESSION_TTL: Duration = Duration::from_hours(12);

/// As many characters as the cipher's key has bytes. Being hexadecimal, they hold 128 random bits.
const SECRET_LENGTH: usize = 32;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    pub role: String,
    pub password: String,
}

/// Stands in for the password of a role that the warehouse lets in without one.
///
/// A loopback address proves little over HTTP: it is also where a web page in a local browser, and a reverse proxy
/// with its remote callers, come from. Neither can read the data directory.
pub struct LocalPassword(SecretDigest);

/// The logins of the console. Each request logs in anew, so a changed password or a dropped role counts at once.
///
/// The cookie is the key that the password is sealed with. Only its fingerprint is kept here, so this table opens
/// nothing, and the cookie is worthless once its entry is gone. A browser sends a cookie to every port of a host, so it
/// counts only with a *proof*, which the console keeps where no other origin can read it.
pub struct ConsoleSessions(Cache<SecretDigest, (String, Vec<u8>)>);

/// Comparing two takes no time that depends on how much of a secret was right.
#[derive(PartialEq, Eq, Hash)]
struct SecretDigest(Vec<u8>);

impl SecretDigest {
    fn from_secret(secret: &str) -> SecretDigest {
        SecretDigest(digest(&SHA256, secret.as_bytes()).as_ref().to_vec())
    }

    fn from_login(cookie: &str, proof: &str) -> SecretDigest {
        SecretDigest::from_secret(&format!("{cookie} {proof}"))
    }
}

fn generate_secret() -> String {
    format!("{:0SECRET_LENGTH$x}", rand::random::<u128>())
}

impl LocalPassword {
    /// Makes one, which only the gateway's own user can read, unless the directory has one. Gateways may share it.
    pub fn load_or_create(data_dir: &Path) -> anyhow::Result<LocalPassword> {
        let path = data_dir.join(LOCAL_PASSWORD_FILE);
        let write_file = || -> io::Result<_> {
            let mut file = NamedTempFile::new_in(data_dir)?;
            writeln!(file, "{}", generate_secret())?;
            file.as_file().sync_all()?;
            Ok(file.persist_noclobber(&path)?)
        };
        // A full disk must not keep the gateway from serving. Nobody knows the password that it then uses.
        if !path.exists()
            && let Err(error) = write_file()
            && error.kind() != ErrorKind::AlreadyExists
        {
            tracing::warn!(%error, "could not create {}; roles without a password cannot use HTTP", path.display());
            return Ok(LocalPassword(SecretDigest::from_secret(&generate_secret())));
        }
        let contents = fs::read_to_string(&path).with_context(|| format!("could not read {}", path.display()))?;
        let password = contents.trim();
        ensure!(password.len() >= SECRET_LENGTH, "{} holds too short a password; delete it", path.display());
        Ok(LocalPassword(SecretDigest::from_secret(password)))
    }

    pub fn matches(&self, password: &str) -> bool {
        self.0 == SecretDigest::from_secret(password.trim())
    }
}

impl Default for ConsoleSessions {
    fn default() -> Self {
        let sessions = Cache::builder().max_capacity(MAX_SESSIONS).eviction_policy(EvictionPolicy::lru());
        ConsoleSessions(sessions.time_to_live(SESSION_TTL).build())
    }
}

impl ConsoleSessions {
    /// Returns the cookie's value and its proof.
    pub fn open(&self, Credentials { role, password }: Credentials) -> (String, String) {
        let (cookie, proof, mut sealed) = (generate_secret(), generate_secret(), password.into_bytes());
        let (key, nonce) = create_cipher(&cookie).expect("a secret is as long as a key");
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).expect("a password is under 256 GiB");
        self.0.insert(SecretDigest::from_login(&cookie, &proof), (role, sealed));
        (cookie, proof)
    }

    pub fn find(&self, cookie: &str, proof: &str) -> Option<Credentials> {
        let (role, mut sealed) = self.0.get(&SecretDigest::from_login(cookie, proof))?;
        let (key, nonce) = create_cipher(cookie)?;
        let password = key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?;
        Some(Credentials { role, password: String::from_utf8_lossy(password).into() })
    }

    pub fn close(&self, cookie: &str, proof: &str) {
        self.0.invalidate(&SecretDigest::from_login(cookie, proof));
    }
}

/// A key seals one password, so its nonce can be fixed.
fn create_cipher(cookie: &str) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&CHACHA20_POLY1305, cookie.as_bytes()).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}
