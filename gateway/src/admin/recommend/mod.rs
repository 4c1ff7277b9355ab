//! `RECOMMEND CUBES`: the statements that would turn forwarded queries in the query log into cube hits.
//!
//! Each query is planned against draft cubes, and the fix of each miss is applied to a draft until the query matches.
//! If it never matches, its additions are rolled back. So the planner decides what is needed, without a second SQL
//! analyzer, and a statement is returned only if it passes the checks of `CREATE CUBE`.

mod tables;

use std::sync::Arc;

use cubegate_engine::lexer::{self, MAX_NAME_BYTES, Token, quote};
use cubegate_engine::miss::Miss;
use cubegate_engine::model::CubeId;
use cubegate_engine::model::{Model, Table};
use cubegate_engine::plan::{self, PlanContext};
use cubegate_engine::sql::relations::find_relation_names;
use cubegate_engine::value::{Type, Value};
use cubegate_metastore::{CubeOptions, LoggedQuery, ResolvedModel};

use self::tables::{CandidateTable, CandidateTables};
use super::alter::merge_search_paths;
use super::check::check_options;
use super::show_queries::to_rounded_value;
use super::{Caller, to_text_value};
use crate::ddl::definition::{ColumnName, ParsedDefinition};
use crate::ddl::{AdminStatement, CubeAlteration, alter, parse_statement};
use crate::error::PgError;
use crate::postgres::catalog::planner_catalog;
use crate::postgres::catalog::resolve::resolve_definition;
use crate::query_log::QueryLog;
use crate::registry::CubeRegistry;
use crate::registry::cube::Cube;

pub const COLUMNS: &[(&str, Type)] = &[("statement", Type::Text), ("queries", Type::Int8), ("saved_ms", Type::Float8)];

/// The costliest shapes are weighed.
const MAX_SHAPES: i64 = 2000;
/// A query that needs more dimensions and measures than this is left to the warehouse.
const MAX_FIXES: usize = 64;

#[derive(Clone)]
struct DraftCube {
    resolved: ResolvedModel,
    /// Those of the cube that it alters, if it is not a new one.
    options: Option<CubeOptions>,
    /// As clauses of `ALTER CUBE`.
    additions: Vec<String>,
    query_count: i64,
    total_ms: f64,
}

struct CubeRecommender<'a> {
    registry: &'a CubeRegistry,
    caller: &'a Caller,
    tables: CandidateTables,
    /// A cube on a table that is joined to a larger one would stand in the way of those queries.
    lookup_oids: Vec<u32>,
    drafts: Vec<DraftCube>,
    planner: plan::CubePlanner,
}

/// The most time saved first.
pub async fn recommend_cubes(
    registry: &CubeRegistry,
    query_log: &QueryLog,
    caller: &Caller,
) -> Result<Vec<Vec<Value>>, PgError> {
    let shapes = query_log.flush().await?.list_query_shapes(query_log.get_key()?, true, MAX_SHAPES).await?;
    let work = async {
        let mut recommender = CubeRecommender::new(registry, caller, &shapes).await?;
        for shape in &shapes {
            recommender.evaluate_shape(shape).await;
        }
        recommender
            .drafts
            .retain(|draft| draft.query_count > 0 && (draft.options.is_none() || !draft.additions.is_empty()));
        recommender.drafts.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
        let mut rows = Vec::new();
        for draft in &recommender.drafts {
            match recommender.format_statement(draft).await {
                Ok(sql) => {
                    rows.push(vec![to_text_value(sql), Value::Int(draft.query_count), to_rounded_value(draft.total_ms)])
                }
                Err(error) => {
                    caller.send_notice(format!("no cube is proposed for {}: {error}", draft.model().tables[0].name))
                }
            }
        }
        Ok(rows)
    };
    caller.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(PgError::canceled()))
}

fn tokenize_shape(shape: &LoggedQuery) -> Vec<Token<'_>> {
    lexer::tokenize(&shape.statement).collect()
}

impl DraftCube {
    fn new(resolved: ResolvedModel, options: Option<CubeOptions>) -> DraftCube {
        DraftCube { resolved, options, additions: Vec::new(), query_count: 0, total_ms: 0.0 }
    }

    fn model(&self) -> &Arc<Model> {
        &self.resolved.model
    }
}

impl<'a> CubeRecommender<'a> {
    async fn new(
        registry: &'a CubeRegistry,
        caller: &'a Caller,
        shapes: &[LoggedQuery],
    ) -> Result<CubeRecommender<'a>, PgError> {
        let existing = registry.list_visible().into_iter().filter(|cube| cube.options.is_enabled);
        let drafts: Vec<_> =
            existing.map(|it| DraftCube::new(ResolvedModel::clone(&it.resolved), Some(it.options.clone()))).collect();
        let named =
            |shape| find_relation_names(&tokenize_shape(shape)).map(|it| it.name.into_owned()).collect::<Vec<_>>();
        let client = registry.service_pool.acquire_client().await?;
        let tables =
            CandidateTables::read(&client, &shapes.iter().flat_map(named).collect::<Vec<_>>(), &caller.search_path)
                .await?;
        let modelled = drafts.iter().flat_map(|draft| &draft.model().tables);
        let oids: Vec<_> = modelled.clone().map(|it| it.oid).chain(tables.candidates.iter().map(|it| it.oid)).collect();
        let mut lookups: Vec<_> = modelled.filter(|it| !it.keys.is_empty()).map(|it| it.oid).collect();
        for context in shapes.iter().map(|shape| tables.build_context(&tokenize_shape(shape))) {
            let fact = tables.find_fact_table(&context).map(|fact| fact.oid);
            lookups.extend(context.tables.iter().map(|&(_, oid)| oid).filter(|&oid| Some(oid) != fact));
        }
        let definitions = drafts.iter().flat_map(|draft| draft.model().expressions()).map(|it| &it.sql);
        let texts = definitions.chain(shapes.iter().map(|shape| &shape.statement));
        let called: Vec<_> = texts
            .flat_map(|sql| planner_catalog::list_called_names(&lexer::tokenize(sql).collect::<Vec<_>>()))
            .collect();
        let planner = plan::CubePlanner::new(
            planner_catalog::read_catalog(&client, &oids, &called, &Default::default()).await?.0,
        );
        let mut recommender =
            CubeRecommender { registry, caller, tables, lookup_oids: lookups, drafts: Vec::new(), planner };
        recommender.set_drafts(drafts);
        Ok(recommender)
    }

    /// The planner knows each draft by its index.
    fn set_drafts(&mut self, drafts: Vec<DraftCube>) {
        self.planner.set_cubes(
            (0..).map(CubeId).zip(&drafts).map(|(index, draft)| (index, Arc::clone(draft.model()), Default::default())),
        );
        self.drafts = drafts;
    }

    async fn evaluate_shape(&mut self, shape: &LoggedQuery) {
        let before = self.drafts.clone();
        match self.extend_until_match(&tokenize_shape(shape)).await {
            Some(used) => {
                self.drafts[used].query_count += shape.queries;
                self.drafts[used].total_ms += shape.milliseconds;
            }
            None => self.set_drafts(before),
        }
    }

    /// Extends the drafts until the query matches. Gives the position of one that it reads and that is not yet a cube.
    async fn extend_until_match(&mut self, tokens: &[Token<'_>]) -> Option<usize> {
        let context = self.tables.build_context(tokens);
        self.add_lookups(tokens, &context).await?;
        for _ in 0..MAX_FIXES {
            let miss = match self.planner.plan_strictly(tokens, &context) {
                Ok(plan) => {
                    let is_changed = |&index: &usize| {
                        self.drafts[index].options.is_none() || !self.drafts[index].additions.is_empty()
                    };
                    return plan.scan_nodes.iter().map(|node| node.cube.0 as usize).find(is_changed);
                }
                Err(miss) => miss,
            };
            match miss {
                Miss::NoCube | Miss::Filter { .. } => self.add_draft(tokens, &context).await?,
                _ => self.apply_fix(&miss).await?,
            }
        }
        None
    }

    /// Adds a draft for the query's fact table, unless there is one for all of its rows.
    async fn add_draft(&mut self, tokens: &[Token<'_>], context: &PlanContext) -> Option<()> {
        let CandidateTable { oid, schema, name, partition_columns: times, .. } =
            self.tables.find_fact_table(context)?;
        let is_on_fact_table =
            |draft: &DraftCube| draft.model().tables[0].oid == *oid && draft.model().filter.is_none();
        if self.lookup_oids.contains(oid) || self.drafts.iter().any(is_on_fact_table) {
            return None;
        }
        let stem = &name[..name.floor_char_boundary(MAX_NAME_BYTES - 10)];
        let mut names = (1..).map(|n| if n == 1 { format!("{stem}_cube") } else { format!("{stem}_cube_{n}") });
        let existing_names: Vec<_> =
            self.registry.list_visible().iter().map(|cube| cube.model().name.clone()).collect();
        let is_unused =
            |name: &String| !existing_names.contains(name) && self.drafts.iter().all(|it| it.model().name != *name);
        let fact = Table {
            schema: schema.clone(),
            name: name.clone(),
            alias: name.clone(),
            oid: *oid,
            keys: Vec::new(),
            condition: None,
        };
        let definition = ParsedDefinition {
            name: names.find(is_unused)?,
            tables: ParsedDefinition::to_table_names(&[fact]),
            partition: times.first().map(|column| ColumnName { table: Some(name.clone()), name: column.clone() }),
            ..ParsedDefinition::default()
        };
        let resolved =
            resolve_definition(&self.registry.service_pool, &definition, &self.caller.search_path).await.ok()?;
        self.set_drafts([self.drafts.clone(), vec![DraftCube::new(resolved, None)]].concat());
        self.add_lookups(tokens, context).await
    }

    /// Gives the new drafts the lookups that the query joins. An existing cube gets the keys as dimensions instead.
    async fn add_lookups(&mut self, tokens: &[Token<'_>], context: &PlanContext) -> Option<()> {
        for index in 0..self.drafts.len() {
            let model = Arc::clone(self.drafts[index].model());
            let mut tables = model.tables.clone();
            if self.drafts[index].options.is_none() && context.tables.iter().any(|&(_, oid)| oid == tables[0].oid) {
                self.planner.find_lookups(tokens, context, &self.tables.unique_keys, &mut tables);
            }
            if tables.len() > model.tables.len() {
                let definition = ParsedDefinition {
                    tables: ParsedDefinition::to_table_names(&tables),
                    ..ParsedDefinition::from_model(&model, Vec::new())
                };
                self.resolve_draft(index, &definition.finalize().ok()?).await?;
            }
        }
        Some(())
    }

    async fn apply_fix(&mut self, miss: &Miss) -> Option<()> {
        let (addition, sql) = (miss.format_alter_clause()?, miss.format_alter_statement()?);
        let index = self.drafts.iter().position(|draft| Some(&*draft.model().name) == miss.cube())?;
        let Ok(AdminStatement::Alter { alteration: CubeAlteration::Redefine { changes, .. }, .. }) =
            parse_statement(&sql)?
        else {
            return None;
        };
        (!self.drafts[index].additions.contains(&addition)).then_some(())?;
        self.drafts[index].additions.push(addition);
        self.resolve_draft(index, &alter::apply_actions(self.drafts[index].model(), &changes).ok()?).await
    }

    async fn resolve_draft(&mut self, index: usize, definition: &ParsedDefinition) -> Option<()> {
        let path = merge_search_paths(&self.drafts[index].resolved, self.caller);
        let resolved = resolve_definition(&self.registry.service_pool, definition, &path).await.ok()?;
        // The text comes from any role's query, and a build would run it as the service account.
        (resolved.routines == self.drafts[index].resolved.routines).then_some(())?;
        let mut drafts = std::mem::take(&mut self.drafts);
        drafts[index].resolved = resolved;
        self.set_drafts(drafts);
        Some(())
    }

    async fn format_statement(&self, draft: &DraftCube) -> Result<String, PgError> {
        // Only the catalog is read. Even planning a query on a table runs the functions in its indexes.
        let (id, options) = (self.registry.store()?.metastore.new_cube_id(), draft.options.clone().unwrap_or_default());
        check_options(
            &*self.registry.service_pool.acquire_client().await?,
            &Cube::new(id, draft.resolved.clone(), options, None),
        )
        .await?;
        let definition = ParsedDefinition::from_model(draft.model(), Vec::new());
        Ok(match draft.options {
            None => definition.to_string(),
            Some(_) => {
                format!("ALTER CUBE {} {}", quote::identifier_if_needed(&definition.name), draft.additions.join(", "))
            }
        })
    }
}
