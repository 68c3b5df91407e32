//! What a submission takes in memory and in the store.
