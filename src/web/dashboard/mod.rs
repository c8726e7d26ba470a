//! The dashboard's server: its routes, the guards around them, and the stream that keeps a page current.

mod acting;
mod gate;
mod reading;
mod server;
pub mod tls;
mod viewer;

pub use gate::Gate;
pub use reading::Dashboard;
