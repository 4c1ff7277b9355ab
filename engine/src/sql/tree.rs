//! The bound tree: a query with every name resolved, its CTEs inlined and its simple subqueries pulled up.
//!
//! Two expressions that are equal in this tree are equivalent in PostgreSQL. The converse need not hold, which causes
//! only a miss. With grouping sets it could cause a wrong result, so the binder rejects the keys for which it could
//! matter.

use std::ops::BitOr;
use std::sync::Arc;

use super::constant::Constant;
use super::types::{TypeName, resolve_arithmetic_type};
use super::view_marker::ViewMarker;
use crate::lexer::keywords::KeywordSet;
use crate::lexer::{Token, TokenKind};
use crate::model::grain::Grain;
use crate::model::{DimensionId, TableId};
use crate::value::{Operator, Type};

pub static REGRESSION_FUNCTIONS: KeywordSet = KeywordSet::new(
    "corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy",
);

/// One item of one FROM clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RelationId {
    Query(u32),
    /// A table of the cube that the enclosing SELECT is being matched to.
    Cube(TableId),
}

/// A position in a plan's list of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanNodeId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub relation: RelationId,
    pub name: Arc<str>,
    pub ty: Option<Type>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Column(Column),
    /// A dimension of the enclosing block's cube.
    Dimension(DimensionId, Type),
    /// A column of the rows that a block gives.
    Output(ScanNodeId, usize),
    Constant(Constant),
    /// A number of the planner's own.
    Integer(i64),
    Bool(bool),
    Null,
    Apply(Op, Vec<Expr>),
    Query(Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// The functions that the planner looks into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Coalesce,
    NullIf,
    Greatest,
    Least,
    Round,
    Abs,
    Grouping,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    And,
    Or,
    Not,
    IsNull,
    /// `IS TRUE` or `IS FALSE`.
    Is(bool),
    NotDistinct,
    Compare(Comparison),
    /// The subject, then the list.
    In,
    /// The subject, then a subquery or an array.
    Any(Comparison),
    All(Comparison),
    Exists,
    Arithmetic(Operator),
    Negate,
    /// Conditions and results in turn, then the ELSE.
    Case,
    Cast(TypeName),
    /// Casts its first argument to the type of its second, a block's column.
    CastLike,
    Call(Builtin),
    /// The square root of a variance of this type, as a standard deviation takes it.
    SquareRoot(Type),
    /// A built-in aggregate of at most one argument, one of [`REGRESSION_FUNCTIONS`], or one that the gateway installed. The
    /// FILTER comes first, and is TRUE when there is none.
    Aggregate {
        name: String,
        distinct: bool,
    },
    /// The first or the last value that the subject of `grain` can have in the bucket that its argument names. The first
    /// stands in for the subject, where an expression is constant on each bucket.
    BucketBound {
        grain: Arc<Grain>,
        is_last: bool,
    },
    /// The size of the union of an output's sets. Its argument is the text of an array of that scan's row indexes.
    MergedCount(ScanNodeId, usize),
    Syntax(Box<OpaqueSyntax>),
    View(ViewMarker),
}

/// A form that only the upstream evaluates.
#[derive(Clone, Debug, PartialEq)]
pub struct OpaqueSyntax {
    /// The text before, between and after the arguments.
    pub fragments: Vec<String>,
    /// The built-in function or operator it means, if it names one.
    pub routine: Option<String>,
    pub role: ExprRole,
    pub dependencies: Dependencies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExprRole {
    Scalar,
    /// It cannot be replaced by its value: COLLATE would be lost, and a row constructor is compared field by field.
    Inseparable,
    Aggregate {
        distinct: bool,
    },
    Window,
    SetReturning,
}

/// What a value depends on besides its arguments and the settings for dates, numbers and text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    pub session: bool,
    pub clock: bool,
    pub tables: bool,
    /// A function that someone defined, which may resolve names by the session's `search_path`.
    pub user_code: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub body: QueryBody,
    pub order: Vec<SortKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortKey {
    /// A position in the select list.
    pub item_index: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryBody {
    Select(Box<Select>),
    SetOperation { operator: &'static str, all: bool, left: Box<Query>, right: Box<Query> },
    Values(Vec<Vec<Expr>>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    /// The select list, then the expressions that only ORDER BY or DISTINCT ON uses.
    pub items: Vec<Expr>,
    pub visible_count: usize,
    pub distinct: bool,
    pub distinct_on: Vec<usize>,
    pub from: Option<From>,
    /// The terms of the WHERE clause.
    pub filter: Vec<Expr>,
    /// Set for every SELECT that aggregates.
    pub grouping: Option<Grouping>,
    pub having: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub keys: Vec<Expr>,
    /// Positions in `keys`. A plain GROUP BY is one set.
    pub sets: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum From {
    /// The OID is known for a table of some cube.
    Table {
        id: RelationId,
        sql: String,
        oid: Option<u32>,
        /// The owner of the view that reads it, if the current role could not read the same rows itself.
        owner: Option<u32>,
        /// It is read through a view that is an access boundary.
        is_hidden: bool,
    },
    /// Its columns are named by [`format_column_name`].
    Derived {
        id: RelationId,
        query: Box<Query>,
    },
    ScanNode(ScanNodeId),
    Join {
        kind: JoinKind,
        left: Box<From>,
        right: Box<From>,
        on: Vec<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
}

pub fn format_column_name(position: usize) -> Arc<str> {
    format!("c{position}").into()
}

/// The inverse of [`format_column_name`].
pub fn parse_column_name(name: &str) -> Option<usize> {
    name.strip_prefix('c')?.parse().ok()
}

impl RelationId {
    /// `relation_count` counts the IDs in use.
    pub fn allocate(relation_count: &mut u32) -> RelationId {
        *relation_count += 1;
        RelationId::Query(*relation_count)
    }

    pub fn cube_table(self) -> Option<TableId> {
        if let RelationId::Cube(table) = self { Some(table) } else { None }
    }
}

impl OpaqueSyntax {
    pub const ROW: &str = "ROW(";
    pub const ARRAY: &str = "ARRAY[";
}

impl Dependencies {
    pub const NONE: Dependencies = Dependencies { session: false, clock: false, tables: false, user_code: false };
    pub const TABLES: Dependencies = Dependencies { tables: true, ..Dependencies::NONE };
}

impl BitOr for Dependencies {
    type Output = Dependencies;

    fn bitor(self, other: Dependencies) -> Dependencies {
        Dependencies {
            session: self.session || other.session,
            clock: self.clock || other.clock,
            tables: self.tables || other.tables,
            user_code: self.user_code || other.user_code,
        }
    }
}

impl SortKey {
    /// As it follows a sort key.
    pub fn direction_sql(self) -> &'static str {
        match (self.descending, self.nulls_first) {
            (false, false) => " ASC",
            (false, true) => " ASC NULLS FIRST",
            (true, false) => " DESC NULLS LAST",
            (true, true) => " DESC",
        }
    }
}

impl Comparison {
    pub const ALL: [Comparison; 6] = {
        use Comparison::*;
        [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
    };

    pub fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">="][self as usize]
    }

    /// With the operands swapped.
    pub fn commuted(self) -> Self {
        Self::ALL[[0, 1, 4, 5, 2, 3][self as usize]]
    }

    pub fn negated(self) -> Self {
        Self::ALL[[1, 0, 5, 4, 3, 2][self as usize]]
    }

    pub fn accepts(self, order: std::cmp::Ordering) -> bool {
        [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le(), order.is_gt(), order.is_ge()][self as usize]
    }
}

impl Builtin {
    pub const ALL: [Builtin; 7] = {
        use Builtin::*;
        [Coalesce, NullIf, Greatest, Least, Round, Abs, Grouping]
    };

    pub fn name(self) -> &'static str {
        ["coalesce", "nullif", "greatest", "least", "round", "abs", "grouping"][self as usize]
    }
}

pub fn operator_symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Add => "+",
        Operator::Subtract => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
        Operator::Remainder => "%",
    }
}

impl Op {
    pub fn apply<const N: usize>(self, arguments: [Expr; N]) -> Expr {
        Expr::Apply(self, arguments.into())
    }

    /// The function or operator that PostgreSQL looks up by name for this.
    pub fn routine_name(&self) -> Option<&str> {
        match self {
            Op::Compare(comparison) | Op::Any(comparison) | Op::All(comparison) => Some(comparison.symbol()),
            Op::NotDistinct | Op::In | Op::Call(Builtin::NullIf) => Some("="),
            Op::Arithmetic(operator) => Some(operator_symbol(*operator)),
            Op::Negate => Some("-"),
            Op::Call(builtin @ (Builtin::Round | Builtin::Abs)) => Some(builtin.name()),
            Op::Aggregate { name, .. } => Some(name),
            Op::Syntax(syntax) => syntax.routine.as_deref(),
            _ => None,
        }
    }

    pub fn role(&self) -> ExprRole {
        match self {
            Op::Aggregate { distinct, .. } => ExprRole::Aggregate { distinct: *distinct },
            Op::Syntax(syntax) => syntax.role,
            _ => ExprRole::Scalar,
        }
    }
}

impl Expr {
    /// The constant, as a definition has it.
    pub fn one() -> Expr {
        Expr::Constant(Constant::new(&Token { kind: TokenKind::Number, text: "1", start: 0 }, None))
    }

    pub fn cast(self, ty: Type) -> Expr {
        if self.ty() == Some(ty) { self } else { Op::Cast(TypeName::from_type(ty)).apply([self]) }
    }

    pub fn conjunction(mut terms: Vec<Expr>) -> Expr {
        if terms.len() > 1 { Expr::Apply(Op::And, terms) } else { terms.pop().unwrap_or(Expr::Bool(true)) }
    }

    pub fn disjunction(mut terms: Vec<Expr>) -> Expr {
        if terms.len() > 1 { Expr::Apply(Op::Or, terms) } else { terms.pop().unwrap_or(Expr::Bool(false)) }
    }

    /// The terms that must all be true for this to be.
    pub fn into_terms(self) -> Vec<Expr> {
        match self {
            Expr::Apply(Op::And, terms) => terms.into_iter().flat_map(Expr::into_terms).collect(),
            Expr::Bool(true) => Vec::new(),
            term => vec![term],
        }
    }

    /// The type, where it follows from the tree alone.
    pub fn ty(&self) -> Option<Type> {
        match self {
            Expr::Column(column) => column.ty,
            Expr::Dimension(_, ty) => Some(*ty),
            Expr::Constant(constant) => constant.number_type(),
            Expr::Integer(number) => Some(if i32::try_from(*number).is_ok() { Type::Int4 } else { Type::Int8 }),
            Expr::Bool(_) => Some(Type::Bool),
            Expr::Apply(Op::Cast(name), _) => name.unmodified_type,
            Expr::Apply(Op::BucketBound { grain, .. }, _) => Some(grain.subject_type),
            // Negating a constant can move it across the bounds of an integer type.
            Expr::Apply(Op::Negate, operand) => operand[0].ty().filter(|ty| matches!(ty, Type::Int4 | Type::Float8)),
            Expr::Apply(Op::Arithmetic(operator), operands) if *operator != Operator::Remainder => {
                resolve_arithmetic_type(operands[0].ty()?, operands[1].ty()?)
            }
            _ => None,
        }
    }

    /// The operand of a cast that changes no value: `varchar` to `text` and back, or an integer to a wider type.
    pub fn strip_lossless_casts(&self) -> &Expr {
        let Expr::Apply(Op::Cast(TypeName { unmodified_type: Some(to), .. }), operand) = self else { return self };
        match (operand[0].ty(), to) {
            (Some(Type::Text | Type::Varchar), Type::Text | Type::Varchar)
            | (Some(Type::Int2), Type::Int4)
            | (Some(Type::Int2 | Type::Int4), Type::Int8) => operand[0].strip_lossless_casts(),
            _ => self,
        }
    }

    /// Whether `test` holds for this or a part of it, not looking into subqueries.
    pub fn contains(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self)
            || matches!(self, Expr::Apply(_, arguments) if arguments.iter().any(|argument| argument.contains(test)))
    }

    /// The parts of a constructor with this opening: [`OpaqueSyntax::ROW`] or [`OpaqueSyntax::ARRAY`].
    pub fn as_constructor(&self, opening: &str) -> Option<&[Expr]> {
        match self {
            Expr::Apply(Op::Syntax(syntax), parts) if syntax.fragments[0] == opening => Some(parts),
            _ => None,
        }
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self, Expr::Apply(op, _) if matches!(op.role(), ExprRole::Aggregate { .. }))
    }

    /// Whether it reads or returns several rows, after any grouping: a window function or a set-returning one.
    pub fn is_multi_row(&self) -> bool {
        matches!(self, Expr::Apply(op, _) if matches!(op.role(), ExprRole::Window | ExprRole::SetReturning))
    }
}
