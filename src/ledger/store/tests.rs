use super::*;
use crate::ledger::encoding::decode;
use crate::ledger::frozen::assert_holds;
use crate::model::Digest;
use crate::state::chain::FORMAT;
use serde_json::json;

fn object(format: u32, data: &impl Serialize) -> Value {
    json!({"metadata": {"name": "head.shop"}, "spec": {"format": format, "data": encode(data)["data"]}})
}

/// A head as format 1 stores it. Every later release must read all of it.
#[test]
fn format_one_opens_whole() {
    let stored: Value = serde_json::from_str(include_str!("format-1.json")).unwrap();
    assert_holds(&to_json(&decode::<Root>(&object(1, &stored)).unwrap()), &stored);
}

#[test]
fn a_newer_or_damaged_head_is_not_an_empty_one() {
    let error = |object: Value| decode::<Root>(&object).err().unwrap().to_string();
    assert!(error(object(FORMAT + 1, &json!({}))).contains("needs a newer lockstep"));
    assert!(error(json!({"spec": {"format": 1, "data": "AAAA"}})).contains("cannot read"));
    assert!(error(json!({"spec": {"format": 1}})).contains("cannot read"));
}

#[test]
fn a_page_of_the_longest_names_fits_in_an_object() {
    let mut random = fastrand::Rng::with_seed(1);
    let count = std::cell::Cell::new(0);
    let mut entry = |_| {
        let mut name = |length| std::iter::repeat_with(|| random.digit(36)).take(length).collect::<String>();
        let (key, digest) = (Key::new("apps", "Deployment", &name(63), &name(253)), || {
            Some(Digest::of_text(&count.replace(count.get() + 1).to_string()))
        });
        (
            key,
            Entry {
                digest: digest(),
                template: digest(),
                earlier_template: digest(),
                print: digest(),
                ..Entry::default()
            },
        )
    };
    assert!(encode(&(0..PAGE_ENTRIES).map(&mut entry).collect::<Vec<_>>()).text("data").len() < 1_400_000);
}

#[test]
fn a_head_that_was_put_back_is_told_from_one_that_was_written() {
    let is_restored =
        |root: &Root, uid, generation| root.is_restored(&json!({"metadata": {"uid": uid, "generation": generation}}));
    let written = Root { uid: "a".into(), writes: 7, ..Root::default() };
    assert_eq!(
        [("a", 7), ("b", 7), ("b", 1), ("a", 9)].map(|(uid, at)| is_restored(&written, uid, at)),
        [false, true, true, true]
    );
    let of_format_one: Root = serde_json::from_str(include_str!("format-1.json")).unwrap();
    assert_eq!([7, 1].map(|at| is_restored(&of_format_one, "a", at)), [false, true]);
}
