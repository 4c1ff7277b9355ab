//! Operating a gateway: signals, alerts, verification and the subcommands other than `serve`.

mod alerts;
mod doctor;
mod export_import;
mod forwarding;
mod service;
mod verify;

use std::process::Command;

use crate::harness::sales::{self, SalesFixture};
use crate::harness::{Database, Fixture, Gateway};

/// The shop, behind a gateway with these flags.
fn create_fixture(flags: &[&str], cube: &str) -> SalesFixture {
    let db = Database::on_shared_server();
    db.connect().run(&sales::format_setup_sql());
    let mut sales = SalesFixture::from_fixture(Fixture { gateway: Gateway::start_with(&db, flags), db });
    sales.run_on_gateway(cube);
    sales
}

/// Runs `run_cubegate` to its end. Gives its output, or if it fails, all that it printed.
fn run_cubegate(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_cubegate")).args(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}
