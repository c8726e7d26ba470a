//! The outgoing webhook: a message for each halt, gate, completion and failed schedule, in the form that Slack takes.

use crate::api::{Cursor, GitSyncStatus, Notifications, Occasion, Outcome, Phase, Verb};
use crate::destination::Ambient;
use crate::model::text;
use crate::reconcile::Subscription;
use crate::source::network::Client;
use crate::source::reach_of;
use serde_json::json;
use std::time::Duration;

/// After a longer outage a completion is no news.
const STALE: Duration = Duration::from_secs(3600);

struct Notifier {
    subscription: Subscription,
    settings: Notifications,
    cursor: Cursor,
}

/// Slack reads mentions and links from these three characters alone.
fn quoted(text: &str) -> String {
    format!(
        "`{}`",
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('`', "'")
            .replace(char::is_control, " ")
    )
}

pub async fn notify(subscription: Subscription, settings: Notifications) {
    let (mut notifier, mut stored) =
        (Notifier { cursor: subscription.reports.notify.clone(), subscription, settings }, None);
    let mut backoff = Ambient::system().backoff(60);
    loop {
        let status = notifier.subscription.status();
        let result = notifier.catch_up(&status).await;
        let Notifier { subscription, cursor, .. } = &mut notifier;
        cursor.error = result.err().unwrap_or_default();
        if stored.as_ref() != Some(&*cursor) && subscription.store("notify", cursor).await.is_ok() {
            stored = Some(cursor.clone());
        }
        if !cursor.error.is_empty() {
            tracing::warn!(gitsync = subscription.destination.config.name, error = cursor.error, "cannot notify");
            tokio::time::sleep(backoff.pause()).await;
        } else if cursor.record >= Some(status.records) {
            backoff.reset();
            subscription.changed().await;
        }
    }
}

impl Notifier {
    async fn catch_up(&mut self, status: &GitSyncStatus) -> Result<(), String> {
        let (records, last) =
            self.subscription.unreported(&self.cursor, status.records).await.map_err(|error| error.to_string())?;
        for record in
            records.iter().filter(|it| it.outcome.is_final() && Ambient::system().now().since(it.finished_at) < STALE)
        {
            let verb = if record.outcome == Outcome::Applied { "has applied" } else { "has skipped all or part of" };
            let text = format!("{verb} {} {}", text::short(&record.commit), quoted(&record.subject));
            self.post(Occasion::Completion, Some(&record.commit), text).await?;
            self.cursor.record = Some(record.sequence);
        }
        self.cursor.record = Some(last);

        let runs = status.schedules.iter().flat_map(|schedule| schedule.runs.iter().map(|run| (&schedule.name, run)));
        let since = self.cursor.scheduled.unwrap_or(self.subscription.created);
        let mut failures: Vec<_> = runs.filter(|(_, run)| !run.has_succeeded() && run.finished_at > since).collect();
        failures.sort_by_key(|(_, run)| run.finished_at);
        for (name, run) in failures {
            let text = format!("has trouble with the schedule {}: {}", quoted(name), quoted(&run.describe()));
            self.post(Occasion::ScheduleFailure, None, text).await?;
            self.cursor.scheduled = Some(run.finished_at);
        }

        let standing = format!("{:?} {}", status.phase, status.ticket);
        let (occasion, verb) = match status.phase {
            _ if last < status.records || standing == self.cursor.standing => return Ok(()),
            Phase::Halted => (Occasion::Halt, "is halted"),
            Phase::Waiting if status.ways_on.iter().any(|way| way.action == Verb::Approve) => {
                (Occasion::Gate, "waits for approval")
            }
            Phase::Synced => {
                self.cursor.standing.clear();
                return Ok(());
            }
            _ => return Ok(()),
        };
        let ways: String =
            status.ways_on.iter().map(|way| format!("\n• {} {}", quoted(&way.command), way.effect)).collect();
        self.post(occasion, status.open_commit.as_ref(), format!("{verb}: {}{ways}", quoted(&status.message))).await?;
        self.cursor.standing = standing;
        Ok(())
    }

    async fn post(&self, occasion: Occasion, commit: Option<&String>, text: String) -> Result<(), String> {
        let (destination, Notifications { secret_ref, events }) = (&self.subscription.destination, &self.settings);
        if !events.is_empty() && !events.contains(&occasion) {
            return Ok(());
        }
        let secret = destination.secret(secret_ref).await.map_err(|error| error.to_string())?;
        let url = secret.get("url").ok_or_else(|| format!("Secret {} has no url", secret_ref.name))?;
        let message = json!({
            "text": format!("*{}/{}* {text}", destination.config.namespace, destination.config.name),
            "event": occasion, "namespace": destination.config.namespace, "gitSync": destination.config.name, "commit": commit,
        });
        let builder = reqwest::Client::builder().timeout(Duration::from_secs(20));
        let client = Client::new(&reach_of(&destination.config, &self.subscription.remotes.network), builder)
            .map_err(|it| it.to_string())?;
        match client.send(client.http.post(url.trim()).json(&message)).await.map(|answer| answer.status()) {
            Ok(status) if status.is_client_error() || status.is_server_error() => {
                Err(format!("the webhook failed: it answers {status}"))
            }
            answer => answer.map(drop).map_err(|cause| format!("the webhook failed: {cause}")),
        }
    }
}
