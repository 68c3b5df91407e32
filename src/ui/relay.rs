//! Passes a call to the daemon's socket, and streams the answer back.

use std::path::Path;

use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{
        HeaderValue, StatusCode, Uri,
        header::{CONTENT_LENGTH, CONTENT_TYPE, HOST},
    },
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::{
    model::{Code, Refusal},
    protocol::{api::Failure, paths},
};

pub async fn send(socket: &Path, target: Uri, request: Request) -> Response {
    let stream = match connect(socket) {
        Ok(stream) => stream,
        Err(error) => return failure(Code::Unavailable, format!("no daemon answers at {}: {error}", socket.display())),
    };
    exchange(stream, outgoing(target, request))
        .await
        .unwrap_or_else(|error| failure(Code::OutcomeUnknown, format!("the daemon did not answer: {error}")))
}

fn connect(socket: &Path) -> std::io::Result<UnixStream> {
    let stream = paths::connect(socket)?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// Of the browser's headers only those about the body go on: its cookies belong to other programs on this host.
fn outgoing(target: Uri, request: Request) -> Request {
    let (incoming, body) = request.into_parts();
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut()) = (incoming.method, target);
    let kept =
        [CONTENT_TYPE, CONTENT_LENGTH].map(|name| incoming.headers.get(&name).map(|value| (name, value.clone())));
    request.headers_mut().extend(kept.into_iter().flatten().chain([(HOST, HeaderValue::from_static("duly"))]));
    request
}

async fn exchange(stream: UnixStream, request: Request) -> hyper::Result<Response> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?.map(Body::new))
}

fn failure(code: Code, message: String) -> Response {
    (StatusCode::BAD_GATEWAY, Json(Failure { error: Refusal::new(code, message) })).into_response()
}
