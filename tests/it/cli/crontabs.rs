//! `schedule import`.
