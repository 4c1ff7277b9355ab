//! A real S3 server on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command, Stdio};

use cubegate::cli::temp_postgres::find_free_port;
use cubegate::util::watchdog::Watchdog;
use futures_util::TryStreamExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{TEST_TIMEOUT, install_dependency, resolve_repo_path, wait_until};

const BUCKET: &str = "cubes";

pub struct Minio {
    port: u16,
    process: Option<(Child, Watchdog)>,
    temp_directory: TempDir,
}

impl Minio {
    pub const URL: &str = "s3://cubes/some/prefix";
    pub const KEY_ID: &str = "key-id-of-the-tests";
    pub const SECRET: &str = "secret-of-the-tests";

    /// With an empty bucket.
    pub fn start() -> Minio {
        install_dependency("minio");
        let mut minio =
            Minio { port: find_free_port().unwrap(), process: None, temp_directory: TempDir::new().unwrap() };
        fs::create_dir_all(minio.temp_directory.path().join("data").join(BUCKET)).unwrap();
        minio.restart();
        minio
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some((mut child, watchdog)) = self.process.take() {
            drop(watchdog);
            child.wait().unwrap();
        }
    }

    /// On the same port, with the same objects.
    pub fn restart(&mut self) {
        self.kill();
        let child = Command::new(resolve_repo_path("target/minio/bin/minio"))
            .args(["server", "--quiet", &format!("--address=127.0.0.1:{}", self.port)])
            .arg(self.temp_directory.path().join("data"))
            .env_clear()
            .env("HOME", self.temp_directory.path())
            .envs([("MINIO_ROOT_USER", Minio::KEY_ID), ("MINIO_ROOT_PASSWORD", Minio::SECRET)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let watchdog = Watchdog::spawn(Watchdog::build_command(r#"kill -9 "$1""#).arg(child.id().to_string())).unwrap();
        self.process = Some((child, watchdog));
        wait_until("MinIO serves its bucket", || self.try_list_objects().is_ok());
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.as_ref().unwrap().0.id() as i32), signal).unwrap();
    }

    /// The variables that lead a gateway here and nowhere else.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL_S3", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", Minio::KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", Minio::SECRET.into()),
            ("AWS_SESSION_TOKEN", String::new()),
            ("NO_PROXY", "127.0.0.1".into()),
        ]
    }

    /// The Parquet files, by their names.
    pub fn list_files(&self) -> BTreeMap<String, Path> {
        let files = self.try_list_objects().unwrap().into_iter().filter(|path| path.extension() == Some("parquet"));
        files.map(|path| (path.filename().unwrap().to_owned(), path)).collect()
    }

    pub fn delete_file(&self, name: &str) {
        let path = &self.list_files()[name];
        self.send_request(async |client| client.delete(path).await).unwrap();
    }

    pub fn modify_file(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let path = &self.list_files()[name];
        let mut contents = self.send_request(async |client| client.get(path).await?.bytes().await).unwrap().to_vec();
        change(&mut contents);
        self.send_request(async |client| client.put(path, contents.into()).await).unwrap();
    }

    fn try_list_objects(&self) -> object_store::Result<Vec<Path>> {
        self.send_request(async |client| client.list(None).map_ok(|object| object.location).try_collect().await)
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn send_request<T>(&self, request: impl AsyncFnOnce(AmazonS3) -> T) -> T {
        cubegate::protocol::tls::install_provider();
        // A proxy for everything but loopback overrides any that the environment names.
        let options = ClientOptions::new().with_proxy_url(self.endpoint()).with_proxy_excludes("127.0.0.1");
        let client = AmazonS3Builder::new()
            .with_client_options(options.with_allow_http(true).with_timeout(TEST_TIMEOUT))
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_endpoint(self.endpoint())
            .with_bucket_name(BUCKET)
            .with_access_key_id(Minio::KEY_ID)
            .with_secret_access_key(Minio::SECRET);
        Runtime::new().unwrap().block_on(request(client.build().unwrap()))
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.kill();
    }
}
