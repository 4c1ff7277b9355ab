//! The part of the session probe that reads privileges and row security, for the current role and for the owners of views.
//!
//! An owner's access counts as the current role's if the role may read the whole relation by name, and row security binds
//! neither of them. A view that has only such accesses hides nothing from the role.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_engine::catalog::{Catalog, RelationAccess, RelationInfo};
use cubegate_engine::plan::{CubePlanner, Plan};

use super::bind_check::parse_array_items;
use super::session_probe::SelectList;

/// The indexes of the answers among the probe's columns.
pub(super) struct AccessProbe<'a> {
    planner: &'a CubePlanner,
    accesses: BTreeMap<RelationAccess, AccessColumns>,
    /// By the owner, or `None` for the current role: the roles of policies that it has the privileges of.
    policy_roles: BTreeMap<Option<u32>, usize>,
}

struct AccessColumns {
    has_privilege: usize,
    has_row_security: usize,
    /// For an owner's access, whether the current role may use the relation's schema. `None` if its own access could
    /// give other rows in any case.
    has_schema_usage: Option<usize>,
}

/// The accesses that a statement may make, and the tables of the cubes that may answer it.
struct ReachedRelations {
    accesses: BTreeSet<RelationAccess>,
    cube_tables: BTreeSet<u32>,
}

/// What the role may read, itself or through a view.
#[derive(Clone, Default)]
pub(super) struct Privileges {
    /// The accesses that are allowed on every column.
    whole: BTreeSet<RelationAccess>,
    /// The other accesses, with the columns on which they are allowed.
    partial: BTreeMap<RelationAccess, Vec<String>>,
}

pub(super) struct AccessFindings {
    pub privileges: Privileges,
    pub restricted_tables: Vec<(RelationAccess, Vec<u32>)>,
    pub owner_accesses: Vec<RelationAccess>,
    /// The role itself may read every column of the cubes' tables, and row security binds it on none that it reads only
    /// through a view.
    pub may_read_cube_tables: bool,
}

impl ReachedRelations {
    fn new(planner: &CubePlanner, named_oids: impl IntoIterator<Item = u32>) -> ReachedRelations {
        let mut accesses = planner.catalog.list_accesses(named_oids);
        let models = planner.models().filter(|model| accesses.iter().any(|access| access.oid == model.tables[0].oid));
        let cube_tables: BTreeSet<u32> = models.flat_map(|model| &model.tables).map(|table| table.oid).collect();
        // A policy on one of the cube's tables may read another.
        let owners: BTreeSet<_> =
            accesses.iter().filter(|it| cube_tables.contains(&it.oid)).map(|it| it.owner).collect();
        for owner in owners {
            accesses.extend(cube_tables.iter().map(|&oid| RelationAccess { oid, owner }));
        }
        ReachedRelations { accesses, cube_tables }
    }
}

fn format_oid(oid: u32) -> String {
    format!("'{oid}'::pg_catalog.oid")
}

fn format_oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    format!("'{{{}}}'::pg_catalog.oid[]", oids.into_iter().map(|oid| oid.to_string()).collect::<Vec<_>>().join(","))
}

/// The optional first argument of a privilege function.
fn format_role_argument(owner: Option<u32>) -> String {
    owner.map(|owner| format_oid(owner) + ", ").unwrap_or_default()
}

/// `row_security_active` for another role, as PostgreSQL's `check_enable_rls` decides it.
fn format_row_security_test(relation: &RelationInfo, role: u32) -> String {
    let (role, owner) = (format_oid(role), format_oid(relation.owner));
    let is_bound = format!(
        "(SELECT NOT (r.rolsuper OR r.rolbypassrls) FROM pg_catalog.pg_roles r WHERE r.oid OPERATOR(pg_catalog.=) {role})"
    );
    match (relation.has_row_security, relation.forces_row_security) {
        (false, _) => "false".to_owned(),
        (true, true) => is_bound,
        (true, false) => format!("{is_bound} AND NOT pg_catalog.pg_has_role({role}, {owner}, 'USAGE')"),
    }
}

fn add_access_columns(list: &mut SelectList, catalog: &Catalog, access: RelationAccess) -> AccessColumns {
    let (oid, role) = (format_oid(access.oid), format_role_argument(access.owner));
    let relation = access.owner.zip(catalog.view_relations.get(&access.oid));
    AccessColumns {
        has_privilege: list.add(format!("pg_catalog.has_table_privilege({role}{oid}, 'SELECT')")),
        has_row_security: list.add(match (access.owner, relation) {
            (None, _) => format!("pg_catalog.row_security_active({oid})"),
            (_, Some((owner, relation))) => format_row_security_test(relation, owner),
            (_, None) => "true".to_owned(),
        }),
        has_schema_usage: relation.filter(|(_, relation)| !relation.may_be_foreign).map(|(_, relation)| {
            list.add(format!("pg_catalog.has_schema_privilege({}, 'USAGE')", format_oid(relation.schema_oid)))
        }),
    }
}

impl<'a> AccessProbe<'a> {
    /// `named_oids` are all the relations that the statement's names could mean.
    pub fn new(list: &mut SelectList, planner: &'a CubePlanner, named_oids: impl IntoIterator<Item = u32>) -> Self {
        let (catalog, ReachedRelations { mut accesses, cube_tables }) =
            (&planner.catalog, ReachedRelations::new(planner, named_oids));
        accesses.extend(accesses.iter().map(|it| RelationAccess::by_current_role(it.oid)).collect::<Vec<_>>());
        let policies = cube_tables.iter().filter_map(|oid| catalog.tables.get(oid)).flat_map(|table| &table.policies);
        let roles: BTreeSet<u32> =
            policies.flat_map(|policy| &policy.roles).copied().filter(|&role| role != 0).collect();
        let owners: BTreeSet<_> = accesses.iter().map(|access| access.owner).filter(|_| !roles.is_empty()).collect();
        // There can be a role for every tenant, and a select list is limited.
        let format_roles = |owner| {
            let (roles, role) = (format_oid_array(roles.iter().copied()), format_role_argument(owner));
            format!("ARRAY(SELECT r FROM pg_catalog.unnest({roles}) r WHERE pg_catalog.pg_has_role({role}r, 'USAGE'))")
        };
        AccessProbe {
            planner,
            policy_roles: owners.into_iter().map(|owner| (owner, list.add(format_roles(owner)))).collect(),
            accesses: accesses.into_iter().map(|access| (access, add_access_columns(list, catalog, access))).collect(),
        }
    }

    /// `named_oids` are the relations that the statement's names do mean, and `role` is the current role.
    pub fn decode_result(
        &self,
        values: &[String],
        named_oids: impl IntoIterator<Item = u32>,
        role: u32,
    ) -> AccessFindings {
        let get = |index: usize| values.get(index).map_or("", String::as_str);
        let has_privilege = |access| self.accesses.get(&access).is_some_and(|it| get(it.has_privilege) == "t");
        let is_unrestricted = |access| self.accesses.get(&access).is_some_and(|it| get(it.has_row_security) == "f");
        let is_equivalent = |access: RelationAccess| {
            let own = RelationAccess::by_current_role(access.oid);
            let has_usage =
                self.accesses.get(&access).and_then(|it| it.has_schema_usage).is_some_and(|it| get(it) == "t");
            access.owner.is_none_or(|owner| owner == role)
                || (has_usage && has_privilege(own) && is_unrestricted(own) && is_unrestricted(access))
        };
        let ReachedRelations { accesses, cube_tables } = ReachedRelations::new(self.planner, named_oids);
        let owner_accesses: Vec<_> = accesses.iter().copied().filter(|&access| !is_equivalent(access)).collect();
        let accesses: BTreeSet<_> = accesses.iter().map(|access| access.resolve(&owner_accesses)).collect();
        let list_policies = |&access: &RelationAccess| {
            let roles = self.policy_roles.get(&access.owner).map(|&index| parse_array_items(get(index)));
            let roles: Vec<u32> = roles.iter().flatten().filter_map(|role| role.parse().ok()).chain([0]).collect();
            let policies = self.planner.catalog.tables.get(&access.oid).into_iter().flat_map(|table| &table.policies);
            let applying = policies.filter(|policy| policy.roles.iter().any(|role| roles.contains(role)));
            (access, applying.map(|policy| policy.oid).collect())
        };
        let restricted = accesses.iter().filter(|&&it| cube_tables.contains(&it.oid) && !is_unrestricted(it));
        let mut own_accesses = cube_tables.iter().copied().map(RelationAccess::by_current_role);
        let (whole, partial): (BTreeSet<_>, BTreeSet<_>) = accesses.iter().partition(|&&access| has_privilege(access));
        AccessFindings {
            restricted_tables: restricted.map(list_policies).collect(),
            may_read_cube_tables: own_accesses
                .all(|access| has_privilege(access) && (accesses.contains(&access) || is_unrestricted(access))),
            privileges: Privileges { whole, partial: partial.into_iter().map(|access| (access, Vec::new())).collect() },
            owner_accesses,
        }
    }
}

impl Privileges {
    pub fn list_partly_readable_views(&self, catalog: &Catalog) -> Vec<u32> {
        self.partial.keys().map(|access| access.oid).filter(|oid| catalog.views.contains_key(oid)).collect()
    }

    /// For each role that may not read some relation whole, a query for the OIDs and the names of the columns that it may.
    pub fn format_column_queries(&self) -> Vec<(Option<u32>, String)> {
        let owners: BTreeSet<_> = self.partial.keys().map(|access| access.owner).collect();
        let format_query = |owner| {
            let oids = format_oid_array(self.partial.keys().filter(|it| it.owner == owner).map(|it| it.oid));
            format!(
                "SELECT a.attrelid, a.attname FROM pg_catalog.pg_attribute a WHERE a.attrelid OPERATOR(pg_catalog.=) ANY ({oids}) \
                 AND pg_catalog.has_column_privilege({}a.attrelid, a.attnum, 'SELECT') ORDER BY a.attrelid, a.attnum",
                format_role_argument(owner)
            )
        };
        owners.into_iter().map(|owner| (owner, format_query(owner))).collect()
    }

    /// `values` are the result of the query for `owner`.
    pub fn add_columns(&mut self, owner: Option<u32>, values: &[String]) {
        for [oid, name] in values.as_chunks().0 {
            let columns = oid.parse().ok().and_then(|oid| self.partial.get_mut(&RelationAccess { oid, owner }));
            columns.into_iter().for_each(|columns| columns.push(name.clone()));
        }
    }

    /// That the statement could be bound is not proof enough: planning runs the role's own functions, which can change
    /// what a name means before it is looked up for us.
    pub fn allow_plan(&self, plan: &Plan) -> bool {
        plan.tables.iter().all(|(access, used)| {
            let covers = |granted: &Vec<String>| {
                !granted.is_empty() && used.iter().all(|it| granted.iter().any(|name| **it == *name))
            };
            self.whole.contains(access) || self.partial.get(access).is_some_and(covers)
        })
    }

    /// Equal for two sessions only if they read the same relations and columns, with the same owners' privileges.
    pub fn format_fingerprint(&self) -> String {
        let whole = self.whole.iter().map(|access| format!("{} {:?};", access.oid, access.owner));
        let partial =
            self.partial.iter().map(|(access, names)| format!("{} {:?} {names:?};", access.oid, access.owner));
        whole.chain(partial).collect()
    }
}
