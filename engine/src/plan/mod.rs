//! Matches a query to cubes.
//!
//! Every SELECT that reads a fact table becomes a [`CubeScanNode`], a scan of one cube, and is rewritten to read that
//! node's rows instead. The *residual query* has no fact table and is equivalent to the original. The gateway executes
//! it if it is simple; otherwise it runs upstream.
//!
//! Planning is a pure function of the statement and a [`PlanContext`]. If one SELECT cannot be matched, as it is
//! or after a [rule](rules) has rewritten it, the whole statement is a miss, unless it has a [`fallback`].

mod algebra;
mod bound_cube;
mod bounds;
mod bucket_checks;
mod checks;
mod cube_choice;
mod deparsed;
mod derive;
mod equivalence;
mod expressions;
mod fallback;
mod filtered_measure;
mod fix;
mod grains;
mod implication;
mod installed_aggregates;
mod join_conditions;
mod key_sets;
mod lookup_inference;
mod matcher;
mod missing_measure;
mod ordered_set;
mod policy;
mod predicate;
mod ranking;
mod regression;
mod rewrite;
mod rules;
mod scan_node;
mod star_join;
mod statement;
#[cfg(test)]
mod tests;
mod time_functions;
mod unmatched_rows;
mod variance;
mod view_boundary;

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::ast;

use self::bound_cube::BoundCube;
pub use self::bucket_checks::{BucketCheck, reads_bucket};
pub use self::deparsed::DeparsedSimplifier;
use self::fallback::Relaxation;
pub use self::key_sets::MAX_OPTIONAL_KEYS;
pub use self::lookup_inference::UniqueKeys;
pub use self::missing_measure::list_stored_measures;
pub use self::predicate::{LocalTest, LocalTestKind, Predicate, PredicateLeaf, is_operand};
pub use self::scan_node::{
    AggregateArgument, AggregateOutput, CubeScanNode, ScanOutput, StateFinalizer, StateOutput, TopNLimit,
};
use self::statement::{DuplicateSensitivity, StatementPlanner};
pub use self::view_boundary::ViewRestrictions;
use crate::catalog::{Catalog, OtherColumns, RelationAccess, RoutineUse};
use crate::lexer::Token;
use crate::miss::Miss;
use crate::model::CubeId;
use crate::model::{CubeStatistics, Model};
use crate::sql::binder::{self, RelationUse, ResolvedRelation, ViewOptions};
use crate::sql::constant::Constant;
use crate::sql::parse;
use crate::sql::relations::RelationName;
use crate::sql::tree::{Dependencies, Expr, From, Op, Query};
use crate::sql::walk::Node;
use crate::value::Type;

/// Each block is a scan, and its rows may be copied into the statement that finishes the query.
const MAX_SCAN_NODES: usize = 64;

/// The cubes, and what matching needs to know about them. It changes only with the catalog.
#[derive(Clone)]
pub struct CubePlanner {
    pub catalog: Arc<Catalog>,
    bound_cubes: Vec<Arc<BoundCube>>,
}

/// What a statement's plan depends on besides its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlanContext {
    /// The names in the statement that mean a table or a view of the [`Catalog`], with its OID.
    pub tables: Vec<(RelationName<'static>, u32)>,
    /// The columns of other tables, where they have been looked up.
    pub other_tables: Vec<(RelationName<'static>, OtherColumns)>,
    /// The accesses that row security binds, with the OIDs of the policies that apply.
    pub restricted_tables: Vec<(RelationAccess, Vec<u32>)>,
    /// The accesses by a view's owner that the role could not make itself with the same result.
    pub owner_accesses: Vec<RelationAccess>,
    /// The views of which the role may not read every column.
    pub partly_readable_views: Vec<u32>,
    /// The cubes that cannot answer now.
    pub excluded_cubes: Vec<CubeId>,
}

pub struct Plan {
    pub query: Query,
    /// Queries that must not fail, and whose rows are discarded.
    pub checks: Vec<Query>,
    /// A block comes after those that it reads.
    pub scan_nodes: Vec<CubeScanNode>,
    /// The functions and operators that it takes to be PostgreSQL's own.
    pub routines: Vec<RoutineUse>,
    /// The cubes' tables and the expanded views that the statement reads.
    pub tables: Vec<RelationUse>,
    /// What the result depends on besides the cubes and the row policies.
    pub dependencies: Dependencies,
    /// The numbers of the parameters that it reads.
    pub parameters: BTreeSet<usize>,
    /// The result could change with the settings that built-in functions follow, even after the statement has been bound.
    pub depends_on_settings: bool,
    /// It could change with the role, any other setting or the clock.
    pub depends_on_session: bool,
    /// The tables that it reads upstream, as the statement names them.
    pub upstream_tables: Vec<String>,
    /// One of those has a cube.
    pub reads_fact_table: bool,
    /// Set for a [`fallback`]: the miss to report if it is not used.
    pub strict_miss: Option<Miss>,
}

/// The outcome of planning one statement, and which others of its shape it holds for.
pub struct PlanOutcome {
    pub plan: Result<Plan, Miss>,
    required_literals: Vec<(usize, Box<str>)>,
}

impl PlanOutcome {
    pub fn matches_literals(&self, literals: &[Token]) -> bool {
        self.required_literals.iter().all(|(slot, text)| literals[*slot].text == &**text)
    }
}

impl CubePlanner {
    /// Without cubes.
    pub fn new(catalog: Catalog) -> Self {
        CubePlanner { catalog: Arc::new(catalog), bound_cubes: Vec::new() }
    }

    /// Matches queries to these cubes from now on. The catalog has their tables.
    pub fn set_cubes(&mut self, cubes: impl IntoIterator<Item = (CubeId, Arc<Model>, CubeStatistics)>) {
        self.bound_cubes = cubes
            .into_iter()
            .map(|(id, model, statistics)| Arc::new(BoundCube::new(id, model, statistics, &self.catalog)))
            .collect();
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.bound_cubes.iter().map(|bound_cube| &bound_cube.model)
    }

    /// The cubes that have the same fact table as `cube`, itself included.
    pub fn list_cubes_on_same_table(&self, cube: CubeId) -> impl Iterator<Item = CubeId> {
        let get_fact_oid = |cube: &Arc<BoundCube>| cube.model.tables[0].oid;
        let fact_oid = self.bound_cubes.iter().find(|it| it.id == cube).map(get_fact_oid);
        self.bound_cubes.iter().filter(move |it| Some(get_fact_oid(it)) == fact_oid).map(|it| it.id)
    }

    pub fn is_fact_table(&self, oid: u32) -> bool {
        self.models().any(|model| model.tables[0].oid == oid)
    }

    /// Whether a statement reads a fact table by naming the table or the view `oid`.
    pub fn reaches_fact_table(&self, oid: u32) -> bool {
        self.catalog.list_accesses([oid]).iter().any(|access| self.is_fact_table(access.oid))
    }

    fn contains_fact_table(&self, node: Node) -> bool {
        node.any(|node| matches!(node, Node::From(From::Table { oid: Some(oid), .. }) if self.is_fact_table(*oid)))
    }

    fn bind_statement(
        &self,
        tokens: &[Token],
        parsed: &parse::Parsed<Box<ast::Query>>,
        context: &PlanContext,
        unexpanded_views: &[u32],
        relation_count: &mut u32,
    ) -> Result<binder::BoundStatement, Miss> {
        let resolve = |name: &RelationName| match context.tables.iter().find(|(known, _)| known == name) {
            Some(&(_, oid)) => Some(ResolvedRelation::Known(oid)),
            None => context
                .other_tables
                .iter()
                .find(|(known, _)| known == name)
                .map(|(_, columns)| ResolvedRelation::Other(columns.clone())),
        };
        let options = ViewOptions {
            owner_accesses: &context.owner_accesses,
            partly_readable: &context.partly_readable_views,
            unexpanded_views,
        };
        binder::bind_statement(tokens, parsed, &self.catalog, &resolve, options, relation_count)
    }

    pub fn plan(&self, tokens: &[Token], context: &PlanContext) -> PlanOutcome {
        let parsed = match parse::query(tokens) {
            Ok(parsed) => parsed,
            Err(miss) => return PlanOutcome { plan: Err(miss), required_literals: Vec::new() },
        };
        let plan_with =
            |planner: &CubePlanner, relaxation: &_| planner.plan_parsed(tokens, &parsed, context, relaxation);
        let plan = plan_with(self, &Relaxation::default()).or_else(|miss| {
            if matches!(miss, Miss::UnknownName(_) | Miss::NoCube) {
                return Err(miss);
            }
            let fix = self.find_complete_fix(miss.clone(), |draft| plan_with(draft, &Relaxation::default()).map(drop));
            let miss = miss.with_fix(fix);
            match self.plan_fallback(&miss, context, |relaxation| plan_with(self, relaxation)) {
                Some(Ok(plan)) => Ok(Plan { strict_miss: Some(miss), ..plan }),
                Some(Err(unknown_name)) if context.other_tables.is_empty() => Err(unknown_name),
                _ => Err(miss),
            }
        });
        if plan.is_ok() {
            parsed.constants.iter().for_each(Constant::require_if_dropped);
        }
        PlanOutcome {
            plan,
            required_literals: parsed.constants.iter().filter_map(Constant::to_required_literal).collect(),
        }
    }

    /// The plan of just this statement, without a [`fallback`]. Its miss has no complete fix.
    pub fn plan_strictly(&self, tokens: &[Token], context: &PlanContext) -> Result<Plan, Miss> {
        self.plan_parsed(tokens, &parse::query(tokens)?, context, &Relaxation::default())
    }

    fn plan_parsed(
        &self,
        tokens: &[Token],
        parsed: &parse::Parsed<Box<ast::Query>>,
        context: &PlanContext,
        relaxation: &Relaxation,
    ) -> Result<Plan, Miss> {
        let plan_with = |unexpanded_views: &[u32]| {
            let mut relation_count = 0;
            let statement = self.bind_statement(tokens, parsed, context, unexpanded_views, &mut relation_count)?;
            // A type modifier is not in the tree as a constant, and yet can decide whether the statement misses.
            parsed.constants.iter().for_each(Constant::require_if_dropped);
            StatementPlanner::new(self, context, relaxation, relation_count).plan_statement(statement)
        };
        // A view of lookups that cannot be matched may still be joined upstream, like any other table.
        plan_with(&[]).or_else(|miss| {
            let views = self.catalog.views.keys().copied();
            let lookup_views: Vec<_> = views.filter(|&oid| !self.reaches_fact_table(oid)).collect();
            match (!lookup_views.is_empty()).then(|| plan_with(&lookup_views)) {
                Some(result @ (Ok(_) | Err(Miss::UnknownName(_)))) => result,
                _ => Err(miss),
            }
        })
    }
}

fn collect_routines(node: Node, routines: &mut Vec<RoutineUse>) {
    node.walk(&mut |node| {
        let Node::Expr(Expr::Apply(op, operands)) = node else { return };
        let is_arithmetic =
            matches!(op, Op::Arithmetic(_)) && operands.iter().any(|it| it.ty().is_some_and(Type::is_number));
        // PostgreSQL reads NOT IN as a chain of `<>`.
        for name in op.routine_name().into_iter().chain((*op == Op::In).then_some("<>")) {
            if !routines.iter().any(|known| known.name == name && known.is_arithmetic == is_arithmetic) {
                routines.push(RoutineUse { name: name.to_owned(), is_arithmetic });
            }
        }
    });
}
