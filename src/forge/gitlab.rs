use super::dialect::{Dialect, Pull, State, Status, commit_id, has_header};
use crate::model::text::escape;
use crate::model::{CommitId, Json};
use http::{HeaderMap, Method};
use serde_json::{Value, json};

pub struct GitLab;

impl Dialect for GitLab {
    fn api_root(&self, origin: &str) -> String {
        format!("{origin}/api/v4")
    }

    fn project(&self, name: &str) -> String {
        format!("/projects/{}", escape(name))
    }

    fn open_pulls(&self, branch: &str) -> String {
        format!("/merge_requests?state=opened&target_branch={}&per_page=100", escape(branch))
    }

    fn pulls_of(&self, commit: CommitId) -> String {
        format!("/repository/commits/{commit}/merge_requests?per_page=100")
    }

    fn pull(&self, pull: &Value) -> Pull {
        Pull {
            number: pull["iid"].as_u64().unwrap_or(0),
            url: pull.text("web_url").into(),
            author: pull.text("author.username").into(),
            head: commit_id(pull.text("sha")),
            base: pull.text("target_branch").into(),
            is_fork: pull["source_project_id"].is_null() || pull["source_project_id"] != pull["target_project_id"],
            is_merged: pull["state"] == "merged",
        }
    }

    fn head_ref(&self, number: u64) -> String {
        format!("refs/merge-requests/{number}/head")
    }

    fn reviews(&self, number: u64) -> String {
        format!("/merge_requests/{number}/approvals")
    }

    fn verdicts<'a>(&self, reviews: &'a [Value], _: &Pull) -> Vec<(&'a str, bool)> {
        reviews
            .iter()
            .flat_map(|it| it.list("approved_by"))
            .map(|approval| (approval.text("user.username"), true))
            .collect()
    }

    fn comments(&self, number: u64) -> String {
        format!("/merge_requests/{number}/notes")
    }

    fn edit_comment(&self, number: u64, id: u64) -> (Method, String) {
        (Method::PUT, format!("/merge_requests/{number}/notes/{id}"))
    }

    fn comment_author<'a>(&self, comment: &'a Value) -> &'a Value {
        comment.at("author.id")
    }

    fn comment_limit(&self) -> usize {
        1_000_000
    }

    fn status(&self, context: &str, status: &Status) -> Value {
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failed",
        };
        json!({"name": context, "state": state, "description": status.description})
    }

    fn webhook_project<'a>(&self, payload: &'a Value) -> &'a str {
        payload.text("project.path_with_namespace")
    }

    fn is_authentic(&self, headers: &HeaderMap, _: &[u8], secret: &str) -> bool {
        has_header(headers, "x-gitlab-token", secret)
    }
}
