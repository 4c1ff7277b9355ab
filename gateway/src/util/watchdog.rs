//! Runs a cleanup script even if this process is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that waits for its input to close, then runs a script. Only we hold the other end of that pipe, so it
/// closes when the watchdog is dropped or this process ends. Dropping waits for the script.
pub struct Watchdog(Child);

impl Watchdog {
    /// The command to pass to [`Watchdog::spawn`]. Arguments added to it are the script's `$1`, `$2` and so on.
    pub fn build_command(script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("trap '' HUP INT TERM; read -r _; {script}")).arg("cubegate-watchdog");
        shell.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // A signal for our process group must not reach it.
        shell.process_group(0);
        shell
    }

    pub fn spawn(shell: &mut Command) -> io::Result<Watchdog> {
        shell.spawn().map(Watchdog)
    }

    /// The process group that it leads. Its script reaches the members with `kill 0`.
    pub fn process_group_id(&self) -> i32 {
        self.0.id() as i32
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        if let Err(error) = self.0.wait() {
            tracing::warn!(%error, "could not wait for the clean-up");
        }
    }
}
