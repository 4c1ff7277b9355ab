//! The parsed form of cubegate's own statements.

use super::alter::AlterAction;
use super::definition::{ColumnName, OptionSetting, ParsedDefinition};

#[derive(Clone, Debug)]
pub enum AdminStatement {
    Create { definition: ParsedDefinition, on_conflict: OnConflict, wait: bool },
    ExplainCreate(ParsedDefinition),
    Refresh { cube: String, if_exists: bool, scope: RefreshScope, wait: bool },
    Alter { cube: String, alteration: CubeAlteration },
    Drop { cube: String, if_exists: bool },
    Optimize { cube: String, wait: bool },
    Recommend,
    CancelJob(i64),
    RetryJob(i64),
    Verify { cube: String, is_full: bool },
    Export,
    Show { listing: ShowTarget, cube: Option<String> },
    ShowCreate(String),
    ShowQueries(QueryLogTarget),
    Access(AccessStatement),
}

/// What `CREATE CUBE` does if a cube of that name exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Fail,
    Skip,
    Replace,
}

#[derive(Clone, Debug)]
pub enum RefreshScope {
    Changes,
    Range(RangeBounds),
    Full,
}

/// Two values of the partition column, both included.
#[derive(Clone, Debug)]
pub struct RangeBounds {
    pub low: String,
    pub high: String,
}

#[derive(Clone, Debug)]
pub enum CubeAlteration {
    Enable(bool),
    Merge(Option<RangeBounds>),
    Rename(String),
    Set(Vec<OptionSetting>),
    Redefine { changes: Vec<AlterAction>, wait: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShowTarget {
    Cubes,
    Cuboids,
    Segments,
    Jobs,
    Gateways,
}

#[derive(Clone, Debug)]
pub enum QueryLogTarget {
    Queries { cube: Option<String>, limit: u32 },
    Shapes { limit: u32 },
    Statistics,
}

#[derive(Clone, Debug)]
pub enum AccessStatement {
    Create(RuleDefinition),
    ExplainCreate(RuleDefinition),
    Drop {
        name: String,
        cube: Option<String>,
        if_exists: bool,
    },
    /// Without a role, it shows every role that the caller may see.
    Show {
        role: Option<String>,
    },
    ShowOwn,
    ShowRules,
    ShowAudit,
}

/// A rule as it was written.
#[derive(Clone, Debug)]
pub struct RuleDefinition {
    pub name: String,
    pub cube: String,
    pub role: String,
    pub row_predicate: Option<String>,
    pub hidden_columns: Vec<ColumnName>,
    pub is_forced: bool,
}
