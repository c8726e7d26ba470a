//! What a GitSync has applied, with health and drift.

use super::{View, parts};
use crate::model::text;
use crate::plan::health::Health;
use crate::prepare::Inspection;
use maud::{Markup, html};

impl View<'_> {
    pub fn objects(&self, inspection: &Inspection, page: u32) -> Markup {
        html! {
            (self.heading("objects"))
            p.quiet { (text::count(inspection.total, "object")) "; those that have drifted, then workloads, come first." }
            ul.rows {
                @for object in &inspection.objects {
                    @let (tone, word, why) = match &object.health {
                        Ok(Some(Health::Healthy)) => ("good", "Healthy", ""),
                        Ok(Some(Health::Progressing(why))) => ("busy", "Progressing", &**why),
                        Ok(Some(Health::Stuck(why, _))) => ("bad", "Stuck", &**why),
                        Ok(Some(Health::Failed(why))) => ("bad", "Failed", &**why),
                        Ok(None) => ("warn", "Missing", ""),
                        Err(why) => ("plain", "Unknown", &**why),
                    };
                    li {
                        span.name { span.quiet { (object.key.kind()) " " } (object.key.name()) }
                        span { span.badge.(tone) { (word) } }
                        span.line {
                            span.quiet { @if why.is_empty() { (object.key.namespace()) } @else { (why) } }
                            @if let Some(drift) = &object.drift { span.count.warn { "drifted: " (drift) } }
                        }
                    }
                }
            }
            (parts::pager(&format!("{}/objects", self.path()), page, inspection.has_more, ["Previous", "Next"]))
        }
    }
}
