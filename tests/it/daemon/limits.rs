//! Limits count what a request becomes.
