//! `/lockstep approve` and the like, in a comment on the merged pull request.
//!
//! lockstep's own comment shows an offer: the commands for one gate or failure. A command counts only if it was written while
//! that offer was showing, by the forge's clock, and its request carries the offer's ticket, so it cannot act on a later one.

use super::Result;
use super::client::{Comment, Forge, HEADING};
use super::comment::heading;
use super::markdown::{Page, code};
use super::statuses::status_name;
use crate::api::{GitSyncStatus, Intervention, Offer, Request, SET_PREFIX, WayOn};
use crate::model::{Digest, Time, text};
use crate::reconcile::Subscription;
use serde_json::json;
use std::time::Duration;

/// A forge may touch a comment just after it is made.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
struct Command<'a> {
    verb: &'a str,
    /// The GitSync that it names.
    target: Option<&'a str>,
    reason: String,
}

/// Only at the very start of a comment, so that a quotation or an explanation is none.
fn parse(body: &str) -> Option<Command<'_>> {
    let mut words =
        body.trim_start_matches(['\u{feff}', '\n']).strip_prefix("/lockstep ")?.split_whitespace().peekable();
    let verb = words.next()?;
    let target = words.next_if_eq(&"--for").map(|_| words.next().unwrap_or_default());
    words.next_if_eq(&"--reason");
    Some(Command { verb, target, reason: text::head(&words.collect::<Vec<_>>().join(" "), 1000) })
}

/// The commands that a status has to offer. They are all for one commit.
pub struct Choices<'a> {
    pub commit: String,
    ways: Vec<&'a WayOn>,
    key: String,
}

impl<'a> Choices<'a> {
    pub fn of(status: &'a GitSyncStatus, subscription: &Subscription) -> Option<Self> {
        subscription.destination.config.spec.forge.as_ref().filter(|it| it.commands)?;
        let aimed = || status.ways_on.iter().filter(|way| way.is_aimed());
        let (commit, mut ways) = (aimed().find_map(|way| way.commit)?, Vec::<&WayOn>::new());
        for way in aimed().filter(|way| way.commit == Some(commit)) {
            // A set and its member may both offer a verb, and a comment can mean only one.
            ways.extend(Some(way).filter(|way| ways.iter().all(|it| it.action != way.action)));
        }
        let aims: Vec<_> = ways.iter().map(|way| json!([way.command, way.ticket])).collect();
        let key = Digest::of(&json!([subscription.created, commit, aims])).short();
        Some(Self { commit: commit.to_string(), ways, key })
    }

    fn marker(&self) -> String {
        format!("<!-- offer {} -->", self.key)
    }

    /// `name` is what `--for` has to say, where several GitSyncs report on the pull request.
    fn way_for(
        &self,
        comment: &Comment,
        command: &Command,
        name: Option<&str>,
    ) -> std::result::Result<&'a WayOn, String> {
        let way = self.ways.iter().find(|way| way.action.to_string() == command.verb);
        match (way, name) {
            // A maintainer can change what someone else has written.
            _ if comment.updated.since(comment.created) > SETTLING => Err("it was edited; write a new comment".into()),
            (None, _) => Err("it is not among the commands above".into()),
            (_, Some(name)) if command.target.is_none() => {
                Err(format!("several GitSyncs report here, so add {}", code(&format!("--for {name}"))))
            }
            (Some(way), _) if way.needs_reason() && command.reason.is_empty() => {
                Err("it needs a reason after the command".into())
            }
            (Some(way), _) => Ok(way),
        }
    }
}

/// One look at a pull request on which there are choices.
pub struct Hearing<'a> {
    choices: &'a Choices<'a>,
    forge: &'a Forge,
    subscription: &'a Subscription,
    comments: Vec<Comment>,
}

impl<'a> Hearing<'a> {
    pub async fn open(
        choices: &'a Choices<'a>,
        forge: &'a Forge,
        subscription: &'a Subscription,
        pull: u64,
    ) -> Result<Self> {
        Ok(Self { choices, forge, subscription, comments: forge.comments(pull).await? })
    }

    fn full_name(&self) -> String {
        let config = &self.subscription.destination.config;
        format!("{}/{}", config.namespace, status_name(config).trim_start_matches(SET_PREFIX))
    }

    /// Its name, if another GitSync could take a command without one as its own.
    fn needed_name(&self) -> Option<String> {
        let own = heading(&self.subscription.destination);
        let is_other = |it: &Comment| it.body.starts_with(HEADING) && !it.body.starts_with(&own);
        self.comments.iter().any(is_other).then(|| self.full_name())
    }

    fn commands_after(&self, heard: u64) -> impl Iterator<Item = (&Comment, Command<'_>)> {
        let (name, later) = (self.full_name(), self.comments.iter().filter(move |it| it.id > heard));
        let is_own = move |target: &str| name == target || name.split('/').nth(1) == Some(target);
        later.filter_map(|it| Some((it, parse(&it.body)?))).filter(move |(_, it)| it.target.is_none_or(&is_own))
    }

    fn describe(&self, comment: &Comment, command: &Command) -> String {
        let said = format!("/lockstep {}", text::head(command.verb, 20));
        format!("{} by {}", code(&said), code(self.forge.dialect.login(&comment.author)))
    }

    /// Returns whether a request was made.
    pub async fn hear(&self, offer: &mut Offer) -> Result<bool> {
        let marker = self.choices.marker();
        if offer.key != self.choices.key || !self.comments.iter().any(|it| it.is_own && it.body.contains(&marker)) {
            // Whatever shows now, it is not what was offered.
            *offer = Offer { heard: offer.heard, ..Offer::default() };
            return Ok(false);
        }
        let mut has_asked = false;
        for (comment, command) in self.commands_after(offer.heard) {
            let way = match self.choices.way_for(comment, &command, self.needed_name().as_deref()) {
                _ if comment.created < offer.since => Err(TOO_EARLY.into()),
                Ok(_) if !self.forge.may_write(&comment.author).await? => Err("it takes write permission".into()),
                way => way,
            };
            let said = self.describe(comment, &command);
            (offer.answer, offer.request) = match way {
                Err(why) => (format!("{said} did nothing: {why}."), String::new()),
                Ok(way) => (format!("{said} is taken up."), self.ask(way, comment, command.reason).await?),
            };
            (offer.heard, has_asked) = (comment.id, has_asked || !offer.request.is_empty());
        }
        Ok(has_asked)
    }

    /// The same comment always makes the same request, which the queue takes once.
    async fn ask(&self, way: &WayOn, comment: &Comment, reason: String) -> Result<String> {
        let intervention = Intervention::new(way.action, comment.created, reason);
        let dialect = self.forge.dialect;
        let on_behalf_of = Some(format!("{} on {}", dialect.login(&comment.author), dialect.name()));
        let request = Request { intervention, ticket: way.ticket, on_behalf_of };
        Ok(self.subscription.ask(way.member.as_deref(), request).await?)
    }

    pub fn show(&self, page: &mut Page, offer: &Offer, status: &GitSyncStatus) {
        let target = self.needed_name().map(|name| format!(" --for {name}")).unwrap_or_default();
        let line = |way: &&WayOn| {
            let reason = if way.needs_reason() { " REASON" } else { "" };
            (format!("/lockstep {}{target}{reason}", way.action), way.effect.clone())
        };
        page.commands("Comment here to go on", self.choices.ways.iter().map(line));
        match status.refusals.iter().find(|it| it.request == offer.request) {
            Some(refusal) => page.paragraph(format!("The last command did nothing: {}", code(&refusal.message))),
            None if offer.answer.is_empty() => page,
            None => page.paragraph(&offer.answer),
        }
        .paragraph(self.choices.marker());
    }

    /// Notes that the choices have been showing since then. Returns whether there is more to say.
    pub fn begin(&self, offer: &mut Offer, since: Time) -> bool {
        // The clock may count whole seconds, so what was there before is also known by its id.
        let heard = self.comments.iter().filter(|it| it.created <= since).map(|it| it.id).fold(offer.heard, u64::max);
        let early = self.commands_after(offer.heard).filter(|(it, _)| it.id <= heard).last();
        let answer = early.map(|(comment, it)| format!("{} did nothing: {TOO_EARLY}.", self.describe(comment, &it)));
        *offer = Offer {
            key: self.choices.key.clone(),
            since,
            heard,
            answer: answer.unwrap_or_default(),
            request: String::new(),
        };
        !offer.answer.is_empty() || self.commands_after(heard).next().is_some()
    }
}

const TOO_EARLY: &str = "it was written before this was showing";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stands_at_the_start_of_its_comment() {
        let command = |verb, target, reason: &str| Some(Command { verb, target, reason: reason.into() });
        assert_eq!(parse("/lockstep approve"), command("approve", None, ""));
        assert_eq!(parse("\n/lockstep  skip it is\nunused "), command("skip", None, "it is unused"));
        assert_eq!(parse("/lockstep retry --for a/b --reason now"), command("retry", Some("a/b"), "now"));
        assert_eq!(parse("/lockstep retry --for"), command("retry", Some(""), ""));
        for body in [
            "> /lockstep approve",
            "Do not /lockstep approve",
            "    /lockstep approve",
            "/lockstep ",
            "/lockstepapprove",
        ] {
            assert_eq!(parse(body), None, "{body}");
        }
    }
}
