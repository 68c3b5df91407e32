//! Connections between nodes, each end of which shows a certificate from the cluster's authority.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{
    TlsAcceptor, TlsConnector, client,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
        server::WebPkiClientVerifier,
    },
    server,
};

use super::certificates::Credentials;
use crate::model::Node;

const HANDSHAKE: Duration = Duration::from_secs(3);

/// What a connection carries.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    /// The API, over HTTP/2, for the leader.
    Api,
    /// The runner's messages, for the node's runner.
    Runner,
}

impl Service {
    const ALL: [Self; 2] = [Self::Api, Self::Runner];

    fn protocol(self) -> &'static [u8] {
        match self {
            Self::Api => b"h2",
            Self::Runner => b"duly-runner",
        }
    }
}

#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let mut authorities = RootCertStore::empty();
        authorities.add(CertificateDer::from_pem_slice(&credentials.authority)?)?;
        let chain = vec![CertificateDer::from_pem_slice(&credentials.certificate)?];
        let key = PrivateKeyDer::from_pem_slice(&credentials.key)?;

        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds far faster than the alternative")]
        let ring = Arc::new(ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(authorities.clone().into(), ring.clone()).build()?;
        let mut server = ServerConfig::builder_with_provider(ring.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.alpn_protocols = Service::ALL.map(|service| service.protocol().into()).into();
        let client = ClientConfig::builder_with_provider(ring)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities)
            .with_client_auth_cert(chain, key)?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    /// The other end must have the certificate of `node`, whatever its address.
    pub async fn dial(&self, node: &Node, address: &str, service: Service) -> io::Result<client::TlsStream<TcpStream>> {
        let name = ServerName::try_from(node.to_string()).map_err(io::Error::other)?;
        let dial = async {
            let stream = TcpStream::connect(address).await?;
            tune(&stream)?;
            self.connector.with_alpn(vec![service.protocol().into()]).connect(name, stream).await
        };
        timeout(HANDSHAKE, dial).await?
    }

    /// For a connection to etcd, whose certificate has its host's name.
    pub async fn secure(&self, host: &str, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        self.connector.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, stream).await
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<(server::TlsStream<TcpStream>, Service)> {
        tune(&stream)?;
        let stream = timeout(HANDSHAKE, self.acceptor.accept(stream)).await??;
        let asked = stream.get_ref().1.alpn_protocol();
        let service = Service::ALL.into_iter().find(|service| asked == Some(service.protocol()));
        Ok((stream, service.ok_or(io::ErrorKind::Unsupported)?))
    }
}

/// Messages are small and awaited, and a peer that is cut off must be noticed while the connection is idle too.
fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(HANDSHAKE).with_interval(HANDSHAKE).with_retries(3))?;
    stream.set_nodelay(true)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::daemon::cluster::certificates;

    #[tokio::test]
    async fn each_end_needs_the_right_certificate() {
        let folder = tempfile::tempdir().unwrap();
        let credentials = |cluster: &str, node: &str| {
            certificates::make(&folder.path().join(cluster), &[node.into()]).unwrap();
            Credentials::read(&folder.path().join(cluster), &node.into()).unwrap()
        };
        let (alpha, beta) = (credentials("ours", "alpha"), credentials("ours", "beta"));
        let stranger = Credentials { authority: alpha.authority.clone(), ..credentials("theirs", "beta") };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, address) = (Tls::new(&alpha).unwrap(), listener.local_addr().unwrap().to_string());

        for (client, expects, accepted) in
            [(&beta, "alpha", true), (&beta, "gamma", false), (&stranger, "alpha", false)]
        {
            let (client, expects) = (Tls::new(client).unwrap(), expects.into());
            let accept = async { server.accept(listener.accept().await.unwrap().0).await };
            let (_dialled, served) = tokio::join!(client.dial(&expects, &address, Service::Runner), accept);
            assert_eq!(served.is_ok(), accepted);
        }
    }
}
