//! PgBouncer in front of a database.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};

use cubegate::cli::temp_postgres::{SUPERUSER, find_free_port};
use cubegate::util::watchdog::Watchdog;
use tempfile::TempDir;

use super::{Endpoint, install_dependency, wait_until};

pub struct PgBouncer {
    pub endpoint: Endpoint,
    _watchdog: Watchdog,
}

impl PgBouncer {
    /// In session mode, which like the gateway gives each client a server connection of its own.
    pub fn start(database: &Endpoint) -> PgBouncer {
        PgBouncer::start_with(database, "pool_mode = session")
    }

    /// With more lines for its configuration.
    pub fn start_with(database: &Endpoint, settings: &str) -> PgBouncer {
        install_dependency("pgbouncer");
        let (temp_directory, endpoint) =
            (TempDir::new().unwrap(), Endpoint { port: find_free_port().unwrap(), ..database.clone() });
        let configuration = temp_directory.path().join("pgbouncer.ini");
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user={SUPERUSER}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            database.port, endpoint.port
        );
        fs::write(&configuration, settings).unwrap();
        let pid = spawn_pgbouncer(&configuration).id();
        let _watchdog = Watchdog::spawn(Watchdog::build_command(r#"kill -9 "$1""#).arg(pid.to_string())).unwrap();
        wait_until("PgBouncer listens", || TcpStream::connect(endpoint.address()).is_ok());
        PgBouncer { endpoint, _watchdog }
    }
}

fn spawn_pgbouncer(configuration: &Path) -> Child {
    let other_user = nix::unistd::Uid::effective().is_root().then_some("--user=nobody");
    Command::new("/usr/sbin/pgbouncer").arg("--quiet").args(other_user).arg(configuration).spawn().unwrap()
}
