//! The aggregates that a cube stores.

use std::fmt;

use super::Expression;
use crate::value::Type;

/// A declared `sum` or `avg` gives both a `Sum` and a `Count`, and a variance gives those and a `Variance`.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub function: Function,
    /// `None` for `count(*)`.
    pub argument: Option<Expression>,
    /// The time of `sum_last`, or the key of `top_n` or `intersect_count`.
    pub key: Option<Expression>,
    /// The parts of an argument that is a row, as in `count(DISTINCT (a, b))`.
    pub fields: Vec<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    CountDistinct,
    /// The sum of squares of integers or numerics, and of floats the sum of squared deviations from their mean.
    Variance,
    ApproxDistinct,
    Percentile,
    /// A distinct count, declared so that `intersect_count` is installed.
    Intersect,
    SumLast,
    /// The sums of the leading keys, `capacity` of them for each row of a cuboid.
    TopN {
        capacity: u32,
    },
}

impl Measure {
    /// `count(*)`.
    pub const ROWS: Measure = Measure { function: Function::Count, argument: None, key: None, fields: Vec::new() };

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.argument.iter().chain(&self.key).chain(&self.fields)
    }

    /// What a distinct count compares: its argument, or that row's fields.
    pub fn compared_expressions(&self) -> &[Expression] {
        if self.fields.is_empty() { self.argument.as_slice() } else { &self.fields }
    }

    /// Their types, unless only the warehouse can tell which values are equal.
    pub fn comparable_types(&self) -> Option<Vec<Type>> {
        self.compared_expressions().iter().map(|part| part.ty.filter(|_| !part.is_nondeterministic())).collect()
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let argument = self.argument.as_ref().map_or("*", |argument| &argument.sql);
        f.write_str(&self.function.format_keyed_call(argument, self.key.as_ref().map(|key| key.sql.as_str())))
    }
}

impl Function {
    /// The aggregates that PostgreSQL lacks, and that the gateway installs for a cube that declares one.
    pub const INSTALLED: [Function; 4] =
        [Function::ApproxDistinct, Function::Percentile, Function::Intersect, Function::SumLast];

    pub fn find_installed(name: &str) -> Option<Function> {
        Function::INSTALLED.into_iter().find(|function| function.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Function::Count | Function::CountDistinct => "count",
            Function::Sum => "sum",
            Function::Min => "min",
            Function::Max => "max",
            Function::Variance => "variance",
            Function::ApproxDistinct => "approx_count_distinct",
            Function::Percentile => "approx_percentile",
            Function::Intersect => "intersect_count",
            Function::SumLast => "sum_last",
            Function::TopN { .. } => "top_n",
        }
    }

    /// The function whose state it keeps.
    pub fn state_function(self) -> Function {
        if self == Function::Intersect { Function::CountDistinct } else { self }
    }

    /// This aggregate of `argument`, as a definition spells it.
    pub fn format_call(self, argument: &str) -> String {
        self.format_keyed_call(argument, None)
    }

    pub fn format_keyed_call(self, argument: &str, key: Option<&str>) -> String {
        let key = key.map(|key| format!(", {key}")).unwrap_or_default();
        match self {
            Function::CountDistinct => format!("count(DISTINCT {argument})"),
            Function::TopN { capacity } => format!("top_n(sum({argument}){key}, {capacity})"),
            _ => format!("{}({argument}{key})", self.name()),
        }
    }
}
