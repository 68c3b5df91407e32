//! The daemon with its real runner and store, through its API.

mod admission;
mod api;
mod backup;
mod churn;
mod crashes;
mod crowding;
mod dependencies;
mod documents;
mod formats;
mod kills;
mod limits;
mod logs;
mod notifications;
mod refusals;
mod restartable;
mod root;
mod service;
mod storage;
