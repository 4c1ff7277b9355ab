//! A query's [`ScanRequirements`], expressed in values instead of dictionary codes.
//!
//! Rows written since the build may contain values that are in no dictionary, so only a predicate on values can
//! determine whether a query reads those rows.

use std::ops::Bound;
use std::sync::Arc;

use super::grain::Grain;
use super::{DimensionId, MeasureId};
use crate::value::Value;

/// The part of a cube that a query reads.
#[derive(Clone, Debug)]
pub struct ScanRequirements {
    pub dimensions: Vec<DimensionId>,
    pub measures: Vec<MeasureId>,
    /// True of every row that the query counts. It may be true of other rows too.
    pub condition: Condition,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// True when empty, which also stands for a term that only the warehouse can evaluate.
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Test(DimensionId, ValueTest),
    /// A test of a grain's dimension, which the subject of a row that counts passes too.
    Bucket(Arc<Grain>, ValueTest),
}

/// A test of one value. NULL passes only `IsNull`.
///
/// The operands are not NULL, and `Value::compare` orders them against the dimension's values as PostgreSQL does.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueTest {
    IsNull,
    Range(Bound<Value>, Bound<Value>),
    OneOf(Vec<Value>),
    NoneOf(Vec<Value>),
}
