//! Binds calls of functions, aggregates and window functions.
//!
//! A call is evaluated upstream once per distinct value instead of once per row, and the result may be cached. A
//! function must therefore be known to return the same result for the same arguments and settings, or to depend only on
//! state that [`Dependencies`] can represent.

use sqlparser::ast::{self, Expr as Ast};

use super::scope::Scope;
use super::{Binder, OUTER_AGGREGATE, bind_sort_order, split_object_name};
use crate::catalog::{Routine, Volatility};
use crate::lexer::keywords::{self, KEYWORD_VALUES, KeywordSet};
use crate::lexer::quote;
use crate::miss::Miss;
use crate::sql::tree::{Builtin, Dependencies, Expr, ExprRole, Op, OpaqueSyntax, REGRESSION_FUNCTIONS};

/// Built-in functions that are only stable because they follow the settings for dates, numbers and text.
static SETTINGS_DEPENDENT: KeywordSet = KeywordSet::new(
    "array_agg array_to_json array_to_string concat concat_ws date date_add date_part \
    date_subtract date_trunc extract format generate_series json_agg json_build_array json_build_object json_object_agg \
    jsonb_agg jsonb_build_array jsonb_build_object jsonb_object_agg length make_timestamptz money numeric quote_literal \
    quote_nullable row_to_json timestamp timestamptz timezone to_char to_date to_json to_jsonb to_number to_timestamp",
);

/// A `timetz` takes today's offset, and `age` with one argument today's date.
static CLOCK_DEPENDENT: KeywordSet = KeywordSet::new(
    "age now time timetz transaction_timestamp current_date current_time current_timestamp \
    localtime localtimestamp",
);

static SESSION_DEPENDENT: KeywordSet = KeywordSet::new(
    "current_database current_setting pg_has_role current_catalog current_role current_user \
    session_user user",
);

fn get_built_in_dependencies(name: &str) -> Dependencies {
    Dependencies {
        clock: CLOCK_DEPENDENT.contains(name),
        session: SESSION_DEPENDENT.contains(name),
        ..Dependencies::NONE
    }
}

pub fn bind_keyword_value(word: &str) -> Option<Expr> {
    // The schema depends on the `search_path`, as user code may.
    let reads = Dependencies { user_code: word == "current_schema", ..get_built_in_dependencies(word) };
    KEYWORD_VALUES
        .contains(word)
        .then(|| SyntaxBuilder { dependencies: reads, ..SyntaxBuilder::new(word) }.finish_scalar())
}

fn get_routine_dependencies(name: &str, routine: &Routine) -> Option<Dependencies> {
    match (routine.volatility, routine.is_built_in) {
        (Volatility::Volatile, _) => None,
        (Volatility::Immutable, false) => Some(Dependencies { user_code: true, ..Dependencies::NONE }),
        (_, false) => Some(Dependencies { user_code: true, ..Dependencies::TABLES }),
        (Volatility::Immutable, true) => Some(Dependencies::NONE),
        (_, true) if SETTINGS_DEPENDENT.contains(name) => Some(Dependencies::NONE),
        (_, true) => Some(get_built_in_dependencies(name)).filter(|&reads| reads != Dependencies::NONE),
    }
}

/// Builds a [`OpaqueSyntax`] from left to right.
pub struct SyntaxBuilder {
    fragments: Vec<String>,
    current_fragment: String,
    arguments: Vec<Expr>,
    routine: Option<String>,
    dependencies: Dependencies,
}

impl SyntaxBuilder {
    pub fn new(text: &str) -> Self {
        SyntaxBuilder {
            fragments: Vec::new(),
            current_fragment: text.to_owned(),
            arguments: Vec::new(),
            routine: None,
            dependencies: Dependencies::NONE,
        }
    }

    pub fn text(mut self, text: &str) -> Self {
        self.current_fragment.push_str(text);
        self
    }

    pub fn argument(mut self, argument: Expr) -> Self {
        self.fragments.push(std::mem::take(&mut self.current_fragment));
        self.arguments.push(argument);
        self
    }

    pub fn list(self, arguments: Vec<Expr>) -> Self {
        let add =
            |template: Self, (index, argument)| template.text(if index > 0 { ", " } else { "" }).argument(argument);
        arguments.into_iter().enumerate().fold(self, add)
    }

    pub fn routine(self, name: &str) -> Self {
        SyntaxBuilder { routine: Some(name.to_owned()), ..self }
    }

    pub fn finish_scalar(self) -> Expr {
        self.finish(ExprRole::Scalar)
    }

    pub fn finish(mut self, role: ExprRole) -> Expr {
        self.fragments.push(self.current_fragment);
        let syntax =
            OpaqueSyntax { fragments: self.fragments, routine: self.routine, role, dependencies: self.dependencies };
        Expr::Apply(Op::Syntax(Box::new(syntax)), self.arguments)
    }
}

fn build_row_constructor(fields: Vec<Expr>) -> Expr {
    SyntaxBuilder::new(OpaqueSyntax::ROW).list(fields).text(")").finish(ExprRole::Inseparable)
}

/// What stands between a call's parentheses.
struct CallArguments<'a> {
    values: Vec<Expr>,
    is_star: bool,
    is_distinct: bool,
    order: &'a [ast::OrderByExpr],
}

impl Binder<'_> {
    /// An aggregate belongs to the innermost query whose columns it names, and makes that query aggregate even if
    /// nothing reads its value. One that belongs to an outer query is refused.
    pub(super) fn bind_call(&mut self, call: &ast::Function, scope: &Scope) -> Result<Expr, Miss> {
        let first_reference = self.references.len();
        let expr = self.bind_call_unchecked(call, scope)?;
        if expr.is_aggregate() || matches!(expr, Expr::Apply(Op::Call(Builtin::Grouping), _)) {
            let depth = scope.depth();
            let references = self.references[first_reference..].iter().filter(|reference| reference.depth <= depth);
            match references.max_by_key(|reference| (reference.depth, !reference.may_be_outer)) {
                Some(innermost) if innermost.depth < depth => return Err(OUTER_AGGREGATE),
                Some(innermost) if innermost.may_be_outer => return Err(Miss::UnknownName(call.name.to_string())),
                _ => {}
            }
        }
        Ok(expr)
    }

    fn bind_call_unchecked(&mut self, call: &ast::Function, scope: &Scope) -> Result<Expr, Miss> {
        let (schema, name) = split_object_name(&call.name)?;
        let arguments = match (&call.args, &call.parameters, call.null_treatment) {
            (ast::FunctionArguments::List(list), ast::FunctionArguments::None, None) => {
                self.bind_arguments(&name.value, list, scope)?
            }
            _ => return Err(Miss::Unsupported("a form of function call that is not matched")),
        };
        let is_keyword = schema.is_none() && name.quote_style.is_none();
        let name = name.value.as_str();
        let builtin = Builtin::ALL.into_iter().find(|builtin| builtin.name() == name);
        if let Some(builtin) = builtin.filter(|_| is_keyword && call.over.is_none()) {
            return Ok(Expr::Apply(Op::Call(builtin), arguments.values));
        } else if is_keyword && name == "row" && !arguments.is_star {
            return Ok(build_row_constructor(arguments.values));
        } else if is_keyword && keywords::is_reserved(name) && !matches!(name, "left" | "right")
            || matches!(name, "cube" | "rollup")
        {
            return Err(Miss::Unparsed(format!("{name} stands where a function was expected")));
        }
        let (mut template, routine) = self.resolve_callee(schema.map(|schema| schema.value.as_str()), name)?;
        let Routine { is_aggregate: aggregate, is_built_in: built_in, is_installed: installed, .. } = *routine;
        if routine.returns_set {
            return match built_in && self.is_single_column_set(name, &arguments.values) {
                true => Ok(template.list(arguments.values).text(")").finish(ExprRole::SetReturning)),
                false => Err(Miss::UnsafeFunction(name.to_owned())),
            };
        }
        let filter = call.filter.as_ref().map(|filter| self.bind_expr(filter, scope)).transpose()?;
        let CallArguments { values, is_star: star, is_distinct: distinct, order } = arguments;
        if aggregate
            && ((built_in && (values.len() <= 1 || REGRESSION_FUNCTIONS.contains(name))) || (installed && !distinct))
            && order.is_empty()
            && call.within_group.is_empty()
            && call.over.is_none()
        {
            let arguments = [filter.unwrap_or(Expr::Bool(true))].into_iter().chain(values).collect();
            return Ok(Expr::Apply(Op::Aggregate { name: name.to_owned(), distinct }, arguments));
        }
        template =
            template.text(if distinct { "DISTINCT " } else { "" }).text(if star { "*" } else { "" }).list(values);
        template = self.bind_order_by(template, order, scope)?.text(")");
        if !call.within_group.is_empty() {
            template = self.bind_order_by(template.text(" WITHIN GROUP ("), &call.within_group, scope)?.text(")");
        }
        if let Some(filter) = filter {
            template = template.text(" FILTER (WHERE ").argument(filter).text(")");
        }
        Ok(match &call.over {
            Some(window) => {
                self.bind_window(template.text(" OVER ("), window, scope)?.text(")").finish(ExprRole::Window)
            }
            None if aggregate => template.finish(ExprRole::Aggregate { distinct }),
            None => template.finish_scalar(),
        })
    }

    /// The start of a call, up to its opening parenthesis.
    pub(super) fn resolve_callee(&self, schema: Option<&str>, name: &str) -> Result<(SyntaxBuilder, &Routine), Miss> {
        let unsafe_function = || Miss::UnsafeFunction(name.to_owned());
        let routine = self.catalog.resolve_routine(schema, name).ok_or_else(|| Miss::UnknownName(name.to_owned()))?;
        let reads = get_routine_dependencies(name, routine).ok_or_else(unsafe_function)?;
        let template = match routine.is_built_in {
            true => SyntaxBuilder::new(&quote::identifier(name)).routine(name),
            false if routine.is_installed => SyntaxBuilder::new(&quote::qualified(&routine.schema, name)).routine(name),
            false => SyntaxBuilder::new(&quote::qualified(&routine.schema, name)),
        };
        Ok((SyntaxBuilder { dependencies: reads, ..template }.text("("), routine))
    }

    fn bind_arguments<'l>(
        &mut self,
        function: &str,
        list: &'l ast::FunctionArgumentList,
        scope: &Scope,
    ) -> Result<CallArguments<'l>, Miss> {
        let star = matches!(list.args[..], [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)]);
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        Ok(CallArguments {
            values: if star {
                Vec::new()
            } else {
                self.bind_argument_values(function, is_distinct, &list.args, scope)?
            },
            is_star: star,
            is_distinct,
            order: match list.clauses.as_slice() {
                [] => &[],
                [ast::FunctionArgumentClause::OrderBy(order)] => order,
                _ => return Err(Miss::Unsupported("a clause in a call that PostgreSQL lacks")),
            },
        })
    }

    pub(super) fn bind_argument_values(
        &mut self,
        function: &str,
        is_distinct: bool,
        list: &[ast::FunctionArg],
        scope: &Scope,
    ) -> Result<Vec<Expr>, Miss> {
        const UNSUPPORTED: Miss = Miss::Unsupported("a named or whole-row argument");
        let value = |argument: &ast::FunctionArg| {
            let ast::FunctionArg::Unnamed(argument) = argument else { return Err(UNSUPPORTED) };
            match (self.bind_whole_row(function, function == "count" && !is_distinct, argument, scope)?, argument) {
                (Some(row), _) => Ok(row),
                (None, ast::FunctionArgExpr::Expr(expr)) => self.bind_expr(expr, scope),
                _ => Err(UNSUPPORTED),
            }
        };
        list.iter().map(value).collect()
    }

    fn bind_order_by(
        &mut self,
        mut template: SyntaxBuilder,
        keys: &[ast::OrderByExpr],
        scope: &Scope,
    ) -> Result<SyntaxBuilder, Miss> {
        for (index, key) in keys.iter().enumerate() {
            let order = bind_sort_order(index, key)?;
            template =
                template.text(if index == 0 { " ORDER BY " } else { ", " }).argument(self.bind_expr(&key.expr, scope)?);
            template = template.text(order.direction_sql());
        }
        Ok(template)
    }

    fn bind_window(
        &mut self,
        mut template: SyntaxBuilder,
        window: &ast::WindowType,
        scope: &Scope,
    ) -> Result<SyntaxBuilder, Miss> {
        let spec = match window {
            ast::WindowType::WindowSpec(spec) => Some(spec),
            ast::WindowType::NamedWindow(name) => scope.windows.iter().find_map(|defined| match &defined.1 {
                ast::NamedWindowExpr::WindowSpec(spec) if defined.0.value == name.value => Some(spec),
                _ => None,
            }),
        };
        let spec =
            spec.filter(|spec| spec.window_name.is_none()).ok_or(Miss::Unsupported("a window based on another"))?;
        if !spec.partition_by.is_empty() {
            template = template.text("PARTITION BY ").list(self.bind_exprs(&spec.partition_by, scope)?);
        }
        template = self.bind_order_by(template, &spec.order_by, scope)?;
        if let Some(frame) = &spec.window_frame {
            template =
                self.bind_frame_bound(template.text(&format!(" {} BETWEEN ", frame.units)), &frame.start_bound, scope)?;
            let end = frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow);
            template = self.bind_frame_bound(template.text(" AND "), end, scope)?;
        }
        Ok(template)
    }

    fn bind_frame_bound(
        &mut self,
        template: SyntaxBuilder,
        bound: &ast::WindowFrameBound,
        scope: &Scope,
    ) -> Result<SyntaxBuilder, Miss> {
        let (offset, direction) = match bound {
            ast::WindowFrameBound::CurrentRow => return Ok(template.text("CURRENT ROW")),
            ast::WindowFrameBound::Preceding(offset) => (offset, " PRECEDING"),
            ast::WindowFrameBound::Following(offset) => (offset, " FOLLOWING"),
        };
        Ok(match offset {
            Some(offset) => template.argument(self.bind_expr(offset, scope)?).text(direction),
            None => template.text("UNBOUNDED").text(direction),
        })
    }

    /// The calls that SQL spells with keywords between the arguments.
    pub(super) fn bind_keyword_call(&mut self, expr: &Ast, scope: &Scope) -> Result<Expr, Miss> {
        let (opening, routine, parts): (String, _, Vec<(&str, Option<&Ast>)>) = match expr {
            Ast::Extract { field, syntax: ast::ExtractSyntax::From, expr } => {
                let field =
                    if let ast::DateTimeField::Custom(name) = field { name.value.clone() } else { field.to_string() };
                (format!("EXTRACT({}", quote::literal(&field.to_ascii_lowercase())), None, vec![(" FROM ", Some(expr))])
            }
            Ast::Position { expr, r#in } => ("POSITION(".into(), None, vec![("", Some(expr)), (" IN ", Some(r#in))]),
            Ast::Substring { expr, substring_from, substring_for, special, shorthand: false } => {
                let (from, length) = if *special { (", ", ", ") } else { (" FROM ", " FOR ") };
                let parts =
                    vec![("", Some(&**expr)), (from, substring_from.as_deref()), (length, substring_for.as_deref())];
                ("SUBSTRING(".into(), Some("substring"), parts)
            }
            Ast::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let opening = format!("TRIM({} ", trim_where.as_ref().unwrap_or(&ast::TrimWhereField::Both));
                (opening, None, vec![("", trim_what.as_deref()), (" FROM ", Some(expr))])
            }
            Ast::Tuple(fields) => return Ok(build_row_constructor(self.bind_exprs(fields, scope)?)),
            Ast::Array(array) if array.named => {
                return Ok(SyntaxBuilder::new(OpaqueSyntax::ARRAY)
                    .list(self.bind_exprs(&array.elem, scope)?)
                    .text("]")
                    .finish_scalar());
            }
            _ => return Err(Miss::Unsupported("a kind of expression that is not matched")),
        };
        let mut template = SyntaxBuilder { routine: routine.map(str::to_owned), ..SyntaxBuilder::new(&opening) };
        for (keyword, argument) in parts {
            if let Some(argument) = argument {
                template = template.text(keyword).argument(self.bind_expr(argument, scope)?);
            }
        }
        Ok(template.text(")").finish_scalar())
    }
}
