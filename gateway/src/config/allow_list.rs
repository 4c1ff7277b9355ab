//! The allow-list: which roles may connect to which databases from which addresses.
//!
//! The upstream's `pg_hba.conf` sees only the gateway's address, so the gateway must enforce restrictions by client
//! address. A matching rule only lets a client proceed to upstream authentication, and never replaces it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

/// A client that has said who it is, and has not yet proved it.
pub struct ConnectionRequest<'a> {
    pub role: &'a [u8],
    pub database: &'a [u8],
    pub address: IpAddr,
    pub encrypted: bool,
    /// It asks for physical replication.
    pub is_physical_replication: bool,
}

impl fmt::Display for ConnectionRequest<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [role, database] = [self.role, self.database].map(String::from_utf8_lossy);
        let encryption = if self.encrypted { "TLS" } else { "no encryption" };
        write!(formatter, "host \"{}\", user {role:?}, database {database:?}, {encryption}", self.address)
    }
}

/// `ROLES DATABASES ADDRESSES`, each a list with commas or the word `all`.
#[derive(Clone, Debug)]
pub struct AllowRule {
    roles: RuleField<String>,
    databases: RuleField<String>,
    addresses: RuleField<IpNet>,
}

#[derive(Clone, Debug)]
enum RuleField<T> {
    All,
    Listed(Vec<T>),
}

#[derive(Debug, thiserror::Error)]
pub enum ParseRuleError {
    #[error(
        "a rule has three fields, ROLES DATABASES ADDRESSES, as in \"alice,bob sales 10.0.0.0/8\" or \"all all ::1\""
    )]
    WrongFieldCount,
    #[error("\"{0}\" is not an IP address or a range such as 10.0.0.0/8")]
    InvalidAddress(String),
}

impl AllowRule {
    pub fn matches(&self, request: &ConnectionRequest) -> bool {
        let database = match &self.databases {
            // Physical replication copies every database, whichever one it names. As in `pg_hba.conf`, only the word
            // `replication` admits it.
            RuleField::All => !request.is_physical_replication,
            listed if request.is_physical_replication => listed.matches_any(|name| name == "replication"),
            listed => listed.matches_any(|name| name.as_bytes() == request.database),
        };
        database
            && self.roles.matches_any(|name| name.as_bytes() == request.role)
            && self.addresses.matches_any(|range| range.contains(&request.address))
    }
}

impl<T> RuleField<T> {
    fn parse(field: &str, item: impl Fn(&str) -> Result<T, ParseRuleError>) -> Result<RuleField<T>, ParseRuleError> {
        if field.eq_ignore_ascii_case("all") {
            return Ok(RuleField::All);
        }
        field.split(',').map(item).collect::<Result<_, _>>().map(RuleField::Listed)
    }

    fn matches_any(&self, matches: impl Fn(&T) -> bool) -> bool {
        match self {
            RuleField::All => true,
            RuleField::Listed(items) => items.iter().any(matches),
        }
    }
}

impl FromStr for AllowRule {
    type Err = ParseRuleError;

    fn from_str(rule: &str) -> Result<AllowRule, ParseRuleError> {
        let rule = rule.split(',').map(str::trim).collect::<Vec<_>>().join(",");
        let [roles, databases, addresses] = rule.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(ParseRuleError::WrongFieldCount);
        };
        let name = |name: &str| Ok(name.trim_matches('"').to_owned());
        let range = |text: &str| {
            let single = text.parse::<IpAddr>().map(IpNet::from);
            single.or_else(|_| text.parse()).map_err(|_| ParseRuleError::InvalidAddress(text.into()))
        };
        Ok(AllowRule {
            roles: RuleField::parse(roles, name)?,
            databases: RuleField::parse(databases, name)?,
            addresses: RuleField::parse(addresses, range)?,
        })
    }
}
