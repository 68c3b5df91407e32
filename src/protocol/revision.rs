//! How a client makes sure that an older daemon does not take its request for something else.
//!
//! A client that relies on revision 1 of the API asks for `/v1.1/tasks` in place of `/v1/tasks`. An older daemon has no
//! such call, and so does nothing.

/// Raise it when the command line comes to rely on anything that the last release's daemon lacks.
const REVISION: u32 = 1;

pub fn prefix() -> String {
    format!("/v1.{REVISION}/")
}

pub fn add(path: &str) -> String {
    path.strip_prefix("/v1/").map_or_else(|| path.into(), |rest| prefix() + rest)
}

/// The plain path, if `path` names a revision that this program has.
pub fn strip(path: &str) -> Option<String> {
    let (revision, rest) = path.strip_prefix("/v1.")?.split_once('/')?;
    (revision.parse::<u32>().ok()? <= REVISION).then(|| format!("/v1/{rest}"))
}
