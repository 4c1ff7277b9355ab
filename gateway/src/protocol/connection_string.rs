//! Parses connection strings with libpq's precedence: a URL or `keyword=value` pairs, then `PG*` variables, then the
//! password file.
//!
//! A parameter that requires a security feature which the gateway does not support is rejected, never ignored.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode as Negotiation;

use super::tls::{SslMode, UpstreamTls};

pub const DEFAULT_PORT: u16 = 5432;

/// A dead peer is noticed after two minutes: the idle time, and six probes ten seconds apart.
pub const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
pub const KEEPALIVE_RETRIES: u32 = 6;

/// The variable that gives the default of each keyword.
const KEYWORD_VARIABLES: [(&str, &str); 18] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("service", "PGSERVICE"),
];

/// These change nothing that the gateway's own connections depend on.
const IGNORED_KEYWORDS: [&str; 5] =
    ["client_encoding", "fallback_application_name", "gsslib", "krbsrvname", "sslcompression"];
const UNSUPPORTED_KEYWORDS: [&str; 4] = ["require_auth", "service", "sslcrl", "sslcrldir"];

type ConnectionParameters = BTreeMap<String, String>;

/// `flag` is what error messages call the string. They never quote its password.
pub fn parse_connection_string(flag: &str, text: &str) -> anyhow::Result<(Config, UpstreamTls)> {
    let mut parameters = match ["postgres://", "postgresql://"].iter().find_map(|it| text.trim().strip_prefix(it)) {
        Some(url) => parse_url(url),
        None => parse_pairs(text),
    }
    .with_context(|| format!("{flag} is not a PostgreSQL URL: it must begin with postgres://"))?;
    for (keyword, variable) in KEYWORD_VARIABLES {
        parameters.extend(
            std::env::var(variable)
                .ok()
                .filter(|_| !parameters.contains_key(keyword))
                .map(|value| (keyword.to_owned(), value)),
        );
    }
    parameters.retain(|keyword, value| !value.is_empty() && !IGNORED_KEYWORDS.contains(&keyword.as_str()));
    if let Some((keyword, variable)) = KEYWORD_VARIABLES
        .iter()
        .find(|(keyword, _)| UNSUPPORTED_KEYWORDS.contains(keyword) && parameters.contains_key(*keyword))
    {
        bail!("the parameter {keyword} is not supported; remove it from {flag}, or unset {variable}");
    }
    ensure!(
        matches!(parameters.remove("gssencmode").as_deref(), None | Some("disable" | "prefer")),
        "gssencmode must be disable or prefer: the gateway encrypts with TLS only"
    );
    let tls = take_tls_parameters(&mut parameters)?;
    let password_file = parameters.remove("passfile").map(PathBuf::from).or_else(|| find_home_file(".pgpass"));
    translate_session_attributes(&mut parameters);
    if let Some(password) = password_file.filter(|_| !parameters.contains_key("password")) {
        parameters.extend(find_password(&password, &parameters).map(|password| ("password".to_owned(), password)));
    }
    let mut config = build_config(parameters).map_err(|error| anyhow!("{flag} is not a PostgreSQL URL: {error:#}"))?;
    config.ssl_mode(match tls.mode {
        SslMode::Disable => Negotiation::Disable,
        SslMode::Prefer => Negotiation::Prefer,
        _ => Negotiation::Require,
    });
    Ok((config, tls))
}

/// Parses `[user[:password]@][host][:port][/dbname][?keyword=value&..]`.
fn parse_url(url: &str) -> Option<ConnectionParameters> {
    let (login, rest) =
        url.split_once('@').filter(|(login, _)| !(login.contains('/') && login.contains('?'))).unwrap_or(("", url));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses
        .split(',')
        .map(|address| address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .collect();
    let (host, port) = (hosts.join(","), ports.join(","));
    let positional = [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let named: Vec<_> =
        query.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=')).collect::<Option<_>>()?;
    let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let pairs = positional.into_iter().filter(|(_, value)| !value.is_empty()).chain(named);
    pairs.map(|(keyword, value)| decode(keyword).zip(decode(value))).collect()
}

/// Parses `keyword=value keyword='quoted value'`, where a backslash escapes the next character.
fn parse_pairs(mut text: &str) -> Option<ConnectionParameters> {
    let mut parameters = ConnectionParameters::new();
    while !text.trim().is_empty() {
        let (keyword, rest) = text.split_once('=')?;
        let keyword = Some(keyword.trim()).filter(|it| it.chars().all(|c| c.is_ascii_lowercase() || c == '_'))?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let (mut characters, mut value) = (quoted.unwrap_or(rest.trim_start()).chars(), String::new());
        while let Some(character) = characters.next() {
            match character {
                '\\' => value.extend(characters.next()),
                '\'' if quoted.is_some() => break,
                _ if quoted.is_none() && character.is_whitespace() => break,
                _ => value.push(character),
            }
        }
        parameters.insert(keyword.to_owned(), value);
        text = characters.as_str();
    }
    Some(parameters)
}

fn find_home_file(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name)).filter(|path| path.exists())
}

fn take_tls_parameters(parameters: &mut ConnectionParameters) -> anyhow::Result<UpstreamTls> {
    let mode = parameters.remove("sslmode").map_or(Ok(SslMode::Prefer), |name| name.parse())?;
    let [roots, certificate, key] =
        [("sslrootcert", "root.crt"), ("sslcert", "postgresql.crt"), ("sslkey", "postgresql.key")].map(
            |(keyword, default)| {
                parameters
                    .remove(keyword)
                    .map(PathBuf::from)
                    .or_else(|| find_home_file(&format!(".postgresql/{default}")))
            },
        );
    ensure!(certificate.is_none() || key.is_some(), "sslcert needs sslkey, the certificate's private key");
    UpstreamTls::new(mode, roots, certificate.zip(key))
}

/// The driver tests only `transaction_read_only`, which tells a primary from a standby once its default is overridden.
fn translate_session_attributes(parameters: &mut ConnectionParameters) {
    let Some(attributes) = parameters.get_mut("target_session_attrs") else { return };
    *attributes = match attributes.as_str() {
        "primary" => "read-write".to_owned(),
        "standby" => "read-only".to_owned(),
        "prefer-standby" => "any".to_owned(),
        _ => return,
    };
    parameters.entry("options".to_owned()).or_default().push_str(" -c default_transaction_read_only=off");
}

/// The password of the first line `host:port:database:user:password` that matches. `*` matches any value.
fn find_password(path: &Path, parameters: &ConnectionParameters) -> Option<String> {
    if path.metadata().ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("the password file {} is ignored, because it has group or world access", path.display());
        return None;
    }
    let get = |keyword: &str| parameters.get(keyword).map(String::as_str);
    let (host, default_port) = (get("host").filter(|host| !host.starts_with('/')), DEFAULT_PORT.to_string());
    let expected = [
        host.unwrap_or("localhost"),
        get("port").unwrap_or(&default_port),
        get("dbname").or(get("user"))?,
        get("user")?,
    ];
    std::fs::read_to_string(path).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        let is_match = fields.iter().zip(expected).all(|(field, value)| field == "*" || field == value);
        fields.into_iter().nth(expected.len()).filter(|_| is_match)
    })
}

fn build_config(mut parameters: ConnectionParameters) -> anyhow::Result<Config> {
    parameters
        .extend(parameters.get("keepalives_count").cloned().map(|count| ("keepalives_retries".to_owned(), count)));
    parameters.remove("keepalives_count");
    for (keyword, default) in [
        ("keepalives_idle", KEEPALIVE_IDLE.as_secs()),
        ("keepalives_interval", KEEPALIVE_INTERVAL.as_secs()),
        ("keepalives_retries", KEEPALIVE_RETRIES.into()),
    ] {
        parameters.entry(keyword.to_owned()).or_insert_with(|| default.to_string());
    }
    let quote = |(keyword, value): (&String, &String)| {
        format!("{keyword}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
    };
    Ok(parameters.iter().map(quote).collect::<String>().parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_and_pairs_give_the_same_parameters() {
        let url = parse_url("ann:p%40ss%20'w@[::1]:6000/sales?sslmode=verify-full&gssencmode=disable");
        let pairs =
            r"user=ann password = 'p@ss \'w' host=::1 port=6000 dbname=sales sslmode=verify-full gssencmode=disable";
        assert_eq!(url.as_ref().map(ConnectionParameters::len), Some(7));
        assert_eq!(url, parse_pairs(pairs));
    }
}
