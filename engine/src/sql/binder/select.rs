//! Binds one SELECT: its select list, grouping and sort keys.

use sqlparser::ast;

use super::from::to_typed_expr;
use super::scope::Scope;
use super::{Binder, NamedQuery, bind_sort_order, split_object_name, strip_parentheses};
use crate::miss::Miss;
use crate::sql::tree::{Builtin, Expr, Grouping, Op, Query, Select};

/// As many as `CUBE` of eight columns gives.
const MAX_GROUPING_SETS: usize = 256;

type GroupingSets = Vec<Vec<usize>>;

/// A SELECT whose select list is known, and whose other clauses may refer to it.
struct SelectBindState<'s> {
    select: Select,
    column_names: Vec<String>,
    scope: Scope<'s>,
    /// How each item was written. A `*` has no such text.
    item_syntax: Vec<Option<&'s ast::Expr>>,
    /// The item and the text that each grouping key first stood for, and whether one later stood for others.
    key_origins: Vec<(Option<usize>, Option<ast::Expr>)>,
    has_aliased_key: bool,
}

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        ast: &ast::Select,
        order: &[ast::OrderByExpr],
        outer: &Scope,
    ) -> Result<NamedQuery, Miss> {
        if ast.into.is_some() || ast.flavor != ast::SelectFlavor::Standard {
            return Err(Miss::Unsupported("SELECT INTO"));
        }
        let (select, names) = match self.bind_from(&ast.from, outer)? {
            Some(bound_from) => (
                Select { from: Some(bound_from.from), filter: bound_from.filter, ..Select::default() },
                bound_from.namespace,
            ),
            None => Default::default(),
        };
        let mut clauses = SelectBindState {
            select,
            column_names: Vec::new(),
            scope: outer.create_child(names),
            item_syntax: Vec::new(),
            key_origins: Vec::new(),
            has_aliased_key: false,
        };
        clauses.scope.windows.clone_from(&ast.named_window);
        for item in &ast.projection {
            self.bind_select_item(item, &mut clauses)?;
            let written = match item {
                ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => {
                    Some(strip_parentheses(expr))
                }
                _ => None,
            };
            clauses.item_syntax.resize(clauses.select.items.len(), written);
        }
        clauses.select.visible_count = clauses.select.items.len();
        if let Some(condition) = &ast.selection {
            let terms = self.bind_expr(condition, &clauses.scope)?.into_terms();
            clauses.select.filter.extend(self.mark_conditions(terms));
        }
        if let Some(condition) = &ast.having {
            clauses.select.having = self.bind_expr(condition, &clauses.scope)?.into_terms();
        }
        let order = order.iter().map(|key| bind_sort_order(self.bind_sort_key(&key.expr, &mut clauses)?, key));
        let order = order.collect::<Result<_, _>>()?;
        match &ast.distinct {
            None | Some(ast::Distinct::All) => {}
            Some(ast::Distinct::Distinct) => clauses.select.distinct = true,
            Some(ast::Distinct::On(keys)) => {
                clauses.select.distinct_on =
                    keys.iter().map(|key| self.bind_sort_key(key, &mut clauses)).collect::<Result<_, _>>()?;
            }
        }
        clauses.select.grouping = self.bind_grouping(ast, &mut clauses)?;
        self.join_set_returning_key(&mut clauses.select)?;
        Ok(NamedQuery {
            query: Query { order, ..Query::from_select(clauses.select) },
            column_names: clauses.column_names,
        })
    }

    fn bind_select_item(&mut self, item: &ast::SelectItem, clauses: &mut SelectBindState) -> Result<(), Miss> {
        let scope = &clauses.scope;
        let (columns, is_opaque) = match item {
            ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => {
                clauses.select.items.push(self.bind_expr(expr, scope)?);
                clauses.column_names.push(match item {
                    ast::SelectItem::ExprWithAlias { alias, .. } => alias.value.clone(),
                    _ => infer_output_name(expr)?.into_name(),
                });
                return Ok(());
            }
            ast::SelectItem::Wildcard(_) => (&scope.namespace.columns, scope.namespace.has_opaque_table()),
            ast::SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                let (schema, table) = split_object_name(name)?;
                if schema.is_some() && !scope.has_one_range(&table.value) {
                    return Err(Miss::UnknownName(name.to_string()));
                }
                let range = scope.resolve_range(&table.value)?;
                (&range.columns, range.opaque_relation.is_some())
            }
            _ => return Err(Miss::Unsupported("the expansion of a composite value")),
        };
        if is_opaque {
            return Err(Miss::UnknownName("*".to_owned()));
        }
        for (name, expr) in columns {
            clauses.select.items.push(self.copy_expr(expr)?);
            clauses.column_names.push(name.to_string());
        }
        Ok(())
    }

    /// The item that a key of ORDER BY or DISTINCT ON means. A bare name is first an output, then an input column.
    fn bind_sort_key(&mut self, key: &ast::Expr, clauses: &mut SelectBindState) -> Result<usize, Miss> {
        match self.resolve_output_index(key, &clauses.column_names)? {
            Some(position) => Ok(position),
            None => Ok(find_or_push(&mut clauses.select.items, self.bind_expr(key, &clauses.scope)?)),
        }
    }

    fn bind_grouping(&mut self, ast: &ast::Select, clauses: &mut SelectBindState) -> Result<Option<Grouping>, Miss> {
        let elements = match &ast.group_by {
            ast::GroupByExpr::Expressions(elements, modifiers) if modifiers.is_empty() => elements,
            _ => return Err(Miss::Unsupported("GROUP BY ALL")),
        };
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Vec::new()] };
        for element in elements {
            let sets = self.bind_grouping_element(element, &mut grouping.keys, clauses)?;
            if grouping.sets.len() * sets.len() > MAX_GROUPING_SETS {
                return Err(Miss::TooLarge("grouping sets", MAX_GROUPING_SETS));
            }
            let product = grouping.sets.iter().flat_map(|left| sets.iter().map(|right| [&left[..], right].concat()));
            grouping.sets = product.collect();
        }
        // PostgreSQL may take them for two keys, and blank one in a set that has the other.
        if clauses.has_aliased_key && grouping.sets.len() > 1 {
            return Err(Miss::Unsupported("grouping sets over two names for one column"));
        }
        if grouping.sets.len() > 1 && has_ambiguous_key(&grouping.keys, &clauses.select) {
            return Err(Miss::Unsupported("grouping sets with a subquery, or with a key that is part of another"));
        }
        for set in &mut grouping.sets {
            set.sort_unstable();
            set.dedup();
        }
        let aggregates =
            ast.having.is_some() || clauses.select.items.iter().any(|item| item.contains(&Expr::is_aggregate));
        Ok((aggregates || !elements.is_empty()).then_some(grouping))
    }

    fn bind_grouping_element(
        &mut self,
        element: &ast::Expr,
        keys: &mut Vec<Expr>,
        clauses: &mut SelectBindState,
    ) -> Result<GroupingSets, Miss> {
        let mut lists = |lists: &[Vec<ast::Expr>]| -> Result<GroupingSets, Miss> {
            lists.iter().map(|list| self.bind_grouping_keys(list, keys, clauses)).collect()
        };
        Ok(match element {
            ast::Expr::GroupingSets(sets) => lists(sets)?,
            ast::Expr::Rollup(levels) if levels.len() < MAX_GROUPING_SETS => {
                let levels = lists(levels)?;
                (0..=levels.len()).rev().map(|kept| levels[..kept].concat()).collect()
            }
            ast::Expr::Cube(axes) if axes.len() <= MAX_GROUPING_SETS.ilog2() as usize => {
                let axes = lists(axes)?;
                let chosen = |mask: usize| axes.iter().enumerate().filter(move |(axis, _)| mask >> axis & 1 == 1);
                (0..1 << axes.len())
                    .rev()
                    .map(|mask| chosen(mask).flat_map(|(_, keys)| keys.clone()).collect())
                    .collect()
            }
            ast::Expr::Rollup(_) | ast::Expr::Cube(_) => {
                return Err(Miss::TooLarge("grouping sets", MAX_GROUPING_SETS));
            }
            _ => vec![self.bind_grouping_keys(std::slice::from_ref(element), keys, clauses)?],
        })
    }

    fn bind_grouping_keys(
        &mut self,
        list: &[ast::Expr],
        keys: &mut Vec<Expr>,
        clauses: &mut SelectBindState,
    ) -> Result<Vec<usize>, Miss> {
        let mut positions = Vec::new();
        for key in list {
            match strip_parentheses(key) {
                ast::Expr::Tuple(inner) => positions.extend(self.bind_grouping_keys(inner, keys, clauses)?),
                key => {
                    let (expr, item) = self.bind_grouping_key(key, clauses)?;
                    let origin = match item {
                        Some(item) => (Some(item), clauses.item_syntax[item].cloned()),
                        None => (clauses.select.items.iter().position(|item| *item == expr), Some(key.clone())),
                    };
                    let position = find_or_push(keys, expr);
                    match clauses.key_origins.get(position) {
                        Some(first) => clauses.has_aliased_key |= *first != origin,
                        None => clauses.key_origins.push(origin),
                    }
                    positions.push(position);
                }
            }
        }
        Ok(positions)
    }

    /// Unlike in ORDER BY, a bare name is first an input column, then an output, whose position is returned too.
    fn bind_grouping_key(
        &mut self,
        key: &ast::Expr,
        clauses: &mut SelectBindState,
    ) -> Result<(Expr, Option<usize>), Miss> {
        let names = &clauses.scope.namespace;
        let name = if let ast::Expr::Identifier(name) = key { Some(name.value.as_str()) } else { None };
        let position = self
            .resolve_output_index(key, &clauses.column_names)?
            .filter(|_| !name.is_some_and(|name| names.has_column(name)));
        let Some(item) = position.map(|position| &mut clauses.select.items[position]) else {
            return Ok((self.bind_expr(key, &clauses.scope)?, None));
        };
        match name {
            Some(name)
                if names.has_opaque_table() && !matches!(item, Expr::Column(column) if *column.name == *name) =>
            {
                Err(Miss::UnknownName(name.to_owned()))
            }
            _ => {
                *item = to_typed_expr(item.clone());
                Ok((self.copy_expr(item)?, position))
            }
        }
    }
}

/// Where `expr` is in `list`, after adding it if it was not.
pub fn find_or_push(list: &mut Vec<Expr>, expr: Expr) -> usize {
    list.iter().position(|listed| *listed == expr).unwrap_or_else(|| {
        list.push(expr);
        list.len() - 1
    })
}

/// The name of an output without an alias, as PostgreSQL's `FigureColname` chooses it.
enum OutputName {
    Strong(String),
    /// A cast or a CASE around it gives its own name instead.
    Weak(String),
}

impl OutputName {
    fn into_name(self) -> String {
        let (OutputName::Strong(name) | OutputName::Weak(name)) = self;
        name
    }

    fn or_weak(self, name: String) -> OutputName {
        if matches!(self, OutputName::Strong(_)) { self } else { OutputName::Weak(name) }
    }
}

fn infer_output_name(expr: &ast::Expr) -> Result<OutputName, Miss> {
    let strong = |name: &str| OutputName::Strong(name.to_owned());
    let type_name = |data_type| {
        let sql = super::expr::bind_type_name(data_type)?.sql;
        let bare = sql.split(['(', '[', ' ']).next().and_then(|name| name.rsplit('.').next());
        Ok(bare.unwrap_or_default().trim_matches('"').to_owned())
    };
    Ok(match strip_parentheses(expr) {
        ast::Expr::Identifier(name) => strong(&name.value),
        ast::Expr::CompoundIdentifier(names) => strong(names.last().map_or("", |name| &name.value)),
        ast::Expr::Function(function) => strong(&split_object_name(&function.name)?.1.value),
        ast::Expr::Cast { expr, data_type, .. } => infer_output_name(expr)?.or_weak(type_name(data_type)?),
        ast::Expr::TypedString(typed) => OutputName::Weak(type_name(&typed.data_type)?),
        ast::Expr::Interval(_) => OutputName::Weak("interval".to_owned()),
        ast::Expr::Case { else_result: Some(otherwise), .. } => {
            infer_output_name(otherwise)?.or_weak("case".to_owned())
        }
        ast::Expr::Case { .. } => OutputName::Weak("case".to_owned()),
        ast::Expr::Collate { expr, .. } => infer_output_name(expr)?,
        ast::Expr::Extract { .. } => strong("extract"),
        ast::Expr::Substring { .. } => strong("substring"),
        ast::Expr::Position { .. } => strong("position"),
        ast::Expr::Trim { trim_where: Some(ast::TrimWhereField::Leading), .. } => strong("ltrim"),
        ast::Expr::Trim { trim_where: Some(ast::TrimWhereField::Trailing), .. } => strong("rtrim"),
        ast::Expr::Trim { .. } => strong("btrim"),
        ast::Expr::AtTimeZone { .. } => strong("timezone"),
        ast::Expr::Array(_) => strong("array"),
        ast::Expr::Exists { negated: false, .. } => strong("exists"),
        ast::Expr::Subquery(query) => match query.body.as_select().and_then(|select| select.projection.first()) {
            Some(ast::SelectItem::ExprWithAlias { alias, .. }) => strong(&alias.value),
            Some(ast::SelectItem::UnnamedExpr(expr)) => OutputName::Strong(infer_output_name(expr)?.into_name()),
            _ => return Err(Miss::Unsupported("a subquery without an alias in the select list")),
        },
        _ => OutputName::Weak("?column?".to_owned()),
    })
}

/// Whether PostgreSQL could take an expression for one of the keys, though we find it to be made of others. The two
/// differ in a set that blanks the part and keeps the whole.
fn has_ambiguous_key(keys: &[Expr], select: &Select) -> bool {
    fn is_made_of(expr: &Expr, parts: &[&Expr], keys: &[Expr]) -> bool {
        match expr {
            _ if keys.contains(expr) || expr.is_aggregate() => false,
            Expr::Apply(Op::Call(Builtin::Grouping), _) => false,
            Expr::Apply(_, operands) => operands.iter().any(|it| parts.contains(&it) || is_made_of(it, parts, keys)),
            _ => false,
        }
    }
    let parts: Vec<_> =
        keys.iter().filter(|&key| keys.iter().any(|it| it != key && it.contains(&|part| part == key))).collect();
    keys.iter().any(|key| key.contains(&|part| matches!(part, Expr::Query(_))))
        || select.items.iter().chain(&select.having).any(|expr| is_made_of(expr, &parts, keys))
}
