//! What decides, beside the commit, which objects it renders to.

use crate::api::{GitSyncSpec, HelmSettings, Upstream};
use crate::model::Digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub path: String,
    pub target_namespace: String,
    pub upstream: Option<Upstream>,
    pub helm: HelmSettings,
}

/// All that it takes to render a commit again as it was applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    pub settings: Settings,
    /// Whether a chart was built as an upgrade.
    pub is_upgrade: bool,
}

impl Settings {
    pub fn digest(&self) -> Digest {
        let mut settings = vec![json!(self.path), json!(self.target_namespace), json!(self.upstream)];
        settings.extend((self.helm != Default::default()).then(|| json!(self.helm)));
        Digest::of(&settings.into())
    }

    pub fn put_into(&self, spec: &mut GitSyncSpec) {
        (spec.path, spec.target_namespace) = (Some(self.path.clone()), Some(self.target_namespace.clone()));
        (spec.upstream, spec.helm) = (self.upstream, self.helm.clone());
    }

    /// In the words of the GitSync's spec. Helm's values are left out, since people put secrets there.
    pub fn changes_since(&self, old: &Self) -> Option<String> {
        let fields =
            [("path", &old.path, &self.path), ("targetNamespace", &old.target_namespace, &self.target_namespace)];
        let told = fields
            .iter()
            .filter(|(_, old, new)| old != new)
            .map(|(name, old, new)| format!("{name} from {old:?} to {new:?}"));
        let others = [("upstream", old.upstream != self.upstream), ("helm", old.helm != self.helm)];
        let others = others.iter().filter(|(_, differs)| *differs).map(|(name, _)| name.to_string());
        (self != old).then(|| crate::model::text::list(told.chain(others)))
    }
}
