//! A set's part of the state machine: which commit each of its stages may have.
//!
//! Each batch of each stage is a *wave*. When all members of a wave have had a commit, that *soaks*. Then it has *passed*,
//! and is *cleared* for the next wave.

mod advance;
mod asked;
mod faults;
mod obstacle;
mod order;
mod standing;
mod survey;
#[cfg(test)]
mod tests;

pub use order::Order;
pub use standing::Overview;
pub use survey::{Sighting, Survey, WaveRules};

use super::machine::Queue;
use crate::api::Request;
use crate::model::Time;
use crate::state::Reading;

pub enum News<'a> {
    /// The members, the stages and the branch are so.
    Surveyed(&'a Survey),
    /// The readings of the wave at this place.
    Measured(usize, Vec<(String, Reading)>),
    /// A person's request, by its id.
    Asked(String, Request, &'a Survey),
}

pub(super) fn handle(queue: &mut Queue, news: News, now: Time) {
    match news {
        News::Surveyed(survey) => {
            advance::advance(queue, survey, now);
            asked::renew_ticket(queue, survey, now);
        }
        News::Measured(place, readings) => advance::note_readings(queue, place, &readings, now),
        News::Asked(id, request, survey) => asked::answer(queue, id, request, survey, now),
    }
}
