//! Aggregates one side of a join on the values that the rest of the query reads, and weights the rest by its row counts.
//!
//! `SELECT sum(s.amount), sum(r.refund) FROM sales s JOIN returns r USING (item)` becomes
//! `SELECT sum(s.amount * g.n), sum(g.refund) FROM sales s JOIN (SELECT item, count(*) AS n, sum(refund) AS refund FROM
//! returns GROUP BY item) g USING (item)`. The side is a second fact table, a side of a FULL JOIN, a join that is LEFT
//! JOINed, or a union. Where an outer join finds no row of it, the weight is one and its columns are NULL. `coalesce(x, 0)`
//! is not NULL there, so it cannot be a key.

use super::RuleContext;
use super::partial_columns::{PartialColumns, rewrite_grouped_exprs};
use crate::catalog::ColumnInfo;
use crate::plan::derive::DUPLICATE_INSENSITIVE;
use crate::plan::expressions::{
    build_aggregate, build_coalesce, build_indicator, build_multiply, build_row_count, normalize_zero,
};
use crate::plan::predicate::is_inseparable;
use crate::plan::star_join::{JoinItem, build_join_tree, flatten_joins};
use crate::plan::unmatched_rows::{add_unmatched_rows, is_null_when_unmatched};
use crate::sql::inference::infer_type;
use crate::sql::merge::is_plain_select;
use crate::sql::tree::{
    Column, Comparison, Expr, ExprRole, From, Grouping, JoinKind, Op, Query, QueryBody, RelationId, Select,
    parse_column_name,
};
use crate::sql::types::{resolve_average_type, resolve_sum_type};
use crate::sql::walk::Node;
use crate::value::{Operator, Type};

/// The side that is being aggregated.
struct AggregatedSide {
    columns: PartialColumns,
    relations: Vec<RelationId>,
    is_nullable: bool,
}

impl RuleContext<'_> {
    /// One fact table can stay, to be matched together with its lookups.
    fn choose_side(&self, items: &[JoinItem]) -> Option<usize> {
        let indexes: Vec<_> = (0..items.len()).filter(|&index| self.has_fact_rows(&items[index].from)).collect();
        let composite = indexes.iter().find(|&&index| !matches!(items[index].from, From::Table { .. }));
        composite.or(indexes.get(1..)?.last()).copied()
    }

    /// Whether grouping by `key`, which reads `from`, merges no values that the rest of the query could tell apart, as it
    /// does `'a'` and `'A'` of a `citext`. A scan checks that for its own dimensions.
    fn is_exact_key(&self, key: &Expr, from: &From) -> bool {
        key.as_node().collect_free_columns().into_iter().all(|column| match from.find_item(column.relation) {
            Some(From::Table { oid: Some(oid), .. }) => {
                let is_exact = |info: &ColumnInfo| {
                    info.equal_means_identical || (info.ty.is_some() && self.fact_oids.contains(oid))
                };
                self.planner.catalog.find_column(*oid, &column.name).is_none_or(is_exact)
            }
            Some(From::Derived { query, .. }) => {
                parse_column_name(&column.name).is_some_and(|it| self.is_exact_item(query, it))
            }
            _ => column
                .ty
                .is_some_and(|ty| !ty.is_float() && !matches!(ty, Type::Numeric | Type::Interval | Type::Bpchar)),
        })
    }

    fn is_exact_item(&self, query: &Query, index: usize) -> bool {
        match &query.body {
            QueryBody::Select(select) => {
                select.from.as_ref().is_none_or(|from| self.is_exact_key(&select.items[index], from))
            }
            QueryBody::SetOperation { left, right, .. } => {
                self.is_exact_item(left, index) && self.is_exact_item(right, index)
            }
            QueryBody::Values(_) => false,
        }
    }

    pub(super) fn needs_preaggregation(&self, select: &Select) -> bool {
        let mut items = Vec::new();
        select.from.iter().for_each(|from| flatten_joins(from.clone(), &mut items, &mut Vec::new()));
        self.choose_side(&items).is_some()
    }

    pub(super) fn preaggregate_fact_rows(&mut self, original: &Select) -> Option<Select> {
        let is_aggregated = original.grouping.is_some()
            || (original.distinct && is_plain_select(&Select::from_items(original.items.clone())));
        let from = original.from.as_ref().filter(|from| is_aggregated && matches!(from, From::Join { .. }))?;
        self.has_fact_rows(from).then_some(())?;
        let (mut select, mut items) = (original.clone(), Vec::new());
        flatten_joins(select.from.take()?, &mut items, &mut select.filter);
        let index = self.choose_side(&items)?;
        let item = &mut items[index];

        let is_full_join = matches!(item.from, From::Join { kind: JoinKind::Full, .. });
        let source = match &mut item.from {
            From::Join { kind: JoinKind::Full, left, right, .. } => {
                if self.has_fact_rows(left) {
                    &mut **left
                } else {
                    &mut **right
                }
            }
            from => from,
        };
        (!Node::From(source).is_correlated()).then_some(())?;
        let mut side = AggregatedSide {
            columns: PartialColumns::allocate(self.relation_count),
            relations: Node::From(source).collect_relations(),
            is_nullable: is_full_join || item.left_join.is_some(),
        };
        let placeholder = side.columns.to_derived_table(Query::from_select(Select::default()));
        let source = std::mem::replace(source, placeholder);
        let terms = item.left_join.as_mut().unwrap_or(&mut select.filter);
        let filter = terms.extract_if(.., |term| !is_full_join && side.is_own(term)).collect();

        let row_count = side.columns.add_column(build_row_count());
        select.from = build_join_tree(items);
        side.rewrite_select(&mut select)?;
        let mut keys = side.columns.exprs.iter().filter(|expr| !expr.is_aggregate());
        keys.all(|key| self.is_exact_key(key, &source)).then_some(())?;
        let mut groups = side.columns.to_select(Some(source), filter);
        // Without keys it would give one row even over nothing.
        if groups.grouping.as_ref().is_some_and(|grouping| grouping.keys.is_empty()) {
            groups.having.push(Op::Compare(Comparison::Greater).apply([build_row_count(), Expr::Integer(0)]));
        }
        let Expr::Column(Column { relation, .. }) = row_count else { return None };
        *select.from.as_mut()?.find_item_mut(relation)? = side.columns.to_derived_table(Query::from_select(groups));
        Some(select)
    }
}

impl AggregatedSide {
    fn is_own_column(&self, column: &Column) -> bool {
        self.relations.contains(&column.relation)
    }

    /// Whether `expr` is a function of one row of this side alone.
    fn is_own(&self, expr: &Expr) -> bool {
        let columns = expr.as_node().collect_free_columns();
        !columns.is_empty()
            && columns.iter().all(|column| self.is_own_column(column))
            && !expr.contains(&|part| part.is_aggregate() || part.is_multi_row())
    }

    fn rewrite_select(&mut self, select: &mut Select) -> Option<()> {
        for expr in select.from.iter_mut().flat_map(From::exprs_mut).chain(&mut select.filter) {
            *expr = self.extract_keys(expr);
        }
        let Some(Grouping { keys, sets }) = select.grouping.take() else {
            select.items = select.items.iter().map(|item| self.extract_keys(item)).collect();
            return Some(());
        };
        select.grouping = Some(Grouping { keys: keys.iter().map(|key| self.extract_keys(key)).collect(), sets });
        rewrite_grouped_exprs(select, &keys, |part| match part {
            _ if part.is_aggregate() => self.rewrite_aggregate(part),
            // PostgreSQL lets a query select this column if it groups by the primary key, which a derived table lacks.
            Expr::Column(column) if self.is_own_column(column) && !keys.contains(part) => None,
            _ => Some(self.extract_keys(part)),
        })
    }

    /// `expr` with keys in place of its largest parts that read only this side.
    fn extract_keys(&mut self, expr: &Expr) -> Expr {
        let mut rewritten = expr.clone();
        self.replace_own_parts(&mut rewritten, false);
        rewritten
    }

    /// A subquery may group by a part of what would be taken whole, so `only_columns` holds within one.
    fn replace_own_parts(&mut self, expr: &mut Expr, only_columns: bool) {
        let is_key = (matches!(expr, Expr::Column(_)) || !only_columns)
            && !is_inseparable(expr)
            && !matches!(expr, Expr::Query(_))
            && self.is_own(expr)
            && (!self.is_nullable || is_null_when_unmatched(expr, &|column| self.is_own_column(column)));
        if is_key {
            *expr = self.columns.add_column(expr.clone());
        } else {
            let only_columns = only_columns || matches!(expr, Expr::Query(_));
            expr.children_mut().into_iter().for_each(|child| self.replace_own_parts(child, only_columns));
        }
    }

    fn rewrite_aggregate(&mut self, call: &Expr) -> Option<Expr> {
        let Expr::Apply(op, operands) = call else { return None };
        match (op, &operands[..]) {
            (Op::Aggregate { name, distinct: false }, [filter, argument]) if self.is_own(argument) => {
                self.rewrite_own_aggregate(name, filter, argument)
            }
            (Op::Aggregate { name, distinct: false }, [filter, product])
                if name == "sum"
                    && let Some(sides) = self.split_product(product) =>
            {
                self.rewrite_product_sum(filter, product, sides)
            }
            _ if op.role() == (ExprRole::Aggregate { distinct: true })
                || op.routine_name().is_some_and(|name| DUPLICATE_INSENSITIVE.contains(&name)) =>
            {
                Some(Expr::Apply(op.clone(), operands.iter().map(|operand| self.extract_keys(operand)).collect()))
            }
            (Op::Aggregate { name, .. }, [filter, arguments @ ..]) => {
                let (filter, argument) = (self.extract_keys(filter), arguments.first().map(|it| self.extract_keys(it)));
                self.build_weighted_aggregate(name, &filter, argument.as_ref())
            }
            _ => None,
        }
    }

    fn rewrite_own_aggregate(&mut self, name: &str, filter: &Expr, argument: &Expr) -> Option<Expr> {
        let (own, others): (Vec<_>, Vec<_>) = filter.clone().into_terms().into_iter().partition(|it| self.is_own(it));
        let outer_filter = self.extract_keys(&Expr::conjunction(others));
        let (operands, ty) = ([Expr::conjunction(own), argument.clone()], infer_type(argument, &|_| None));
        let (relations, row_count) = (self.relations.clone(), self.columns.add_column(build_row_count()));
        let mut split = |name: &str| self.columns.split_aggregate(name, &operands, ty, &outer_filter);
        let is_own_column = |column: &Column| relations.contains(&column.relation);
        match self.is_nullable {
            true => add_unmatched_rows(name, (filter, argument, ty), &is_own_column, row_count, split),
            false => split(name),
        }
    }

    /// The operands of a product that cannot overflow: a value of this side, and an integer of the others, such as a weight.
    fn split_product<'e>(&self, product: &'e Expr) -> Option<[&'e Expr; 2]> {
        let Expr::Apply(Op::Arithmetic(Operator::Multiply), sides) = product else { return None };
        [[&sides[0], &sides[1]], [&sides[1], &sides[0]]].into_iter().find(|[own, other]| {
            self.is_own(own)
                && matches!(infer_type(own, &|_| None), Some(Type::Numeric | Type::Float8))
                && infer_type(other, &|_| None).is_some_and(Type::is_integer)
                && !other.as_node().collect_free_columns().into_iter().any(|column| self.is_own_column(column))
        })
    }

    fn rewrite_product_sum(&mut self, filter: &Expr, product: &Expr, [own, other]: [&Expr; 2]) -> Option<Expr> {
        let partial = self.columns.add_column(build_aggregate("sum", Expr::Bool(true), own.clone()));
        let ty = infer_type(product, &|_| None);
        let sum = build_aggregate(
            "sum",
            self.extract_keys(filter),
            normalize_zero(build_multiply(partial, other.clone()), ty),
        );
        let (call, row_count) = ((filter, product, ty), self.columns.add_column(build_row_count()));
        match self.is_nullable {
            true => {
                add_unmatched_rows("sum", call, &|column| self.is_own_column(column), row_count, |_| Some(sum.clone()))
            }
            false => Some(sum),
        }
    }

    /// An aggregate of the other side's rows, each of which stands for as many as it is joined to.
    fn build_weighted_aggregate(&mut self, name: &str, filter: &Expr, argument: Option<&Expr>) -> Option<Expr> {
        let row_count = self.columns.add_column(build_row_count());
        let weight = if self.is_nullable { build_coalesce(row_count, 1) } else { row_count };
        let add_up = |term: Expr| build_aggregate("sum", filter.clone(), build_multiply(term, weight.clone()));
        let Some(argument) = argument else {
            let count = build_aggregate("sum", filter.clone(), weight.clone());
            return (name == "count").then(|| build_coalesce(count, 0).cast(Type::Int8));
        };
        let ty = infer_type(argument, &|_| None)?;
        let indicator = build_indicator(argument.clone());
        let count = build_coalesce(add_up(indicator.cast(Type::Numeric)), 0).cast(Type::Int8);
        // PostgreSQL rounds a sum of reals after each term.
        let wide = resolve_average_type(ty).filter(|_| ty.is_number() && ty != Type::Float4);
        let sum = wide.map(|wide| add_up(argument.clone().cast(wide)));
        match name {
            "count" => Some(count),
            "sum" => Some(sum?.cast(resolve_sum_type(ty)?)),
            "avg" => Some(Op::Arithmetic(Operator::Divide).apply([sum?, count])),
            _ => None,
        }
    }
}
