//! All that can happen to a queue.

use super::asked::{self, Act};
use super::attempt::{Dependency, Planned, Report};
use super::clearance::Clearance;
use super::commits::{self, Opening};
use super::fixes::{self, Fix};
use super::line::{Block, Location};
use super::machine::{Effect, Queue};
use super::policy::Provenance;
use super::records::{self, Link, SideWork};
use super::steps::{self, Progress};
use super::{branch, fleet, member};
use crate::api::{Intervention, Member, PullRequest};
use crate::model::{CommitId, Key, Problem, Time};
use crate::plan::{Desired, Plan, Step};
use crate::state::Config;
use std::sync::Arc;

pub enum Event<'a> {
    /// This process has become the writer, or the GitSync's spec has changed.
    Configured(Arc<Config>),
    /// The open commit defines the GitSync so. Its settings are as they were.
    Redefined(Arc<Config>),
    /// A fetch that a person asked for has ended.
    Refreshed,
    Located(Location),
    /// Its set lets it go so far.
    Cleared(Clearance),
    /// The line cannot be made, for this reason if it is the GitSync's fault.
    Unlocated(Option<Problem>),
    /// The GitSync's new path leads nowhere.
    Misconfigured(Problem),
    /// The notes end at this record.
    NotesRead(u64),
    /// Why a restored ledger cannot simply go on, if it cannot.
    RestoreExamined(Option<Problem>),
    AppliedRead(Arc<Desired>),

    Opening(Opening),
    Planned(Box<Planned>),
    /// The plan no longer holds.
    Outdated,
    Vetted(Provenance),
    /// What the first dependency that is not there yet waits for.
    DependenciesAsked(Option<Dependency>),
    /// It is time to look at the policy's windows.
    WindowDue,
    /// This failed Job or Pod is out of the way.
    Remade(&'a Key),
    Rejected(Vec<Problem>),
    /// The checks have passed, with this plan.
    Checked(Plan),
    /// The step that has its turn says this, and has these members.
    Reported(Report, Vec<Member>),
    FailureHookReported(&'a Step, Report),
    Step(Progress<'a>),
    /// No step got through, for this cause.
    Stalled(String),
    /// With the commit's pull request, if that has only now become known.
    Closed(Option<PullRequest>),

    FixSought(Fix),
    /// An earlier stage needed this fix for the open commit, and it cannot move up here.
    FixImmovable(Option<CommitId>),
    /// What a person has asked for, by the request's id, or why it cannot be done.
    Asked(String, Intervention, Result<Act, String>),
    Side(SideWork<'a>),
    Chain(Link),
    /// It is a set's queue.
    Fleet(fleet::News<'a>),
}

impl Queue {
    pub fn handle(&mut self, event: Event, now: Time) -> Vec<Effect> {
        match event {
            Event::Configured(config) => branch::configure(self, config),
            Event::Redefined(config) => self.config = config,
            Event::Refreshed => self.attempt.iter_mut().for_each(|attempt| attempt.is_recheck_due = true),
            Event::Located(location) => branch::locate(self, location, now),
            Event::Cleared(clearance) => member::clear(self, clearance, now),
            Event::Fleet(news) => fleet::handle(self, news, now),
            Event::FixImmovable(fix) => self.attempt.iter_mut().for_each(|attempt| attempt.immovable_fix = fix),
            Event::Unlocated(problem) => branch::unlocate(self, problem),
            Event::Misconfigured(problem) => self.block = Some(Block::Setting(problem)),
            Event::NotesRead(noted) => self.noted = noted,
            Event::RestoreExamined(doubt) => branch::judge_restore(self, doubt),
            Event::AppliedRead(applied) => self.applied = Some(applied),
            Event::Opening(opening) => commits::open(self, opening, now),
            Event::Planned(planned) => commits::plan(self, *planned, now),
            Event::Outdated => commits::outdate(self),
            Event::Vetted(provenance) => commits::admit(self, provenance, now),
            Event::DependenciesAsked(dependency) => commits::depend(self, dependency),
            Event::WindowDue => commits::look_at_windows(self, now),
            Event::Remade(key) => self.head.open.iter_mut().for_each(|open| _ = open.recreate.remove(key)),
            Event::Rejected(problems) => commits::reject(self, problems, now),
            Event::Checked(plan) => commits::begin_writing(self, plan, now),
            Event::Reported(report, pods) => steps::report(self, report, pods, now),
            Event::FailureHookReported(step, report) => steps::report_failure_hook(self, step, report),
            Event::Step(progress) => steps::note(self, progress, now),
            Event::Stalled(cause) => steps::stall(self, &cause, now),
            Event::Closed(pull_request) => commits::close(self, pull_request, now),
            Event::FixSought(fix) => fixes::take(self, fix, now),
            Event::Asked(id, intervention, act) => asked::answer(self, id, intervention, act, now),
            Event::Side(work) => records::note_side_work(self, work, now),
            Event::Chain(link) => records::follow_chain(self, link, now),
        }
        std::mem::take(&mut self.effects)
    }
}
