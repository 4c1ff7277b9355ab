//! PostgreSQL servers, and a database of its own for each test.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use cubegate::cli::temp_postgres::{self, SUPERUSER, TempPostgres};

use super::{Client, ErrorFields, install_dependency, read_env_u64, resolve_repo_path, run_command};

/// A role logs in without a password, unless it is a member of a group that is named here.
const PG_HBA_CONF: &str = "
    host all         +scram_login    127.0.0.1/32 scram-sha-256
    host all         +md5_login      127.0.0.1/32 md5
    host all         +password_login 127.0.0.1/32 password
    host all         all             127.0.0.1/32 trust
    host replication all             127.0.0.1/32 trust
";

const SETTINGS: [&str; 3] = ["fsync = off", "max_connections = 300", "max_prepared_transactions = 10"];

/// A service account as on a managed database: it has the rights of the tables' owner, and is no superuser.
const SERVICE_ROLE: &str = "managed_service";

static SHARED_SERVER: LazyLock<Arc<TempPostgres>> = LazyLock::new(|| start_private_server(&[]));

/// A server for one test, which may stop or reconfigure it. `settings` are lines for `postgresql.conf`.
pub fn start_private_server(settings: &[&str]) -> Arc<TempPostgres> {
    start_server(&temp_postgres::find_program("").unwrap(), settings)
}

/// A private server of a release from conda-forge, such as `18` or `18.1`, whichever one the other tests use.
pub fn start_release(version: &str) -> Arc<TempPostgres> {
    install_dependency(&format!("postgres-{version}"));
    start_server(&resolve_repo_path(&format!("target/postgres/{version}/bin")), &[])
}

/// A private server of Debian's release, which can load pglogical.
pub fn start_with_pglogical() -> Arc<TempPostgres> {
    install_dependency("pglogical");
    let settings = ["shared_preload_libraries = pglogical", "wal_level = logical"];
    start_server(&resolve_repo_path("target/postgres/debian/bin").canonicalize().unwrap(), &settings)
}

fn start_server(program_directory: &Path, settings: &[&str]) -> Arc<TempPostgres> {
    let server = TempPostgres::start_from(program_directory, &[&SETTINGS, settings].concat()).unwrap();
    server.write_file("data/pg_hba.conf", PG_HBA_CONF.as_bytes()).unwrap();
    server.restart().unwrap();
    let maintenance = Endpoint { port: server.port(), database: "postgres".into() };
    maintenance.connect().run(&format!("CREATE ROLE {SERVICE_ROLE} LOGIN BYPASSRLS CREATEROLE IN ROLE {SUPERUSER}"));
    Arc::new(server)
}

/// A place to connect to, be it PostgreSQL or a gateway.
#[derive(Clone)]
pub struct Endpoint {
    pub port: u16,
    pub database: String,
}

impl Endpoint {
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        self.url_as(SUPERUSER)
    }

    /// The URL of the gateway's usual service account. `CUBEGATE_TEST_SUPERUSER=1` makes that the superuser.
    pub fn service_url(&self) -> String {
        self.url_as(if read_env_u64("CUBEGATE_TEST_SUPERUSER", 0) == 1 { SUPERUSER } else { SERVICE_ROLE })
    }

    pub fn url_as(&self, role: &str) -> String {
        format!("postgres://{role}@{}/{}", self.address(), self.database)
    }

    /// Connects as the superuser.
    #[track_caller]
    pub fn connect(&self) -> Client {
        self.connect_as(SUPERUSER)
    }

    #[track_caller]
    pub fn connect_as(&self, role: &str) -> Client {
        self.log_in(role, "", &[]).unwrap().unwrap()
    }

    /// Connects with extra startup parameters. The inner error is the server's refusal.
    pub fn log_in(
        &self,
        role: &str,
        password: &str,
        extra_parameters: &[(&str, &str)],
    ) -> io::Result<Result<Client, ErrorFields>> {
        let mut client = Client::open(self.address())?;
        let parameters = [&[("user", role), ("database", &self.database)], extra_parameters].concat();
        Ok(client.log_in(&parameters, password)?.map(|()| client))
    }

    /// One of PostgreSQL's client programs, such as `pg_dump`, set to connect here as the superuser.
    pub fn create_command(&self, name: &str) -> Command {
        let mut command = Command::new(temp_postgres::find_program(name).unwrap());
        command.env_clear().env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", SUPERUSER).env("PGDATABASE", &self.database);
        command
    }

    /// Runs psql, which must succeed, and gives its output.
    #[track_caller]
    pub fn run_psql(&self, arguments: &[&str]) -> String {
        run_command(self.create_command("psql").args(["--no-psqlrc", "--set=ON_ERROR_STOP=1"]).args(arguments))
    }
}

/// An empty database. It derefs to the [`Endpoint`] for direct connections.
pub struct Database {
    pub server: Arc<TempPostgres>,
    endpoint: Endpoint,
}

impl Database {
    /// On the server that the tests share.
    pub fn on_shared_server() -> Database {
        Database::on(&SHARED_SERVER)
    }

    pub fn on(server: &Arc<TempPostgres>) -> Database {
        Database::create(server, "")
    }

    /// With options for `CREATE DATABASE`.
    pub fn create(server: &Arc<TempPostgres>, options: &str) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Database::create_named(server, &format!("db{}", COUNT.fetch_add(1, Ordering::Relaxed)), options)
    }

    pub fn create_named(server: &Arc<TempPostgres>, name: &str, options: &str) -> Database {
        let database = name.to_owned();
        let maintenance = Endpoint { port: server.port(), database: "postgres".into() };
        maintenance.connect().run(&format!("CREATE DATABASE {database} TEMPLATE template0 {options}"));
        Database { server: server.clone(), endpoint: Endpoint { database, ..maintenance } }
    }

    /// The database `name` of a new server into which `dump`, the output of `pg_dumpall --binary-upgrade`, has been
    /// restored. Every object keeps its OID.
    pub fn restore_cluster(dump: &Path, name: &str) -> Database {
        let server = TempPostgres::start(&SETTINGS).unwrap();
        server.write_file("data/pg_hba.conf", PG_HBA_CONF.as_bytes()).unwrap();
        server.restart_with_options("-b").unwrap();
        let maintenance = Endpoint { port: server.port(), database: "postgres".into() };
        maintenance.run_psql(&["--file", dump.to_str().unwrap()]);
        server.restart_with_options("-c fsync=off").unwrap();
        Database { server: Arc::new(server), endpoint: Endpoint { database: name.into(), ..maintenance } }
    }

    /// Runs `sql` as the superuser. On a server without ICU, such as conda-forge's 16, its ICU collations order by code point.
    #[track_caller]
    pub fn set_up(&self, sql: &str) {
        let (mut client, mut sql) = (self.connect(), sql.to_owned());
        if client.value("SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'") == "0" {
            for language in ["und", "en", "de", "sv"] {
                sql = sql.replace(&format!("\"{language}-x-icu\""), "ucs_basic");
            }
            for locale in ["'und-u-ks-level2', deterministic = false", "'en'"] {
                sql = sql.replace(&format!("provider = icu, locale = {locale}"), "locale = 'C'");
            }
        }
        client.run(&sql);
    }

    /// This database on a new standby of its server.
    pub fn start_standby(&self) -> Database {
        let server = Arc::new(self.server.start_standby().unwrap());
        Database { endpoint: Endpoint { port: server.port(), database: self.database.clone() }, server }
    }

    /// Creates a role that can log in, with options for `CREATE ROLE`. A server's databases share its roles, so this
    /// returns a longer name that is unique.
    pub fn create_role(&self, name: &str, options: &str) -> String {
        let role = format!("{name}_{}", self.database);
        self.connect().run(&format!("CREATE ROLE {role} LOGIN {options}"));
        role
    }
}

impl Deref for Database {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}
