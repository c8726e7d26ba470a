//! A daemon's way to the model, on which requests are slow, refused, lost or late.
//!
//! tokio wakes the waiters of a `watch` channel in an order of its own. So a request's luck comes from what it is and when it
//! is sent, and not from how many came before it.

use crate::simulation::NAMESPACE;
use crate::simulation::cast::SIDE;
use crate::simulation::cluster::{Actor, Kind, Refusal, Request, Watch};
use crate::simulation::faults::Fault;
use crate::simulation::world::World;
use axum::body::Body;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// What all daemons share.
pub struct Stage {
    world: Mutex<World>,
    seed: u64,
    pub began: Instant,
    written: Notify,
    /// How many writes the watches have been told of.
    announced: AtomicUsize,
    /// The requests on their way, by when they arrive.
    travelling: Mutex<BTreeSet<(Duration, u64)>>,
}

pub struct Link {
    pub stage: Arc<Stage>,
    pub number: usize,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub is_dead: bool,
    pub frozen_until: Duration,
    pub skew: jiff::SignedDuration,
    /// How many writes the log had when it last listed pods.
    looked: usize,
}

type Response = io::Result<http::Response<Body>>;

fn respond(code: u16, body: impl Into<Body>) -> Response {
    Ok(http::Response::builder().status(code).body(body.into()).unwrap())
}

fn refuse(refusal: Refusal) -> Response {
    respond(refusal.code(), refusal.0.to_string())
}

impl Stage {
    pub fn new(world: World, seed: u64) -> Self {
        let (written, announced, travelling) = Default::default();
        Self { world: Mutex::new(world), seed, began: Instant::now(), written, announced, travelling }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.set_time(self.began.elapsed());
        world
    }

    pub fn into_world(self) -> World {
        self.world.into_inner()
    }

    pub fn announce(&self, world: &World) {
        let news = &world.cluster.log[self.announced.swap(world.cluster.log.len(), Relaxed)..];
        if !news.is_empty() {
            self.written.notify_waiters();
        }
    }

    /// Those that arrive in the same millisecond do so in the order of their lots.
    async fn travel(&self, time: Duration, lot: u64) {
        let place = (self.began.elapsed() + time, lot);
        self.travelling.lock().insert(place);
        sleep(time).await;
        while self.travelling.lock().first().is_some_and(|first| *first < place) {
            tokio::task::yield_now().await;
        }
        self.travelling.lock().remove(&place);
    }
}

impl Link {
    pub fn new(stage: Arc<Stage>, number: usize) -> Self {
        Self { stage, number, state: Mutex::default() }
    }

    pub fn dice(&self, occasion: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.stage.seed, self.number, self.stage.began.elapsed(), occasion).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }

    /// Returns whether the daemon was frozen. It never returns for one that is dead.
    pub async fn thaw(&self) -> bool {
        let left = self.state.lock().frozen_until.saturating_sub(self.stage.began.elapsed());
        if !left.is_zero() {
            sleep(left).await;
        }
        if self.state.lock().is_dead {
            std::future::pending().await
        }
        !left.is_zero()
    }

    pub fn client(self: &Arc<Self>) -> kube::Client {
        let link = self.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let link = link.clone();
            async move {
                let (parts, body) = request.into_parts();
                let header = |name: &str| parts.headers.get(name).map_or("", |it| it.to_str().unwrap());
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
                let mut request =
                    Request::new(parts.method.clone(), &parts.uri.to_string(), header("content-type"), body);
                request.wants_metadata = header("accept").contains("PartialObjectMetadata");
                // A request that is on its way arrives, whatever becomes of its sender.
                let response = tokio::spawn(link.clone().carry(request)).await?;
                link.thaw().await;
                response
            }
        });
        kube::Client::new(service, NAMESPACE)
    }

    async fn carry(self: Arc<Self>, request: Request) -> Response {
        let (mut dice, looked) =
            (self.dice((&request.method, &request.path, &request.query)), self.state.lock().looked);
        let was_frozen = self.thaw().await;
        let is_held_up = request.is_write() && self.stage.world().happens_with(Fault::LateRequest, dice.f64());
        let time = Duration::from_millis(if is_held_up { dice.u64(2000..30_000) } else { dice.u64(1..30) });
        self.stage.travel(time, dice.u64(..)).await;
        let by = Actor::Daemon { number: self.number, is_late: was_frozen || is_held_up, looked };
        let world = &mut *self.stage.world();
        match request.target() {
            _ if world.suffers(Fault::ServerOutage) => Err(io::ErrorKind::ConnectionRefused.into()),
            _ if world.happens_with(Fault::Throttled, dice.f64()) => refuse(Refusal::new(429, "too many requests")),
            _ if world.happens_with(Fault::ServerError, dice.f64()) => refuse(Refusal::new(500, "etcd has no leader")),
            Some((Kind::ConfigMap, SIDE, _)) if request.method != "GET" && world.suffers(Fault::WebhookDown) => {
                refuse(Refusal::new(500, "failed calling webhook"))
            }
            _ if request.parameter("watch") == "true" => respond(200, self.clone().watch(Watch::new(request), dice)),
            _ => self.answer(world, by, &request, dice),
        }
    }

    fn answer(&self, world: &mut World, by: Actor, request: &Request, mut dice: Rng) -> Response {
        let is_stale = request.parameter("resourceVersion") == "0" && world.happens_with(Fault::StaleList, dice.f64());
        let answer = world.cluster.answer(by, request, if is_stale { dice.usize(..200) } else { 0 });
        let (state, target) = (&mut *self.state.lock(), request.target());
        if matches!(target, Some((Kind::Pod, "", _)))
            && request.parameter("labelSelector").contains("=db")
            && !request.wants_metadata
        {
            state.looked = world.cluster.log.len();
        }
        if request.is_write() {
            world.judge();
            self.stage.announce(world);
            let is_stale_head = request.method == "PUT" && answer.as_ref().is_err_and(|it| it.code() == 409);
            world.journal.reach_if(
                is_stale_head && matches!(by, Actor::Daemon { is_late: true, .. }),
                "a deposed writer's head is refused",
            );
            if !state.is_dead && world.happens_with(Fault::CrashAfterWrite, dice.f64()) {
                world
                    .journal
                    .say(format!("daemon {} is killed after {} {}", self.number, request.method, request.path));
                state.is_dead = true;
            } else if world.happens_with(Fault::LostReply, dice.f64()) {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
        }
        answer.map_or_else(refuse, |object| respond(200, request.show(&object)))
    }

    fn watch(self: Arc<Self>, watch: Watch, dice: Rng) -> Body {
        let events = futures::stream::unfold(Some((self, watch, dice)), async |state| {
            let (link, mut watch, mut dice) = state?;
            let news = loop {
                let news = watch.news(&link.stage.world().cluster);
                if !news.is_empty() {
                    break news;
                }
                link.stage.written.notified().await;
            };
            if link.stage.world().happens_with(Fault::WatchExpires, dice.f64()) {
                let gone = json!({"type": "ERROR", "object": Refusal::new(410, "too old resource version").0});
                return Some((Ok::<_, Infallible>(format!("{gone}\n")), None));
            }
            let lags = link.stage.world().happens_with(Fault::WatchLags, dice.f64());
            sleep(Duration::from_millis(dice.u64(1..if lags { 8000 } else { 30 }))).await;
            link.thaw().await;
            Some((Ok(news), Some((link, watch, dice))))
        });
        Body::from_stream(events)
    }
}
