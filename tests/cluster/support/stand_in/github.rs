//! GitHub's rules. A source is a page below <https://docs.github.com/en/>.

use super::state::{Answer, BOT, Call, Comment, Pull, State, id_of};
use crate::support::Json;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Verifier;
use serde_json::{Value, json};
use std::path::PathBuf;

pub struct App {
    pub key: PKey<Private>,
    pub token_life: SignedDuration,
    /// Each that it has bought, with its end.
    pub tokens: Vec<(String, Timestamp)>,
    /// How often one came after its end.
    pub late: usize,
    /// Where the Git server reads whom it lets in.
    pub logins: PathBuf,
}

impl App {
    /// apps/creating-github-apps/authenticating-with-a-github-app/generating-a-json-web-token-jwt-for-a-github-app
    fn is_proof(&self, jwt: &str) -> Option<bool> {
        let ((signed, signature), now) = (jwt.rsplit_once('.')?, Timestamp::now().as_second());
        let read = |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let (header, claims) = (read(signed.split_once('.')?.0)?, read(signed.split_once('.')?.1)?);
        let mut verifier = Verifier::new(MessageDigest::sha256(), &self.key).ok()?;
        Some(
            verifier.verify_oneshot(&BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?, signed.as_bytes()).ok()?
                && (header["alg"] == "RS256" && claims["iss"] == "42")
                && claims["iat"].as_i64()? <= now
                && (now..=now + 600).contains(&claims["exp"].as_i64()?),
        )
    }

    /// rest/apps/apps: "Get a repository installation", "Create an installation access token". `None` for any other request.
    pub fn answer(&mut self, method: &str, path: &str, bearer: &str) -> Option<Answer> {
        let answer = match (method, path) {
            ("GET", "/repos/ops/fleet/installation") => json!({"id": 5}),
            ("POST", "/app/installations/5/access_tokens") => {
                json!({"token": format!("hunter2-{}", self.tokens.len()), "expires_at": Timestamp::now() + self.token_life})
            }
            _ => return None,
        };
        if self.is_proof(bearer) != Some(true) {
            return Some(Err((401, "A JSON web token could not be decoded")));
        }
        self.tokens.extend(answer.text("expires_at").parse().map(|end| (answer.text("token").into(), end)));
        // apps/creating-github-apps/authenticating-with-a-github-app/authenticating-as-a-github-app-installation
        let valid = self.tokens.iter().filter(|(_, end)| *end > Timestamp::now());
        let logins: String = valid.map(|(token, _)| format!("x-access-token:{token}\n")).collect();
        std::fs::write(self.logins.with_extension("new"), logins).unwrap();
        std::fs::rename(self.logins.with_extension("new"), &self.logins).unwrap();
        Some(Ok(answer))
    }

    pub fn accepts(&mut self, bearer: &str) -> bool {
        let is_valid = self.tokens.iter().find(|(token, _)| token == bearer).map(|(_, end)| *end > Timestamp::now());
        self.late += usize::from(is_valid == Some(false));
        is_valid == Some(true)
    }
}

/// It counts whole seconds: rest/using-the-rest-api/timezones-and-the-rest-api
fn time(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap()
}

fn user(login: &str) -> Value {
    json!({"login": login, "id": id_of(login), "type": "User"})
}

fn pull(pull: &Pull) -> Value {
    json!({
        "id": 900 + pull.number, "number": pull.number, "html_url": format!("https://example.com/pulls/{}", pull.number),
        "merged_at": pull.landed.first().map(|_| "2030-01-01T00:00:00Z"), "updated_at": "2100-01-01T00:00:00Z",
        // rest/pulls/pulls, "Get a pull request": the merge, the squashed commit, or the last of a rebase.
        "merge_commit_sha": pull.landed.first(), "user": user("author"),
        "head": {"sha": pull.head(), "repo": {"id": 1 + u64::from(pull.is_fork)}}, "base": {"ref": pull.base, "repo": {"id": 1}},
    })
}

fn comment(it: &Comment, has_app: bool) -> Value {
    let mut shown = json!({"id": it.id, "user": user(&it.user), "body": it.body, "created_at": time(it.created), "updated_at": time(it.updated)});
    if has_app && it.user == BOT {
        shown["user"]["type"] = "Bot".into();
        shown["performed_via_github_app"] = json!({"id": 42});
    }
    shown
}

pub fn route(state: &mut State, call: &Call) -> Answer {
    let (Call { body, .. }, has_app) = (call, state.app.is_some());
    let pulls =
        |is_wanted: &dyn Fn(&Pull) -> bool| state.pulls.iter().rev().filter(|it| is_wanted(it)).map(pull).collect();
    // The API's own answer; its documents name no limit.
    if body.text("body").chars().count() > 65_536 {
        return Err((422, "Body is too long (maximum is 65536 characters)"));
    }
    Ok(match (call.method, call.path) {
        ("GET", [""]) => json!({"default_branch": "main"}),
        ("GET", ["pulls"]) => pulls(&|it| {
            call.wants("state", if it.landed.is_empty() { "open" } else { "closed" }) && call.wants("base", &it.base)
        }),
        // rest/commits/commits, "List pull requests associated with a commit": a merged one only in the default branch.
        ("GET", ["commits", id, "pulls"]) => pulls(&|it| match it.landed.is_empty() {
            true => it.head() == *id,
            false => it.base == "main" && it.landed.iter().any(|it| it == id),
        }),
        ("GET", ["pulls", number]) => pull(state.pull(number)?),
        ("GET", ["pulls", number, "commits"]) => state.pull(number)?.commits.clone().into(),
        // graphql/reference/enums, "CommentAuthorAssociation": MEMBER is of the organisation, with whatever rights. The reviewer's
        // membership is private.
        ("GET", ["pulls", number, "reviews"]) => {
            let review = |(login, head, at): &(String, String, _)| {
                let association = if login == "reviewer" { "CONTRIBUTOR" } else { "MEMBER" };
                json!({"user": user(login), "state": "APPROVED", "commit_id": head, "submitted_at": time(*at), "author_association": association})
            };
            state.pull(number)?.approvals.iter().map(review).collect()
        }
        // graphql/reference/objects, "BaseRefChangedEvent"
        ("GET", ["issues", number, "timeline"]) => state
            .pull(number)?
            .retargeted
            .iter()
            .map(|at| json!({"event": "base_ref_changed", "created_at": time(*at)}))
            .collect(),
        ("GET", ["commits", id, "statuses"]) => state
            .statuses
            .iter()
            .filter(|it| it[0] == *id)
            .map(|it| json!({"context": it[1], "description": it[3]}))
            .collect(),
        // rest/collaborators/collaborators, "Get repository permissions for a user"
        ("GET", ["collaborators", login, "permission"]) => {
            json!({"permission": if *login == "stranger" { "read" } else { "write" }})
        }
        // repositories/configuring-branches-and-merges-in-your-repository/configuring-pull-request-merges/managing-a-merge-queue
        ("GET", ["git", "matching-refs", start @ ..]) => {
            let entry = |it: &Pull| Some(json!({"ref": queue_ref(it), "object": {"sha": it.queued.as_ref()?}}));
            let start = format!("refs/{}", start.join("/"));
            state.pulls.iter().filter_map(entry).filter(|it| it.text("ref").starts_with(&start)).collect()
        }
        ("GET", ["issues", number, "comments"]) => {
            state.pull(number)?.comments.iter().map(|it| comment(it, has_app)).collect()
        }
        ("POST", ["issues", number, "comments"]) => comment(state.add_comment(number, BOT, body.text("body")), has_app),
        ("PATCH", ["issues", "comments", id]) => comment(state.edit_comment(id, body.text("body"))?, has_app),
        // rest/commits/statuses, "Create a commit status"
        ("POST", ["statuses", id]) => {
            let is_state = ["pending", "success", "failure"].contains(&body.text("state"));
            if !is_state || body.text("description").chars().count() > 140 {
                return Err((422, "Validation Failed"));
            }
            state
                .statuses
                .push([id, body.text("context"), body.text("state"), body.text("description")].map(String::from));
            json!({})
        }
        _ => return Err((404, "Not Found")),
    })
}

pub fn queue_ref(pull: &Pull) -> String {
    format!("refs/heads/gh-readonly-queue/{}/pr-{}-{}", pull.base, pull.number, pull.head())
}
