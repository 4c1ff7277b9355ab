//! The command line.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};
use lettre::message::Mailbox;

use super::allow_list::AllowRule;
use super::memory::{MemoryLimit, parse_size};

/// A PostgreSQL gateway that answers aggregate SQL from precomputed cubes and forwards the rest.
#[derive(Parser)]
#[command(name = "cubegate", version, args_override_self = true)]
pub enum Command {
    /// Serve clients in front of a warehouse.
    Serve(Box<ServeArgs>),
    /// Start a scratch PostgreSQL with sample data, build a cube and serve it.
    Demo(DemoArgs),
    /// Check privileges, versions, TLS and pooling for `serve` with the same flags, and say how to fix each fault.
    Doctor(Box<ServeArgs>),
    /// Print every cube and access rule as SQL.
    Export(DatabaseArgs),
    /// Run a file of such SQL through a gateway.
    Import(ImportArgs),
    /// Remove all that cubegate has installed in the warehouse, and the metastore with its definitions.
    Uninstall(UninstallArgs),
}

#[derive(Args)]
pub struct ImportArgs {
    /// An administrator's login at a running gateway: postgres://user:password@host:6543/database.
    #[arg(long, env = "CUBEGATE_GATEWAY", value_name = "URL", hide_env_values = true)]
    pub gateway: String,

    /// What `cubegate export` printed. "-" is standard input.
    #[arg(default_value = "-")]
    pub file: PathBuf,
}

#[derive(Args)]
pub struct UninstallArgs {
    #[command(flatten)]
    pub database: DatabaseArgs,

    /// Drop the access rules too, which lets their roles read what the rules hid.
    #[arg(long, conflicts_with = "keep_access_rules")]
    pub drop_access_rules: bool,

    /// Leave the policies and grants of access rules in force.
    #[arg(long)]
    pub keep_access_rules: bool,
}

#[derive(Args)]
pub struct DemoArgs {
    /// The size of the sample data, in units of six million fact rows.
    #[arg(long, default_value_t = 0.25)]
    pub scale: f64,

    /// Where PostgreSQL clients connect. Port 0 takes a free one.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub listen: String,
}

/// Where the warehouse and the metastore are.
#[derive(Args, Clone)]
pub struct DatabaseArgs {
    /// The service account and the database that has cubes: postgres://user:password@host:5432/database.
    /// It may end in ?sslmode=MODE&sslrootcert=FILE, as for libpq.
    #[arg(long, env = "CUBEGATE_UPSTREAM", value_name = "URL", hide_env_values = true)]
    pub upstream: String,

    /// The database that holds the metadata, in its schema `cubegate` [default: the upstream's].
    #[arg(long, env = "CUBEGATE_METASTORE", value_name = "URL", hide_env_values = true)]
    pub metastore: Option<String>,

    /// A file of flags, one "name = value" on each line. SIGHUP reads it again.
    #[arg(long, env = "CUBEGATE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Parser, Clone)]
pub struct ServeArgs {
    #[command(flatten)]
    pub database: DatabaseArgs,

    /// Where PostgreSQL clients connect.
    #[arg(long, env = "CUBEGATE_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:6543")]
    pub listen: String,

    /// Where the REST API, the console, /metrics and the health checks are served.
    #[arg(long, env = "CUBEGATE_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:6544")]
    pub http: String,

    /// Where segment files are kept, or with --storage their cached copies.
    #[arg(long, env = "CUBEGATE_DATA_DIR", value_name = "DIR", default_value = "cubegate-data")]
    pub data_dir: PathBuf,

    /// What this gateway does among those that share its metastore and its files.
    #[arg(long, env = "CUBEGATE_ROLE", default_value = "all", ignore_case = true)]
    pub role: GatewayRole,

    /// The most memory that builds, caches and queries may take together.
    #[arg(long, env = "CUBEGATE_MEMORY_LIMIT", value_name = "SIZE", default_value = "4GB")]
    pub memory_limit: MemoryLimit,

    /// How long a query may wait for locks and for background work, before it is forwarded.
    #[arg(long, env = "CUBEGATE_MAX_QUERY_WAIT", value_name = "MILLISECONDS", default_value_t = 250)]
    #[arg(value_parser = value_parser!(u16).range(1..=4000))]
    pub max_query_wait: u16,

    /// A query whose answers take longer than this is forwarded for as long as that measures faster.
    #[arg(long, env = "CUBEGATE_SLOW_ANSWER_TIME", value_name = "MILLISECONDS", default_value_t = 2)]
    pub slow_answer_time: u32,

    /// How long the query log is kept. With 0 there is none, and cubes learn nothing from their queries.
    #[arg(long, env = "CUBEGATE_QUERY_LOG_DAYS", value_name = "DAYS", default_value_t = 7)]
    pub query_log_days: u16,

    /// The form of the log on standard error.
    #[arg(long, env = "CUBEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    /// How long statements and transactions may go on after SIGTERM.
    #[arg(long, env = "CUBEGATE_SHUTDOWN_TIMEOUT", value_name = "SECONDS", default_value_t = 25)]
    pub shutdown_timeout: u32,

    /// The share of answers that are checked against the warehouse in the background, from 0 to 1.
    #[arg(long, env = "CUBEGATE_VERIFY_SAMPLE", value_name = "SHARE", default_value_t = 0.0, value_parser = parse_fraction)]
    pub verify_sample: f64,

    #[command(flatten)]
    pub object_storage: StorageArgs,

    #[command(flatten)]
    pub connections: ConnectionArgs,

    #[command(flatten)]
    pub alerts: AlertArgs,

    #[command(flatten)]
    pub spark: SparkArgs,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Builds of cubes WITH (engine = 'spark')")]
pub struct SparkArgs {
    /// The cluster, as spark-submit names it: spark://host:7077, yarn, k8s://https://host:443 or local[8].
    #[arg(long, env = "CUBEGATE_SPARK_MASTER", value_name = "URL", requires = "spark_work_dir")]
    pub spark_master: Option<String>,

    /// A directory that the gateway and every worker can write to, under the same path.
    #[arg(long, env = "CUBEGATE_SPARK_WORK_DIR", value_name = "DIR", requires = "spark_master")]
    pub spark_work_dir: Option<PathBuf>,

    /// The program that launches applications.
    #[arg(long, env = "CUBEGATE_SPARK_SUBMIT", value_name = "FILE", default_value = "spark-submit")]
    pub spark_submit: PathBuf,

    /// PostgreSQL's JDBC driver, unless the cluster has it.
    #[arg(long, env = "CUBEGATE_SPARK_JDBC_JAR", value_name = "FILE")]
    pub spark_jdbc_jar: Option<PathBuf>,

    /// The most parts in which a table is read, each over a connection of its own.
    #[arg(long, env = "CUBEGATE_SPARK_SLICES", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    pub spark_slices: u16,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum GatewayRole {
    All,
    /// It serves clients, and leaves every job to the others.
    Query,
    /// It runs jobs, and takes no clients.
    Build,
}

impl GatewayRole {
    pub fn name(self) -> &'static str {
        ["all", "query", "build"][self as usize]
    }
}

#[derive(ValueEnum, Clone, Copy)]
pub enum LogFormat {
    Text,
    /// One object on each line.
    Json,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Object storage")]
pub struct StorageArgs {
    /// Keep segment files in s3://bucket/prefix. The AWS_* variables give the keys, the region and the endpoint.
    #[arg(long, env = "CUBEGATE_STORAGE", value_name = "URL", hide_env_values = true)]
    pub storage: Option<String>,

    /// The most disk space under --data-dir for copies of those files.
    #[arg(long, env = "CUBEGATE_STORAGE_CACHE", value_name = "SIZE", default_value = "20GB", value_parser = parse_size)]
    pub storage_cache: u64,

    /// Where the credentials for --storage come from.
    #[arg(long, env = "CUBEGATE_STORAGE_CREDENTIALS", value_name = "SOURCE", ignore_case = true)]
    #[arg(default_value = "environment")]
    pub storage_credentials: CredentialSource,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum CredentialSource {
    /// Keys or a web identity token, in the AWS_* variables.
    Environment,
    /// Failing those, the metadata service of the container or the machine.
    Instance,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connections")]
pub struct ConnectionArgs {
    /// The certificate to show to clients, then any intermediates, as PEM. Turns TLS on.
    #[arg(long, env = "CUBEGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM.
    #[arg(long, env = "CUBEGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Refuse clients that do not use TLS.
    #[arg(long, env = "CUBEGATE_REQUIRE_TLS", requires = "tls_cert", value_parser = BoolishValueParser::new())]
    pub require_tls: bool,

    /// When both legs use TLS with different certificates, ask for the password inside TLS and log in with it.
    #[arg(long, env = "CUBEGATE_TAKE_PASSWORDS", requires = "tls_cert", value_parser = BoolishValueParser::new())]
    pub take_passwords: bool,

    /// Admit only clients that match a rule, "ROLES DATABASES ADDRESSES": "alice,bob all 10.0.0.0/8". Repeat the flag
    /// or separate rules with ";" [default: admit all].
    #[arg(long, env = "CUBEGATE_ALLOW", value_name = "RULE", value_delimiter = ';')]
    pub allow: Vec<AllowRule>,

    /// The most client sessions at once.
    #[arg(long, env = "CUBEGATE_MAX_CONNECTIONS", value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,

    /// How long a client may take to log in.
    #[arg(long, env = "CUBEGATE_LOGIN_TIMEOUT", value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub login_timeout: u16,

    /// The largest message from a client that has logged in. The default is PostgreSQL's own limit.
    #[arg(long, env = "CUBEGATE_MAX_MESSAGE_SIZE", value_name = "MiB", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    pub max_message_size: u16,

    #[command(flatten)]
    pub forwarding: ForwardingArgs,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Queries that read a cube's fact table in the warehouse")]
pub struct ForwardingArgs {
    /// The most that run at once. 0 is no limit.
    #[arg(long, env = "CUBEGATE_MAX_FORWARDED", value_name = "N", default_value_t = 0)]
    pub max_forwarded: u16,

    /// How long one may wait for its turn.
    #[arg(long, env = "CUBEGATE_FORWARD_WAIT", value_name = "SECONDS", default_value_t = 60)]
    pub forward_wait: u32,

    /// How long one may run. 0 is no limit.
    #[arg(long, env = "CUBEGATE_FORWARD_TIMEOUT", value_name = "SECONDS", default_value_t = 0)]
    pub forward_timeout: u32,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Notices of failed jobs and broken cubes")]
pub struct AlertArgs {
    /// POST each notice here, as JSON.
    #[arg(long, env = "CUBEGATE_NOTIFY_WEBHOOK", value_name = "URL", hide_env_values = true)]
    pub notify_webhook: Option<String>,

    /// Mail each notice to these addresses, separated by commas.
    #[arg(long, env = "CUBEGATE_NOTIFY_EMAIL", value_name = "ADDRESS", value_delimiter = ',', requires = "smtp")]
    #[arg(value_parser = parse_mailbox)]
    pub notify_email: Vec<Mailbox>,

    /// The sender of that mail [default: the first recipient].
    #[arg(long, env = "CUBEGATE_NOTIFY_FROM", value_name = "ADDRESS", requires = "smtp", value_parser = parse_mailbox)]
    pub notify_from: Option<Mailbox>,

    /// The mail server: smtps://user:password@host, smtp://user:password@host?tls=required, or smtp://host:25.
    #[arg(long, env = "CUBEGATE_SMTP", value_name = "URL", hide_env_values = true, requires = "notify_email")]
    pub smtp: Option<String>,
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it is not a number from 0 to 1, such as 0.001")
}

fn parse_mailbox(text: &str) -> Result<Mailbox, &'static str> {
    text.trim().parse().map_err(|_| "it is not an address such as dba@example.com")
}
