//! The arklet protocol, spoken through the API server's pod proxy. An arklet reports its failures inside HTTP 200.

use crate::api::ModuleInfo;
use crate::destination::{Cluster, Error, Resource, Result};
use crate::model::{Json, View, text};
use serde_json::{Value, json};

/// On a base pod whose arklet does not listen on the usual port.
const PORT_ANNOTATION: &str = "lockstep.dev/arklet-port";

/// What an arklet said, or why it did not. That is the pod's trouble, never the queue's.
pub type Reply<T> = std::result::Result<T, Obstacle>;

/// How a request ends that reached the API server, when it is the pod that does not answer.
const POD_IS_SILENT: [&str; 2] = ["error trying to reach service", "did not answer"];

pub struct Obstacle {
    pub cause: String,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Pod,
    /// lockstep lacks the right to ask, so waiting will not help.
    Rights,
    /// The request was lost on the way, which says nothing of the pod or its module.
    Transit,
    /// The base is still at work on a command. It goes on after the request has timed out.
    Busy,
    /// Tomcat serves another module, usually the version before, under this one's context path.
    ContextPath,
    /// The jar says of itself that it is another module, or another version.
    Jar,
}

impl Blame {
    /// Neither failure has a code of its own.
    fn of_reply(reply: &Value) -> Self {
        match reply.to_string() {
            words if words.contains("exist unfinished command") => Self::Busy,
            words if words.contains("ContainerBase.addChildInternal") => Self::ContextPath,
            _ => Self::Pod,
        }
    }

    fn of(error: &Error, command: &str) -> Self {
        match error {
            Error::Unavailable(words) if command == "installBiz" && words.contains("did not answer") => Self::Busy,
            Error::Unavailable(words) if !POD_IS_SILENT.iter().any(|it| words.contains(it)) => Self::Transit,
            _ if error.code() == Some(403) => Self::Rights,
            _ => Self::Pod,
        }
    }
}

impl From<String> for Obstacle {
    fn from(cause: String) -> Self {
        Self { cause, blame: Blame::Pod }
    }
}

pub type Answer = Reply<Vec<Installed>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Installed {
    pub name: String,
    pub version: String,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Starting,
    Active,
    /// Started, but another version has the traffic.
    Inactive,
    Broken,
}

pub struct Arklet<'a> {
    pub cluster: &'a Cluster,
    pub pod: &'a Value,
}

/// The reply's `data`. A failure whose own code is `harmless` means that the work is done already.
fn open(mut reply: Value, harmless: &str) -> std::result::Result<Value, String> {
    let (outer, inner) = (reply.text("code"), reply.text("data.code"));
    if (outer == "SUCCESS" && matches!(inner, "" | "SUCCESS")) || (!inner.is_empty() && inner == harmless) {
        return Ok(reply["data"].take());
    }
    let words = [reply.text("data.message"), reply.text("message"), reply.text("errorStackTrace")];
    let cause = words.into_iter().find_map(|words| words.lines().next()).unwrap_or("it gives no reason");
    let code =
        [inner, outer].into_iter().find(|code| !matches!(*code, "" | "SUCCESS")).unwrap_or("not an arklet's reply");
    Err(format!("{code}: {}", text::head(cause, 300)))
}

fn installed(entry: &Value) -> Installed {
    let state = match entry.text("bizState").to_lowercase().as_str() {
        "activated" => State::Active,
        "deactivated" => State::Inactive,
        "unresolved" | "resolved" => State::Starting,
        _ => State::Broken,
    };
    Installed { name: entry.text("bizName").into(), version: entry.text("bizVersion").into(), state }
}

/// The name and version in the manifest of the jar that an install has read. The base goes by those, and not by ours.
fn identity_in(data: &Value) -> Option<(&str, &str)> {
    match data.list("bizInfos").first() {
        Some(info) => Some((info.text("bizName"), info.text("bizVersion"))),
        None => data.text("message").strip_prefix("Biz: ")?.split_once(" has been installed")?.0.split_once(':'),
    }
}

impl Arklet<'_> {
    async fn ask(&self, command: &str, body: Value, harmless: &str) -> Result<Reply<Value>> {
        let port = self.pod.annotation(PORT_ANNOTATION).and_then(|port| port.parse().ok()).unwrap_or(1238);
        let place = Resource::POD.at(self.pod.meta().namespace(), self.pod.name());
        let (reply, blame) = match self.cluster.post_to_pod(&place, port, command, &body).await {
            Ok(reply) => (open(reply.clone(), harmless), Blame::of_reply(&reply)),
            Err(Error::Deposed) => return Err(Error::Deposed),
            Err(error) => (Err(text::head(&error.to_string(), 300)), Blame::of(&error, command)),
        };
        let told = |cause| format!("{command} in pod {}: {cause}", self.pod.name());
        Ok(reply.map_err(|cause| Obstacle { cause: told(cause), blame }))
    }

    async fn order(&self, command: &str, body: Value, harmless: &str) -> Result<Reply<()>> {
        Ok(self.ask(command, body, harmless).await?.map(drop))
    }

    pub async fn list(&self) -> Result<Answer> {
        let reply = self.ask("queryAllBiz", json!({}), "").await?;
        let unlisted = || format!("pod {} does not list its modules", self.pod.name());
        Ok(reply.and_then(|data| Ok(data.as_array().ok_or_else(unlisted)?.iter().map(installed).collect())))
    }

    pub async fn install(&self, module: &ModuleInfo) -> Result<Reply<()>> {
        let body = json!({"bizName": module.name, "bizVersion": module.version, "bizUrl": module.url});
        let data = match self.ask("installBiz", body, "REPEAT_BIZ").await? {
            Ok(data) => data,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let Some((name, version)) = identity_in(&data).filter(|it| *it != (&*module.name, &*module.version)) else {
            return Ok(Ok(()));
        };
        let left = if data.text("code") == "REPEAT_BIZ" { None } else { self.uninstall(name, version).await?.err() };
        let left: String = left.iter().map(|it| format!("; it is left installed ({})", it.cause)).collect();
        let cause = format!(
            "the jar at its url is {name} {version}, not {} {}; correct the url, the name or the version{left}",
            module.name, module.version
        );
        Ok(Err(Obstacle { cause, blame: Blame::Jar }))
    }

    pub async fn activate(&self, module: &ModuleInfo) -> Result<Reply<()>> {
        self.order("switchBiz", json!({"bizName": module.name, "bizVersion": module.version}), "").await
    }

    pub async fn uninstall(&self, name: &str, version: &str) -> Result<Reply<()>> {
        self.order("uninstallBiz", json!({"bizName": name, "bizVersion": version}), "NOT_FOUND_BIZ").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_at_either_level_is_a_failure() {
        let reply = |outer, inner| json!({"code": outer, "data": {"code": inner, "message": "why"}});
        assert!(open(reply("SUCCESS", "SUCCESS"), "").is_ok());
        assert!(open(reply("FAILED", "REPEAT_BIZ"), "REPEAT_BIZ").is_ok());
        assert_eq!(open(reply("SUCCESS", "FAILED"), ""), Err("FAILED: why".into()));
        assert_eq!(open(json!({"code": "FAILED", "message": "busy"}), ""), Err("FAILED: busy".into()));
        assert!(open(json!("hello"), "").is_err());
    }
}
