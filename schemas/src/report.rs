//! What `verify`, `gate` and `show` find. Every output format renders these types.

mod bisection;
mod comparison;
mod detail;
mod diagnosis;
mod finding;
mod gate;
mod group;
mod metric;
mod numbers;
mod speed;
mod summary;

pub use bisection::*;
pub use comparison::*;
pub use detail::*;
pub use diagnosis::*;
pub use finding::*;
pub use gate::*;
pub use group::*;
pub use metric::*;
pub use numbers::*;
pub use speed::*;
pub use summary::*;
