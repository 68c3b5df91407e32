//! A file for each command, or for a few that belong together.

pub mod add;
pub mod alter;
pub mod backup;
pub mod cluster;
pub mod control;
pub mod crontab;
pub mod each;
pub mod events;
pub mod install;
pub mod logs;
pub mod ls;
pub mod manual;
pub mod plan;
pub mod run;
pub mod schedule;
pub mod show;
pub mod status;
pub mod submit;
pub mod wait;
pub mod why;
