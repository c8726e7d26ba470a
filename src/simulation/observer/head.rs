//! What a stored head claims, in the story's terms.

use crate::simulation::cast::{Flaw, Item, kind_of};
use crate::simulation::cluster::{items, text};
use crate::simulation::story::Story;
use base64::prelude::*;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    From(usize),
    Absent,
    Untouched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pin {
    pub content: Content,
    /// The commit that it lasts to. `None` for what was skipped.
    pub until: Option<usize>,
}

/// By the name of the object, or of its file.
pub type Pins = BTreeMap<String, Pin>;
/// `None` is an object that is left as it is.
pub type Wanted = BTreeMap<String, Option<Item>>;

#[derive(Clone, Default)]
pub struct Head {
    pub applied: Option<usize>,
    pub open: Option<usize>,
    pub pins: Pins,
    pub pins_before: Pins,
    /// An expedited commit's objects go first.
    pub is_urgent: bool,

    /// The fields that tell of work under way.
    pub unfinished: Vec<&'static str>,
    pub holds_db: bool,
    pub holder: String,
    /// With those of the records that it holds.
    pub interventions: Vec<Value>,
    /// Each commit that has moved up into the open one, and why.
    pub moves: Vec<(usize, String)>,
    pub sequence: u64,
}

fn pins(stored: &Value, story: &Story) -> Pins {
    let entries = |field: &str| stored[field].as_object().into_iter().flatten();
    let name = |path: &str| path.rsplit('/').next().unwrap().to_string();
    let commit = |id: &Value| id.as_str().map(|id| story.number(id));
    let files = entries("files")
        .map(|(path, id)| (name(path), Pin { content: Content::From(commit(id).unwrap()), until: commit(id) }));
    let objects = entries("objects").filter(|(key, _)| !key.contains("BatchRollout")).map(|(key, pin)| {
        let content = match text(&pin["content"]) {
            "Absent" => Content::Absent,
            "Untouched" => Content::Untouched,
            _ => Content::From(commit(&pin["content"]["From"]).unwrap()),
        };
        (name(key), Pin { content, until: commit(&pin["until"]["Reached"]) })
    });
    files.chain(objects).filter(|(name, _)| kind_of(object_of(name)).is_some()).collect()
}

pub fn object_of(pinned: &str) -> &str {
    pinned.trim_end_matches(".yaml")
}

pub fn with_pins(story: &Story, commit: Option<usize>, pins: &Pins) -> Wanted {
    let tree = commit.iter().flat_map(|it| &story.commits[*it].tree);
    let mut wanted: Wanted = tree.map(|(name, item)| (name.clone(), Some(*item))).collect();
    // A file comes before its object, whose pin does not repair it.
    for (pinned, pin) in pins.iter().rev() {
        let name = &object_of(pinned).to_string();
        if name == pinned && matches!(wanted.get(name), Some(Some(Item { flaw: Some(Flaw::Unparsable), .. }))) {
            continue;
        }
        wanted.remove(name);
        match pin.content {
            Content::From(commit) => {
                wanted.extend(story.commits[commit].tree.get(name).map(|it| (name.clone(), Some(*it))))
            }
            Content::Untouched => drop(wanted.insert(name.clone(), None)),
            Content::Absent => {}
        }
    }
    wanted
}

impl Head {
    pub fn read(object: &Value, story: &Story) -> Self {
        let unpack = |data: &str| {
            let json = std::io::read_to_string(flate2::read::GzDecoder::new(&*BASE64_STANDARD.decode(data).unwrap()));
            json.unwrap().parse::<Value>().unwrap()
        };
        // The core's loop spares itself the packing.
        let unpacked = object["spec"]["data"].as_str().map(unpack);
        let root = unpacked.as_ref().unwrap_or(&object["spec"]);
        let (head, open) = (&root["head"], &root["head"]["open"]);
        let commit = |id: &Value| id.as_str().map(|id| story.number(id));
        let recorded = items(&head["outbox"]).iter().flat_map(|record| items(&record["interventions"]));
        let own_moves = items(&open["story"]["moved_up"]).iter().filter(|it| it["into"] == open["commit"]);
        // A workload that was skipped with nothing to go back to stays held.
        let is_left = |key: &String| head["pins"]["objects"][key]["content"] == "Untouched";
        let is_set =
            |field: &&str| head[field].as_object().map_or(!head[field].is_null(), |it| !it.keys().all(is_left));
        Self {
            applied: commit(&head["applied"]),
            open: commit(&open["commit"]),
            pins: pins(&head["pins"], story),
            pins_before: pins(if open.is_null() { &head["pins"] } else { &open["pins_before"] }, story),
            is_urgent: !items(&open["urgent"]).is_empty(),

            unfinished: ["operations", "holds", "remakes", "restored"]
                .into_iter()
                .filter(is_set)
                .chain(
                    head["schedules"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|it| it.1["current"].is_object())
                        .map(|_| "a scheduled run"),
                )
                .chain(head["settings"].is_null().then_some("settings"))
                .collect(),
            holds_db: head["holds"].as_object().is_some_and(|it| it.keys().any(|key| key.ends_with("/db"))),
            holder: text(&root["holder"]).into(),
            interventions: recorded.chain(items(&head["interventions"])).cloned().collect(),
            moves: own_moves.map(|it| (commit(&it["commit"]).unwrap(), text(&it["cause"]).into())).collect(),
            sequence: head["sequence"].as_u64().unwrap(),
        }
    }

    pub fn wanted(&self, story: &Story) -> Wanted {
        with_pins(story, self.open.or(self.applied), &self.pins)
    }

    pub fn previous(&self, story: &Story) -> Wanted {
        with_pins(story, self.applied, &self.pins_before)
    }
}
