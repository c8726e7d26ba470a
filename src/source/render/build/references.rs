//! What a kustomization refers to. Pure.

use super::tree::Outside;
use crate::api::foreign::{ChartSource, Crds, Location, Order, Packed, Repo, Revision, Values};
use crate::model::Json;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// A file, or a folder with a kustomization.
    Resource,
    File,
    /// A file that sops may have encrypted, in this format.
    Secret(&'static str),
}

/// Kustomize ignores the case of its keys.
fn field<'a>(value: &'a mut Value, name: &str) -> Vec<&'a mut Value> {
    let found = value.as_object_mut().into_iter().flatten().filter(|(key, _)| key.eq_ignore_ascii_case(name));
    let entries = |(_, value): (_, &'a mut Value)| match value {
        Value::Array(items) => items.iter_mut().collect(),
        single => vec![single],
    };
    found.flat_map(entries).collect()
}

fn format_of(name: &str, otherwise: &'static str) -> &'static str {
    match name.rsplit_once('.').unwrap_or_default().1 {
        "yaml" | "yml" => "yaml",
        "json" => "json",
        "env" => "dotenv",
        "ini" => "ini",
        _ => otherwise,
    }
}

/// Shows `visit` each path, and writes what it returns in that path's place.
pub fn each_reference(kustomization: &mut Value, mut visit: impl FnMut(&str, Use) -> Option<String>) {
    let mut offer = |value: &mut Value, has_key: bool, use_of: &dyn Fn(&str) -> Use| {
        let Some(text) = value.as_str().filter(|it| !it.contains('\n') && !it.starts_with('{')) else { return };
        let (key, path) = text.split_once('=').filter(|(key, _)| has_key && !key.contains("://")).unwrap_or(("", text));
        if let Some(new) = visit(path, use_of(if key.is_empty() { path } else { key })) {
            *value = if key.is_empty() { new } else { format!("{key}={new}") }.into();
        }
    };
    for name in ["resources", "bases", "components", "transformers", "generators", "validators"] {
        field(kustomization, name).into_iter().for_each(|it| offer(it, false, &|_| Use::Resource));
    }
    for name in ["crds", "configurations"] {
        field(kustomization, name).into_iter().for_each(|it| offer(it, false, &|_| Use::File));
    }
    for name in ["patches", "patchesStrategicMerge", "patchesJson6902", "replacements", "openapi"] {
        let use_of =
            |path: &str| if name.starts_with("patches") { Use::Secret(format_of(path, "yaml")) } else { Use::File };
        for entry in field(kustomization, name) {
            offer(entry, false, &use_of);
            field(entry, "path").into_iter().for_each(|it| offer(it, false, &use_of));
        }
    }
    for name in ["configMapGenerator", "secretGenerator"] {
        for generator in field(kustomization, name) {
            for (list, format) in [("files", "binary"), ("envs", "dotenv"), ("env", "dotenv")] {
                let use_of = |path: &str| {
                    if name == "secretGenerator" { Use::Secret(format_of(path, format)) } else { Use::File }
                };
                field(generator, list).into_iter().for_each(|it| offer(it, list == "files", &use_of));
            }
        }
    }
}

/// What a reference names outside the repository, with the path within that.
pub fn remote(reference: &str, used: Use) -> Option<(Outside, String)> {
    let reference = reference.trim_start_matches("git::");
    let (address, query) = reference.split_once('?').unwrap_or((reference, ""));
    let (origin, path) = match address.split_once("://") {
        Some((scheme, rest)) => rest.split_once('/').map(|(host, path)| (format!("{scheme}://{host}/"), path))?,
        None if address.starts_with("git@") => {
            address.split_once([':', '/']).map(|(host, path)| (format!("{host}:"), path))?
        }
        None => ("https://github.com/".into(), address.strip_prefix("github.com/")?),
    };
    let revision = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "ref" || key == "version");
    let marked = path.split_once("//").or(path.find(".git/").map(|at| path.split_at(at + 4)));
    let is_plain = marked.is_none() && revision.is_none() && !path.ends_with(".git");
    let is_manifest =
        !format_of(path, "").is_empty() || !["github.com", "gitlab", "bitbucket"].iter().any(|it| origin.contains(it));
    if origin.starts_with("http") && (used != Use::Resource || (is_plain && is_manifest)) {
        return Some((Outside::File(reference.into()), String::new()));
    }
    // With no mark, a repository's name has two parts, or ends with the one after `_git`.
    let parts = path.split('/').position(|it| it == "_git").map_or(2, |at| at + 2);
    let by_count =
        path.match_indices('/').nth(parts - 1).filter(|_| !path.ends_with(".git")).map(|(at, _)| path.split_at(at));
    let (name, within) = marked.or(by_count).unwrap_or((path, ""));
    let revision = revision.map_or(Revision::Head, |(_, name)| Revision::Fixed(name.into()));
    Some((Outside::Git(Repo { url: origin + name, revision, secret: None }), within.trim_matches('/').into()))
}

/// Takes `helmCharts` out of a kustomization. Kustomize's own way would hand Helm any flag and any folder that Git names.
pub fn take_charts(kustomization: &mut Value, folder: &str) -> Result<Vec<Order>, String> {
    let (globals, charts) = (kustomization.unset("helmGlobals").unwrap_or_default(), kustomization.unset("helmCharts"));
    let here = Location { repo: None, path: folder.into() };
    let home = here.join(Some(globals.text("chartHome")).filter(|it| !it.is_empty()).unwrap_or("charts"))?;
    let known = "name repo version releaseName namespace valuesFile additionalValuesFiles valuesInline valuesMerge \
        includeCRDs skipHooks skipTests apiVersions kubeVersion debug";
    let order = |chart: &Value| {
        let mut fields = chart.as_object().into_iter().flatten().map(|(name, _)| name);
        if let Some(unknown) = fields.find(|name| !known.split_whitespace().any(|it| it == *name)) {
            return Err(format!("lockstep does not support helmCharts[].{unknown}"));
        }
        let file = |path: &str| here.join(path).map(|location| Values::File { location, is_optional: false });
        let main = chart["valuesFile"].as_str().map(file).transpose()?;
        let inline = Some(Values::Inline(chart["valuesInline"].clone()));
        let first = match chart.text("valuesMerge") {
            "" | "override" => [main, inline],
            "merge" => [inline, main.or(Some(Values::Packed { path: "values.yaml".into(), is_optional: true }))],
            _ => [inline, None],
        };
        let more: Result<Vec<_>, _> =
            chart.list("additionalValuesFiles").iter().filter_map(Value::as_str).map(file).collect();
        let [repo, name, version] = ["repo", "name", "version"].map(|it| chart.text(it).to_string());
        let mut flags = Vec::from_iter((chart["skipHooks"] == true).then(|| "--no-hooks".to_string()));
        flags.extend(chart["kubeVersion"].as_str().map(|it| format!("--kube-version={it}")));
        flags.extend(
            chart.list("apiVersions").iter().filter_map(Value::as_str).map(|it| format!("--api-versions={it}")),
        );
        Ok(Order {
            release: chart["releaseName"].as_str().unwrap_or("release-name").into(),
            namespace: chart["namespace"].as_str().unwrap_or(kustomization.text("namespace")).into(),
            chart: match repo.is_empty() {
                true => ChartSource::Folder(home.join(&name)?),
                false => ChartSource::Packed(Packed { repo, chart: name, version, ..Packed::default() }),
            },
            values: first.into_iter().flatten().chain(more?).collect(),
            crds: if chart["includeCRDs"] == true { Crds::Ordinary } else { Crds::Skip },
            flags,
            ..Order::default()
        })
    };
    charts.iter().filter_map(Value::as_array).flatten().map(order).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_remote_base_is_read() {
        let read = |reference| match remote(reference, Use::Resource) {
            Some((Outside::Git(Repo { url, revision, .. }), path)) => format!("{url} {revision:?} {path}"),
            other => format!("{:?}", other.map(|it| it.0)),
        };
        assert_eq!(read("github.com/a/b/c/d?ref=v1"), r#"https://github.com/a/b Fixed("v1") c/d"#);
        assert_eq!(read("https://example.com/a/b/c//d"), "https://example.com/a/b/c Head d");
        assert_eq!(read("git@example.com:a/b.git/c"), "git@example.com:a/b.git Head c");
        assert_eq!(read("https://example.com/o/p/_git/r/c?ref=x"), r#"https://example.com/o/p/_git/r Fixed("x") c"#);
        assert_eq!(
            read("https://github.com/a/b/raw/v1/c.yaml"),
            r#"Some(File("https://github.com/a/b/raw/v1/c.yaml"))"#
        );
        assert_eq!(read("../base"), "None");
    }
}
