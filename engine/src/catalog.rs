//! A snapshot of the parts of PostgreSQL's catalog that query matching requires.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::value::Type;

#[derive(Debug, Default)]
pub struct Catalog {
    /// The tables of all cubes, by OID.
    pub tables: HashMap<u32, TableInfo>,
    /// The views that statements may name, and the views that those read, by OID. A cube's table is never among them.
    pub views: HashMap<u32, ViewInfo>,
    /// Those views, the relations that they read and the tables of all cubes, by OID. Empty if there is no view.
    pub view_relations: HashMap<u32, RelationInfo>,
    /// PostgreSQL's own functions, by name.
    pub built_in_routines: Arc<HashMap<String, Routine>>,
    /// All user-defined operators, and the user-defined functions whose names have been asked for, by name.
    pub user_routines: HashMap<String, Vec<Routine>>,
    /// Someone has defined an implicit cast between built-in types, which can change what any operator resolves to.
    pub has_custom_casts: bool,
}

#[derive(Debug)]
pub struct TableInfo {
    pub schema: String,
    pub name: String,
    /// In the order of `SELECT *`.
    pub columns: Vec<ColumnInfo>,
    /// The policies that apply to SELECT.
    pub policies: Vec<Policy>,
}

#[derive(Debug)]
pub struct ViewInfo {
    /// The role with whose privileges and row policies it reads. `None` for `security_invoker`.
    pub owner: Option<u32>,
    pub is_security_barrier: bool,
    pub columns: OtherColumns,
    /// The OIDs of the relations that its definition names.
    pub dependencies: Vec<u32>,
    /// A SELECT that means what the view does, with a schema on each table, or why the view cannot be expanded.
    pub sql: Result<String, &'static str>,
    /// `sql` was printed by PostgreSQL.
    pub is_deparsed: bool,
}

#[derive(Debug)]
pub struct RelationInfo {
    pub schema_oid: u32,
    pub schema: String,
    pub name: String,
    pub owner: u32,
    pub has_row_security: bool,
    /// Its row policies bind its owner too.
    pub forces_row_security: bool,
    /// It is in no cube, and is or may include a foreign table, whose rows depend on the reading role's user mapping.
    pub may_be_foreign: bool,
}

/// A relation, and the role whose privileges and row policies apply to reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RelationAccess {
    pub oid: u32,
    /// The owner of the view that reads it. `None` stands for the current role.
    pub owner: Option<u32>,
}

impl RelationAccess {
    pub fn by_current_role(oid: u32) -> RelationAccess {
        RelationAccess { oid, owner: None }
    }

    /// Itself if it is one of `owner_accesses`, and else the equivalent access by the current role.
    pub fn resolve(self, owner_accesses: &[RelationAccess]) -> RelationAccess {
        if owner_accesses.contains(&self) { self } else { RelationAccess::by_current_role(self.oid) }
    }
}

#[derive(Debug)]
pub struct ColumnInfo {
    pub name: Arc<str>,
    pub ty: Option<Type>,
    /// The OID of its type, its type modifier and the OID of its collation.
    pub type_signature: (u32, i32, u32),
    /// Two values that are equal also print alike, unlike `1.0` and `1.00`.
    pub equal_means_identical: bool,
    /// A constraint that holds for every row says so.
    pub not_null: bool,
    /// A unique index on it alone holds for every row.
    pub is_unique: bool,
}

#[derive(Debug)]
pub struct Policy {
    pub oid: u32,
    pub permissive: bool,
    /// Zero stands for PUBLIC.
    pub roles: Vec<u32>,
    /// The `USING` clause, with every name outside `pg_catalog` qualified.
    pub using: String,
    /// It reads no row, and only the catalogs. The caller evaluates it, and lists it as applying only if it is true.
    pub reads_only_catalog: bool,
    /// It reads a relation whose rows can change without a commit, such as a view or a foreign table.
    pub is_volatile: bool,
}

/// The overloads of one name in one schema, described by the worst of them.
#[derive(Debug)]
pub struct Routine {
    pub schema: String,
    pub is_built_in: bool,
    /// It is an aggregate that the gateway installed.
    pub is_installed: bool,
    pub volatility: Volatility,
    pub is_aggregate: bool,
    pub returns_set: bool,
    /// It could be chosen for arguments that a built-in of the same name also takes.
    pub overlaps_built_in: bool,
    /// It takes arguments of built-in types, whether or not a built-in takes the same.
    pub takes_built_in_types: bool,
    /// One of its arguments is of a type that a number could be passed as.
    pub takes_numbers: bool,
}

/// A function or operator that a plan takes to be PostgreSQL's own.
#[derive(Debug)]
pub struct RoutineUse {
    pub name: String,
    /// It is an arithmetic operator, and one of its operands is known to be a number.
    pub is_arithmetic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

impl Routine {
    pub fn is_user_defined(&self) -> bool {
        !(self.is_built_in || self.is_installed)
    }
}

impl Catalog {
    pub fn find_routines(&self, name: &str) -> impl Iterator<Item = &Routine> + Clone + use<'_> {
        self.built_in_routines.get(name).into_iter().chain(self.user_routines.get(name).into_iter().flatten())
    }

    /// The one routine that a call can mean. An unqualified name means the built-in or installed one if there is one,
    /// which [`Catalog::is_shadowed`] confirms once the session's path is known.
    pub fn resolve_routine(&self, schema: Option<&str>, name: &str) -> Option<&Routine> {
        let routines = self.user_routines.get(name).map_or(&[][..], Vec::as_slice);
        match (schema, routines) {
            (None | Some("pg_catalog"), _) if let Some(built_in) = self.built_in_routines.get(name) => Some(built_in),
            (Some(schema), _) => routines.iter().find(|routine| routine.schema == schema),
            (None, [only]) => Some(only),
            (None, _) => routines.iter().find(|routine| routine.is_installed),
        }
    }

    /// Whether a function or operator that someone defined could take the place of the built-in or installed one. One
    /// that is chosen only where no built-in fits is evaluated upstream, and so may stay if its result can be cached.
    pub fn is_shadowed(&self, used: &RoutineUse, search_path: &[String]) -> bool {
        let mut routines = self.find_routines(&used.name);
        let is_installed = routines.clone().any(|routine| routine.is_installed);
        routines.any(|routine| {
            let may_be_chosen = routine.takes_built_in_types && (routine.takes_numbers || !used.is_arithmetic);
            let is_cacheable =
                routine.volatility <= if may_be_chosen { Volatility::Immutable } else { Volatility::Stable };
            routine.is_user_defined()
                && (is_installed || routine.overlaps_built_in || !is_cacheable)
                && search_path.contains(&routine.schema)
        })
    }

    /// Whether a built-in's name may have meant someone's own under `defining`, which `search_path` does not reach.
    pub fn was_shadowed(&self, name: &str, definition_path: &[String], search_path: &[String]) -> bool {
        let is_built_in = !name.starts_with(char::is_alphabetic) || self.built_in_routines.contains_key(name);
        let is_off_path = |schema| definition_path.contains(schema) && !search_path.contains(schema);
        is_built_in && self.find_routines(name).any(|routine| routine.is_user_defined() && is_off_path(&routine.schema))
    }

    pub fn find_column(&self, table: u32, name: &str) -> Option<&ColumnInfo> {
        self.tables.get(&table)?.columns.iter().find(|column| *column.name == *name)
    }

    /// The OID, the schema and the name of each table and view.
    pub fn relations(&self) -> impl Iterator<Item = (u32, &str, &str)> {
        let tables = self.tables.iter().map(|(&oid, table)| (oid, &*table.schema, &*table.name));
        let views = self.view_relations.iter().filter(|(oid, _)| self.views.contains_key(oid));
        tables.chain(views.map(|(&oid, view)| (oid, &*view.schema, &*view.name)))
    }

    /// What a statement reads by naming the relations `oids`: those, and all that their views read.
    pub fn list_accesses(&self, oids: impl IntoIterator<Item = u32>) -> BTreeSet<RelationAccess> {
        self.follow_views(oids, |_| true)
    }

    /// Whether the view `oid` can hide something from the role: it is a `security_barrier`, or it reaches a table or such
    /// a barrier through `owner_accesses` alone.
    pub fn is_access_boundary(&self, oid: u32, owner_accesses: &[RelationAccess]) -> bool {
        let accesses = self.follow_views([oid], |access| owner_accesses.contains(access));
        accesses.iter().any(|access| self.views.get(&access.oid).is_none_or(|view| view.is_security_barrier))
    }

    fn follow_views(
        &self,
        oids: impl IntoIterator<Item = u32>,
        is_followed: impl Fn(&RelationAccess) -> bool,
    ) -> BTreeSet<RelationAccess> {
        let mut pending: Vec<_> = oids.into_iter().map(RelationAccess::by_current_role).collect();
        let mut accesses = BTreeSet::new();
        while let Some(access) = pending.pop() {
            if let (true, Some(view)) = (accesses.insert(access), self.views.get(&access.oid)) {
                let reads = view.dependencies.iter().map(|&oid| RelationAccess { oid, owner: view.owner });
                pending.extend(reads.filter(&is_followed));
            }
        }
        accesses
    }

    pub fn find_table_oid(&self, schema: &str, name: &str) -> Option<u32> {
        self.tables.iter().find(|(_, table)| table.schema == schema && table.name == name).map(|(&oid, _)| oid)
    }
}

/// The columns of a relation that no cube reads, each with its type if that is supported and its collation is
/// deterministic.
pub type OtherColumns = Vec<(Arc<str>, Option<Type>)>;
