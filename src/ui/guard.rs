//! Who is served, and what a browser may do with the answer.

use std::{fs::File, io, io::Read, net::SocketAddr};

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, Uri},
    response::Response,
};

/// The token is the first segment of every path. A cookie would be sent to every other port on this host too.
pub struct Guard {
    host: String,
    origin: String,
    /// This type compares in constant time.
    token: blake3::Hash,
}

type Denial = (StatusCode, &'static str);

impl Guard {
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        let mut token = [0; blake3::OUT_LEN];
        File::open("/dev/urandom")?.read_exact(&mut token)?;
        Ok(Self { host: address.to_string(), origin: format!("http://{address}"), token: token.into() })
    }

    pub fn link(&self) -> String {
        format!("{}/{}/", self.origin, self.token)
    }

    /// What follows the token, for a request that comes from the page itself or from no page at all.
    pub fn admit(&self, uri: &Uri, headers: &HeaderMap) -> Result<Uri, Denial> {
        let only =
            |name, allowed: &[&str]| headers.get_all(name).iter().all(|value| allowed.iter().any(|a| value == a));
        // Another name that resolves to this address would make a stranger's page the same origin.
        let here = headers.contains_key("host") && only("host", &[&self.host]) && uri.authority().is_none();
        let ours = only("origin", &[&self.origin]) && only("sec-fetch-site", &["same-origin", "none"]);
        let denial = (StatusCode::FORBIDDEN, "Paste the whole link that `duly ui` printed into the address bar.\n");
        self.past_token(uri).filter(|_| here && ours).ok_or(denial)
    }

    fn past_token(&self, uri: &Uri) -> Option<Uri> {
        let (token, rest) = uri.path_and_query()?.as_str().strip_prefix('/')?.split_once('/')?;
        let matches = blake3::Hash::from_hex(token).ok()? == self.token;
        format!("/{rest}").parse().ok().filter(|_| matches)
    }
}

/// Trusted types make the browser refuse `innerHTML` and its like, so users' text cannot become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

/// Keeps the page to its own files, logs from being taken for pages, and the token out of referrers and caches.
pub fn confine(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
