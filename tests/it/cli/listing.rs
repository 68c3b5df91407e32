//! `ls`, over several pages and while tasks change state.
