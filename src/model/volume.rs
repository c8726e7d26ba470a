//! The sizes of claims, and of a StatefulSet's templates for them.

use super::json::{Json, entries_mut};
use super::views::View;
use serde_json::Value;
use std::collections::BTreeMap;

/// In a claim, or a template of one.
pub const REQUEST: &str = "spec.resources.requests.storage";

/// By the name of the template, as it is written.
pub type Sizes = BTreeMap<String, String>;

pub fn size_text(quantity: &Value) -> String {
    quantity.as_str().map_or_else(|| quantity.to_string(), Into::into)
}

/// Of a Kubernetes quantity, rounded up. `None` if it is none.
pub fn bytes(quantity: &str) -> Option<u128> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let unit = &quantity[number.len()..];
    let power = |letters: &str| letters.find(unit.get(..1)?).map(|index| index as i32 + 1);
    let value: f64 = number.parse().ok().filter(|it| *it >= 0.0)?;
    let bytes = match unit.as_bytes() {
        b"" => value,
        b"m" => value / 1000.0,
        [_] => value * 1000f64.powi(power("kMGTPE")?),
        [_, b'i'] => value * 1024f64.powi(power("KMGTPE")?),
        _ => return None,
    };
    // Less the error of a decimal fraction in binary.
    Some((bytes - 0.01).ceil() as u128)
}

pub fn is_larger(one: &str, other: &str) -> bool {
    bytes(one).zip(bytes(other)).is_some_and(|(one, other)| one > other)
}

pub fn sizes(set: &Value) -> Sizes {
    set.as_workload().claim_templates().iter().map(|it| (it.name().into(), size_text(it.at(REQUEST)))).collect()
}

pub fn set_sizes(set: &mut Value, sizes: &Sizes) {
    for template in entries_mut(set, "spec.volumeClaimTemplates") {
        sizes.get(template.name()).into_iter().for_each(|size| template.set(REQUEST, size.as_str()));
    }
}

/// The JSON pointer to the size of a StatefulSet's template.
pub fn size_pointer(index: usize) -> String {
    format!("/spec/volumeClaimTemplates/{index}/{}", REQUEST.replace('.', "/"))
}

/// The member that a claim of this template is for, whether or not it runs.
pub fn member_of<'a>(claim: &'a Value, template: &str, set: &str) -> Option<&'a str> {
    let member = claim.name().strip_prefix(template)?.strip_prefix('-')?;
    member.strip_prefix(set)?.strip_prefix('-')?.parse::<u32>().ok().map(|_| member)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_compare_however_they_are_spelt() {
        for (one, other) in
            [("1Gi", "1024Mi"), ("1.1Gi", "1181116006400m"), ("1e9", "1G"), ("1.1G", "1100M"), ("1k", "1000")]
        {
            assert_eq!(bytes(one).unwrap(), bytes(other).unwrap(), "{one}");
        }
        assert!(is_larger("1Gi", "1G") && is_larger("1E", "1Pi"));
        assert_eq!(["1GB", "1gi", "Gi", "-1Gi", "null", "1é", "inf"].map(bytes), [None; 7]);
    }
}
