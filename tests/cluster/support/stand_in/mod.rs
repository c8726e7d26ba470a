//! Local servers that keep the rules of GitHub and GitLab, over a real Git repository. Pages hold two items.

mod github;
mod gitlab;
mod state;

pub use gitlab::merge_of;
pub use state::Limit;

use super::forge::{Forge, Style, WEBHOOK_SECRET};
use super::{Repo, World, web};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use http::request::Parts;
use jiff::{SignedDuration, Timestamp};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};
use state::{Answer, BOT, Call, Pull, State, TOKEN, id_of};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub struct StandIn {
    state: Arc<Mutex<State>>,
    api: String,
    git: String,
    /// The branch that pull requests are for.
    pub base: &'static str,
    /// The forge's own work tree, for merges.
    repo: Repo,
}

fn refuse(code: u16, message: &str) -> Response {
    (StatusCode::from_u16(code).unwrap(), axum::Json(json!({"message": message}))).into_response()
}

/// GitHub: docs.github.com/en/rest/using-the-rest-api/rate-limits-for-the-rest-api
/// GitLab: doc/administration/settings/user_and_ip_rate_limits.md, "Response headers"
fn limited(limit: Limit, is_gitlab: bool) -> Response {
    let reset = (Timestamp::now().as_second() + 5).to_string();
    match (limit, is_gitlab) {
        (Limit::Primary, false) => {
            let headers = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)];
            (headers, refuse(403, "API rate limit exceeded")).into_response()
        }
        (Limit::Secondary, false) => {
            ([("retry-after", "3")], refuse(403, "You have exceeded a secondary rate limit")).into_response()
        }
        (Limit::Primary, true) => {
            let headers = [("ratelimit-remaining", "0"), ("ratelimit-reset", &reset)];
            (StatusCode::TOO_MANY_REQUESTS, headers, "Retry later").into_response()
        }
        (Limit::Secondary, true) => ([("retry-after", "3")], refuse(429, "Retry later")).into_response(),
    }
}

fn route(state: &mut State, request: &Parts, body: &Value) -> Answer {
    let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let (method, path, bearer) =
        (request.method.as_str(), request.uri.path(), header("authorization").trim_start_matches("Bearer "));
    if state.is_down {
        return Err((503, "Service Unavailable"));
    }
    if let Some(answer) = state.app.as_mut().and_then(|app| app.answer(method, path, bearer)) {
        return answer;
    }
    if !state.app.as_mut().map_or(bearer == TOKEN, |app| app.accepts(bearer)) || header("user-agent").is_empty() {
        return Err((401, "Bad credentials"));
    }
    if path == "/user" {
        return state
            .app
            .as_ref()
            .map_or(Ok(json!({"id": id_of(BOT)})), |_| Err((403, "Resource not accessible by integration")));
    }
    // GitLab: 403 on a protected branch, and 409 while another status is set: app/services/ci/create_commit_status_service.rb
    if let Some(code) = state.status_refusals.pop_if(|_| method == "POST" && path.contains("/statuses/")) {
        return Err((code, "Refused"));
    }
    let project = if state.is_gitlab { "/projects/ops%2Ffleet" } else { "/repos/ops/fleet" };
    let path: Vec<_> =
        path.strip_prefix(project).ok_or((404, "Not Found"))?.trim_start_matches('/').split('/').collect();
    let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let call = Call { method, path: &path, query, body };
    if state.is_gitlab { gitlab::route(state, &call) } else { github::route(state, &call) }
}

fn answer(state: &mut State, request: &Parts, body: &Value) -> Response {
    state.too_early += usize::from(state.limited_until.is_some_and(|until| Instant::now() < until));
    if let Some(limit) = state.exhausted.take() {
        state.limited_until = Some(Instant::now() + Duration::from_secs(3));
        return limited(limit, state.is_gitlab);
    }
    let (mut answer, mut headers) = match route(state, request, body) {
        Ok(answer) => (answer, http::HeaderMap::new()),
        Err((code, message)) => return refuse(code, message),
    };
    let size = if state.has_real_pages { 100 } else { 2 };
    if let Some(items) = answer.as_array() {
        let (pages, rest): (Vec<_>, Vec<_>) =
            request.uri.query().unwrap_or_default().split('&').partition(|it| it.starts_with("page="));
        let page: usize = pages.first().map_or(1, |it| it["page=".len()..].parse().unwrap());
        let link = |page, relation| {
            format!("<https://example.invalid/list?{}&page={page}>; rel=\"{relation}\"", rest.join("&"))
        };
        let links = format!("{}, {}", link(1, "first"), link(page + 1, "next"));
        headers.extend((items.len() > size * page).then(|| (http::header::LINK, links.parse().unwrap())));
        answer = items.iter().skip(size * (page - 1)).take(size).cloned().collect();
    }
    // A real tag is of the body alone, so a page that has a next one now may still be unmodified.
    let tagged = (answer.to_string(), !state.has_real_pages && headers.is_empty());
    let tag = format!("W/\"{:x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(tagged));
    if request.headers.get("if-none-match").is_some_and(|it| *it == tag) {
        state.not_modified += 1;
        return StatusCode::NOT_MODIFIED.into_response();
    }
    (headers, [("etag", tag)], axum::Json(answer)).into_response()
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    Signer::new(MessageDigest::sha256(), &PKey::hmac(key).unwrap())
        .unwrap()
        .sign_oneshot_to_vec(text.as_bytes())
        .unwrap()
}

impl StandIn {
    pub fn start(world: &World, is_gitlab: bool) -> Self {
        let state = Arc::new(Mutex::new(State { is_gitlab, ..State::default() }));
        let (shared, (git, _)) = (state.clone(), crate::remotes::git_daemon(world));
        let api = web::serve(move |request, body| answer(&mut shared.lock().unwrap(), &request, &body));
        Self { state, api, git, base: "main", repo: Repo::new(world.folder.path(), "forge") }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn with_pull<T>(&self, number: u64, act: impl FnOnce(&mut Pull) -> T) -> T {
        act(&mut self.state().pulls[number as usize - 1])
    }

    /// From now on it knows only the GitHub App 42. Returns that one's key.
    pub fn install_app(&self, world: &World, token_life: SignedDuration) -> String {
        let (rsa, logins) = (Rsa::generate(2048).unwrap(), world.folder.path().join("logins"));
        let pem = String::from_utf8(rsa.private_key_to_pem().unwrap()).unwrap();
        let key = PKey::from_rsa(rsa).unwrap();
        self.state().app = Some(github::App { key, token_life, tokens: Vec::new(), late: 0, logins });
        pem
    }

    /// Returns the HTTP status.
    pub fn deliver(&self, secret: &str) -> u16 {
        let Some(url) = self.state().webhook.clone() else { return 0 };
        let payload =
            json!({"repository": {"full_name": "ops/fleet"}, "project": {"path_with_namespace": "ops/fleet"}});
        let is_gitlab = self.state().is_gitlab;
        let (name, proof) = match secret.strip_prefix("whsec_") {
            // docs.github.com/en/webhooks/using-webhooks/validating-webhook-deliveries
            _ if !is_gitlab => (
                "X-Hub-Signature-256",
                format!("sha256={}", hex::encode(hmac(secret.as_bytes(), &payload.to_string()))),
            ),
            // doc/user/project/integrations/webhooks.md, "Signing tokens"
            Some(key) => {
                let signature = hmac(&BASE64_STANDARD.decode(key).unwrap(), &format!("1.2.{payload}"));
                ("Webhook-Signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            }
            None => ("X-Gitlab-Token", secret.into()),
        };
        web::ask("POST", &url, &[(name, &proof), ("Webhook-Id", "1"), ("Webhook-Timestamp", "2")], &payload).0
    }

    fn add(&self, branch: &str, is_fork: bool) -> u64 {
        let number = self.state().pulls.len() + 1;
        self.state().pulls.push(Pull {
            number,
            branch: branch.into(),
            base: self.base.into(),
            is_fork,
            ..Pull::default()
        });
        self.pushed(branch);
        number as u64
    }

    /// Returns the new commits, the last first.
    fn join(&self, number: u64, style: Style) -> Vec<String> {
        let (head, git) = (self.with_pull(number, |it| it.head().to_string()), |words: &[&str]| self.repo.git(words));
        git(&["fetch", "-q", &self.git, self.base]);
        git(&["reset", "-q", "--hard", "FETCH_HEAD"]);
        let before = self.repo.head();
        match style {
            Style::Merge => git(&["merge", "--no-ff", "-m", &format!("Merge {number}"), &head]),
            Style::Squash => git(&["merge", "--squash", &head]) + &git(&["commit", "-m", &format!("Squash {number}")]),
            Style::Rebase => git(&["cherry-pick", &format!("..{head}")]),
        };
        git(&["rev-list", "--first-parent", &format!("{before}..")]).lines().map(Into::into).collect()
    }

    /// Puts it in GitHub's merge queue, and returns its commit there.
    pub fn enqueue(&self, number: u64) -> String {
        let commit = self.join(number, Style::Merge).remove(0);
        self.repo.git(&[
            "push",
            "-q",
            &self.git,
            &format!("HEAD:{}", self.with_pull(number, |it| github::queue_ref(it))),
        ]);
        self.with_pull(number, |it| it.queued = Some(commit.clone()));
        commit
    }
}

impl Forge for StandIn {
    fn url(&self) -> String {
        self.git.clone()
    }

    fn branch(&self) -> &str {
        self.base
    }

    fn spec(&self) -> Value {
        let kind = if self.state().is_gitlab { "GitLab" } else { "GitHub" };
        json!({"repo": self.git, "forge": {"kind": kind, "url": self.api, "project": "ops/fleet"}})
    }

    fn token(&self) -> String {
        TOKEN.into()
    }

    fn add_webhook(&self, url: &str) {
        self.state().webhook = Some(url.into());
    }

    fn open(&self, branch: &str) -> u64 {
        self.add(branch, false)
    }

    fn open_from_fork(&self, repo: &Repo) -> u64 {
        repo.git(&["push", "-q", &self.git, "HEAD:refs/heads/forked"]);
        self.add("forked", true)
    }

    fn takes_status_of_forks(&self) -> bool {
        !self.state().is_gitlab
    }

    fn pushed(&self, branch: &str) {
        let folder = if self.state().is_gitlab { "merge-requests" } else { "pull" };
        let number = self.state().pulls.iter().find(|pull| pull.branch == branch).map(|it| it.number);
        if let Some(number) = number {
            let git = |words: &[&str]| self.repo.git(words);
            git(&["fetch", "-qf", &self.git, &format!("{branch}:refs/proposed"), &format!("{}:refs/base", self.base)]);
            git(&["push", "-qf", &self.git, &format!("refs/proposed:refs/{folder}/{number}/head")]);
            let format = r#"--format={"commit": {"message": "%s", "author": {"email": "%ae", "date": "%aI"}}}"#;
            let (head, commits) =
                (git(&["rev-parse", "refs/proposed"]), git(&["log", format, "refs/base..refs/proposed"]));
            self.with_pull(number as u64, |pull| {
                pull.heads.push((head, Timestamp::now()));
                pull.commits = commits.lines().filter_map(|it| serde_json::from_str(it).ok()).collect();
            });
        }
        self.deliver(WEBHOOK_SECRET);
    }

    fn approve(&self, number: u64, user: &str) {
        self.with_pull(number, |pull| pull.approvals.push((user.into(), pull.head().into(), Timestamp::now())));
        self.deliver(WEBHOOK_SECRET);
    }

    fn retarget(&self, number: u64, branch: &str) {
        self.with_pull(number, |pull| (pull.base, pull.retargeted) = (branch.into(), Some(Timestamp::now())));
        self.deliver(WEBHOOK_SECRET);
    }

    fn merge(&self, number: u64, style: Style) {
        let landed = self.join(number, style);
        self.with_pull(number, |it| (it.landed, it.queued) = (landed, None));
        self.repo.git(&["push", "-q", &self.git, &format!("HEAD:{}", self.base)]);
        self.deliver(WEBHOOK_SECRET);
    }

    fn comment_as(&self, user: &str, number: u64, body: &str) {
        self.state().add_comment(&number.to_string(), user, body);
        self.deliver(WEBHOOK_SECRET);
    }

    fn comments(&self, number: u64) -> Vec<String> {
        self.with_pull(number, |pull| {
            pull.comments.iter().filter(|it| it.user == BOT).map(|it| it.body.clone()).collect()
        })
    }

    fn status(&self, commit: &str, context: &str) -> String {
        let state = self.state();
        assert_eq!(state.ci.feigned, [""; 0], "a status has passed for CI");
        let latest = state.statuses.iter().rfind(|it| it[..2] == [commit, context]);
        latest.map(|it| format!("{}: {}", it[2], it[3])).unwrap_or_default()
    }
}
