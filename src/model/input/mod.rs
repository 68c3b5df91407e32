//! Reading and validating what people write.

pub mod crontab;
pub mod document;
mod footprint;
mod panics;
mod parsed_size;
mod spec;
mod submission;
mod topology;

pub use self::{footprint::*, panics::*, parsed_size::*, spec::*, submission::*, topology::*};
