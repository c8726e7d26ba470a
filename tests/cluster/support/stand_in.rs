//! Local servers that answer as the API documents of GitHub and GitLab say, over a real Git repository. Pages hold two items.

use super::forge::{Forge, Style, WEBHOOK_SECRET};
use super::{Json, Repo, World, web};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value, json};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const TOKEN: &str = "hunter2-token";
const BOT: u64 = 7;

#[derive(Default)]
struct Pull {
    branch: String,
    head: String,
    is_fork: bool,
    /// What its merge put on the branch.
    landed: Vec<String>,
    /// Who, and at which head.
    approvals: Vec<(String, String)>,
    /// Id, user and body.
    comments: Vec<(u64, u64, String)>,
}

#[derive(Default)]
pub struct State {
    is_gitlab: bool,
    pulls: Vec<Pull>,
    /// Commit, context, state and description.
    statuses: Vec<[String; 4]>,
    webhook: Option<String>,
    pub is_down: bool,
    /// Has the next request meet the rate limit.
    pub is_exhausted: bool,
    limited_until: Option<Instant>,
    /// Requests that came while the limit lasted.
    pub too_early: usize,
    pub not_modified: usize,
}

pub struct StandIn {
    pub state: Arc<Mutex<State>>,
    api: String,
    git: String,
    /// The forge's own work tree, for merges.
    repo: Repo,
}

fn refuse(code: u16, message: &str) -> Response {
    (StatusCode::from_u16(code).unwrap(), axum::Json(json!({"message": message}))).into_response()
}

impl State {
    fn pull(&self, index: usize) -> Value {
        let (pull, number) = (&self.pulls[index], index + 1);
        let (source, is_merged, url) =
            (if pull.is_fork { 2 } else { 1 }, !pull.landed.is_empty(), format!("https://example.com/pulls/{number}"));
        match self.is_gitlab {
            true => json!({
                "id": 900 + number, "iid": number, "web_url": url, "state": if is_merged { "merged" } else { "opened" }, "sha": pull.head,
                "author": {"username": "author"}, "target_branch": "main", "source_project_id": source, "target_project_id": 1,
            }),
            false => json!({
                "id": 900 + number, "number": number, "html_url": url, "merged_at": is_merged.then_some("2030-01-01T00:00:00Z"),
                "user": {"login": "author"}, "head": {"sha": pull.head, "repo": {"id": source}}, "base": {"ref": "main", "repo": {"id": 1}},
            }),
        }
    }

    fn route(&mut self, method: &str, path: &[&str], body: &Value) -> Result<Value, (u16, &'static str)> {
        let (is_gitlab, index) = (self.is_gitlab, |number: &str| number.parse::<usize>().unwrap() - 1);
        let pulls = |state: &Self, is_wanted: &dyn Fn(&Pull) -> bool| {
            (0..state.pulls.len()).filter(|i| is_wanted(&state.pulls[*i])).map(|i| state.pull(i)).collect()
        };
        if body.text("body").chars().count() > if is_gitlab { 1_000_000 } else { 65_536 } {
            return Err((422, "Body is too long"));
        }
        Ok(match (is_gitlab, method, path) {
            (false, "GET", ["pulls"]) | (true, "GET", ["merge_requests"]) => {
                pulls(self, &|pull| pull.landed.is_empty())
            }
            (false, "GET", ["commits", id, "pulls"])
            | (true, "GET", ["repository", "commits", id, "merge_requests"]) => {
                pulls(self, &|pull| pull.head == *id || pull.landed.iter().any(|it| it == id))
            }
            (false, "GET", ["pulls", number, "reviews"]) => {
                let review = |(user, head): &(String, String)| json!({"user": {"login": user}, "state": "APPROVED", "commit_id": head, "author_association": if user == "stranger" { "NONE" } else { "MEMBER" }});
                self.pulls[index(number)].approvals.iter().map(review).collect()
            }
            // GitLab lets only members approve, and by default a push takes approvals back.
            (true, "GET", ["merge_requests", number, "approvals"]) => {
                let pull = &self.pulls[index(number)];
                let given = pull.approvals.iter().filter(|(user, head)| user != "stranger" && *head == pull.head);
                json!({"approved_by": given.map(|(user, _)| json!({"user": {"username": user}})).collect::<Value>()})
            }
            (false, _, ["issues", number, "comments"]) | (true, _, ["merge_requests", number, "notes"]) => {
                let comments = &mut self.pulls[index(number)].comments;
                comments.extend((method == "POST").then(|| (fastrand::u64(..1 << 40), BOT, body.text("body").into())));
                comments.iter().map(|(id, user, body)| json!({"id": id, if is_gitlab { "author" } else { "user" }: {"id": user}, "body": body})).collect()
            }
            (false, "PATCH", ["issues", "comments", id]) | (true, "PUT", ["merge_requests", _, "notes", id]) => {
                let mut comments = self.pulls.iter_mut().flat_map(|pull| &mut pull.comments);
                comments.find(|it| it.0.to_string() == *id && it.1 == BOT).ok_or((403, "Forbidden"))?.2 =
                    body.text("body").into();
                json!({})
            }
            (_, "POST", ["statuses", id]) => {
                let (context, failed) = if is_gitlab { ("name", "failed") } else { ("context", "failure") };
                if !["pending", "success", failed].contains(&body.text("state"))
                    || body.text("description").chars().count() > 140
                {
                    return Err((422, "Validation Failed"));
                }
                let new = [
                    id,
                    body.text(context),
                    &body.text("state").replace("failed", "failure"),
                    body.text("description"),
                ]
                .map(String::from);
                if is_gitlab
                    && new[2] == "pending"
                    && self.statuses.iter().rfind(|old| old[..2] == new[..2]).is_some_and(|old| old[2] == "pending")
                {
                    return Err((400, "Cannot transition status via :enqueue from :pending"));
                }
                self.statuses.push(new);
                json!({})
            }
            _ => return Err((404, "Not Found")),
        })
    }

    fn answer(&mut self, request: &Parts, body: &Value) -> Response {
        let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
        self.too_early += usize::from(self.limited_until.is_some_and(|until| Instant::now() < until));
        if std::mem::take(&mut self.is_exhausted) {
            self.limited_until = Some(Instant::now() + Duration::from_secs(3));
            let reset = (jiff::Timestamp::now().as_second() + 5).to_string();
            return match self.is_gitlab {
                true => ([("retry-after", "3")], refuse(429, "Retry later")).into_response(),
                false => (
                    [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)],
                    refuse(403, "API rate limit exceeded"),
                )
                    .into_response(),
            };
        }
        let project = if self.is_gitlab { "/projects/ops%2Ffleet/" } else { "/repos/ops/fleet/" };
        let routed = match request.uri.path() {
            _ if self.is_down => Err((503, "Service Unavailable")),
            _ if header("authorization") != format!("Bearer {TOKEN}") || header("user-agent").is_empty() => {
                Err((401, "Bad credentials"))
            }
            "/user" => Ok(json!({"id": BOT})),
            path => self.route(
                request.method.as_str(),
                &path.strip_prefix(project).unwrap_or_default().split('/').collect::<Vec<_>>(),
                body,
            ),
        };
        let (mut answer, mut headers) = (
            match routed {
                Ok(answer) => answer,
                Err((code, message)) => return refuse(code, message),
            },
            http::HeaderMap::new(),
        );
        if let Some(items) = answer.as_array() {
            let page: usize = request
                .uri
                .query()
                .unwrap_or_default()
                .split('&')
                .find_map(|it| it.strip_prefix("page=")?.parse().ok())
                .unwrap_or(1);
            let link = format!(
                "<https://example.invalid/list?page=1>; rel=\"first\", <https://example.invalid/list?page={}>; rel=\"next\"",
                page + 1
            );
            headers.extend((items.len() > 2 * page).then(|| (http::header::LINK, link.parse().unwrap())));
            answer = items.iter().skip(2 * (page - 1)).take(2).cloned().collect();
        }
        let tag = format!(
            "W/\"{:x}\"",
            BuildHasherDefault::<DefaultHasher>::default().hash_one((answer.to_string(), headers.len()))
        );
        if header("if-none-match") == tag {
            self.not_modified += 1;
            return StatusCode::NOT_MODIFIED.into_response();
        }
        (headers, [("etag", tag)], axum::Json(answer)).into_response()
    }
}

impl StandIn {
    pub fn start(world: &World, is_gitlab: bool) -> Self {
        let state = Arc::new(Mutex::new(State { is_gitlab, ..State::default() }));
        let (shared, (git, _)) = (state.clone(), crate::remotes::git_daemon(world));
        let api = web::serve(move |request, body| shared.lock().unwrap().answer(&request, &body));
        Self { state, api, git, repo: Repo::new(world.folder.path(), "forge") }
    }

    fn is_gitlab(&self) -> bool {
        self.state.lock().unwrap().is_gitlab
    }

    /// Returns the HTTP status.
    pub fn deliver(&self, secret: &str) -> u16 {
        let Some(url) = self.state.lock().unwrap().webhook.clone() else { return 0 };
        if self.is_gitlab() {
            return web::ask(
                "POST",
                &url,
                &[("X-Gitlab-Token", secret)],
                &json!({"project": {"path_with_namespace": "ops/fleet"}}),
            )
            .0;
        }
        let (payload, key) =
            (json!({"repository": {"full_name": "ops/fleet"}}), PKey::hmac(secret.as_bytes()).unwrap());
        let signature = Signer::new(MessageDigest::sha256(), &key)
            .unwrap()
            .sign_oneshot_to_vec(payload.to_string().as_bytes())
            .unwrap();
        web::ask("POST", &url, &[("X-Hub-Signature-256", &format!("sha256={}", hex::encode(signature)))], &payload).0
    }

    fn add(&self, branch: &str, is_fork: bool) -> u64 {
        let mut state = self.state.lock().unwrap();
        state.pulls.push(Pull { branch: branch.into(), is_fork, ..Pull::default() });
        let number = state.pulls.len() as u64;
        drop(state);
        self.pushed(branch);
        number
    }
}

impl Forge for StandIn {
    fn url(&self) -> String {
        self.git.clone()
    }

    fn spec(&self) -> Value {
        json!({"repo": self.git, "forge": {"kind": if self.is_gitlab() { "GitLab" } else { "GitHub" }, "url": self.api, "project": "ops/fleet"}})
    }

    fn token(&self) -> String {
        TOKEN.into()
    }

    fn add_webhook(&self, url: &str) {
        self.state.lock().unwrap().webhook = Some(url.into());
    }

    fn open(&self, branch: &str) -> u64 {
        self.add(branch, false)
    }

    fn open_from_fork(&self, repo: &Repo) -> u64 {
        repo.git(&["push", "-q", &self.git, "HEAD:refs/heads/forked"]);
        self.add("forked", true)
    }

    fn pushed(&self, branch: &str) {
        let folder = if self.is_gitlab() { "merge-requests" } else { "pull" };
        let index = self.state.lock().unwrap().pulls.iter().position(|pull| pull.branch == branch);
        if let Some(index) = index {
            self.repo.git(&["fetch", "-q", &self.git, branch]);
            self.repo.git(&["push", "-qf", &self.git, &format!("FETCH_HEAD:refs/{folder}/{}/head", index + 1)]);
            self.state.lock().unwrap().pulls[index].head = self.repo.git(&["rev-parse", "FETCH_HEAD"]);
        }
        self.deliver(WEBHOOK_SECRET);
    }

    fn approve(&self, number: u64, user: &str) {
        let mut state = self.state.lock().unwrap();
        let pull = &mut state.pulls[number as usize - 1];
        pull.approvals.push((user.into(), pull.head.clone()));
        drop(state);
        self.deliver(WEBHOOK_SECRET);
    }

    fn merge(&self, number: u64, style: Style) {
        let (head, git) =
            (self.state.lock().unwrap().pulls[number as usize - 1].head.clone(), |words: &[&str]| self.repo.git(words));
        git(&["fetch", "-q", &self.git, "main"]);
        git(&["reset", "-q", "--hard", "FETCH_HEAD"]);
        let before = self.repo.head();
        match style {
            Style::Merge => git(&["merge", "--no-ff", "-m", &format!("Merge {number}"), &head]),
            Style::Squash => git(&["merge", "--squash", &head]) + &git(&["commit", "-m", &format!("Squash {number}")]),
            Style::Rebase => git(&["cherry-pick", &format!("..{head}")]),
        };
        let landed = git(&["rev-list", "--first-parent", &format!("{before}..")]).lines().map(Into::into).collect();
        self.state.lock().unwrap().pulls[number as usize - 1].landed = landed;
        git(&["push", "-q", &self.git, "HEAD:main"]);
        self.deliver(WEBHOOK_SECRET);
    }

    fn comment_as_stranger(&self, number: u64, body: &str) {
        self.state.lock().unwrap().pulls[number as usize - 1].comments.push((
            fastrand::u64(..1 << 40),
            99,
            body.into(),
        ));
    }

    fn comments(&self, number: u64) -> Vec<String> {
        self.state.lock().unwrap().pulls[number as usize - 1]
            .comments
            .iter()
            .filter(|it| it.1 == BOT)
            .map(|it| it.2.clone())
            .collect()
    }

    fn status(&self, commit: &str, context: &str) -> String {
        let state = self.state.lock().unwrap();
        state
            .statuses
            .iter()
            .rfind(|it| it[..2] == [commit, context])
            .map(|it| format!("{}: {}", it[2], it[3]))
            .unwrap_or_default()
    }
}
