//! The branch that `git clone` would check out.

use std::sync::Arc;

use gix::bstr::ByteSlice;
use gix::progress::Discard;
use gix::protocol::handshake::Ref;
use gix::protocol::transport::client::blocking_io::http::Transport;
use gix::protocol::transport::{Protocol, Service};
use tokio::runtime::Handle;

use super::reference::BRANCHES;
use super::transport::Connection;
use super::{Error, Git, Remote, StopOnDrop};
use crate::source::{blocking, http};

impl Git {
    /// It has no deadline of its own: dropping the future ends the request.
    pub async fn default_branch(&self, remote: Remote) -> Result<String, Error> {
        let client = remote.client(&self.clients).await.map_err(|error| Error::Tls(http::describe(error)))?;
        let stop = StopOnDrop(Arc::default());
        let (signal, runtime) = (stop.0.clone(), Handle::current());
        blocking(move || branch_of_head(Connection::new(remote, client, runtime, signal))).await
    }
}

fn branch_of_head(connection: Connection) -> Result<String, Error> {
    let url = gix::url::parse(connection.url().as_str())?;
    // In this version of the protocol, the handshake alone says where HEAD points.
    let mut transport = Transport::new_http(connection, url, Protocol::V1, false);
    let handshake = gix::protocol::handshake(
        &mut transport,
        Service::UploadPack,
        |_| Ok(None),
        Vec::new(),
        &mut Discard,
    )?;
    let branch = handshake.refs.into_iter().flatten().find_map(|reference| match reference {
        Ref::Symbolic { full_ref_name, target, .. } if full_ref_name == "HEAD" => {
            Some(target.to_str().ok()?.strip_prefix(BRANCHES)?.to_owned())
        }
        _ => None,
    });
    branch.ok_or_else(|| Error::NoSuchReference("HEAD".into()))
}
