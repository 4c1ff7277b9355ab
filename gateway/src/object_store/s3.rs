//! The S3 implementation of the engine's `ObjectStore` trait.
//!
//! Every request times out if the store stops responding. An error response echoes the request, including the key and
//! the token, so only its error code is propagated.

use std::collections::HashMap;
use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use cubegate_engine::storage::{ObjectStore, ObjectStoreError};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore as _, ObjectStoreExt, PutMode};
use tokio::runtime::{self, Handle};

use super::settings;
use crate::config::args::StorageArgs;

/// How long the store may take to say anything more.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// An upload's progress cannot be seen, so it gets another second for this many bytes.
const MIN_UPLOAD_BYTES_PER_SECOND: usize = 256 << 10;

/// The objects under one prefix.
#[derive(Clone)]
pub struct S3Store {
    client: AmazonS3,
    prefix: Path,
    runtime: Handle,
    is_failing: Arc<AtomicBool>,
}

impl S3Store {
    /// `None` without `--storage`. Opens no connection.
    pub fn new(args: &StorageArgs) -> anyhow::Result<Option<S3Store>> {
        let Some(url) = &args.storage else { return Ok(None) };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let (builder, prefix) = settings::parse_settings(url, args.storage_credentials, variables)?;
        crate::protocol::tls::install_provider();
        let client = builder.build().context("could not use the AWS_* variables")?;
        Ok(Some(S3Store { client, prefix, runtime: start_runtime()?, is_failing: Arc::default() }))
    }

    pub fn with_subdirectory(&self, name: &str) -> S3Store {
        S3Store { prefix: self.object_path(name), ..self.clone() }
    }

    fn object_path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    /// Waits for a request, and logs the start and the end of an outage.
    fn run_request<T>(
        &self,
        request: impl Future<Output = Result<T, ObjectStoreError>>,
    ) -> Result<T, ObjectStoreError> {
        let result = tokio::task::block_in_place(|| self.runtime.block_on(request));
        let cause = if let Err(ObjectStoreError::Unavailable(cause)) = &result { Some(cause) } else { None };
        match (self.is_failing.swap(cause.is_some(), Ordering::Relaxed), cause) {
            (false, Some(cause)) => tracing::warn!(cause, "the object store is unavailable"),
            (true, None) => tracing::info!("the object store is available again"),
            _ => {}
        }
        result
    }
}

impl ObjectStore for S3Store {
    fn list(&self) -> Result<HashMap<String, u64>, ObjectStoreError> {
        self.run_request(async {
            let (mut listing, mut sizes) = (self.client.list(Some(&self.prefix)), HashMap::new());
            while let Some(object) = with_timeout(IDLE_TIMEOUT, listing.try_next()).await? {
                let name = object.location.filename().filter(|name| self.object_path(name) == object.location);
                sizes.extend(name.map(|name| (name.to_owned(), object.size)));
            }
            Ok(sizes)
        })
    }

    fn get(&self, name: &str, into: &mut dyn Write) -> Result<(), ObjectStoreError> {
        self.run_request(async {
            let mut chunks = with_timeout(IDLE_TIMEOUT, self.client.get(&self.object_path(name))).await?.into_stream();
            while let Some(chunk) = with_timeout(IDLE_TIMEOUT, chunks.try_next()).await? {
                let written = into.write_all(&chunk);
                written.map_err(|error| {
                    ObjectStoreError::Unavailable(format!("could not keep a copy of a file: {error}"))
                })?;
            }
            Ok(())
        })
    }

    fn get_tail(&self, name: &str, bytes: u64) -> Result<(u64, Vec<u8>), ObjectStoreError> {
        let options = GetOptions { range: Some(GetRange::Suffix(bytes)), ..GetOptions::default() };
        self.run_request(with_timeout(IDLE_TIMEOUT, async {
            match self.client.get_opts(&self.object_path(name), options).await {
                Ok(object) => Ok((object.meta.size, object.bytes().await?.into())),
                // An empty object has no last bytes.
                Err(error) => match self.client.head(&self.object_path(name)).await {
                    Ok(object) if object.size == 0 => Ok((0, Vec::new())),
                    _ => Err(error),
                },
            }
        }))
    }

    fn put(&self, name: &str, contents: &Bytes) -> Result<(), ObjectStoreError> {
        let timeout = IDLE_TIMEOUT + Duration::from_secs((contents.len() / MIN_UPLOAD_BYTES_PER_SECOND) as u64);
        self.run_request(with_timeout(timeout, self.client.put(&self.object_path(name), contents.clone().into())))
            .map(drop)
    }

    fn put_if_absent(&self, name: &str, contents: &[u8]) -> Result<(), ObjectStoreError> {
        self.run_request(with_timeout(IDLE_TIMEOUT, async {
            match self.client.put_opts(&self.object_path(name), contents.to_vec().into(), PutMode::Create.into()).await
            {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                Err(error) => Err(error),
            }
        }))
    }

    fn delete(&self, names: &[String]) -> Result<(), ObjectStoreError> {
        if names.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> = names.iter().map(|name| Ok(self.object_path(name))).collect();
        self.run_request(async {
            let mut deleted = self.client.delete_stream(stream::iter(paths).boxed());
            while with_timeout(IDLE_TIMEOUT, deleted.try_next()).await?.is_some() {}
            Ok(())
        })
    }

    fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }
}

/// Transfers stay off the threads that serve clients, and outlast those at a shutdown.
fn start_runtime() -> std::io::Result<Handle> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

async fn with_timeout<T>(
    timeout: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, ObjectStoreError> {
    match tokio::time::timeout(timeout, request).await {
        Ok(result) => result.map_err(|error| classify_error(&root_cause(&error).to_string())),
        Err(_) => Err(ObjectStoreError::Unavailable(format!("it did not answer within {} s", timeout.as_secs()))),
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// A 404 alone does not say that an object is absent: the bucket may be, or a proxy may have lost the store.
fn classify_error(cause: &str) -> ObjectStoreError {
    let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let status = cause.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next());
    match code.or(status) {
        Some("NoSuchKey") => ObjectStoreError::NotFound,
        Some(error_code) => ObjectStoreError::Unavailable(format!("it answered {error_code}")),
        None => ObjectStoreError::Unavailable(cause.to_owned()),
    }
}
