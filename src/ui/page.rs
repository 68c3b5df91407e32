//! The page's files, embedded as they are written.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/web/page");

const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

pub fn file(path: &str) -> Response {
    let name = if path == "/" { "index.html" } else { path.trim_start_matches('/') };
    match FILES.get_file(name).zip(TYPES.iter().find(|(ending, _)| name.ends_with(ending))) {
        Some((file, (_, media_type))) => ([(CONTENT_TYPE, *media_type)], file.contents()).into_response(),
        None => (StatusCode::NOT_FOUND, "There is no such page.\n").into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cause;

    #[test]
    fn the_page_has_words_for_every_cause() {
        let script = FILES.get_file("parts/reason.js").unwrap().contents_utf8().unwrap();
        for variant in schemars::schema_for!(Cause).get("oneOf").unwrap().as_array().unwrap() {
            let case = format!("case {}:", variant["properties"]["cause"]["const"]);
            assert!(script.contains(&case), "web/page/parts/reason.js lacks `{case}`");
        }
    }
}
