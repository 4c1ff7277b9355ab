//! The source schema: the catalog state of a cube's tables, which reveals the changes that triggers cannot detect.
//!
//! Only catalogs are read, so no lock on a user's table can block the read. It covers few attributes, so that GRANT,
//! ANALYZE and ADD COLUMN leave it unchanged.

use cubegate_engine::model::{Model, Table, TableId};
use cubegate_engine::value::Type;
use cubegate_metastore::{CubeId, ResolvedModel};
use tokio_postgres::{Client, Row};

use super::digest::{Digest, format_role_digest};
use super::foreign;
use super::routines::{NameMatch, ReachableRoutines, find_routines};
use crate::error::{PgError, SqlState};
use crate::postgres::capture::change_log;
use crate::postgres::capture::table_log::{self, TableLog};
use crate::postgres::capture::tracking::TrackingStep;
use crate::postgres::capture::triggers::{self, TriggerTarget};

/// What tracking depends on beyond a cube's own tables.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerInfo {
    pub is_standby: bool,
    /// Identifies the cluster and the database.
    database_identity: String,
    /// Identifies the table of epochs and its schema, if they can be read.
    epoch_table_identity: Option<String>,
    may_install: bool,
    pub has_timescaledb: bool,
    pub has_citus: bool,
    /// That of the service account, whose memberships decide which tables it owns.
    role_digest: Digest,
}

pub struct SourceSchema {
    /// Changes when the definition may have to be resolved again, which invalidates all that was built.
    pub schema_digest: Vec<u8>,
    /// Identifies the cube's logs, if all can be read. It differs in a restored dump, and once a log is truncated or made anew.
    pub log_origin: Option<String>,
    /// Sorted by table and OID.
    pub relations: Vec<TrackedRelation>,
    /// The tables that an index keeps unique on their join key.
    pub unique_lookups: Vec<TableId>,
    /// A join converts its key, so that a new fact row may match two rows of a lookup whose keys all differ.
    has_coercing_join: bool,
    /// Its tables, the relations that its views read, and the composite types of its columns.
    pub reachable_relations: Vec<u32>,
    /// The user-defined types that its columns and expressions are made of.
    pub types: Vec<u32>,
    pub routines: ReachableRoutines,
    /// Why no cube on these tables can be exact, whatever its freshness.
    pub source_error: Option<PgError>,
    /// Why changes cannot be tracked.
    pub tracking_error: Option<PgError>,
    /// By table.
    pub logs: Vec<TableLog>,
    /// For `change_log::read_change_log`. `None` unless the logs can be read.
    pub read_log_sql: Option<String>,
    /// The steps that create the triggers which are missing or disabled.
    pub missing_triggers: Vec<TrackingStep>,
    /// The steps that drop the triggers of relations which no longer inherit from the cube's tables.
    pub extra_triggers: Vec<TrackingStep>,
}

/// One of the cube's tables, or a descendant of one.
#[derive(Debug)]
pub struct TrackedRelation {
    pub table: TableId,
    pub oid: u32,
    /// Quoted, and with its schema.
    pub name: String,
    /// `pg_class.relkind`.
    pub kind: String,
    pub is_root: bool,
    is_partition: bool,
    pub has_children: bool,
    pub storage_fingerprint: String,
    /// Its partitions that are being detached. A reader that began earlier may still see their rows.
    detaching_partitions: Vec<u32>,
    tracking_error: Option<String>,
}

impl ServerInfo {
    pub async fn read(client: &Client) -> Result<ServerInfo, PgError> {
        let role_digest = format_role_digest("quote_ident(current_user)::regrole::oid");
        let row = client
            .query_typed_one(&include_str!("../sql/server.sql").replace("{role_digest}", &role_digest), &[])
            .await?;
        let mut database: String = row.get("database");
        // Some providers revoke this function. The OIDs in a shape and the random epoch still tell clusters apart.
        if row.get("may_read_system_identifier") {
            let row = client.query_typed_one("SELECT (pg_control_system()).system_identifier::text", &[]).await?;
            database = format!("{} {database}", row.get::<_, &str>(0));
        }
        Ok(ServerInfo {
            is_standby: row.get("is_standby"),
            database_identity: database,
            epoch_table_identity: row.get("epoch_table"),
            may_install: row.get("may_install"),
            has_timescaledb: row.get("has_timescaledb"),
            has_citus: row.get("has_citus"),
            role_digest: row.get("role_digest"),
        })
    }
}

impl SourceSchema {
    pub async fn read(
        client: &Client,
        server: &ServerInfo,
        cube: CubeId,
        resolved: &ResolvedModel,
    ) -> Result<SourceSchema, PgError> {
        let model = &*resolved.model;
        let (schemas, names): (Vec<_>, Vec<_>) = model.tables.iter().map(|table| (&table.schema, &table.name)).unzip();
        let prefixes: Vec<_> = model.tables.iter().map(|table| table_log::format_table_prefix(cube, table)).collect();
        let rows = client.query(include_str!("../sql/relations.sql"), &[&schemas, &names, &prefixes]).await?;
        let relations: Vec<TrackedRelation> = rows.iter().map(TrackedRelation::from_row).collect();
        let (roots, routines) =
            (list_root_oids(model, &relations), find_routines(client, resolved, NameMatch::Word).await?);
        let row = read_schema_digest(client, server, model, &relations, &routines).await?;
        let (schema_digest, reachable_relations, types) =
            (row.get("shape"), row.get::<_, Vec<u32>>("reached"), row.get("types"));
        let (mut unique_lookups, mut has_coercing_join) = (Vec::new(), false);
        for lookup in model.table_ids().skip(1) {
            let row = read_key_properties(client, model.table(lookup), roots[lookup.index()], &roots).await?;
            unique_lookups.extend(row.get::<_, bool>("is_unique").then_some(lookup));
            has_coercing_join |= !row.get::<_, bool>("is_unique") && !row.get::<_, bool>("has_same_equality");
        }
        let source_error = foreign::find_wrapper_error(client, &roots).await?;
        let tracking_error = foreign::find_extension_error(client, server, &roots)
            .await?
            .or_else(|| find_tracking_error(server, &relations));
        let (mut logs, mut missing_triggers, mut extra_triggers) = (Vec::<TableLog>::new(), Vec::new(), Vec::new());
        for table in model.table_ids() {
            let oid = roots[table.index()];
            let same_tables = model.table_ids().filter(|other| roots[other.index()] == oid);
            let required_names: Vec<_> = same_tables.flat_map(|other| model.collect_used_columns(other)).collect();
            let log = TableLog::read(
                client,
                prefixes[table.index()].clone(),
                oid,
                &model.collect_used_columns(table),
                &required_names,
            )
            .await?;
            if tracking_error.is_none() && logs.iter().all(|other| other.table_oid != oid) {
                let targets: Vec<_> = relations
                    .iter()
                    .filter(|it| it.table == table && !it.is_materialized_view())
                    .map(TrackedRelation::to_trigger_target)
                    .collect();
                let installed = triggers::list_installed_triggers(client, &log.prefix).await?;
                missing_triggers.extend(triggers::plan_create(&log, &targets, &installed));
                extra_triggers.extend(triggers::plan_drop(&installed, &targets));
            }
            logs.push(log);
        }
        let identities = [Some(&server.database_identity), server.epoch_table_identity.as_ref()]
            .into_iter()
            .chain(logs.iter().map(|log| log.identity.as_ref()));
        let log_origin =
            identities.map(|identity| identity.cloned()).collect::<Option<Vec<_>>>().map(|it| it.join(" "));
        let is_readable = log_origin.is_some() && logs.iter().all(TableLog::has_used_columns);
        let read_log_sql = is_readable.then(|| change_log::format_read_sql(model, &logs));
        Ok(SourceSchema {
            schema_digest,
            log_origin,
            relations,
            unique_lookups,
            has_coercing_join,
            reachable_relations,
            types,
            routines,
            source_error,
            tracking_error,
            missing_triggers,
            logs,
            read_log_sql,
            extra_triggers,
        })
    }

    /// Takes `stored_shape` as the shape if format version 1, which reached more functions, would compute it today.
    pub async fn accept_version_1_digest(
        &mut self,
        client: &Client,
        server: &ServerInfo,
        resolved: &ResolvedModel,
        stored_digest: &[u8],
    ) -> Result<(), PgError> {
        if self.schema_digest != stored_digest && !self.routines.functions.is_empty() {
            let routines = find_routines(client, resolved, NameMatch::Substring).await?;
            let row = read_schema_digest(client, server, &resolved.model, &self.relations, &routines).await?;
            if row.get::<_, &[u8]>("shape") == stored_digest {
                self.schema_digest = stored_digest.to_vec();
            }
        }
        Ok(())
    }

    /// Whether every write to the cube's tables is being logged.
    pub fn is_tracked(&self) -> bool {
        self.tracking_error.is_none()
            && self.missing_triggers.is_empty()
            && self.logs.iter().all(|log| log.has_current_functions && log.identity.is_some())
    }

    /// Whether nothing has changed since `earlier` that bears on the cube's rows.
    pub fn is_unchanged_since(&self, earlier: &SourceSchema) -> bool {
        self.has_same_tables(earlier)
            && self
                .relations
                .iter()
                .zip(&earlier.relations)
                .all(|(a, b)| a.storage_fingerprint == b.storage_fingerprint)
    }

    /// Like [`SourceSchema::is_unchanged_since`], but a materialized view may have been refreshed.
    pub fn has_same_tables(&self, earlier: &SourceSchema) -> bool {
        let is_same = |(current, previous): (&TrackedRelation, &TrackedRelation)| {
            (current.oid, &current.detaching_partitions) == (previous.oid, &previous.detaching_partitions)
                && (current.is_materialized_view() || current.storage_fingerprint == previous.storage_fingerprint)
        };
        (&self.schema_digest, &self.log_origin, self.is_tracked())
            == (&earlier.schema_digest, &earlier.log_origin, earlier.is_tracked())
            && self.relations.len() == earlier.relations.len()
            && self.relations.iter().zip(&earlier.relations).all(is_same)
    }

    /// A table that the cube joins twice has one log.
    pub fn list_distinct_logs(&self) -> impl Iterator<Item = &TableLog> {
        self.logs
            .iter()
            .enumerate()
            .filter(|(index, log)| self.logs[..*index].iter().all(|it| it.prefix != log.prefix))
            .map(|(_, log)| log)
    }

    /// Whether logged rows can be joined and aggregated without a look at the fact table.
    pub fn supports_deltas(&self) -> bool {
        !self.has_coercing_join && self.logs.iter().flat_map(|log| &log.used_columns).all(Option::is_some)
    }

    pub fn roots(&self) -> impl Iterator<Item = &TrackedRelation> {
        self.relations.iter().filter(|relation| relation.is_root)
    }
}

impl TrackedRelation {
    /// Whether it stores rows of the cube's table itself.
    pub fn stores_rows(&self) -> bool {
        self.kind != "p"
    }

    /// It takes neither a trigger nor `LOCK TABLE`. Its log stays empty, and each refresh changes its `storage_fingerprint`.
    pub fn is_materialized_view(&self) -> bool {
        self.kind == "m"
    }

    fn to_trigger_target(&self) -> TriggerTarget<'_> {
        TriggerTarget {
            oid: self.oid,
            name: &self.name,
            is_partitioned: self.kind == "p",
            is_clone: self.is_partition && !self.is_root,
        }
    }

    fn from_row(row: &Row) -> TrackedRelation {
        TrackedRelation {
            table: TableId(row.get::<_, i16>("model_table") as u16),
            oid: row.get("oid"),
            name: row.get("name"),
            kind: row.get("kind"),
            is_root: row.get("is_root"),
            is_partition: row.get("is_partition"),
            has_children: row.get("has_children"),
            storage_fingerprint: row.get("stamp"),
            detaching_partitions: row.get("detaching"),
            tracking_error: row.get("obstacle"),
        }
    }
}

/// In the order of the model's tables. A table that does not exist has 0.
fn list_root_oids(model: &Model, relations: &[TrackedRelation]) -> Vec<u32> {
    let root = |table| relations.iter().find(|it| it.table == table && it.is_root).map_or(0, |it| it.oid);
    model.table_ids().map(root).collect()
}

async fn read_schema_digest(
    client: &Client,
    server: &ServerInfo,
    model: &Model,
    relations: &[TrackedRelation],
    routines: &ReachableRoutines,
) -> Result<Row, PgError> {
    let roots = &list_root_oids(model, relations);
    let used = model
        .table_ids()
        .flat_map(|id| model.collect_used_columns(id).into_iter().map(move |name| (roots[id.index()], name)));
    let (tables, columns): (Vec<u32>, Vec<&str>) = used.unzip();
    let enums = model.expressions().filter_map(|it| it.ty.filter(|ty| matches!(ty, Type::Enum(_))).map(Type::oid));
    let (enums, functions): (Vec<u32>, Vec<&u32>) = (enums.collect(), routines.functions.iter().collect());
    let related: Vec<u32> = relations.iter().map(|relation| relation.oid).collect();
    let sql = include_str!("../sql/shape.sql");
    Ok(client
        .query_one(sql, &[roots, &tables, &columns, &enums, &functions, &related, &server.database_identity])
        .await?)
}

async fn read_key_properties(client: &Client, lookup: &Table, oid: u32, roots: &[u32]) -> Result<Row, PgError> {
    let keys = lookup.keys.iter().map(|key| (&key.column, roots[key.parent.index()], &key.parent_column));
    let (columns, parents, parent_columns): (Vec<_>, Vec<_>, Vec<_>) = keys.collect();
    Ok(client.query_one(include_str!("../sql/unique.sql"), &[&oid, &columns, &parents, &parent_columns]).await?)
}

fn find_tracking_error(server: &ServerInfo, relations: &[TrackedRelation]) -> Option<PgError> {
    let of_relation = relations.iter().find_map(|it| Some(format!("to {}: {}", it.name, it.tracking_error.as_ref()?)));
    let cause = match of_relation {
        _ if server.is_standby => "on a standby".to_owned(),
        Some(cause) => cause,
        None if server.may_install => return None,
        None => "because the service account may not create the schema cubegate_tracking".to_owned(),
    };
    Some(PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("cannot track changes {cause}")).hint(
        "WITH (freshness = '15 min') refreshes a cube on a schedule, and WITH (freshness = 'manual') on request. \
         Neither installs anything in the warehouse.",
    ))
}
