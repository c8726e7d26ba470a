//! One project on a forge.

use super::dialect::{Dialect, Pull, time_at};
use super::http::Http;
use super::{Error, Result};
use crate::model::{Json, Time};
use http::Method;
use serde_json::{Value, json};
use std::sync::Arc;

pub struct Forge {
    pub http: Arc<Http>,
    pub dialect: &'static dyn Dialect,
    /// Its path in the API.
    pub project: String,
    /// The number or the client id of the GitHub App that lockstep acts as.
    pub app: Option<String>,
}

#[derive(Default)]
pub struct Comment {
    pub id: u64,
    pub author: Value,
    /// Whether it is one of lockstep's reports, written with this identity.
    pub is_own: bool,
    pub body: String,
    pub created: Time,
    pub updated: Time,
}

/// How each of lockstep's comments begins.
pub const HEADING: &str = "<!-- lockstep ";

impl Forge {
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.http.get(&format!("{}{path}", self.project)).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.http.list(&format!("{}{path}", self.project)).await
    }

    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.http.write(method, &format!("{}{path}", self.project), body).await
    }

    /// A project that is missing, or hidden from the token, gives 404 too, and is not one that lacks what was asked for.
    pub async fn unless_missing<T>(&self, answer: Result<T>) -> Result<Option<T>> {
        match answer {
            Err(Error::Answered { code: 404 | 422, .. }) => self.get("").await.map(|_| None),
            answer => answer.map(Some),
        }
    }

    pub async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.dialect.pull(&self.get(&self.dialect.one_pull(number)).await?))
    }

    pub async fn open_pulls(&self, branch: &str) -> Result<Vec<Pull>> {
        let listed = self.list(&self.dialect.open_pulls(branch)).await?;
        Ok(listed.iter().map(|pull| self.dialect.pull(pull)).filter(|pull| pull.base == branch).collect())
    }

    pub async fn may_write(&self, user: &Value) -> Result<bool> {
        if self.dialect.login(user).is_empty() {
            return Ok(false);
        }
        match self.unless_missing(self.get(&self.dialect.rights(user)).await).await {
            Err(Error::Answered { code: 403, message, .. }) => Err(Error::new(format!(
                "{message}; the token must see who may write, which on Gitea takes an administrator of the repository"
            ))),
            rights => Ok(rights?.is_some_and(|it| self.dialect.may_write(&it))),
        }
    }

    /// The oldest first.
    pub async fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let listed = self.list(&format!("{}?per_page=100", self.dialect.comments(number))).await?;
        let is_report = |it: &Value| it.text("body").starts_with(HEADING);
        let user = match self.app.is_none() && listed.iter().any(is_report) {
            true => match self.http.get("/user").await {
                // The token of a GitHub Actions job has no user to ask for.
                Err(error) if error.is_refusal() && self.dialect.has_apps() => None,
                user => Some(user?["id"].take()),
            },
            false => None,
        };
        let is_own = |it: &Value| match (&self.app, &user, &it["performed_via_github_app"]) {
            (Some(id), _, app) => {
                it.at("user.type") == "Bot"
                    && (app["id"].as_u64().is_some_and(|it| Ok(it) == id.parse()) || app["client_id"] == **id)
            }
            (_, Some(id), _) => self.dialect.comment_author(it)["id"] == *id,
            _ => it.at("user.type") == "Bot",
        };
        let read = |it: &Value| {
            Some(Comment {
                id: it["id"].as_u64().filter(|_| it["system"] != true)?,
                author: self.dialect.comment_author(it).clone(),
                is_own: is_report(it) && is_own(it),
                body: it.text("body").replace("\r\n", "\n"),
                created: time_at(it, "created_at")?,
                updated: time_at(it, "updated_at")?,
            })
        };
        let mut comments: Vec<_> = listed.iter().filter_map(read).collect();
        comments.sort_by_key(|it| it.id);
        // A comment that comes while the pages are read moves another onto the next page.
        comments.dedup_by_key(|it| it.id);
        Ok(comments)
    }

    /// Returns when, by the forge's clock.
    pub async fn write_comment(&self, number: u64, id: Option<u64>, body: &str) -> Result<Option<Time>> {
        let (method, path) =
            id.map_or((Method::POST, self.dialect.comments(number)), |id| self.dialect.edit_comment(number, id));
        Ok(time_at(&self.write(method, &path, &json!({"body": body})).await?, "updated_at"))
    }

    /// Whether a refusal is of this one comment, and not of the token.
    pub async fn is_lost_cause(&self, error: &Error) -> bool {
        match error {
            Error::Answered { code: 403, said, .. } => said.contains("locked"),
            Error::Answered { code: 404, .. } => self.get("").await.is_ok(),
            error => error.is_refusal(),
        }
    }
}
