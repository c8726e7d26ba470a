//! Judges a fleet by what its members do. It knows nothing of what the set has stored.

use super::member::{Commit, Deed, Flaw, Member, fix_of, id, number};
use crate::api::MemberHealth;
use crate::queue::fleet::WaveRules;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
struct Known {
    /// Its stage and batch, and the first commit that was pushed since it has had them.
    wave: (String, u32),
    since: usize,
    soak_seconds: u64,
    /// When it ended each commit.
    ended: BTreeMap<usize, u64>,
    edition: usize,
    /// A person has let the commits up to this one go on without it.
    skipped_to: Option<usize>,
}

#[derive(Default)]
pub struct Observer {
    members: BTreeMap<String, Known>,
    /// Each flawed commit, with the first wave in which that showed.
    shown: BTreeMap<usize, (String, u32)>,
    /// The waves and commits for which the earlier waves have been judged.
    judged: BTreeSet<((String, u32), usize)>,
    violation: Option<String>,
    /// How often a member took a fix along that only an earlier wave had shown the need of.
    pub fixes_taken: usize,
}

impl Observer {
    pub fn note_waves(&mut self, waves: &[WaveRules], members: &BTreeMap<String, Member>, commits: usize) {
        let is_start = self.members.is_empty();
        for (wave, name) in waves.iter().flat_map(|wave| wave.members.iter().map(move |it| (wave, it))) {
            let known = self.members.entry(name.clone()).or_default();
            if (&known.wave.0, known.wave.1) != (&wave.stage, wave.batch) {
                (known.wave, known.soak_seconds) = ((wave.stage.clone(), wave.batch), wave.soak_seconds);
                known.since = if is_start { 0 } else { commits };
            }
            known.edition = if members[name].is_made { members[name].edition } else { usize::MAX };
        }
    }

    pub fn note_skip(&mut self, names: impl Iterator<Item = String>, tip: usize) {
        names.for_each(|name| self.members.entry(name).or_default().skipped_to = Some(tip));
    }

    pub fn note_shown(&mut self, bad: usize, wave: &WaveRules) {
        self.shown.entry(bad).or_insert((wave.stage.clone(), wave.batch));
    }

    pub fn has_shown(&self, bad: usize) -> bool {
        self.shown.contains_key(&bad)
    }

    /// Whether some member's ledger tells of each flaw that a soak has shown: by its fix, or by a doubt.
    pub fn is_all_told(&self, commits: &[Commit], members: &BTreeMap<String, Member>) -> bool {
        let is_told = |bad: usize, member: &Member| {
            member.trail.doubt.is_some_and(|it| number(it) == bad)
                || fix_of(commits, bad)
                    .is_some_and(|fix| member.trail.required_fixes.iter().any(|it| it.fix == id(fix)))
        };
        self.shown
            .keys()
            .all(|bad| commits[*bad].flaw == Some(Flaw::Fails) || members.values().any(|it| is_told(*bad, it)))
    }

    fn earlier<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a String, &'a Known)> {
        let own = self.members[name].wave.clone();
        self.members.iter().filter(move |(_, it)| it.wave < own)
    }

    /// A change of the template goes through the stages too.
    pub fn edits(&mut self, name: &str, edition: usize) {
        let Some(stage) = self.members.get(name).map(|it| it.wave.0.clone()) else { return };
        let behind =
            self.earlier(name).find(|(_, it)| it.wave.0 < stage && it.edition < edition && it.skipped_to.is_none());
        self.violation = behind
            .map(|(other, _)| format!("{name} gets a template that {other} has not had"))
            .or(self.violation.clone());
    }

    pub fn watch(
        &mut self,
        name: &str,
        member: &Member,
        deed: Option<Deed>,
        commits: &[Commit],
        now: u64,
    ) -> Result<(), String> {
        self.violation.take().map_or(Ok(()), Err)?;
        let wave = self.members[name].wave.clone();
        for bad in [Flaw::Fails, Flaw::Crashes].into_iter().filter_map(|it| member.runs(commits, it)) {
            // A crash has shown once the set has heard of it.
            let seen = member.seen(now);
            if seen.health() == MemberHealth::Unwell && seen.status.changed.map(number) >= Some(bad)
                || commits[bad].flaw == Some(Flaw::Fails)
            {
                self.shown.entry(bad).or_insert(wave.clone());
            }
        }
        match deed {
            Some(Deed::Ends(commit)) => drop(self.members.get_mut(name).unwrap().ended.insert(commit, now)),
            // One that a newcomer has pushed into a later batch may still have heard the clearance of its old one.
            Some(Deed::Begins(commit)) if commit >= self.members[name].since => {
                self.judge_flaws(name, member, commit, commits)?;
                if self.judged.insert((wave, commit)) {
                    self.judge_order(name, commit, commits, now)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// No member is ahead of its stage.
    fn judge_order(&self, name: &str, commit: usize, commits: &[Commit], now: u64) -> Result<(), String> {
        for (other, known) in self.earlier(name).filter(|(_, it)| it.since <= commit && it.skipped_to < Some(commit)) {
            let stage: usize = known.wave.0[1..].parse().unwrap();
            match known.ended.range(commit..).next() {
                None => return Err(format!("{name} begins #{commit}, which {other} has not applied")),
                Some((_, at)) if commits[commit].touches[stage] && now < at + known.soak_seconds => {
                    return Err(format!("{name} begins #{commit}, which {other} has had only since {at}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// No later wave has a broken state that an earlier one has shown.
    fn judge_flaws(&mut self, name: &str, member: &Member, commit: usize, commits: &[Commit]) -> Result<(), String> {
        let is_spared = self.shown.get(&commit).is_some_and(|first| *first < self.members[name].wave)
            && self.earlier(name).all(|(_, it)| it.skipped_to < Some(commit) && it.since <= commit);
        match fix_of(commits, commit).filter(|fix| member.taken.contains(fix)) {
            None if is_spared => {
                return Err(format!(
                    "{name} applies #{commit} without its fix, after {:?} showed it",
                    self.shown[&commit]
                ));
            }
            fix => self.fixes_taken += usize::from(is_spared && fix.is_some()),
        }
        Ok(())
    }
}
