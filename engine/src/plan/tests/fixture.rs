//! A catalog and a cube for the planner's tests, and a text form of a plan.

use std::fmt::Write;
use std::sync::Arc;

use crate::catalog::{Catalog, ColumnInfo, Policy, RelationAccess, Routine, TableInfo, Volatility};
use crate::lexer;
use crate::model::{
    CubeId, Dimension, DimensionId, DimensionOrigin, Expression, Function, JoinKey, Measure, Model, Table, TableId,
};
use crate::plan::bound_cube::BoundCube;
use crate::plan::{AggregateArgument, CubePlanner, CubeScanNode, PlanContext, Predicate, ScanOutput};
use crate::sql::constant::Constant;
use crate::sql::print::{DeparseContext, Printer};
use crate::sql::relations::find_relation_names;
use crate::sql::tree::{ScanNodeId, format_column_name};
use crate::value::Type;

pub const SALES_OID: u32 = 20_000;
/// On `sales`: `channel = 'web'`.
pub const CHANNEL_POLICY_OID: u32 = 1;
/// On `sales`: `note = 'public'`, which no dimension decides.
pub const NOTE_POLICY_OID: u32 = 2;

/// A table's name, and the names and types of its columns.
type TableDefinition = (&'static str, &'static [(&'static str, Type)]);

const TABLES: [TableDefinition; 2] = [
    (
        "sales",
        &[
            ("day", Type::Date),
            ("store", Type::Int4),
            ("channel", Type::Text),
            ("amount", Type::Int4),
            ("cost", Type::Int4),
            ("buyer", Type::Int4),
            ("note", Type::Text),
        ],
    ),
    ("stores", &[("id", Type::Int4), ("region", Type::Text), ("phone", Type::Text)]),
];

fn create_catalog() -> Catalog {
    let create_column = |&(name, ty): &(&str, Type)| ColumnInfo {
        name: name.into(),
        ty: Some(ty),
        type_signature: (ty.oid(), -1, 0),
        equal_means_identical: true,
        not_null: false,
        is_unique: name == "id",
    };
    let create_policy = |(oid, using): (u32, &str)| Policy {
        oid,
        permissive: true,
        roles: vec![0],
        using: using.into(),
        reads_only_catalog: false,
        is_volatile: false,
    };
    let create_table = |(oid, (name, columns)): (u32, TableDefinition)| {
        let policies = [(CHANNEL_POLICY_OID, "(channel = 'web'::text)"), (NOTE_POLICY_OID, "(note = 'public'::text)")];
        let policies = policies.into_iter().filter(|_| oid == SALES_OID).map(create_policy).collect();
        (
            oid,
            TableInfo {
                schema: "public".into(),
                name: name.into(),
                columns: columns.iter().map(create_column).collect(),
                policies,
            },
        )
    };
    let create_routine = |name: &str, volatility, is_aggregate| {
        let routine = Routine {
            schema: "pg_catalog".into(),
            is_built_in: true,
            is_installed: false,
            volatility,
            is_aggregate,
            returns_set: false,
            overlaps_built_in: false,
            takes_built_in_types: true,
            takes_numbers: true,
        };
        (name.to_owned(), routine)
    };
    let aggregates = ["count", "sum", "avg", "min", "max", "string_agg"]
        .map(|name| create_routine(name, Volatility::Immutable, true));
    let functions = [("upper", Volatility::Immutable), ("random", Volatility::Volatile)]
        .map(|(name, volatility)| create_routine(name, volatility, false));
    Catalog {
        tables: (SALES_OID..).zip(TABLES).map(create_table).collect(),
        built_in_routines: Arc::new(aggregates.into_iter().chain(functions).collect()),
        ..Catalog::default()
    }
}

fn create_column_expression(column: &str) -> Expression {
    let find = |(id, (table, columns)): (u16, TableDefinition)| {
        let ty = columns.iter().find(|(name, _)| *name == column)?.1;
        let (sql, columns) = (format!("{table}.{column}"), vec![(TableId(id), column.to_owned())]);
        Some(Expression {
            sql,
            columns,
            ty: Some(ty),
            is_hashable: true,
            type_sql: ty.sql_name().into(),
            collation: None,
        })
    };
    (0..).zip(TABLES).find_map(find).unwrap()
}

/// `FROM sales JOIN stores ON id = store DIMENSIONS (day, channel, region)
/// MEASURES (sum(amount), sum(cost), the min and max of both, count(DISTINCT buyer))`.
fn create_model() -> Model {
    let create_table = |(oid, (name, _)): (u32, (&str, _))| {
        let key = JoinKey { column: "id".into(), parent: TableId::FACT, parent_column: "store".into() };
        Table {
            condition: None,
            schema: "public".into(),
            name: name.into(),
            alias: name.into(),
            oid,
            keys: (oid != SALES_OID).then_some(key).into_iter().collect(),
        }
    };
    let declared = ["day", "channel", "region"]
        .map(|name| Dimension { name: name.into(), origin: DimensionOrigin::Declared(create_column_expression(name)) });
    let matched = Dimension { name: "matched(stores)".into(), origin: DimensionOrigin::Matched(TableId(1)) };
    let measures = {
        use Function::*;
        [
            (Sum, "amount"),
            (Count, "amount"),
            (Sum, "cost"),
            (Count, "cost"),
            (Min, "amount"),
            (Max, "amount"),
            (Min, "cost"),
            (Max, "cost"),
            (CountDistinct, "buyer"),
        ]
    };
    let measures = measures.map(|(function, column)| Measure {
        function,
        argument: Some(create_column_expression(column)),
        ..Measure::ROWS
    });
    Model {
        name: "revenue".into(),
        tables: (SALES_OID..).zip(TABLES).map(create_table).collect(),
        dimensions: declared.into_iter().chain([matched]).collect(),
        measures: [Measure::ROWS].into_iter().chain(measures).collect(),
        partition: None,
        filter: None,
        design: Default::default(),
    }
}

fn format_predicate(cube: &BoundCube, node: &CubeScanNode, predicate: &Predicate) -> String {
    let join = |terms: &[Predicate], separator| {
        let terms = terms.iter().map(|term| format_predicate(cube, node, term));
        terms.filter(|term| !term.is_empty()).collect::<Vec<_>>().join(separator)
    };
    match predicate {
        Predicate::All(terms) => join(terms, " AND "),
        Predicate::Any(terms) => format!("({})", join(terms, " OR ")),
        Predicate::Complement(term) => format!("complement({})", format_predicate(cube, node, term)),
        Predicate::Leaf(index) => {
            let leaf = &node.leaves[*index];
            let suffix = if leaf.expected { "" } else { " IS FALSE" };
            let location = if leaf.local_test.is_some() { "" } else { " [upstream]" };
            format!("{}{suffix}{location}", Printer(&DimensionNames(cube)).format_expr(&leaf.expr))
        }
    }
}

/// Prints a dimension by its name.
struct DimensionNames<'a>(&'a BoundCube);

impl DeparseContext for DimensionNames<'_> {
    fn format_constant(&self, constant: &Constant) -> String {
        constant.inspect().to_owned()
    }

    fn format_dimension(&self, dimension: DimensionId) -> String {
        self.0.model.dimension(dimension).name.clone()
    }

    fn format_scan_node(&self, node_id: ScanNodeId) -> String {
        format!("scan {}", node_id.0)
    }

    fn output_type(&self, _: ScanNodeId, _: usize) -> Type {
        Type::Numeric
    }
}

/// The plan of `sql` or its miss, for a role that is bound by `policies` on `sales` if there are any.
pub fn format_plan(sql: &str, policies: &[u32]) -> String {
    let mut planner = CubePlanner::new(create_catalog());
    planner.set_cubes([(CubeId(1), Arc::new(create_model()), Default::default())]);
    let tokens: Vec<_> = lexer::tokenize(sql).collect();
    let tables = find_relation_names(&tokens)
        .filter_map(|name| Some((name.clone().into_owned(), planner.catalog.find_table_oid("public", &name.name)?)));
    let restricted_tables = (!policies.is_empty())
        .then(|| (RelationAccess::by_current_role(SALES_OID), policies.to_vec()))
        .into_iter()
        .collect();
    let context = PlanContext { tables: tables.collect(), restricted_tables, ..PlanContext::default() };
    let plan = match planner.plan(&tokens, &context).plan {
        Ok(plan) => plan,
        Err(miss) => return format!("{}: {miss}\n", miss.kind()),
    };
    let (cube, mut text) = (&planner.bound_cubes[0], String::new());
    let printer = Printer(&DimensionNames(cube));
    for (index, node) in plan.scan_nodes.iter().enumerate() {
        writeln!(text, "scan {index}, grouped by {:?}", node.grouping_sets).unwrap();
        let outputs = node.outputs.iter().enumerate().map(|(index, output)| {
            let description = match output {
                ScanOutput::Key(expr) => printer.format_expr(expr),
                ScanOutput::Aggregate(aggregate) => {
                    let filter = aggregate
                        .filter
                        .iter()
                        .map(|filter| format!(" FILTER {}", format_predicate(cube, node, filter)));
                    let call = match &aggregate.input {
                        AggregateArgument::Measure(measure) => node.model.measure(*measure).to_string(),
                        AggregateArgument::Values(expr) => aggregate.function.format_call(&printer.format_expr(expr)),
                    };
                    call + &filter.collect::<String>()
                }
                ScanOutput::States(states) => format!("states of {}", node.model.measure(states.measure)),
                ScanOutput::Grouping(keys) => format!("GROUPING {keys:?}"),
            };
            (format_column_name(index).to_string(), description)
        });
        let predicates = [("policy", &node.policy), ("filter", &node.filter)]
            .map(|(label, it)| (label.to_owned(), format_predicate(cube, node, it)));
        let guards = node.guards.iter().map(|guard| ("guard".to_owned(), printer.format_expr(guard)));
        for (label, description) in
            outputs.chain(predicates).chain(guards).filter(|(_, description)| !description.is_empty())
        {
            writeln!(text, "  {label}: {description}").unwrap();
        }
    }
    text + &printer.format_query(&plan.query) + "\n"
}
