use super::{Content, Pin, Pins, Until};
use crate::model::CommitId;
use crate::source::render::tests::render;
use git2::Oid;

#[test]
fn a_skipped_object_stays_back_until_git_changes_it() {
    let tree = |version: &str| {
        render([(
            "w0.yaml",
            format!("apiVersion: v1\nkind: Service\nmetadata: {{name: a}}\nspec: {{version: {version}}}\n"),
        )])
    };
    let (object, fix) =
        (tree("bad").objects.values().next().unwrap().clone(), CommitId(Oid::from_bytes(&[1; 20]).unwrap()));
    let pin = Pin { content: Content::Untouched, until: Until::ChangedAfter(fix, Some(object.digest)) };
    let mut pins = Pins { objects: [(object.key.clone(), pin)].into(), ..Pins::default() };
    pins.end_changed(&tree("between"));
    pins.reach(fix);
    ["bad", "["].iter().for_each(|version| pins.end_changed(&tree(version)));
    assert_eq!(pins.objects.len(), 1);
    pins.end_changed(&tree("good"));
    assert_eq!(pins, Pins::default());
}
