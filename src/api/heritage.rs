//! Which fields of a GitSync come from its parent, and which from its definition.

use super::{GitSyncSpec, Membership, Parent, Top};
use serde_json::json;

impl GitSyncSpec {
    /// Whether it reads its own definition from Git, at each commit.
    pub fn is_defined_in_git(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.top.is_some())
    }

    /// The spec that says how the branch is read.
    pub fn top(&self) -> Option<Self> {
        serde_json::from_value(self.parent.as_ref()?.top.as_ref()?.spec.clone()).ok()
    }

    /// The fields that a child takes over.
    pub fn heritage(&self) -> Self {
        let all = self.clone();
        Self {
            up_to: all.up_to,
            poll_seconds: all.poll_seconds,
            prune_limit: all.prune_limit,
            policy: all.policy,
            forge: all.forge,
            notify: all.notify,
            notes: all.notes,
            keep_records: all.keep_records,
            member: all.member.map(|it| Box::new(Membership { start: None, ..*it })),
            ..self.access()
        }
    }

    /// The fields that decide what it renders.
    pub fn as_top(&self) -> Self {
        let all = self.clone();
        Self {
            path: all.path,
            target_namespace: all.target_namespace,
            helm: all.helm,
            decryption: all.decryption,
            member: self.heritage().member,
            parent: all.parent.map(|parent| Parent { since: None, is_new: false, ..parent }),
            ..self.access()
        }
    }

    /// Where the children of its own branch start to look for their definitions.
    pub fn top_of_children(&self) -> Top {
        let (depth, inherited) = self.parent.as_ref().map_or((0, None), |it| (it.names.len(), it.top.clone()));
        inherited.unwrap_or_else(|| Top { depth, spec: json!(self.as_top()) })
    }

    fn access(&self) -> Self {
        let all = self.clone();
        Self {
            repo: all.repo,
            branch: all.branch,
            cluster: all.cluster,
            secret_ref: all.secret_ref,
            service_account_name: all.service_account_name,
            service_account_namespace: all.service_account_namespace,
            layout: all.layout,
            upstream: all.upstream,
            ..Self::default()
        }
    }

    /// What a member's set reads the branch and reports to the forge with. The top of a tree reports for all of it.
    pub fn for_its_set(&self) -> Self {
        let all = self.clone();
        let (forge, policy) = (all.forge.filter(|_| all.parent.is_none()), all.policy);
        Self {
            poll_seconds: all.poll_seconds,
            forge,
            policy,
            cluster: None,
            layout: Default::default(),
            ..self.access()
        }
    }

    /// The spec of a child with this definition. `argo` is the namespace of Argo CD's Secrets.
    pub fn child(&self, defined: &Self, argo: &str) -> Self {
        let mut cluster = defined.cluster.clone();
        cluster.iter_mut().flat_map(|it| &mut it.argo).for_each(|it| it.namespace = argo.into());
        Self {
            cluster: cluster.or(self.cluster.clone()),
            awaits: defined.awaits.clone(),
            awaits_children: defined.awaits_children,
            prune_limit: defined.prune_limit.clone().or(self.prune_limit.clone()),
            decryption: defined.decryption.clone().or(self.decryption.clone()),
            ..self.heritage().redefined(defined)
        }
    }

    /// This spec, with all that a definition says as `defined` has it.
    pub fn redefined(&self, defined: &Self) -> Self {
        let defined = defined.clone();
        Self {
            path: defined.path,
            target_namespace: defined.target_namespace,
            health_timeout_seconds: defined.health_timeout_seconds,
            service_account_name: defined.service_account_name,
            service_account_namespace: defined.service_account_namespace,
            decryption: defined.decryption,
            create_namespace: defined.create_namespace,
            self_heal: defined.self_heal,
            prune: defined.prune,
            replace: defined.replace,
            manual: defined.manual,
            ignore_differences: defined.ignore_differences,
            depends_on: defined.depends_on,
            health_checks: defined.health_checks,
            ..self.clone()
        }
    }
}
