//! A real Gitea, with the repository author/fleet.

use super::forge::{Forge, Style, WEBHOOK_SECRET};
use super::{Daemon, Json, Repo, eventually, project, web};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

pub struct Gitea {
    port: u16,
    _process: Daemon,
    _folder: tempfile::TempDir,
}

impl Gitea {
    pub fn start() -> Self {
        let (folder, port) = (
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap(),
            web::free_port(),
        );
        let process = Daemon::start(
            Command::new(project("tests/gitea")).arg(folder.path()).arg(port.to_string()).env("GITEA_PAGE", "2"),
        );
        let gitea = Self { port, _process: process, _folder: folder };
        gitea.insist("author", "POST", "user/repos", json!({"name": "fleet", "default_branch": "main"}));
        for (user, permission) in [("reviewer", "write"), ("bot", "admin")] {
            gitea.insist(
                "author",
                "PUT",
                &format!("repos/author/fleet/collaborators/{user}"),
                json!({"permission": permission}),
            );
        }
        gitea
    }

    /// Gitea takes in a push, and works out whether a pull request can be merged, a moment after it has answered.
    #[track_caller]
    fn insist(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:password")));
        eventually(path, || {
            match web::ask(
                method,
                &format!("http://127.0.0.1:{}/api/v1/{path}", self.port),
                &[("Authorization", &basic)],
                &body,
            ) {
                (200..300, text) => Some(serde_json::from_str(&text).unwrap_or_default()),
                (0 | 404 | 405 | 409, _) => None,
                other => panic!("{method} {path}: {other:?}"),
            }
        })
    }

    #[track_caller]
    fn of_fleet(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        self.insist(user, method, &format!("repos/author/fleet/{path}"), body)
    }

    pub fn set_state(&self, number: u64, state: &str) {
        self.of_fleet("author", "PATCH", &format!("pulls/{number}"), json!({"state": state}));
    }

    fn open_as(&self, user: &str, head: &str) -> u64 {
        self.of_fleet(user, "POST", "pulls", json!({"title": head, "head": head, "base": "main"}))["number"]
            .as_u64()
            .unwrap()
    }
}

impl Forge for Gitea {
    fn url(&self) -> String {
        format!("http://author:password@127.0.0.1:{}/author/fleet.git", self.port)
    }

    fn spec(&self) -> Value {
        json!({"repo": format!("http://127.0.0.1:{}/author/fleet.git", self.port), "forge": {"kind": "Gitea"}})
    }

    fn token(&self) -> String {
        let scopes = json!({"name": "lockstep", "scopes": ["write:repository", "write:issue", "read:user"]});
        self.insist("bot", "POST", "users/bot/tokens", scopes).text("sha1").into()
    }

    fn add_webhook(&self, url: &str) {
        let config = json!({"url": url, "content_type": "json", "secret": WEBHOOK_SECRET});
        self.of_fleet(
            "author",
            "POST",
            "hooks",
            json!({"type": "gitea", "active": true, "events": ["push", "pull_request", "issue_comment"], "config": config}),
        );
    }

    fn open(&self, branch: &str) -> u64 {
        self.open_as("author", branch)
    }

    fn open_from_fork(&self, repo: &Repo) -> u64 {
        self.of_fleet("stranger", "POST", "forks", json!({}));
        repo.git(&["push", "-q", &self.url().replace("author", "stranger"), "HEAD:refs/heads/forked"]);
        self.open_as("stranger", "stranger:forked")
    }

    fn approve(&self, number: u64, user: &str) {
        // Gitea itself keeps an author from approving.
        let event = if user == "author" { "COMMENT" } else { "APPROVED" };
        self.of_fleet(user, "POST", &format!("pulls/{number}/reviews"), json!({"event": event, "body": "Good"}));
    }

    fn retarget(&self, number: u64, branch: &str) {
        self.of_fleet("author", "PATCH", &format!("pulls/{number}"), json!({"base": branch}));
    }

    fn merge(&self, number: u64, style: Style) {
        self.of_fleet(
            "author",
            "POST",
            &format!("pulls/{number}/merge"),
            json!({"Do": format!("{style:?}").to_lowercase()}),
        );
    }

    fn comment_as(&self, user: &str, number: u64, body: &str) {
        self.of_fleet(user, "POST", &format!("issues/{number}/comments"), json!({"body": body}));
    }

    fn comments(&self, number: u64) -> Vec<String> {
        let all = self.of_fleet("author", "GET", &format!("issues/{number}/comments"), Value::Null);
        all.list("").iter().filter(|it| it.text("user.login") == "bot").map(|it| it.text("body").into()).collect()
    }

    fn status(&self, commit: &str, context: &str) -> String {
        let combined = self.of_fleet("author", "GET", &format!("commits/{commit}/status"), Value::Null);
        let latest = combined.list("statuses").iter().find(|it| it["context"] == context);
        latest.map(|it| format!("{}: {}", it.text("status"), it.text("description"))).unwrap_or_default()
    }
}
