//! A set's generators, template and stages become its members. What the generators read is passed in. Pure.

mod dialect;
mod generator;
mod stages;
#[cfg(test)]
mod tests;

pub use dialect::Dialect;
pub use generator::{Generator, GitGenerator, MOST_MEMBERS, Origin, cluster_values, combine, merge};
pub use stages::{Drafted, check_names, check_set, draft, sort_into_stages};
