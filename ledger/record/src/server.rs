//! Inference servers: recording a command's calls to one, and asking one the same things again.
//!
//! Nothing here contacts any host but the [`Endpoint`] that the user named, and no header is ever written down.

mod call_id;
mod calls;
mod client;
mod endpoint;
mod identity;
mod journal;
mod proxy;
mod redirect;
mod replay;
mod request;

pub use call_id::CallId;
pub use calls::{Collected, NO_CALLS, collect};
pub use client::Limits;
pub use endpoint::{Endpoint, EndpointError};
pub use proxy::Proxy;
pub use replay::{Replayed, replay};
