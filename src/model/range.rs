//! Ranges of versions, as Helm, Flux and Argo CD write them.

use semver::{Prerelease, Version, VersionReq};

/// Takes a `v` before it, and fewer than three numbers.
pub fn version(text: &str) -> Option<Version> {
    let text = text.trim_start_matches('v');
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut numbers: Vec<u64> = numbers.split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
    numbers.resize(numbers.len().max(3), 0);
    Version::parse(&format!("{}{rest}", numbers.iter().map(u64::to_string).collect::<Vec<_>>().join("."))).ok()
}

/// Whether it names one version only.
pub fn is_exact(text: &str) -> bool {
    Version::parse(text.trim_start_matches('v')).is_ok()
}

fn admits(range: &str, version: &Version) -> Option<bool> {
    let range = range.split_once(" - ").map_or(range.into(), |(low, high)| format!(">={low} <={high}"));
    let (mut words, mut is_inside) = (range.split([' ', ',']).filter(|it| !it.is_empty()), true);
    while let Some(word) = words.next() {
        let (operator, bound) = word.split_at(word.find(|it| !"<>=!~^".contains(it)).unwrap_or(word.len()));
        let bound = if bound.is_empty() { words.next()? } else { bound }.trim_start_matches('v');
        let plain = match operator {
            _ if ["*", "x", "X"].contains(&bound) => "",
            "" | "!=" => "=",
            "~>" => "~",
            other => other,
        };
        let requirement = VersionReq::parse(&format!("{plain}{bound}")).ok()?;
        // A range that names any prerelease admits those of all versions.
        let release = Version { pre: Prerelease::EMPTY, ..version.clone() };
        let is_other = |it: &semver::Comparator| {
            (it.major, it.minor, it.patch) != (version.major, Some(version.minor), Some(version.patch))
        };
        let as_release =
            range.contains('-') && requirement.comparators.iter().all(is_other) && requirement.matches(&release);
        is_inside &= (requirement.matches(version) || as_release) != (operator == "!=");
    }
    Some(is_inside && (version.pre.is_empty() || range.contains('-')))
}

/// The one with this very name, or else the highest in the range. An empty range has every release.
pub fn best<'a>(range: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let is_inside = |version: &Version| range.split("||").any(|part| admits(part, version) == Some(true));
    let highest = || names.clone().filter_map(|name| Some((version(name).filter(is_inside)?, name))).max();
    names.clone().find(|name| *name == range).or_else(|| highest().map(|(_, name)| name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_in_the_range_is_taken() {
        let names = ["1.2.0", "v1.2.9", "1.10.1", "2.0.0", "2.1.0-rc.1", "latest"];
        for (range, expected) in [
            ("", "2.0.0"),
            ("*", "2.0.0"),
            ("1.x", "1.10.1"),
            ("1.2", "v1.2.9"),
            ("1.2.0", "1.2.0"),
            ("~1.2.0", "v1.2.9"),
            (">= 1.0.0, <2.0.0 !=1.10.1", "v1.2.9"),
            ("1.0 - 1.3 || 3.x", "v1.2.9"),
            (">=1.0.0-0", "2.1.0-rc.1"),
            ("latest", "latest"),
            ("3.x", "none"),
            ("nonsense", "none"),
        ] {
            assert_eq!(best(range, names.into_iter()).unwrap_or("none"), expected, "{range}");
        }
    }
}
