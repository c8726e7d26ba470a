//! What the daemon serves and posts: the dashboard, metrics, probes, and webhooks in both directions.

mod dashboard;
mod endpoints;
mod metrics;
mod notify;
mod pages;

pub use dashboard::{Dashboard, Gate, tls};
pub use endpoints::Endpoints;
pub use metrics::Metrics;
pub use notify::notify;
