//! What each page is read from.

use super::gate::Gate;
use super::viewer::Viewer;
use crate::api::{GitSync, GitSyncSet, GitSyncStatus, SET_LABEL};
use crate::destination::{self, Destination, Home, Lease, Place, Resource};
use crate::ledger::{Records, Stored};
use crate::prepare;
use crate::reconcile::{Roster, Serving};
use crate::web::pages::{self, Page, View};
use http::StatusCode;
use kube::ResourceExt;
use maud::Markup;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const RECORDS_A_PAGE: u64 = 25;

pub struct Dashboard {
    /// With the process's own rights.
    pub here: Home,
    /// The process's own.
    pub namespace: String,
    pub serving: Serving,
    pub roster: Arc<Roster>,
    pub gate: Gate,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    page: u32,
    /// The words to search for.
    q: String,
    /// An object, as `Deployment shop/web`.
    name: String,
}

pub struct Problem(pub StatusCode, pub String);

impl From<destination::Error> for Problem {
    fn from(error: destination::Error) -> Self {
        let code = error.code().and_then(|code| StatusCode::from_u16(code).ok());
        Self(code.unwrap_or(StatusCode::BAD_GATEWAY), error.to_string())
    }
}

pub fn not_found(what: &str) -> Problem {
    Problem(StatusCode::NOT_FOUND, format!("There is no such {what}."))
}

/// The GitSync or the set that a path names, and the rest of the path.
pub fn subject_of(path: &str) -> Option<(Place, Vec<&str>)> {
    let parts: Vec<_> = path.trim_matches('/').split('/').collect();
    let ([kind, namespace, name], rest) = parts.split_first_chunk()?;
    let is_name = |it: &str| {
        it.starts_with(|c: char| c.is_ascii_alphanumeric())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let resource = [Resource::GIT_SYNC, Resource::GIT_SYNC_SET].into_iter().find(|it| it.plural == *kind)?;
    (is_name(namespace) && is_name(name)).then(|| (resource.at(namespace, name), rest.to_vec()))
}

/// A GitSync or a set, as a person has just read it.
pub struct Found {
    pub uid: String,
    pub status: GitSyncStatus,
}

fn typed<T: DeserializeOwned>(objects: Vec<serde_json::Value>) -> impl Iterator<Item = T> {
    objects.into_iter().filter_map(|it| serde_json::from_value(it).ok())
}

impl Dashboard {
    /// One that they may not read looks like one that is not there.
    async fn get<T: DeserializeOwned>(
        &self,
        viewer: &Viewer,
        place: &Place,
        is_served: impl Fn(&T) -> bool,
    ) -> Result<T, Problem> {
        let is_watched =
            self.serving.namespaces(&self.namespace).iter().any(|it| it.is_empty() || *it == place.namespace);
        let found = match viewer.cluster.get(place).await {
            Err(error) if error.is_refusal() => None,
            found => found?.filter(|_| is_watched),
        };
        let missing = || not_found(&format!("{}, or you may not read it", place.resource.kind));
        typed(Vec::from_iter(found)).find(is_served).ok_or_else(missing)
    }

    async fn git_sync(&self, viewer: &Viewer, place: &Place) -> Result<GitSync, Problem> {
        self.get(viewer, place, |it: &GitSync| self.serving.covers(&place.name, Some(&it.spec))).await
    }

    async fn set(&self, viewer: &Viewer, place: &Place) -> Result<GitSyncSet, Problem> {
        self.get(viewer, place, |it| self.serving.covers_set(it)).await
    }

    pub(super) async fn find(&self, viewer: &Viewer, place: &Place) -> Result<Found, Problem> {
        let (uid, status) = match place.resource == Resource::GIT_SYNC {
            true => self.git_sync(viewer, place).await.map(|it| (it.uid(), it.status))?,
            false => self.set(viewer, place).await.map(|it| (it.uid(), it.status))?,
        };
        Ok(Found { uid: uid.unwrap_or_default(), status: status.unwrap_or_default() })
    }

    pub(super) async fn render(&self, viewer: &Viewer, path: &str, parameters: &Parameters) -> Result<Page, Problem> {
        match subject_of(path) {
            None if path == "/" => self.overview(viewer, parameters).await,
            None => Err(not_found("page")),
            Some((place, rest)) if place.resource == Resource::GIT_SYNC => {
                self.git_sync_page(viewer, &place, &rest, parameters).await
            }
            Some((place, _)) => {
                let (set, selector) = (self.set(viewer, &place).await?, format!("{SET_LABEL}={}", place.name));
                let members: Vec<_> =
                    typed(viewer.cluster.list(&Resource::GIT_SYNC, &place.namespace, &selector).await?).collect();
                let status = set.status.clone().unwrap_or_default();
                let body = pages::set(&set, &status, &members, viewer.may_act_on(&place).await?);
                Ok(Page::live(format!("{} is {:?}", place.name, status.phase), body))
            }
        }
    }

    /// Its ledger and its objects, and whether its pods may be shown.
    async fn destination(
        &self,
        viewer: &Viewer,
        sync: &GitSync,
        place: &Place,
    ) -> Result<(Destination, bool), Problem> {
        let (Place { namespace, name, .. }, mut spec) = (place, sync.spec.clone());
        let refused = |error: destination::Error| Problem(StatusCode::CONFLICT, error.to_string());
        if spec.cluster.is_none() || !self.gate.has_sign_in() {
            // A spec that is refused still has its records.
            (spec.service_account_name, spec.prune_limit) = (None, None);
            let home = self.here.with(viewer.cluster.clone());
            return Ok((Destination::new(&home, namespace, namespace, name, spec).map_err(refused)?, true));
        }
        // Their token means nothing in another cluster, so their rights here decide.
        if !viewer.may("list", &Resource::COMMIT_RECORD.at(namespace, ""), "").await? {
            return Err(Problem(StatusCode::FORBIDDEN, format!("You may not list the CommitRecords of {namespace}.")));
        }
        let has_kubeconfig = viewer.may("list", &Resource::SECRET.at(namespace, ""), "").await?;
        Ok((Destination::new(&self.here, &self.namespace, namespace, name, spec).map_err(refused)?, has_kubeconfig))
    }

    async fn git_sync_page(
        &self,
        viewer: &Viewer,
        place: &Place,
        rest: &[&str],
        parameters: &Parameters,
    ) -> Result<Page, Problem> {
        let sync = self.git_sync(viewer, place).await?;
        let (status, page) = (sync.status.clone().unwrap_or_default(), parameters.page);
        let is_served = Lease::is_live(&self.here.cluster, &status.holder).await;
        let view = View { sync: &sync, status: &status, is_served, may_act: viewer.may_act_on(place).await? };
        let (title, destination) =
            (format!("{} is {:?}", place.name, status.phase), self.destination(viewer, &sync, place).await);
        let body = match *rest {
            [] => {
                let newest = status.records.saturating_sub(u64::from(page) * RECORDS_A_PAGE);
                // The status says so if another cluster is away, and that is worth seeing without its records.
                let is_away =
                    sync.spec.cluster.is_some() && (status.retrying_since.is_some() || status.holder.is_empty());
                let read = async {
                    let range = newest.saturating_sub(RECORDS_A_PAGE) + 1..=newest;
                    Ok(if is_away { Vec::new() } else { Records::of(&destination?.0).read(range).await? })
                };
                let records = read.await.map_err(|Problem(_, why)| why);
                view.queue(&records, self.descendants(viewer, place).await?, page)
            }
            ["objects"] => view.objects(&prepare::inspect(&destination?.0, &status, page as usize).await?, page),
            ["object"] => {
                let (destination, shows_pods) = destination?;
                let found = prepare::examine(&destination, &parameters.name, &status.drift, shows_pods).await?;
                view.object(&parameters.name, found.as_ref())
            }
            ["history"] => {
                let records = Records::of(&destination?.0).all().await?;
                return Ok(Page::still(title, view.history(&parameters.name, &records, page)));
            }
            ["commits", id] if id.len() == 40 && id.bytes().all(|b| b.is_ascii_hexdigit()) => {
                let (destination, _) = destination?;
                let open = match status.open_commit.as_deref() == Some(id) {
                    true => {
                        Stored::read_head(&destination.own, &place.namespace, &place.name).await?.head().open.clone()
                    }
                    false => None,
                };
                let records = Records::of(&destination).of_commit(id).await?;
                let body = view.commit(id, &records, open.map(|open| open.record(Default::default())));
                body.ok_or_else(|| not_found("commit on record"))?
            }
            _ => return Err(not_found("page")),
        };
        Ok(Page::live(title, body))
    }

    async fn descendants(&self, viewer: &Viewer, place: &Place) -> Result<Markup, Problem> {
        let mut all = self.roster.all().unwrap_or_default();
        let is_below = |it: &GitSync| it.spec.parent.as_ref().is_some_and(|it| it.names.contains(&place.name));
        all.retain(|it| it.metadata.namespace.as_ref() == Some(&place.namespace) && is_below(it));
        let is_shown = !all.is_empty() && viewer.may("list", &Resource::GIT_SYNC.at(&place.namespace, ""), "").await?;
        Ok(pages::tree(&place.name, if is_shown { &all } else { &[] }))
    }

    async fn sets(&self, viewer: &Viewer) -> Result<Vec<GitSyncSet>, Problem> {
        let mut sets = Vec::<GitSyncSet>::new();
        for namespace in self.serving.namespaces(&self.namespace) {
            match self.here.cluster.list(&Resource::GIT_SYNC_SET, &namespace, "").await {
                Err(error) if error.is_refusal() => {}
                listed => sets.extend(typed(listed?).filter(|it| self.serving.covers_set(it))),
            }
        }
        let open =
            viewer.listable(&Resource::GIT_SYNC_SET, sets.iter().filter_map(|it| it.namespace()).collect()).await?;
        sets.retain(|it| it.namespace().is_some_and(|it| open.contains(&it)));
        Ok(sets)
    }

    /// It is drawn from the roster, so its cost to the API server does not grow with the GitSyncs.
    async fn overview(&self, viewer: &Viewer, parameters: &Parameters) -> Result<Page, Problem> {
        let starting = || Problem(StatusCode::SERVICE_UNAVAILABLE, "The GitSyncs are not listed yet.".into());
        let (mut syncs, nothing) = (self.roster.all().ok_or_else(starting)?, GitSyncStatus::default());
        let open = viewer.listable(&Resource::GIT_SYNC, syncs.iter().filter_map(|it| it.namespace()).collect()).await?;
        syncs.retain(|it| it.metadata.namespace.as_ref().is_some_and(|it| open.contains(it)));
        let mut is_live = BTreeMap::new();
        for holder in syncs.iter().filter_map(|it| Some(&it.status.as_ref()?.holder)).collect::<BTreeSet<_>>() {
            is_live.insert(holder, Lease::is_live(&self.here.cluster, holder).await);
        }
        let views = syncs.iter().map(|sync| {
            let status = sync.status.as_ref().unwrap_or(&nothing);
            View { sync, status, is_served: is_live.get(&status.holder) == Some(&true), may_act: false }
        });
        let body = pages::overview(views.collect(), &self.sets(viewer).await?, &parameters.q, parameters.page);
        Ok(Page::live("GitSyncs".into(), body))
    }
}
