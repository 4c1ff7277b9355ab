use std::io::IsTerminal;
use std::process::ExitCode;

use cubegate::cli::{doctor, transfer, uninstall};
use cubegate::config::args::{Command, LogFormat};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The log filter, unless `CUBEGATE_LOG` gives another.
const DEFAULT_LOG_FILTER: &str = "warn,cubegate=info";

/// Parsing and planning recurse as deep as a statement is nested. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    let command = cubegate::config::parse_command_line().unwrap_or_else(|error| error.exit());
    let format = if let Command::Serve(args) = &command { args.log_format } else { LogFormat::Text };
    init_logging(format);
    let Err(error) = run_command(command) else { return ExitCode::SUCCESS };
    match format {
        LogFormat::Text => eprintln!("cubegate: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

fn init_logging(format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("CUBEGATE_LOG").unwrap_or_else(|_| DEFAULT_LOG_FILTER.into()))
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

fn run_command(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(args) => cubegate::server::signals::serve(*args).await,
            Command::Demo(args) => cubegate::cli::demo::run(args).await,
            Command::Doctor(args) => doctor::run(&args).await,
            Command::Export(args) => transfer::export(&args).await,
            Command::Import(args) => transfer::import(&args).await,
            Command::Uninstall(args) => uninstall::run(&args).await,
        }
    });
    // Dropping it would wait for scans and builds whose results nobody wants any more.
    runtime.shutdown_background();
    result
}
