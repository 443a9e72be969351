//! kustomize's built-in data.

pub const FIELD_SPECS: &str = include_str!("tables/field-specs.tsv");
pub const MERGE_KEYS: &str = include_str!("tables/merge-keys.tsv");
pub const DEFINITIONS: &str = include_str!("tables/definitions.tsv");
pub const CLUSTER_SCOPED: &str = include_str!("tables/cluster-scoped.tsv");

/// Columns that a row lacks are empty.
pub fn rows<const N: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; N]> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut columns = line.split(['\t']);
        std::array::from_fn(|_| columns.next().unwrap_or_default())
    })
}
