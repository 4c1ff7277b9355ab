//! Helpers shared by the tests and benchmarks. Every helper panics on failure.
//!
//! ```ignore
//! let fixture = Fixture::new("CREATE TABLE f AS SELECT n % 3 AS k, n FROM generate_series(1, 9) n");
//! let mut pair = fixture.connect_pair();
//! pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(n))");
//! pair.assert_cube_hit("SELECT k, sum(n) FROM f GROUP BY k");
//! pair.assert_forwarded("SELECT max(n) FROM f");
//! ```

mod background;
mod batch;
mod cases;
mod client;
mod compare;
mod database;
mod gateway;
mod message;
mod minio;
mod pair;
mod pooler;
pub mod sales;
mod ties;
pub mod workloads;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use background::{rate_limit, run_with_background};
pub use batch::{Batch, FormatCode, Parameter};
pub use cases::RouteCase;
pub use client::Client;
pub use compare::{RowOrder, assert_replies_equal, find_difference};
pub use database::{Database, Endpoint, start_private_server, start_release, start_with_pglogical};
pub use gateway::Gateway;
pub use message::{ColumnDescription, ErrorFields, Message, Reply};
pub use minio::Minio;
pub use pair::{Fixture, SessionPair};
pub use pooler::PgBouncer;
pub use ties::find_difference_ignoring_ties;

/// How long anything may take before a test gives up on it.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until the condition holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TEST_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A path from the root of the repository.
pub fn resolve_repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Runs a program that must succeed, and gives its output.
#[track_caller]
pub fn run_command(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("could not run {command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout
}

/// Installs one of the things that `scripts/install` knows, if it is missing.
pub fn install_dependency(what: &str) {
    static INSTALL_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = INSTALL_LOCK.lock();
    run_command(Command::new(resolve_repo_path("scripts/install")).arg(what));
}

/// A number from the environment, such as a seed for a longer run of the random tests.
pub fn read_env_u64(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
