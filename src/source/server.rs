//! Serves the stored artifacts over HTTP, to consumers in other processes.

use std::io;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::io::ReaderStream;

use super::blocking;
use super::storage::Storage;

/// Accepts connections until the future is dropped.
pub async fn serve(storage: Storage, listener: TcpListener) -> io::Result<()> {
    let router = axum::Router::new().route("/{*path}", axum::routing::get(download)).with_state(storage);
    // Headers and body are separate writes, and the second would wait for a delayed acknowledgement.
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    axum::serve(listener, router).await
}

async fn download(State(storage): State<Storage>, Path(path): Path<String>) -> Response {
    let opened = blocking(move || storage.open(&path).and_then(|file| Ok((file.metadata()?.len(), file))));
    match opened.await {
        Ok((size, file)) => {
            let headers = [
                (header::CONTENT_TYPE, "application/gzip".to_owned()),
                (header::CONTENT_LENGTH, size.to_string()),
            ];
            let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10);
            (headers, Body::from_stream(content)).into_response()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => StatusCode::NOT_FOUND.into_response(),
        Err(error) => {
            tracing::error!(%error, "cannot read a stored artifact");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::source::Retention;
    use crate::source::http::{Clients, Redirects};

    #[tokio::test]
    async fn only_stored_tarballs_are_served() {
        let outer = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let storage = Storage::new(Some(&outer.path().join("root")), &address, Retention::default()).unwrap();
        storage.store("a/1.tar.gz", |file| file.write_all(b"content")).unwrap();
        std::fs::write(outer.path().join("outside.tar.gz"), "").unwrap();
        std::fs::write(outer.path().join("root/a/notes.txt"), "").unwrap();
        tokio::spawn(serve(storage.clone(), listener));

        let client = Clients::new(Redirects::Return).shared(&storage.url("").parse().unwrap()).await.unwrap();
        let get = |path| client.get(storage.url(path)).send();
        assert_eq!(get("a/1.tar.gz").await.unwrap().bytes().await.unwrap(), "content");
        for path in ["", "a", "a/", "a/2.tar.gz", "a/notes.txt", "..%2Foutside.tar.gz", "a/%00.tar.gz"] {
            assert_eq!(get(path).await.unwrap().status(), StatusCode::NOT_FOUND, "{path}");
        }
    }
}
