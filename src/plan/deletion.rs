//! The gate that every deletion passes: does data go with it, and is it within the limit? Pure.

use crate::model::directives::has_option;
use crate::model::{GROUP, Json, Key, Object, View, text};
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub enum Means {
    Prune,
    /// It is made anew, since it cannot be changed.
    Replace,
    /// The same for a workload whose pods were to go in batches.
    ReplaceAtOnce,
    /// A hook's object is cleaned up.
    Hook,
    /// A StatefulSet stays, but Kubernetes deletes these claims of the members that it loses.
    Shrink(Vec<Key>),
}

#[derive(Clone, Debug)]
pub struct Deletion {
    pub key: Key,
    /// The live object's, which differs for a hook with a `generateName`.
    pub name: String,
    pub api_version: String,
    pub means: Means,
}

/// What a deletion would cost, as the cluster stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Stake {
    /// The object is gone, or would be left where it is.
    Nothing,
    Harmless,
    /// It needs a person. `with` is what holds data and goes with it, and `perhaps` what its operator may delete.
    Data {
        with: Vec<Key>,
        perhaps: Vec<Key>,
        doubt: Option<String>,
    },
}

/// Something that holds data, with all that leads to it.
pub struct Holder {
    pub key: Key,
    /// The UIDs of its owners, and of theirs.
    pub ancestors: BTreeSet<String>,
    /// Empty if it is a claim from Git, which is no operator's.
    pub label_values: Vec<String>,
}

/// Deletions that wait for a person.
#[derive(Clone, Debug)]
pub struct Objection {
    pub reason: String,
    /// The objects from Git that they are about.
    pub keys: Vec<Key>,
    /// All that would go. An approval is of these, so one that comes to take more waits again.
    pub losses: Vec<Key>,
}

impl std::fmt::Display for Objection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}, which nobody has approved", self.reason)
    }
}

pub fn holds_data(key: &Key) -> bool {
    let is_snapshot = key.group() == "snapshot.storage.k8s.io" && key.kind() != "VolumeSnapshotClass";
    key.is("", "Namespace")
        || key.is_crd()
        || key.is("", "PersistentVolumeClaim")
        || key.is("", "PersistentVolume")
        || is_snapshot
}

fn is_operators(key: &Key) -> bool {
    key.group().contains('.') && !key.group().ends_with(".k8s.io") && key.group() != GROUP && !key.is_request()
}

/// A finalizer lets a controller delete anything, and lockstep cannot tell what. Those of Kubernetes itself, and those
/// that release an address, keep no data.
fn foreign_finalizer<'a>(key: &Key, live: &'a Value) -> Option<&'a str> {
    let is_foreign = |name: &&str| {
        !["foregroundDeletion", "orphan", "batch.kubernetes.io/job-tracking"].contains(name)
            && !name.starts_with("lockstep.dev/")
    };
    let is_harmless = key.is("", "Service") || key.group().ends_with("networking.k8s.io") || key.is_request();
    live.meta().finalizers().iter().filter_map(Value::as_str).find(is_foreign).filter(|_| !is_harmless)
}

impl Deletion {
    pub fn new(key: &Key, api_version: &str, means: Means) -> Self {
        Self { key: key.clone(), name: key.name().into(), api_version: api_version.into(), means }
    }

    pub fn of(object: &Object, means: Means) -> Self {
        Self::new(&object.key, object.api_version(), means)
    }

    /// `holders` is all that holds data and could be this object's, or why that is not known.
    pub fn stake(&self, live: &Value, holders: Result<&[Holder], &str>) -> Stake {
        let key = &self.key;
        let keys = |holders: &[Holder], is_its: &dyn Fn(&Holder) -> bool| {
            holders.iter().filter(|it| is_its(it)).map(|it| it.key.clone()).collect::<Vec<_>>()
        };
        let is_owned = |it: &Holder| it.ancestors.contains(live.uid());
        // Many operators set no owner on a claim, and delete it by its label.
        let is_labelled = |it: &Holder| {
            is_operators(key) && !is_owned(it) && it.label_values.iter().any(|value| value == live.name())
        };
        let (with, perhaps, doubt) = match (&self.means, holders) {
            (Means::Shrink(claims), _) => (claims.clone(), Vec::new(), None),
            _ if holds_data(key) => return Stake::Data { with: Vec::new(), perhaps: Vec::new(), doubt: None },
            (_, Err(cause)) => (Vec::new(), Vec::new(), Some(format!("it is not known what goes with it: {cause}"))),
            (_, Ok(holders)) => (keys(holders, &is_owned), keys(holders, &is_labelled), None),
        };
        let takes_claims = live.as_workload().claims_when_deleted() == "Delete";
        let doubt = doubt
            .or((self.means == Means::ReplaceAtOnce).then(|| "all its pods go at once, not in batches".into()))
            .or(foreign_finalizer(key, live).map(|name| format!("its finalizer {name} may delete data")))
            .or((takes_claims && with.is_empty()).then(|| "its claims go with it".into()));
        if with.is_empty() && perhaps.is_empty() && doubt.is_none() && !has_option(live, "Prune=confirm") {
            Stake::Harmless
        } else {
            Stake::Data { with, perhaps, doubt }
        }
    }

    fn losses<'a>(&'a self, stake: &'a Stake) -> Vec<&'a Key> {
        let own = (!matches!(self.means, Means::Shrink(_))).then_some(&self.key);
        let Stake::Data { with, perhaps, .. } = stake else { return Vec::from_iter(own) };
        own.into_iter().chain(with).chain(perhaps).collect()
    }

    fn describe(&self, stake: &Stake) -> String {
        let (key, Stake::Data { with, perhaps, doubt }) = (&self.key, stake) else { return self.key.to_string() };
        let what = match self.means {
            Means::Shrink(_) => return format!("{} as {key} shrinks", text::list(with)),
            Means::Replace | Means::ReplaceAtOnce => format!("{key} to make it anew"),
            Means::Prune | Means::Hook => key.to_string(),
        };
        let with = (!with.is_empty()).then(|| format!("with {}", text::list(with)));
        let perhaps = (!perhaps.is_empty())
            .then(|| format!("its operator may delete {}, which has its name in a label", text::list(perhaps)));
        let notes: Vec<_> = with.into_iter().chain(perhaps).chain(doubt.clone()).collect();
        if notes.is_empty() { what } else { format!("{what} ({})", notes.join("; ")) }
    }
}

/// How many objects a commit may prune unasked, of how many.
#[derive(Clone, Default)]
pub struct Limit {
    pub(super) most: usize,
    pub(super) total: usize,
    /// The dropped objects that count. Requests and hooks do not.
    pub(super) counted: BTreeSet<Key>,
}

/// `None` if all of these may go.
pub fn objection(staked: &[(Deletion, Stake)], limit: &Limit, approved: &BTreeSet<Key>) -> Option<Objection> {
    let real = || staked.iter().filter(|(_, stake)| *stake != Stake::Nothing);
    let is_precious = |(_, stake): &&(Deletion, Stake)| *stake != Stake::Harmless;
    let counted: Vec<_> = real().filter(|(it, _)| limit.counted.contains(&it.key)).collect();
    let is_over = counted.len() > limit.most;
    let mut gated: Vec<_> = real().filter(is_precious).collect();
    gated.extend(counted.iter().filter(|it| is_over && !is_precious(it)));
    let losses: Vec<_> = gated.iter().flat_map(|(deletion, stake)| deletion.losses(stake)).cloned().collect();
    if losses.iter().all(|key| approved.contains(key)) {
        return None;
    }
    let names = text::list(gated.iter().map(|(deletion, stake)| deletion.describe(stake)));
    let share =
        if is_over { format!("{} of {}: ", counted.len(), text::count(limit.total, "object")) } else { String::new() };
    Some(Objection {
        reason: format!("it deletes {share}{names}"),
        keys: gated.iter().map(|(it, _)| it.key.clone()).collect(),
        losses,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_approval_covers_only_what_it_named() {
        let claims = ["data-db-2", "data-db-1"].map(|name| Key::new("", "PersistentVolumeClaim", "a", name));
        let waits = |means: Means, approved: &[Key]| {
            let deletion = Deletion::new(&Key::new("apps", "StatefulSet", "a", "db"), "v1", means);
            let holders =
                claims.clone().map(|key| Holder { key, ancestors: ["db".into()].into(), label_values: Vec::new() });
            let stake = deletion.stake(&json!({"metadata": {"uid": "db"}}), Ok(&holders));
            objection(&[(deletion, stake)], &Limit::default(), &approved.iter().cloned().collect()).map(|it| it.losses)
        };
        let approved = waits(Means::Shrink(claims[..1].into()), &[]).unwrap();
        assert_eq!(waits(Means::Shrink(claims[..1].into()), &approved), None);
        assert_eq!(waits(Means::Shrink(claims.to_vec()), &approved), Some(claims.to_vec()));
        assert!(waits(Means::Prune, &claims).is_some());
    }

    #[test]
    fn data_goes_directly_by_cascade_by_label_or_by_a_finalizer_and_what_is_unknown_asks() {
        let claim = Key::new("", "PersistentVolumeClaim", "a", "data");
        let holders =
            [Holder { key: claim, ancestors: ["owner".into()].into(), label_values: vec!["labelled".into()] }];
        let told = |group, kind, metadata: Value, holders| {
            let deletion = Deletion::new(&Key::new(group, kind, "a", "b"), "v1", Means::Prune);
            let stake = deletion.stake(&json!({"metadata": metadata}), holders);
            objection(&[(deletion, stake)], &Limit::default(), &BTreeSet::new()).map(|it| it.reason).unwrap_or_default()
        };
        let (known, with_claim) = (Ok(&holders[..]), "(with PersistentVolumeClaim a/data)");
        assert_eq!(told("example.com", "Database", json!({"uid": "other"}), known), "");
        assert!(told("", "ConfigMap", json!({"uid": "owner"}), known).ends_with(with_claim));
        assert!(
            told("example.com", "Database", json!({"name": "labelled"}), known)
                .contains("may delete PersistentVolumeClaim a/data")
        );
        assert_eq!(told("apps", "Deployment", json!({"name": "labelled"}), known), "");
        let finalized = json!({"finalizers": ["example.com/clean"]});
        assert!(told("example.com", "Database", finalized.clone(), known).contains("finalizer example.com/clean"));
        assert_eq!(told("", "Service", finalized, known), "");
        assert!(told("", "ConfigMap", json!({}), Err("forbidden")).contains("not known what goes with it"));
        assert_eq!(
            told("snapshot.storage.k8s.io", "VolumeSnapshot", json!({}), known),
            "it deletes VolumeSnapshot a/b"
        );
    }
}
