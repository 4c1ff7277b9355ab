//! A temporary PostgreSQL server on a loopback port, for the demo, the tests and the benchmarks.
//!
//! The server is stopped and its files are deleted when the [`TempPostgres`] is dropped, or when this process exits for
//! any reason.

mod binaries;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use nix::unistd::{Uid, User};

pub use self::binaries::find_program;
use crate::util::watchdog::Watchdog;

pub const SUPERUSER: &str = "postgres";

/// Stops the server and removes its folder. The arguments are `pg_ctl` and the folder.
const CLEANUP_SCRIPT: &str = r#""$1" stop --mode=immediate --pgdata="$2/data"; rm -rf "$2""#;

pub struct TempPostgres {
    /// The directory of `initdb` and the other programs.
    program_directory: PathBuf,
    directory: PathBuf,
    port: u16,
    password: String,
    /// Who runs the server when we are root, which PostgreSQL refuses to be.
    owner: Option<User>,
    _watchdog: Watchdog,
}

impl TempPostgres {
    /// Starts a new UTF-8 cluster, with these lines added to `postgresql.conf`. Logins need a password.
    pub fn start(settings: &[&str]) -> anyhow::Result<TempPostgres> {
        TempPostgres::start_from(&find_program("")?, settings)
    }

    /// As [`TempPostgres::start`], with the release of PostgreSQL whose programs are in `program_directory`.
    pub fn start_from(program_directory: &Path, settings: &[&str]) -> anyhow::Result<TempPostgres> {
        let server = TempPostgres::allocate(program_directory, format!("{:032x}", rand::random::<u128>()))?;
        let password_file = server.write_file("password", server.password.as_bytes())?;
        run_command(
            server
                .build_command("initdb")
                .args(["--username", SUPERUSER, "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"])
                .arg("--pwfile")
                .arg(password_file),
        )?;
        server.configure_and_start(settings)
    }

    /// Starts a streaming standby of this server.
    pub fn start_standby(&self) -> anyhow::Result<TempPostgres> {
        let standby = TempPostgres::allocate(&self.program_directory, self.password.clone())?;
        run_command(
            standby
                .build_command("pg_basebackup")
                .args(["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
                .args(["--host=127.0.0.1", "--username", SUPERUSER, "--port", &self.port.to_string()])
                .env("PGPASSWORD", &self.password),
        )?;
        standby.configure_and_start(&[])
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's password.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The superuser's URL for a database.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://{SUPERUSER}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    /// A folder that is removed with the server. The cluster is in `data`, and the server's log in `log`.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Writes a file under [`TempPostgres::directory`] that only the server can read, such as `data/pg_hba.conf`.
    pub fn write_file(&self, name: &str, contents: &[u8]) -> anyhow::Result<PathBuf> {
        let path = self.directory.join(name);
        fs::write(&path, contents)?;
        self.set_owner_and_mode(&path, 0o600)?;
        Ok(path)
    }

    pub fn stop(&self) -> anyhow::Result<()> {
        self.run_pg_ctl(&["stop", "--mode=fast"])
    }

    /// Stops without a checkpoint, so that the next start goes through crash recovery.
    pub fn crash(&self) -> anyhow::Result<()> {
        self.run_pg_ctl(&["stop", "--mode=immediate"])
    }

    /// Starts the server again on the same port, stopping it first if it is running.
    pub fn restart(&self) -> anyhow::Result<()> {
        self.run_pg_ctl(&["restart", "--mode=fast", "--log=log"])
    }

    /// As [`TempPostgres::restart`], with `options` as the command line of this and all later starts.
    pub fn restart_with_options(&self, options: &str) -> anyhow::Result<()> {
        self.run_pg_ctl(&["restart", "--mode=fast", "--log=log", "--options", options])
    }

    /// Turns a standby into a primary.
    pub fn promote(&self) -> anyhow::Result<()> {
        self.run_pg_ctl(&["promote"])
    }

    fn allocate(program_directory: &Path, password: String) -> anyhow::Result<TempPostgres> {
        let owner = Uid::effective().is_root().then(find_unprivileged_user).transpose()?;
        let (pg_ctl, port) = (program_directory.join("pg_ctl"), find_free_port()?);
        let directory = tempfile::Builder::new().prefix("cubegate-").tempdir()?.keep();
        let mut shell = Watchdog::build_command(CLEANUP_SCRIPT);
        let watchdog = Watchdog::spawn(set_command_user(shell.arg(pg_ctl).arg(&directory), owner.as_ref()))?;
        let server = TempPostgres {
            program_directory: program_directory.into(),
            directory,
            port,
            password,
            owner,
            _watchdog: watchdog,
        };
        server.set_owner_and_mode(&server.directory, 0o700)?;
        Ok(server)
    }

    fn configure_and_start(self, settings: &[&str]) -> anyhow::Result<TempPostgres> {
        let mut file = OpenOptions::new().append(true).open(self.directory.join("data/postgresql.conf"))?;
        writeln!(file, "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''", self.port)?;
        writeln!(file, "timezone = 'UTC'\n{}", settings.join("\n"))?;
        self.run_pg_ctl(&["start", "--log=log"])?;
        Ok(self)
    }

    fn run_pg_ctl(&self, arguments: &[&str]) -> anyhow::Result<()> {
        run_command(self.build_command("pg_ctl").args(arguments)).with_context(|| {
            format!("server log:\n{}", fs::read_to_string(self.directory.join("log")).unwrap_or_default())
        })
    }

    fn build_command(&self, name: &str) -> Command {
        let mut command = Command::new(self.program_directory.join(name));
        set_command_user(&mut command, self.owner.as_ref()).current_dir(&self.directory);
        command.env_clear().env("LC_ALL", "C").env("PGDATA", self.directory.join("data"));
        command
    }

    fn set_owner_and_mode(&self, path: &Path, mode: u32) -> std::io::Result<()> {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
        std::os::unix::fs::chown(path, self.owner.as_ref().map(|user| user.uid.as_raw()), None)
    }
}

/// An unused loopback port. It is below the range given to outgoing connections, so it stays free over a restart.
pub fn find_free_port() -> anyhow::Result<u16> {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .take(100)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("could not find a free port on 127.0.0.1")
}

fn find_unprivileged_user() -> anyhow::Result<User> {
    User::from_name("nobody")?.context("PostgreSQL cannot run as root, and there is no user \"nobody\" to run it as")
}

fn set_command_user<'a>(command: &'a mut Command, owner: Option<&User>) -> &'a mut Command {
    match owner {
        Some(user) => command.uid(user.uid.as_raw()).gid(user.gid.as_raw()),
        None => command,
    }
}

/// Runs a program to its end. If it fails, the error holds what it printed.
fn run_command(command: &mut Command) -> anyhow::Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("could not run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
