//! A GitSync's one comment on a pull request. It has a section for each merged commit and one for the plan, each under a hidden
//! marker, so that any of them can be replaced by a process that has not seen the others.

use super::Result;
use super::client::{Forge, HEADING};
use super::markdown::Page;
use super::statuses::status_name;
use crate::destination::Destination;
use crate::model::Time;

pub const PLAN: &str = "plan";
const MARKER: &str = "\n\n<!-- section ";

pub fn heading(destination: &Destination) -> String {
    format!("{HEADING}{}/{} -->", destination.config.namespace, status_name(&destination.config))
}

/// The body with one section set. If it grows too long, the others shrink to their titles, the plan first.
fn with_section(heading: &str, body: &str, key: &str, text: &str, limit: usize) -> String {
    let mut sections: Vec<(&str, &str)> =
        body.trim_end().split(MARKER).skip(1).filter_map(|part| part.split_once(" -->\n")).collect();
    match sections.iter().position(|(other, _)| *other == key) {
        Some(index) => sections[index].1 = text,
        None => sections.push((key, text)),
    }
    sections.sort_by_key(|(key, _)| *key == PLAN);
    let join = |sections: &[(&str, &str)]| {
        sections.iter().fold(heading.to_string(), |body, (key, text)| format!("{body}{MARKER}{key} -->\n{text}"))
    };
    let mut others: Vec<_> = (0..sections.len()).filter(|index| sections[*index].0 != key).collect();
    others.sort_by_key(|index| sections[*index].0 != PLAN);
    for index in others {
        if join(&sections).len() > limit {
            sections[index].1 = sections[index].1.lines().next().unwrap_or_default();
        }
    }
    join(&sections)
}

impl Forge {
    /// Without `may_begin` it only updates a comment that is there. Returns since when the comment reads so.
    pub async fn say(
        &self,
        destination: &Destination,
        number: u64,
        key: &str,
        page: &Page,
        may_begin: bool,
    ) -> Result<Option<Time>> {
        let (heading, limit) = (heading(destination), self.dialect.comment_limit());
        let old = self.comments(number).await?.into_iter().find(|it| it.is_own && it.body.starts_with(&heading));
        let before = old.as_ref().map_or("", |old| old.body.trim_end());
        // The rest is room for the other sections.
        let text = page.cut_to(if key == PLAN { limit / 4 * 3 } else { limit / 4 });
        let body = with_section(&heading, before, key, &text, limit);
        if body == before || (old.is_none() && !may_begin) {
            return Ok(old.map(|it| it.updated));
        }
        self.write_comment(number, old.map(|old| old.id), &body).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_replaced_in_place_and_the_plan_shrinks_first() {
        let body = with_section("H", "", PLAN, &format!("### Plan\n{}", "x".repeat(100)), 999);
        let body = with_section("H", &with_section("H", &body, "a", "### A\nrunning", 999), "b", "### B", 999);
        let cut = with_section("H", &body, "a", "### A\ndone", 150);
        assert_eq!(
            cut,
            "H\n\n<!-- section a -->\n### A\ndone\n\n<!-- section b -->\n### B\n\n<!-- section plan -->\n### Plan"
        );
    }
}
