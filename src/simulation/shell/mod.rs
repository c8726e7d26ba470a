//! Runs whole daemons under a paused clock, with the model in the place of the API server.

mod command;
mod link;

use super::cast::Style;
use super::cluster::timestamp;
use super::faults::Fault;
use super::repository::Repository;
use super::story::Story;
use super::world::{TICK, World};
use super::{GIT_SYNC, NAMESPACE};
use crate::api::{PullRequest, Record};
use crate::destination::{Ambient, Cluster, Destination, Home};
use crate::model::CommitId;
use crate::prepare::PullRequests;
use crate::reconcile::{Outside, Serving, Settings, Subscription, serve};
use crate::source::git::{self, Refs, Remote, Remotes, StandIn};
use fastrand::Rng;
use futures::future::BoxFuture;
use link::{Link, Stage};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const LEASE_SECONDS: u64 = 6;

struct Nowhere;

impl PullRequests for Nowhere {
    fn pull_request<'a>(
        &'a self,
        _: &'a Destination,
        _: &'a Remote,
        _: CommitId,
    ) -> BoxFuture<'a, Result<Option<PullRequest>, String>> {
        Box::pin(async { Ok(None) })
    }
}

impl Outside for Nowhere {
    fn companions(&self, _: Subscription) -> Vec<BoxFuture<'static, ()>> {
        Vec::new()
    }

    fn recorded(&self, _: &str, _: &Record) {}
}

impl StandIn for Stage {
    fn fetch(&self) -> git::Result<Refs> {
        let world = self.world();
        let tip = CommitId::try_from(world.story.commits[world.story.tip()].id.clone())?;
        match world.suffers(Fault::GitOutage) {
            true => Err(git::Error::Away("the remote is away".into())),
            false => Ok(Refs { tips: [("HEAD".into(), tip)].into(), default_branch: None }),
        }
    }

    fn is_chart_repository_away(&self) -> bool {
        self.world().suffers(Fault::ChartOutage)
    }
}

fn start(stage: &Arc<Stage>, number: usize) -> (Arc<Link>, AbortOnDropHandle<()>) {
    let (link, seed) = (Arc::new(Link::new(stage.clone(), number)), stage.world().dice.u64(..));
    let (clock, launcher) = (link.clone(), link.clone());
    let ambient = Ambient::new(move || timestamp(clock.stage.began.elapsed()) + clock.state.lock().skew, seed);
    let cluster =
        Cluster::through(link.client(), ambient.clone()).launching(move |pod| command::launch(&launcher, &pod.name));
    let settings = Settings {
        namespace: NAMESPACE.into(),
        serving: Serving::One(GIT_SYNC.into()),
        remotes: Arc::new(Remotes::simulated(ambient, stage.clone())),
        lease_seconds: LEASE_SECONDS,
        outside: Arc::new(Nowhere),
        roster: Arc::default(),
    };
    let daemon =
        async move { serve(Home::new(cluster, Default::default()), settings, CancellationToken::new()).await.unwrap() };
    (link, AbortOnDropHandle::new(tokio::spawn(daemon)))
}

fn harm(world: &mut World, link: &Link) {
    let state = &mut *link.state.lock();
    if world.happens(Fault::Crash) {
        world.journal.say(format!("daemon {} is killed", link.number));
        state.is_dead = true;
    } else if world.happens(Fault::Freeze) {
        state.frozen_until = world.a_while_from_now();
        world.journal.say(format!("daemon {} is frozen until {:.1}", link.number, state.frozen_until.as_secs_f64()));
    } else if world.happens(Fault::ClockJump) {
        state.skew = jiff::SignedDuration::from_secs(world.dice.i64(-90..90));
        world.journal.say(format!("the clock of daemon {} is off by {:#}", link.number, state.skew));
    }
}

async fn play(world: World, seed: u64) -> Arc<Stage> {
    let stage = Arc::new(Stage::new(world, seed));
    let (wanted, mut daemons, mut started) = (stage.world().dice.usize(1..=2), Vec::new(), 0);
    let mut ticks = tokio::time::interval(TICK);
    while stage.world().verdict.is_none() {
        ticks.tick().await;
        if daemons.len() < wanted && stage.world().dice.u8(..5) == 0 {
            daemons.push(start(&stage, started));
            started += 1;
        }
        let world = &mut *stage.world();
        world.may_begin(Fault::ServerOutage);
        world.may_begin(Fault::ChartOutage);
        daemons.iter().for_each(|(link, _)| harm(world, link));
        if world.may_restore() && world.dice.bool() {
            daemons.iter().for_each(|(link, _)| link.state.lock().is_dead = true);
        }
        daemons.retain(|(link, _)| !link.state.lock().is_dead);
        world.tick();
        stage.announce(world);
    }
    stage
}

pub fn run(seed: u64) -> World {
    let mut dice = Rng::with_seed(seed);
    let style = Style {
        has_batches: dice.u8(..4) > 0,
        has_gates: dice.u8(..3) > 0,
        has_hook: dice.bool(),
        is_impatient: dice.u8(..4) == 0,
        moves_folder: dice.u8(..4) == 0,
        has_second_day: seed % 3 == 1,
        reloads: seed % 9 == 7,
        remounts: seed % 27 == 1,
    };
    let world = World::new(dice, Story::new(style, Some(Repository::new())));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let stage = runtime.block_on(play(world, seed));
    drop(runtime);
    Arc::into_inner(stage).unwrap().into_world()
}
