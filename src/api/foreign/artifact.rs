//! Flux's ArtifactGenerator, as far as it only cuts folders out of one repository.

use crate::model::{Flaw, Json, is_within, join};
use serde_json::{Value, json};

pub const GROUP: &str = "source.extensions.fluxcd.io";

fn artifact<'a>(generator: &'a Value, name: &str) -> Option<&'a Value> {
    generator.named("spec.artifacts", name)
}

pub fn makes(generator: &Value, name: &str) -> bool {
    generator.kind() == "ArtifactGenerator" && artifact(generator, name).is_some()
}

/// The source's alias, the folder there that is the artifact's root, and the folder of the artifact that is copied.
fn cut(copy: &Value) -> Option<(&str, String, String)> {
    let (alias, from) = copy.text("from").strip_prefix('@')?.split_once('/')?;
    let from = join("", from.strip_suffix("**")?).filter(|it| !it.contains(['*', '?', '[', '{']))?;
    let to = join("", copy.text("to").strip_prefix("@artifact")?.trim_start_matches('/'))?;
    let root = from.strip_suffix(&to).filter(|it| to.is_empty() || it.is_empty() || it.ends_with('/'))?;
    let is_whole = copy.list("exclude").is_empty() && ["", "Overwrite"].contains(&copy.text("strategy"));
    is_whole.then(|| (alias, root.trim_end_matches('/').into(), to))
}

/// The same Kustomization, with the repository for its source in place of the artifact.
pub fn see_through(kustomization: &Value, generator: &Value) -> Result<Value, Flaw> {
    let direct = || {
        let copies = artifact(generator, kustomization.text("spec.sourceRef.name"))?.list("copy");
        let cuts: Vec<_> = copies.iter().map(cut).collect::<Option<_>>()?;
        let path = join("", kustomization.text("spec.path").trim_start_matches('/'))?;
        let (alias, root, _) = cuts.iter().find(|(.., to)| is_within(&path, to))?;
        let source = generator.list("spec.sources").iter().find(|it| it["alias"] == *alias)?;
        let namespace = source.get("namespace").unwrap_or(generator.at("metadata.namespace"));
        let mut direct = kustomization.clone();
        direct.set("spec.sourceRef", json!({"kind": source["kind"], "name": source["name"], "namespace": namespace}));
        direct.set("spec.path", join(root, &path)?);
        cuts.iter().all(|(other, other_root, _)| (other, other_root) == (alias, root)).then_some(direct)
    };
    let message =
        "lockstep reads only an artifact whose folders are copied whole from one source, and keep their places";
    direct().ok_or(Flaw::new("spec.sourceRef", message, "Name the GitRepository and the path in it."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_read_where_it_is_and_a_rearrangement_is_refused() {
        let path = |copies: &[(&str, &str)]| {
            let copy: Value = copies.iter().map(|(from, to)| json!({"from": from, "to": to})).collect();
            let spec = json!({"sources": [{"alias": "a"}], "artifacts": [{"name": "apps", "copy": copy}]});
            let kustomization = json!({"spec": {"sourceRef": {"name": "apps"}, "path": "./prod"}});
            see_through(&kustomization, &json!({"spec": spec})).ok().map(|it| it.text("spec.path").to_string())
        };
        assert_eq!(path(&[("@a/apps/**", "@artifact/")]).unwrap(), "apps/prod");
        let prod = ("@a/apps/prod/**", "@artifact/prod/");
        assert_eq!(path(&[("@a/apps/base/**", "@artifact/base/"), prod]).unwrap(), "apps/prod");
        assert_eq!(path(&[("@a/common/**", "@artifact/base/"), prod]), None);
    }
}
