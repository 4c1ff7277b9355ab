//! The real `cubegate serve`, as a child process.

use std::fs::{self, OpenOptions};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use cubegate::cli::temp_postgres::find_free_port;
use cubegate::util::watchdog::Watchdog;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{Endpoint, wait_until};

/// An unoptimized gateway that shares its cores with other tests can exceed the defaults on any query, which would then
/// be forwarded. Benchmarks keep the defaults.
const UNOPTIMIZED_LIMITS: [(&str, &str); 2] =
    [("CUBEGATE_MAX_QUERY_WAIT", "2000"), ("CUBEGATE_SLOW_ANSWER_TIME", "60000")];

/// A running gateway. It derefs to the [`Endpoint`] for connections through it, and prints its log if the test fails.
pub struct Gateway {
    /// The flags for the next start, apart from the addresses and the data folder.
    pub flags: Vec<String>,
    /// The binary for the next start.
    pub program: PathBuf,
    environment: Vec<(&'static str, String)>,
    endpoint: Endpoint,
    process: Option<(Child, Watchdog)>,
    temp_directory: TempDir,
}

impl Gateway {
    /// With the usual service account.
    pub fn start(upstream: &Endpoint) -> Gateway {
        Gateway::start_with(upstream, &[])
    }

    /// With more flags. An `--upstream` among them replaces the usual one.
    pub fn start_with(upstream: &Endpoint, flags: &[&str]) -> Gateway {
        Gateway::start_with_env(upstream, flags, Vec::new())
    }

    /// With more environment variables too.
    pub fn start_with_env(upstream: &Endpoint, flags: &[&str], environment: Vec<(&'static str, String)>) -> Gateway {
        let mut gateway = Gateway::configure(upstream, flags, environment);
        gateway.restart();
        gateway
    }

    /// A gateway that [`Gateway::restart`] starts.
    pub fn configure(upstream: &Endpoint, flags: &[&str], environment: Vec<(&'static str, String)>) -> Gateway {
        let mut flags: Vec<String> = flags.iter().map(|&flag| flag.into()).collect();
        if !flags.iter().any(|flag| flag.split('=').next() == Some("--upstream")) {
            flags.extend(["--upstream".into(), upstream.service_url()]);
        }
        let endpoint = Endpoint { port: find_free_port().unwrap(), database: upstream.database.clone() };
        let program = env!("CARGO_BIN_EXE_cubegate").into();
        Gateway { flags, program, environment, endpoint, process: None, temp_directory: TempDir::new().unwrap() }
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some((mut child, watchdog)) = self.process.take() {
            drop(watchdog);
            child.wait().unwrap();
        }
    }

    /// Kills the gateway if it is running, and starts it on the same port and data folder.
    pub fn restart(&mut self) {
        self.kill();
        let log = OpenOptions::new().create(true).append(true).open(self.temp_directory.path().join("log")).unwrap();
        let log_offset = self.read_log().len();
        let child = Command::new(&self.program)
            .args(["serve", "--http=127.0.0.1:0", &format!("--listen={}", self.address()), "--data-dir"])
            .arg(self.data_dir())
            .args(&self.flags)
            .env("NO_PROXY", "127.0.0.1")
            .envs(UNOPTIMIZED_LIMITS.into_iter().filter(|_| cfg!(debug_assertions)))
            .envs(self.environment.clone())
            .stderr(log)
            .spawn()
            .unwrap();
        let watchdog = Watchdog::spawn(Watchdog::build_command(r#"kill -9 "$1""#).arg(child.id().to_string())).unwrap();
        self.process = Some((child, watchdog));
        wait_until("the gateway listens", || {
            let log = self.read_log().split_off(log_offset);
            assert!(!log.lines().any(|line| line.starts_with("cubegate: ") || line.starts_with("error: ")), "{log}");
            log.contains("listening on ")
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        // It is reaped only after the watchdog is gone, which could otherwise kill another process of the same id.
        let status = format!("/proc/{}/status", self.pid());
        wait_until("the gateway exits", || fs::read_to_string(&status).unwrap().contains("State:\tZ"));
        let (mut child, watchdog) = self.process.take().unwrap();
        drop(watchdog);
        child.wait().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the gateway is not running").0.id()
    }

    /// That of its latest start.
    pub fn http_port(&self) -> u16 {
        let log = self.read_log();
        let port = log.rsplit_once("http on 127.0.0.1:").unwrap().1.split(|c: char| !c.is_ascii_digit()).next();
        port.unwrap().parse().unwrap()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.temp_directory.path().join("data")
    }

    /// Everything it has logged, over all its starts.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.temp_directory.path().join("log")).unwrap()).into()
    }

    /// A client may see the effect of something before the gateway has logged it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log has {text}"), || self.read_log().contains(text));
    }

    /// The most memory that it has held, in bytes.
    pub fn read_peak_memory(&self) -> u64 {
        self.read_proc_status_bytes("VmHWM:")
    }

    /// The memory that it holds now, in bytes.
    pub fn read_resident_memory(&self) -> u64 {
        self.read_proc_status_bytes("VmRSS:")
    }

    /// A size from the kernel's status of the process, in bytes.
    pub fn read_proc_status_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    }
}

impl Deref for Gateway {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        let log = self.read_log();
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "the gateway panicked:\n{log}");
        }
    }
}
