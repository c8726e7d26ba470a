//! The simulator's tests.

use super::journal::Tally;
use super::world::World;
use super::{core, fleet, shell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const QUICK_FAULTS: u64 = 40_000;

type Play = fn(u64) -> World;

fn setting(name: &str) -> Option<u64> {
    std::env::var(format!("LOCKSTEP_SIMULATION_{name}")).ok().map(|it| it.parse().unwrap())
}

fn judged(part: &str, play: Play, seed: u64) -> Result<World, String> {
    let world = std::panic::catch_unwind(|| play(seed)).map_err(|_| format!("seed {seed} of the {part} panics"))?;
    let Some(Err(violation)) = &world.verdict else { return Ok(world) };
    let trace = &world.journal.trace;
    let end = trace[trace.len().saturating_sub(40)..].join("\n");
    Err(format!(
        "seed {seed} of the {part}: {violation}\n{end}\n\
         For the whole trace: LOCKSTEP_SIMULATION_SEED={seed} cargo test --lib simulation::runs::the_{part} -- --nocapture"
    ))
}

/// Plays seed after seed, on all cores, until it has met its share of the faults, in percent.
fn play_many(part: &str, play: Play, share: u64) -> Option<Tally> {
    if let Some(seed) = setting("SEED") {
        let world = play(seed);
        println!("{}", world.journal.trace.join("\n"));
        assert_eq!(world.verdict, Some(Ok(())));
        return None;
    }
    let (faults, first) = (setting("FAULTS").unwrap_or(QUICK_FAULTS) * share / 100, setting("FIRST_SEED").unwrap_or(0));
    let (next, state) = (AtomicU64::new(first), parking_lot::Mutex::new((Tally::default(), Vec::new())));
    let is_through = |(tally, failures): &(Tally, Vec<String>)| {
        tally.fault_count() >= faults || failures.len() as u64 >= setting("FAILURES").unwrap_or(1)
    };
    let work = || {
        while !is_through(&state.lock()) {
            match judged(part, play, next.fetch_add(1, Relaxed)) {
                Ok(world) => state.lock().0.add(world.journal.tally),
                Err(failure) => {
                    println!("{failure}\n");
                    state.lock().1.push(failure)
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            // A debug build's futures are large.
            std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work).unwrap();
        }
    });
    let (tally, failures) = state.into_inner();
    println!("The {part} met {} faults in {} seeds.\n{tally}", tally.fault_count(), next.into_inner() - first);
    assert_eq!(failures.len(), 0, "the traces are above");
    Some(tally)
}

#[test]
fn the_core_keeps_the_promises() {
    play_many("core", core::run, 70);
}

#[test]
fn the_shell_keeps_the_promises() {
    if let Some(tally) = play_many("shell", shell::run, 30) {
        assert_eq!(tally.never_reached(), [""; 0]);
    }
}

/// In this one a rebuilt set forgot a doubt, because it had yet to hear from the member that was furthest back.
const FOUND_IN_FLEETS: &[u64] = &[248];

/// Each hundredth seed has 1,000 members, and the others a few.
#[test]
fn the_fleet_keeps_its_order() {
    let seeds = setting("SEED").map_or(0..setting("FAULTS").unwrap_or(QUICK_FAULTS) / 1000, |seed| seed..seed + 1);
    let found = FOUND_IN_FLEETS.iter().copied().filter(|it| !seeds.contains(it) && setting("SEED").is_none());
    let seeds: Vec<_> = seeds.clone().chain(found).collect();
    let (mut tally, mut fixes_taken) = (Tally::default(), 0);
    for &seed in &seeds {
        let (journal, verdict) = fleet::run(seed, if seed % 100 == 0 { 1000 } else { 3 + seed as usize % 8 });
        let trace = &journal.trace[journal.trace.len().saturating_sub(40)..];
        fixes_taken +=
            verdict.unwrap_or_else(|violation| panic!("\nseed {seed} of the fleet: {violation}\n{}", trace.join("\n")));
        tally.add(journal.tally);
    }
    println!(
        "The fleet met {} faults in {} seeds, and took {fixes_taken} fixes along.\n{tally}",
        tally.fault_count(),
        seeds.len()
    );
    assert!(fixes_taken > 0 || setting("SEED").is_some());
}

/// Each has shown the bug that `tests/bugs` has under this name.
const FOUND: &[(u64, &str)] = &[
    (0, "a-resource-with-no-status-is-healthy-at-once"),
    (41, "a-successor-forgets-a-refusal"),
    (112, "a-followed-config-map-passes-a-backup"),
    (121, "a-workload-with-nothing-to-follow-keeps-a-trace"),
    (134, "a-folder-move-in-the-first-sync-breaks-the-order"),
    (135, "a-version-that-only-waits-is-passed-over"),
    (136, "a-broken-member-holds-up-the-remount-before-its-fix"),
    (214, "the-same-content-counts-as-a-correction"),
    (234, "a-file-at-fault-has-one-name-only"),
    (234, "a-pinned-file-does-not-follow-a-folder-move"),
    (262, "a-member-that-has-recovered-is-deleted"),
    (313, "a-jump-reloads-nothing"),
    (577, "a-slot-runs-beside-a-cancelled-operation"),
    (1757, "a-skipped-workload-loses-its-batches"),
    (1822, "a-batch-takes-down-more-than-its-size"),
    (2296, "followed-configuration-corrects-a-volume-size"),
    (3153, "a-late-write-outlives-an-apply-that-changes-nothing"),
    (3823, "a-late-arrival-that-stays-is-not-shown"),
    (4792, "a-workload-moves-up-without-its-batches"),
];

#[test]
fn seeds_that_have_found_bugs_pass() {
    for (seed, bug) in FOUND {
        if let Err(failure) = judged("shell", shell::run, *seed) {
            panic!("{bug}\n{failure}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for (play, seed) in
        [core::run as Play, shell::run].into_iter().flat_map(|play| (0..3).map(move |seed| (play, seed)))
    {
        let [first, second] = [seed; 2].map(play).map(|world| (world.journal.trace, world.cluster.log.len()));
        assert_eq!(first.0.iter().zip(&second.0).find(|(one, other)| one != other), None, "seed {seed}");
        assert_eq!(first.1, second.1, "seed {seed}");
    }
}
