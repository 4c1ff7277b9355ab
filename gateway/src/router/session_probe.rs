//! The query that reads a session's settings, name resolution and privileges, and the decoding of its result.
//!
//! Each column is declared once, by the expression that adds it to the select list and returns its index.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use cubegate_engine::lexer::quote;
use cubegate_engine::miss::Miss;
use cubegate_engine::plan::PlanContext;
use cubegate_engine::value::FormatSettings;

use super::access_probe::AccessProbe;
use super::bind_check::{
    BindCheck, FUNCTION_SETTINGS, NONDEFAULT_SYNTAX, SessionSettings, format_current_setting, is_on, parse_array_items,
    parse_timeout,
};
use super::planner_state::{PlanCacheEntry, PlannerState};
use super::time_zones::{self};
use super::{RouteRequest, ValidityToken};
use crate::proxy::internal_query::QueryResult;
use crate::proxy::protocol_state::ProtocolState;

/// The first OID of anything that a user creates.
const FIRST_USER_OID: u32 = 16384;

/// The settings that change how SQL reads, each with the value that we read it under.
const REQUIRED_SETTINGS: [(&str, &str); 3] =
    [("standard_conforming_strings", "on"), ("transform_null_equals", "off"), ("array_nulls", "on")];

/// The query that asks about one statement, and the index or indexes of each answer among its columns.
pub(super) struct SessionProbeQuery<'a> {
    planner_state: &'a PlannerState,
    cache_entry: &'a PlanCacheEntry,
    pushdown: usize,
    cubes: usize,
    result_cache: usize,
    isolation: usize,
    client_encoding: usize,
    server_encoding: usize,
    statement_timeout: usize,
    idle_timeouts: Range<usize>,
    required_settings: Range<usize>,
    function_settings: Range<usize>,
    search_path: usize,
    transaction_id: usize,
    role: usize,
    is_replaced: usize,
    zone_sample: usize,
    type_oids: Range<usize>,
    relation_oids: Range<usize>,
    access: AccessProbe<'a>,
    pub(super) sql: String,
}

#[derive(Default)]
pub(super) struct SelectList(Vec<String>);

impl SelectList {
    pub(super) fn add(&mut self, sql: impl Into<String>) -> usize {
        self.0.push(sql.into());
        self.0.len() - 1
    }

    fn add_all(&mut self, items: impl IntoIterator<Item = String>) -> Range<usize> {
        let start = self.0.len();
        self.0.extend(items);
        start..self.0.len()
    }
}

impl<'a> SessionProbeQuery<'a> {
    pub(super) fn new(
        protocol_state: &ProtocolState,
        request: &RouteRequest,
        planner_state: &'a PlannerState,
        cache_entry: &'a PlanCacheEntry,
    ) -> Self {
        let named_oids = cache_entry.relation_names.iter().flat_map(|name| planner_state.find_table_oids(name));
        let zone = String::from_utf8_lossy(protocol_state.reported_setting("TimeZone").unwrap_or_default());
        let has_fixed_zone =
            request.pending_set_statements.is_empty() && FormatSettings::new("", &zone, "", "").has_zone();
        let mut list = SelectList::default();
        SessionProbeQuery {
            planner_state,
            cache_entry,
            pushdown: list.add(format_current_setting("cubegate.pushdown")),
            cubes: list.add(format_current_setting("cubegate.cubes")),
            result_cache: list.add(format_current_setting("cubegate.result_cache")),
            isolation: list.add(format_current_setting("transaction_isolation")),
            client_encoding: list.add(format_current_setting("client_encoding")),
            server_encoding: list.add(format_current_setting("server_encoding")),
            statement_timeout: list.add(format_current_setting("statement_timeout")),
            idle_timeouts: list.add_all(["idle_session_timeout", "idle_in_transaction_session_timeout"].map(format_current_setting)),
            required_settings: list.add_all(REQUIRED_SETTINGS.map(|(name, _)| format_current_setting(name))),
            function_settings: list.add_all(FUNCTION_SETTINGS.map(format_current_setting)),
            search_path: list.add("pg_catalog.current_schemas(true)"),
            transaction_id: list.add("pg_catalog.pg_current_xact_id_if_assigned()"),
            role: list.add("pg_catalog.to_regrole(pg_catalog.quote_ident(CURRENT_USER))::pg_catalog.oid"),
            // SQL's PREPARE shares its names with the protocol's Parse, and can run where we do not see it.
            is_replaced: list.add(request.statement_name.filter(|name| !name.is_empty()).map_or("false".to_owned(), |name| {
                let name = quote::literal(&String::from_utf8_lossy(name));
                format!("(SELECT p.from_sql FROM pg_catalog.pg_prepared_statement() p WHERE p.name OPERATOR(pg_catalog.=) {name})")
            })),
            zone_sample: list.add(if has_fixed_zone { "NULL" } else { &time_zones::SAMPLE_SQL }),
            type_oids: list.add_all(cache_entry.type_names.iter().map(|name| format!("pg_catalog.to_regtype('{name}')::pg_catalog.oid"))),
            relation_oids: list.add_all(
                cache_entry.relation_names.iter().map(|name| format!("pg_catalog.to_regclass({})::pg_catalog.oid", quote::literal(&name.to_sql()))),
            ),
            access: AccessProbe::new(&mut list, &planner_state.planner, named_oids),
            sql: format!("SELECT {}", list.0.join(", ")),
        }
    }

    pub(super) fn decode_result(
        &self,
        statement: QueryResult,
        values: &[String],
        validity: ValidityToken,
        snapshot: u64,
    ) -> BindCheck {
        let get = |index: usize| values.get(index).map_or("", String::as_str);
        let get_all = |indexes: &Range<usize>| indexes.clone().map(get);
        let catalog = &self.planner_state.planner.catalog;
        let is_hidden = |(_, oid): &(_, &str)| !oid.parse().is_ok_and(|oid: u32| oid < FIRST_USER_OID);
        let hidden_type = self.cache_entry.type_names.iter().zip(get_all(&self.type_oids)).find(is_hidden);
        let resolved = self.cache_entry.relation_names.iter().zip(get_all(&self.relation_oids));
        let resolved = resolved.filter_map(|(name, oid)| Some((name.clone(), oid.parse().ok()?)));
        let tables: Vec<_> =
            resolved.filter(|(_, oid)| catalog.tables.contains_key(oid) || catalog.views.contains_key(oid)).collect();
        let role_oid = get(self.role).parse().unwrap_or(0);
        let access = self.access.decode_result(values, tables.iter().map(|&(_, oid)| oid), role_oid);
        let forced_misses = [
            (!is_on(get(self.cubes))).then_some(Miss::Session("cubegate.cubes is off")),
            (!get(self.transaction_id).is_empty()).then_some(Miss::Session("the transaction has written")),
            (!get(self.isolation).starts_with("read "))
                .then_some(Miss::Session("the transaction is REPEATABLE READ or SERIALIZABLE")),
            get_all(&self.required_settings)
                .ne(REQUIRED_SETTINGS.map(|(_, expected)| expected))
                .then_some(NONDEFAULT_SYNTAX),
            (get(self.is_replaced) != "f").then_some(Miss::Session("the prepared statement has been replaced")),
            hidden_type.map(|(name, _)| Miss::Shadowed(format!("type {name}"))),
            catalog.has_custom_casts.then(|| Miss::Shadowed("a cast".to_owned())),
        ];
        let (search_path, function_settings) =
            (parse_array_items(get(self.search_path)), get_all(&self.function_settings).collect::<Vec<_>>());
        // A temporary schema holds nothing that a kept answer can depend on, and its name differs between sessions.
        let schemas = search_path.iter().map(String::as_str).filter(|schema| !schema.starts_with("pg_temp_"));
        let format =
            FormatSettings::new(function_settings[0], function_settings[1], function_settings[2], function_settings[3]);
        // Two backends can have loaded different rules for one zone.
        let zone_sample = if format.has_zone() { "" } else { get(self.zone_sample) };
        let zone_digest = foldhash::quality::FixedState::default().hash_one(zone_sample).to_string();
        let settings =
            function_settings.iter().copied().chain([get(self.client_encoding), &zone_digest]).chain(schemas);
        BindCheck {
            description: Arc::new(statement.description),
            parameter_types: statement.parameter_types,
            reads_fact_table: tables.iter().any(|&(_, oid)| self.planner_state.planner.reaches_fact_table(oid)),
            has_full_access: access.may_read_cube_tables,
            context: PlanContext {
                tables,
                restricted_tables: access.restricted_tables,
                owner_accesses: access.owner_accesses,
                partly_readable_views: access.privileges.list_partly_readable_views(catalog),
                ..PlanContext::default()
            },
            readable_columns: Arc::default(),
            privileges: access.privileges,
            forced_miss: forced_misses.into_iter().flatten().next(),
            validity,
            snapshot,
            settings: SessionSettings {
                pushdown: is_on(get(self.pushdown)),
                result_cache: is_on(get(self.result_cache)),
                is_utf8: get(self.client_encoding) == "UTF8" && get(self.server_encoding) == "UTF8",
                format,
                fingerprint: settings.flat_map(|text| [text, "\0"]).collect::<String>().into(),
                role_oid,
                statement_timeout: parse_timeout(get(self.statement_timeout)),
                has_idle_timeout: get_all(&self.idle_timeouts).any(|timeout| timeout != "0"),
                time_zone: function_settings[1].to_owned(),
                zone_sample: parse_array_items(zone_sample),
                search_path,
            },
        }
    }
}
