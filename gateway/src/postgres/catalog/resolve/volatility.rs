//! Checks that an expression or a view is immutable: it yields the same values for every role, under every setting and
//! at any time.
//!
//! Queries are matched to a cube's expressions by their text, so the text itself must have a single meaning.
//! `d > 'today'` parses to an immutable comparison with a constant, and is still rejected.

use cubegate_engine::lexer;
use cubegate_metastore::Routine;
use tokio_postgres::Client;

use super::expressions::unreadable_tree_error;
use super::parser::UpstreamParser;
use super::tree::{ParseNode, ParseTree};
use crate::error::{PgError, SqlState};

/// `textanycat` and `anytextcat`, which are as stable as the other operand's output function.
const CONCATENATION_OIDS: [u32; 2] = [2003, 2004];

/// Settings that between them change the meaning of any date, time or interval constant that depends on one. Two of the
/// zones are more than a day apart, so they never agree on `'today'`.
const SETTING_VARIANTS: [&str; 3] = [
    "SET LOCAL DateStyle = MDY; SET LOCAL TimeZone = UTC; SET LOCAL timezone_abbreviations = 'Default'",
    "SET LOCAL DateStyle = DMY; SET LOCAL TimeZone = 13.5; SET LOCAL timezone_abbreviations = 'India';
     SET LOCAL IntervalStyle = sql_standard",
    "SET LOCAL DateStyle = YMD; SET LOCAL TimeZone = -12; SET LOCAL timezone_abbreviations = 'Australia'",
];

/// Whether each of the types `$1` whose input function is not immutable is one of dates or times.
const UNSTABLE_TYPES_SQL: &str = "
    SELECT e.typcategory IN ('D', 'T', 'R')
    FROM pg_type t JOIN pg_type e ON e.oid = CASE t.typcategory WHEN 'A' THEN t.typelem ELSE t.oid END
        JOIN pg_proc input ON input.oid = e.typinput
    WHERE t.oid = ANY ($1) AND input.provolatile <> 'i' AND e.typtype <> 'e'";

const VIEW_TREE_SQL: &str = "
    SELECT ev_action::text FROM pg_rewrite JOIN pg_class c ON c.oid = ev_class
    WHERE ev_class = $1 AND ev_type = '1' AND relkind = 'v'";

/// What is being checked, as an error names it.
pub struct ErrorSubject(pub String);

impl ErrorSubject {
    pub fn for_expression(text: &str) -> ErrorSubject {
        ErrorSubject(format!("expression \"{text}\""))
    }

    pub fn invalid_definition_error(&self, reason: &str, hint: &str) -> PgError {
        PgError::new(SqlState::INVALID_OBJECT_DEFINITION, format!("{} {reason}", self.0)).hint(hint)
    }

    fn not_immutable_error(&self, cause: &str) -> PgError {
        let hint = "Make the column itself a dimension: queries can apply stable functions to it.";
        self.invalid_definition_error(&format!("is not immutable: it {cause}"), hint)
    }
}

/// Refuses whatever below `top` is not immutable, and returns the user-defined functions that it calls.
pub async fn check_calls(
    client: &Client,
    tree: &ParseTree<'_>,
    top: &ParseNode<'_>,
    subject: &ErrorSubject,
) -> Result<Vec<Routine>, PgError> {
    let (mut called, mut printed, mut parsed) = (Vec::<u32>::new(), Vec::new(), Vec::new());
    for node in tree.descendants(top) {
        let operand_types = |field| tree.children(node, field).map(|operand| tree.get_type_oid(operand));
        let function = ["funcid", "opfuncid", "aggfnoid", "winfnoid"].iter().find_map(|field| node.get(field));
        match (node.kind, function) {
            (_, Some(function)) if CONCATENATION_OIDS.contains(&function) => printed.extend(operand_types("args")),
            (_, Some(function)) => called.push(function),
            ("COERCEVIAIO", _) => {
                printed.extend(operand_types("arg"));
                parsed.push(tree.get_type_oid(node));
            }
            ("SQLVALUEFUNCTION", _) => return Err(subject.not_immutable_error("reads the clock or the session")),
            ("ROWCOMPAREEXPR" | "TABLESAMPLECLAUSE" | "XMLEXPR" | "JSONEXPR" | "JSONCONSTRUCTOREXPR", _) => {
                let hint = "Write it with plain functions and operators.";
                return Err(subject.invalid_definition_error("uses a row comparison, a sample, XML or SQL/JSON", hint));
            }
            _ => {}
        }
    }
    if printed.contains(&None) {
        return Err(subject.not_immutable_error("converts to text a value whose type is not known"));
    }
    let rows = client.query(include_str!("../../sql/calls.sql"), &[&called, &printed, &parsed]).await?;
    if let Some(cause) = rows.iter().find_map(|row| row.get::<_, Option<&str>>("impurity")) {
        return Err(subject.not_immutable_error(cause));
    }
    let user_defined = rows.iter().filter(|row| row.get("is_users"));
    Ok(user_defined.map(|row| Routine { signature: row.get("signature"), name: row.get("name") }).collect())
}

fn unstable_constant_error(text: &str) -> PgError {
    let strings = lexer::tokenize(text).filter(|token| token.kind == lexer::TokenKind::String);
    let strings = strings.map(|token| token.text).collect::<Vec<_>>().join(" or ");
    let reason = format!("has a constant whose meaning depends on settings or the clock: {strings}");
    ErrorSubject::for_expression(text)
        .invalid_definition_error(&reason, "Write dates as '2013-01-02', and give a timestamptz its offset.")
}

/// Refuses the constants below `top` that settings always bear on, such as those of `money`. `top` is the tree of `text`.
/// Returns whether there are constants for [`check_time_constants`].
pub async fn check_constant_types(
    client: &Client,
    tree: &ParseTree<'_>,
    top: &ParseNode<'_>,
    text: &str,
) -> Result<bool, PgError> {
    let constants = tree.descendants(top).iter().filter(|node| node.get("constisnull") == Some(false));
    let types: Vec<u32> = constants.filter_map(|constant| tree.get_type_oid(constant)).collect();
    if types.is_empty() {
        return Ok(false);
    }
    let is_time: Vec<bool> = client.query_scalar(UNSTABLE_TYPES_SQL, &[&types]).await?;
    if is_time.contains(&false) { Err(unstable_constant_error(text)) } else { Ok(!is_time.is_empty()) }
}

/// Refuses an expression whose constants have other values under other settings, or at another time.
pub async fn check_time_constants(parser: &mut UpstreamParser<'_>, text: &str, path: &[String]) -> Result<(), PgError> {
    let mut values: Vec<Vec<String>> = Vec::new();
    for settings_sql in SETTING_VARIANTS {
        let tree = match parser.parse(&[text], path, settings_sql).await {
            Err(error) if error.code.code().starts_with("22") => return Err(unstable_constant_error(text)),
            parsed => parsed?.tree,
        };
        let datums = tree.split(":constvalue").skip(1).filter_map(|rest| rest.split('}').next());
        values.push(datums.flat_map(str::split_ascii_whitespace).map(str::to_owned).collect());
    }
    if values.iter().all(|trial| *trial == values[0]) { Ok(()) } else { Err(unstable_constant_error(text)) }
}

/// Refuses a view or foreign table whose rows may differ from one role or time to another. Returns the user-defined
/// functions that it calls.
pub async fn check_relation(client: &Client, oid: u32, subject: &ErrorSubject) -> Result<Vec<Routine>, PgError> {
    let (mut reached, mut texts, mut visited_count) = (vec![oid], Vec::<String>::new(), 0);
    while let Some(&relation) = reached.get(visited_count) {
        visited_count += 1;
        let Some(text) = client.query_opt_scalar::<String, _>(VIEW_TREE_SQL, &[&relation]).await? else { continue };
        let tree = ParseTree::parse(&text).ok_or_else(unreadable_tree_error)?;
        for read in tree.descendants(tree.root()).iter().filter_map(|node| node.get("relid")) {
            reached.extend((!reached.contains(&read)).then_some(read));
        }
        texts.push(text);
    }
    let (top, below) = reached.split_at(1);
    if let Some(cause) =
        client.query_opt_scalar::<String, _>(include_str!("../../sql/personal.sql"), &[&top, &below]).await?
    {
        let hint = "Define the cube on ordinary tables, whose row policies it honours.";
        return Err(subject.invalid_definition_error(&format!("may show each role different rows: {cause}"), hint));
    }
    let mut routines = Vec::new();
    for tree in texts.iter().filter_map(|text| ParseTree::parse(text)) {
        routines.extend(check_calls(client, &tree, tree.root(), subject).await?);
    }
    Ok(routines)
}
